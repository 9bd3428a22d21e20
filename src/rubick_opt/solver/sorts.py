"""Sort the nodes by GPU type and by who may start on them. From here on, a *type* is such a sort."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from rubick_opt.objectives.offers import Ints
from rubick_opt.problem.access import Gate, Pass, gates_of, obstacle, passes_of
from rubick_opt.problem.instance import Instance

_Label = TypeVar("_Label", bound=Hashable)


@dataclass(frozen=True)
class Sorts:
    gpu_types: Sequence[str | None]  # per type
    node_type: Ints
    job_pass: Ints
    passes: Sequence[Pass]
    admitted: Sequence[frozenset[int]]  # per pass: the types on which it may start
    gates: Sequence[Gate]  # per node


def sort_nodes(instance: Instance) -> Sorts:
    passes, job_pass = numbered(passes_of(instance))
    node_gates = gates_of(instance, passes)
    gates, node_gate = numbered(node_gates)
    verdicts, verdict_of = numbered(
        tuple([obstacle(each, gate, instance.reservations) is None for each in passes]) for gate in gates
    )
    sorts, node_type = numbered(zip([node.gpu_type for node in instance.nodes], verdict_of[node_gate].tolist()))
    admitted = [frozenset(t for t, (_, v) in enumerate(sorts) if verdicts[v][index]) for index in range(len(passes))]
    return Sorts([name for name, _ in sorts], node_type, job_pass, passes, admitted, node_gates)


def numbered(labels: Iterable[_Label]) -> tuple[list[_Label], Ints]:
    """The distinct labels in order of appearance, and each label's position among them."""
    numbers: dict[_Label, int] = {}
    positions = [numbers.setdefault(label, len(numbers)) for label in labels]
    return list(numbers), np.array(positions, dtype=np.intp)
