"""Rubick's view of one job: how its speedup changes with GPUs and CPUs, and the least that it must keep."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rubick_opt.problem.instance import Plan

GPU, CPU = 0, 1
_LEAST_GAIN = 1.01  # a curve is level where it gains less, as in the authors' code


class Point(NamedTuple):
    size: tuple[float, float]  # GPUs and CPUs
    speedup: float
    plan: Plan | None


WAITING = Point((0.0, 0.0), 0.0, None)


class Rise(NamedTuple):
    """A move up a curve. Those that take GPUs sort before those that take only CPUs, and then the steepest."""

    resource: int
    negated_slope: float
    point: Point


class Curve:
    """The jobs that have the same plans, reference speed and promise share one."""

    def __init__(self, plans: Sequence[Plan], reference: float, promise: float, request: Plan | None) -> None:
        self._reference, self.promise = reference, promise
        fastest: dict[str, Plan] = {}  # a plan that needs just what a faster one needs is never the best
        for plan in sorted(plans, key=lambda plan: -plan.throughput):
            fastest.setdefault(repr((plan.workers, plan.span, plan.distinct_nodes)), plan)
        self.points = [self.point(plan) for plan in fastest.values() if plan.throughput >= promise]  # the fastest first
        # The first is minRes. The others stand in where it finds no nodes.
        self.least = sorted(self.points, key=lambda point: (_exceeds(point.plan, request), point.size, -point.speedup))
        self._rises: dict[tuple[tuple[float, float], float], list[Rise]] = {}

    def point(self, plan: Plan | None) -> Point:
        if plan is None:
            return WAITING
        return Point((plan.gpus, _totals(plan)["cpu"]), plan.throughput / self._reference, plan)

    def rises(self, here: Point) -> list[Rise]:
        """Every faster point, however far, so that a level stretch does not stop the job."""
        if here[:2] not in self._rises:
            faster = [point for point in self.points if point.speedup > _LEAST_GAIN * here.speedup]
            rises = [Rise(CPU if 0 < p.size[GPU] <= here.size[GPU] else GPU, 0.0, p) for p in faster]
            rises = [rise._replace(negated_slope=-slope(here, rise.point, rise.resource)) for rise in rises]
            self._rises[here[:2]] = sorted(rises, key=lambda rise: (*rise[:2], -rise.point.speedup))
        return self._rises[here[:2]]

    def below(self, here: Point) -> list[Point]:
        """What it could shrink to, the fastest first. Waiting comes last, if nothing is promised."""
        return [point for point in self.points if point.size < here.size] + [WAITING] * (not self.promise)

    def losses(self, here: Point) -> tuple[float, float]:
        """The least speedup lost per GPU given up, and per CPU given up with no GPU."""
        least = [math.inf, math.inf]
        for point in self.below(here):
            resource = given_up(here, point)
            least[resource] = min(least[resource], slope(point, here, resource))
        return least[GPU], least[CPU]


def slope(low: Point, high: Point, resource: int) -> float:
    """Speedup gained per unit of the resource, which is without limit if it takes none."""
    units = high.size[resource] - low.size[resource]
    return (high.speedup - low.speedup) / units if units > 0 else math.inf


def given_up(high: Point, low: Point) -> int:
    return GPU if low.size[GPU] < high.size[GPU] else CPU


def _exceeds(plan: Plan | None, request: Plan | None) -> bool:
    return bool(plan and request and _totals(plan) - _totals(request))


def _totals(plan: Plan) -> Counter[str]:
    totals = Counter[str]()
    for group in plan.workers:
        totals.update({name: group.count * amount for name, amount in group.resources.items()})
    return totals
