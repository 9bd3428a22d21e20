"""What plans ask for, as arrays. A cluster's many plans ask for few *shapes* of worker."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from rubick_opt.arrays import Floats, Ints, numbered
from rubick_opt.problem.instance import Plan, WorkerGroup


@dataclass(frozen=True)
class Needs:
    shapes: Sequence[WorkerGroup]  # one group for each combination of resources and GPU types; its count means nothing
    group_start: Ints  # per plan, and one past the end
    group_shape: Ints
    group_count: Ints

    @property
    def first_shape(self) -> Ints:
        """Per plan: that of its first group."""
        return self.group_shape[self.group_start[:-1]]

    def total(self, per_worker: Floats) -> Floats:
        """Per plan: the sum over its workers of an amount, or a row of them, that is given for each shape."""
        return np.add.reduceat((per_worker[self.group_shape].T * self.group_count).T, self.group_start[:-1])


def needs_of(plans: Sequence[Plan]) -> Needs:
    groups = [group for plan in plans for group in plan.workers]
    keys: list[Hashable] = [(group.gpu_type, *group.resources.items()) for group in groups]
    distinct, shape = numbered(keys)
    example = np.zeros(len(distinct), dtype=np.intp)
    example[shape] = np.arange(len(groups))
    start = np.arange(len(plans) + 1)
    if len(groups) > len(plans):
        start[1:] = np.cumsum([len(plan.workers) for plan in plans])
    counts = np.array([group.count for group in groups], dtype=np.intp)
    return Needs([groups[each] for each in example.tolist()], start, shape, counts)
