"""The solver's placement, by the user's own names, for policies."""

import math
from collections.abc import Collection, Iterable, Sequence
from functools import partial

import numpy as np

from rubick_opt.objectives.offers import Offers
from rubick_opt.problem.instance import Job, Plan
from rubick_opt.solver.clearing import Clearing
from rubick_opt.solver.homes import Hosts
from rubick_opt.solver.incumbent import keep_running
from rubick_opt.solver.layouts import IDLE
from rubick_opt.solver.packing import Seat, Solution
from rubick_opt.solver.problem import Problem
from rubick_opt.solver.repair import squeeze_in


class Placer:
    """A placement that starts with the running jobs where they are, and is valid after every call.

    A call that would break a capacity, a tenant's limit, a rule of access or a protection returns False and changes
    nothing. A job that ends up with its old plan on its old nodes is kept, whatever happened to it in between.
    """

    def __init__(self, offers: Offers, problem: Problem) -> None:
        self._offers, self._problem, self._packing = offers, problem, keep_running(problem)
        self._jobs, self._names = offers.instance.jobs, [node.name for node in offers.instance.nodes]
        self._index = {job.name: i for i, job in enumerate(self._jobs)}
        self._protected = {i for i, job in enumerate(self._jobs) if job.protection != "any"}
        self._node = {name: i for i, name in enumerate(self._names)}
        self._plan: list[int] = offers.plan[problem.offer].tolist()  # per option
        self._layout: list[int] = problem.layout.tolist()
        self._menus: dict[int, dict[str, list[int]]] = {}
        self._journal: list[tuple[int, Seat]] = []

    def plans(self, job: Job) -> list[Plan]:
        """The job's plans, less those that it could not start even on the empty cluster."""
        return [self._offers.plans[self._plan[options[0]]] for options in self._menu(self._index[job.name]).values()]

    def plan_of(self, job: Job) -> Plan | None:
        """The plan that it is placed with now."""
        index = self._index[job.name]
        return self._offers.plans[self._plan[self._packing.option[index]]] if self._packing.hosts[index] else None

    def nodes_of(self, job: Job) -> set[str]:
        return {self._names[node] for node in self._packing.hosts[self._index[job.name]]}

    def is_kept(self, job: Job) -> bool:
        index = self._index[job.name]
        return self._packing.option[index] == self._packing.stay[index]

    def guarantee_of(self, job: Job) -> float:
        """The throughput that it is promised, or 0 if there is no promise or its tenant's quota does not cover it."""
        return self._problem.guarantee[self._index[job.name]]

    def in_the_way(self, job: Job, plans: Sequence[Plan], ending: Iterable[Job]) -> list[Job] | None:
        """Which of these jobs, if they end in this order, the waiting job must wait for. Nothing changes.

        None if it has no room for any of the plans even after all have ended.
        """
        index, packing, mark = self._index[job.name], self._packing, self.mark()
        leaving, needed = (self._index[each.name] for each in ending), None
        self._release(index)
        while needed is None:
            if self._best_fit(index, plans):
                ended = reversed(self._journal[mark + 1 :])
                needed = [self._jobs[other] for other, seat in ended if seat[2] and not packing.seat(other, *seat)]
            elif (other := next(leaving, None)) is None:
                break
            else:
                self._release(other)
        self.undo(mark)
        return needed

    def free(self, resource: str = "gpu") -> dict[str, float]:
        """What is left on each node."""
        cluster = self._problem.cluster
        if resource not in cluster.resources:
            return dict.fromkeys(self._names, 0.0)
        column = cluster.resources.index(resource)
        room = cluster.unpack(self._packing.free)[:, column]
        return dict(zip(self._names, cluster.in_user_units(room, np.arange(len(room)), column).tolist()))

    def place(self, job: Job, plan: Plan, *, nodes: Sequence[str] | None = None, evicting: Iterable[Job] = ()) -> bool:
        """Run the job with this plan in place of any other: where it is or ran if it can, and otherwise by best fit.

        With `nodes`, each worker takes the first of those that has room. Without, jobs in `evicting` may be released
        to make room, the earlier ones by preference.
        """
        index = self._index[job.name]
        if nodes is None:
            return self._take(index, [plan], self._clearing([self._index[each.name] for each in evicting]))
        allowed, packing, mark = [self._node[name] for name in nodes], self._packing, self.mark()
        if self.plan_of(job) == plan and set(packing.hosts[index]).issubset(allowed):
            return True
        if not self._may_move(index):
            return False
        self._release(index)
        if set(self._problem.home[index] or ()).issubset(allowed) and self._go_home(index, [plan]):
            return True
        for option in self._menu(index).get(plan.name, ()):
            hosts = self._first_fit(self._layout[option], allowed)
            if hosts and packing.seat(index, option, self._layout[option], hosts):
                return True
        self.undo(mark)
        return False

    def admit(self, ranking: Iterable[tuple[Job, Sequence[Plan]]]) -> None:
        """Serve the jobs in this order, each with one of its listed plans, evicting later ones where that makes room.

        A job that holds a listed plan stays as it is, and another takes the first that fits. A job that gets none of
        them, or is not listed, is released.
        """
        queue = [(self._index[job.name], plans) for job, plans in ranking]
        for index in sorted(set(range(len(self._jobs))).difference([index for index, _ in queue])):
            self.release(self._jobs[index])
        clearing = self._clearing([index for index, _ in reversed(queue)])
        for index, plans in queue:
            clearing.prices.pop(index, None)
            if not self._take(index, plans, clearing):
                self.release(self._jobs[index])

    def release(self, job: Job) -> bool:
        """Make the job wait."""
        index = self._index[job.name]
        if self._packing.hosts[index]:
            if job.protection != "any" or not self._may_move(index):
                return False
            self._release(index)
        return True

    def mark(self) -> int:
        """A point that `undo` can return to."""
        return len(self._journal)

    def undo(self, mark: int) -> None:
        earliest = dict(reversed(self._journal[mark:]))
        del self._journal[mark:]
        for index in earliest:
            self._packing.release(index)
        for index, seat in earliest.items():
            if seat[1] != IDLE:
                self._packing.seat(index, *seat)

    def solution(self) -> Solution:
        """The placement in the solver's terms. Jobs that were moved for nothing go back first."""
        for index, job in enumerate(self._jobs):
            plan = self.plan_of(job) if job.running and not self.is_kept(job) else None
            if plan and set(self._packing.hosts[index]) == set(self._problem.home[index] or ()):
                mark = self.mark()
                self._release(index)
                if not self._go_home(index, [plan]):
                    self.undo(mark)
        return self._packing.snapshot()

    def _menu(self, index: int) -> dict[str, list[int]]:
        """The options that start each plan."""
        problem, first = self._problem, self._packing.idle[index]
        if first not in self._menus:
            menu = self._menus[first] = {}
            for option in range(first + 1, problem.start[problem.cohort[index] + 1]):
                if option != self._packing.stay[index]:
                    menu.setdefault(self._offers.plans[self._plan[option]].name, []).append(option)
        return self._menus[first]

    def _may_move(self, index: int) -> bool:
        packing = self._packing
        return packing.option[index] != packing.stay[index] or (
            self._jobs[index].protection != "none" and packing.spare >= 1
        )

    def _clearing(self, victims: Sequence[int]) -> Clearing:
        # Prices rise steeply, so that several early victims go before one late one.
        hosts, protected = self._packing.hosts, self._protected
        exposed = [index for index in victims if hosts[index] and index not in protected]
        return Clearing(self._packing, {index: rank**3.0 for rank, index in enumerate(exposed, 1)})

    def _take(self, index: int, plans: Sequence[Plan], clearing: Clearing) -> bool:
        held, mark = self.plan_of(self._jobs[index]), self.mark()
        if held and any([plan.name == held.name for plan in plans]):
            return True
        if not self._may_move(index):
            return False
        self._release(index)
        if self._go_home(index, plans):
            return True
        clearing.prices.pop(index, None)
        if not clearing.prices and self._best_fit(index, plans):
            return True
        tries = [(option, math.inf) for option in self._options(index, plans)]
        evicted = squeeze_in(clearing, index, tries) if clearing.prices else None
        if evicted is None:
            self.undo(mark)
            return False
        self._journal += evicted
        return True

    def _options(self, index: int, plans: Sequence[Plan]) -> list[int]:
        menu = self._menu(index)
        return [option for plan in plans for option in menu.get(plan.name, ())]

    def _best_fit(self, index: int, plans: Sequence[Plan]) -> bool:
        """Seat a waiting job in what is free. Finding that there is no room is far quicker than with a Clearing."""
        packing = self._packing
        for option in self._options(index, plans):
            layout = self._layout[option]
            hosts = packing.find(layout) if packing.over_limit(index, layout) is None else None
            if hosts and packing.seat(index, option, layout, hosts):
                return True
        return False

    def _release(self, index: int) -> None:
        self._journal.append((index, self._packing.release(index)))

    def _go_home(self, index: int, plans: Sequence[Plan]) -> bool:
        stay = self._packing.stay[index]
        return (
            stay >= 0
            and any([plan.name == self._offers.plans[self._plan[stay]].name for plan in plans])
            and self._packing.seat(index, stay, self._layout[stay], self._problem.home[index] or ())
        )

    def _first_fit(self, layout: int, nodes: Sequence[int]) -> Hosts | None:
        domain = self._problem.cluster.domain[self._problem.layouts.all[layout].level].tolist()
        domains: dict[int, list[int]] = {}
        for node in nodes:
            domains.setdefault(domain[node], []).append(node)
        found = (self._packing.gather(layout, partial(self._first_of, members)) for members in domains.values())
        return next(filter(None, found), None)

    def _first_of(self, nodes: Sequence[int], shape: int, avoid: Collection[int]) -> int | None:
        packing = self._packing
        types = packing.open_types[self._problem.layouts.shapes.pool[shape]]
        return next((n for n in nodes if packing.type[n] in types and n not in avoid and packing.takes(n, shape)), None)
