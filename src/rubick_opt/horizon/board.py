"""Timetables that fit together, with a placement on nodes for every slot."""

import numpy as np

from rubick_opt.arrays import Flags, Ints
from rubick_opt.horizon.model import OFF, Model
from rubick_opt.problem.drafting import WorkerDevices
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.highs import Entries, Program, joined
from rubick_opt.solver.mip.node_model import NodeModel, Request
from rubick_opt.solver.placement.packing import Packing
from rubick_opt.solver.presolve.current_placement import Hosts

_POLLS = 50  # the effort for one slot's placement


class Board:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.timetables: Ints = np.full((model.jobs, model.slots), OFF)
        self.packings = [model.new_packing() for _ in range(model.slots)]

    @property
    def utility(self) -> float:
        return float(self._model.earnings(self.timetables, np.arange(self._model.jobs)).sum())

    @property
    def is_booked(self) -> Flags:
        return self.timetables.max(axis=1) != OFF

    def keeping(self, jobs: Flags) -> "Board":
        """A copy with only these jobs."""
        board = Board(self._model)
        for job, slot in np.argwhere((self.timetables != OFF) & jobs[:, None]).tolist():
            packing = self.packings[slot]
            board.seat(self.timetables[job, slot], slot, packing.hosts[job], packing.devices.get(job))
        return board

    def trim(self) -> None:
        """Free each job's slots after its work is done, and all of them if it never is."""
        for job, last in enumerate(self._model.last_slots(self.timetables).tolist()):
            self._cancel(job, last + 1)

    def book(self, job: int, timetable: Ints, clock: Clock) -> int | None:
        """Add a job, moving others between nodes if it helps. Returns the slot that has no room, if there is one."""
        for slot in np.flatnonzero(timetable != OFF).tolist():
            if not self._fit(job, int(timetable[slot]), slot, clock):
                self._cancel(job, 0)
                return slot
        return None

    def seat(self, way: int, slot: int, hosts: Hosts, devices: WorkerDevices | None = None) -> bool:
        seated = self._seat(self.packings[slot], way, hosts, devices)
        if seated:
            self.timetables[self._model.job[way], slot] = way
        return seated

    def steady(self, clock: Clock) -> None:
        """Leave as many jobs as can be on the nodes that they had in the slot before."""
        for slot in range(1, self._model.slots):
            now, before = self.timetables[:, slot], self.packings[slot - 1]
            staying = np.flatnonzero((now != OFF) & (now == self.timetables[:, slot - 1])).tolist()
            if any(before.hosts[job] != self.packings[slot].hosts[job] for job in staying):
                homes = {job: (before.hosts[job], before.devices.get(job)) for job in staying}
                self.packings[slot] = self._pack(now[now != OFF], homes, clock) or self.packings[slot]

    def _cancel(self, job: int, first_slot: int) -> None:
        for slot in range(first_slot, self._model.slots):
            if self.timetables[job, slot] != OFF:
                self.packings[slot].release(job)
                self.timetables[job, slot] = OFF

    def _fit(self, job: int, way: int, slot: int, clock: Clock) -> bool:
        packing, layout, others = self.packings[slot], int(self._model.layout[way]), self.timetables[:, slot]
        if packing.over_limit(job, layout) is not None:
            return False
        if hosts := packing.find(layout):
            return self.seat(way, slot, hosts)
        if repacked := self._pack(np.r_[others[others != OFF], way], {}, clock):
            self.packings[slot], self.timetables[job, slot] = repacked, way
        return repacked is not None

    def _seat(self, packing: Packing, way: int, hosts: Hosts, devices: WorkerDevices | None) -> bool:
        model = self._model
        return packing.assign(int(model.job[way]), int(model.option[way]), int(model.layout[way]), hosts, devices)

    def _pack(self, ways: Ints, homes: dict[int, tuple[Hosts, WorkerDevices | None]], clock: Clock) -> Packing | None:
        """Place all these ways at once, and as many of their jobs as can be at home."""
        model, packing = self._model, self._model.new_packing()
        if clock.is_up() or (model.usage[ways].sum(axis=0) > model.capacity + 1e-6).any():
            return None
        owners, requests = list[int](), []
        for i, (job, layout) in enumerate(zip(model.job[ways].tolist(), model.layout[ways].tolist())):
            requests += [Request(layout, 1), *([Request(layout, 1, *homes[job])] if job in homes else [])]
            owners += [i] * (len(requests) - len(owners))
        hosting = NodeModel(packing, requests, model.nodes)
        by_node, picks, ones = hosting.finish(), np.array(hosting.request, dtype=np.intp), np.ones(len(ways))
        program = Program(np.r_[hosting.row_lower, ones], np.r_[hosting.row_upper, ones])
        placed = Entries(np.arange(len(picks)), len(hosting.row_upper) + np.array(owners)[picks], np.ones(len(picks)))
        values = np.zeros(len(hosting.upper))
        values[: len(picks)] = [requests[pick].current_hosts is not None for pick in picks]
        program.add_columns(values, np.array(hosting.upper), joined(by_node, placed))
        if not program.solve_lp() or (columns := program.solve_mip(clock, gap=0.5, polls=_POLLS).columns) is None:
            return None
        seated = [self._seat(packing, ways[owners[i]], hosts, devices) for i, hosts, devices in hosting.decode(columns)]
        return packing if all(seated) else None
