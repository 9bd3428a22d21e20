"""Every way that a job could run, as flat arrays for an objective to value."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import msgspec
import numpy as np
from numpy.typing import NDArray

from rubick_opt.problem.instance import Instance, Job, Plan

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Offers:
    """One entry per job and plan, in the job's order of plans, then one if the job is running a plan that it has.

    Jobs with equal lists of plans share a *menu*, and `plans` holds each menu once.
    """

    instance: Instance
    plans: Sequence[Plan]
    menu_start: Ints  # per menu, and one past the end: where it begins in `plans`
    menu: Ints  # per job
    start: Ints  # per job, and one past the end: where its offers begin
    job: Ints
    plan: Ints  # into `plans`
    kept: Flags
    throughput: Floats
    ages: bool  # whether `max_wait_seconds` is in force

    @cached_property
    def gpus(self) -> Floats:
        return np.array([plan.gpus for plan in self.plans])[self.plan]

    @cached_property
    def reference_throughput(self) -> Floats:
        """Per job: the speed that counts as 1."""
        stated = self.per_job("reference_throughput")
        if not np.isnan(stated).any():
            return stated
        smallest = self.gpus == np.minimum.reduceat(self.gpus, self.start[:-1])[self.job]
        return np.where(np.isnan(stated), self.best(self.throughput * smallest), stated)

    def best(self, values: Floats) -> Floats:
        """Per job: the greatest of its offers' values."""
        return np.maximum.reduceat(values, self.start[:-1])

    def per_job(self, field: str) -> Floats:
        """A numeric field of every job, with NaN where it is not given."""
        return np.array(list(map(attrgetter(field), self.instance.jobs)), dtype=float)


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """The ranges that begin at `starts`, one after another."""
    ends = lengths.cumsum()
    return np.arange(ends[-1] if len(ends) else 0) + (starts - ends + lengths).repeat(lengths)


def items_of(start: Ints, wanted: Ints) -> tuple[Ints, Ints]:
    """The items of some lists that are stored end to end from `start`, and for each its list's position in `wanted`."""
    starts = start[wanted]
    lengths = start[wanted + 1] - starts
    return ranges(starts, lengths), np.arange(len(wanted)).repeat(lengths)


def _fingerprint(job: Job) -> bytes | int:
    """Equal for jobs whose plans can stand in for each other, which those with metadata cannot."""
    if any([plan.metadata is not None for plan in job.plans or ()]):
        return id(job.plans)
    return msgspec.msgpack.encode((job.plans, job.workers))


def list_offers(instance: Instance, *, ages: bool = False) -> Offers:
    menus: dict[str | bytes | int, int] = {}
    plans: list[Plan] = []
    by_name: list[dict[str, int]] = []
    menu_of_job, running_plan = [], []
    for job in instance.jobs:
        key = job.profile if job.profile is not None else _fingerprint(job)
        index = menus.get(key)
        if index is None:
            index = menus[key] = len(menus)
            listed = instance.plans_of(job)
            by_name.append({plan.name: i for i, plan in enumerate(listed, len(plans))})
            plans += listed
        menu_of_job.append(index)
        running_plan.append(by_name[index].get(job.running.plan, -1) if job.running else -1)

    menu, running = np.array(menu_of_job, dtype=np.intp), np.array(running_plan, dtype=np.intp)
    menu_start = np.cumsum([0, *map(len, by_name)])
    lengths = np.diff(menu_start)[menu] + (running >= 0)
    start = np.concatenate(([0], lengths.cumsum()))
    plan = ranges(menu_start[menu], lengths)
    stays = start[1:][running >= 0] - 1
    plan[stays] = running[running >= 0]
    kept = np.zeros(len(plan), dtype=bool)
    kept[stays] = True

    throughput = np.array([each.throughput for each in plans], dtype=float)[plan]
    job_of = np.arange(len(menu)).repeat(lengths)
    return Offers(instance, plans, menu_start, menu, start, job_of, plan, kept, throughput, ages)
