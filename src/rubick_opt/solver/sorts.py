"""Sort the nodes by GPU type, tier of price and who may start on them. From here on, a *type* is such a sort."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count, repeat
from typing import TypeVar

import numpy as np

from rubick_opt.objectives.offers import Ints
from rubick_opt.problem.access import Gate, Pass, gates_of, obstacle, passes_of
from rubick_opt.problem.instance import Instance
from rubick_opt.problem.pricing import price_tier

_Label = TypeVar("_Label", bound=Hashable)


@dataclass(frozen=True)
class Sorts:
    gpu_types: Sequence[str | None]  # per type
    tiers: Sequence[float]  # per type
    node_type: Ints
    job_pass: Ints
    passes: Sequence[Pass]
    admitted: Sequence[frozenset[int]]  # per pass: the types on which it may start
    gates: Sequence[Gate]  # per node


def sort_nodes(instance: Instance, tiers: Sequence[float]) -> Sorts:
    """`tiers` are ceilings on price, if plans have those."""
    passes, job_pass = numbered(passes_of(instance))
    node_gates = gates_of(instance, passes)
    gates, node_gate = numbered(node_gates)
    verdicts, verdict_of = numbered(
        tuple([obstacle(each, gate, instance.reservations) is None for each in passes]) for gate in gates
    )
    prices = [tiers[bisect_left(tiers, price_tier(node))] for node in instance.nodes] if tiers else repeat(0.0)
    sorts, node_type = numbered(zip([n.gpu_type for n in instance.nodes], verdict_of[node_gate].tolist(), prices))
    admitted = [frozenset(t for t, (_, v, _) in enumerate(sorts) if verdicts[v][index]) for index in range(len(passes))]
    return Sorts(
        [each[0] for each in sorts], [each[2] for each in sorts], node_type, job_pass, passes, admitted, node_gates
    )


def numbered(labels: Iterable[_Label]) -> tuple[list[_Label], Ints]:
    """The distinct labels in order of appearance, and each label's position among them."""
    numbers = defaultdict[_Label, int](count().__next__)
    positions = np.fromiter(map(numbers.__getitem__, labels), dtype=np.intp)
    return list(numbers), positions
