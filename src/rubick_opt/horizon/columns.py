"""The program with a column per whole timetable, on pooled capacity. Its dual is Hadar's, and gives the bound."""

from typing import NamedTuple

import numpy as np

from rubick_opt.arrays import Floats, Ints
from rubick_opt.horizon.board import Board
from rubick_opt.horizon.model import OFF, Model
from rubick_opt.horizon.responses import respond
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.highs import Entries, Program, Vertex, joined

_NOISE = 1e-6
_BATCH = 10  # each step of a dive books one in this many of the doubtful timetables


class Proof(NamedTuple):
    """The bound is what the whole cluster costs at some prices, plus each job's greatest payoff at them."""

    bound: float
    costs: Floats  # slot by way
    payoffs: Floats


class Master:
    """It chooses timetables for the jobs that are not on the board, in the room that the others leave."""

    def __init__(self, model: Model, board: Board) -> None:
        self._model, self._board = model, board
        self._closed = np.zeros((model.slots, len(model.job)), dtype=bool)
        self._restart(np.zeros(0, dtype=np.intp), np.zeros((0, model.slots), dtype=np.intp))
        self._first = self._price(np.zeros(model.jobs + len(self._room)))

    def relax(self, gap: float, clock: Clock) -> Proof:
        """Add timetables until the relaxation is solved to within this relative gap. Call it before `dive`."""
        best = self._first
        while vertex := self._solve(clock):
            best = min(best, self._price(vertex.duals), key=lambda proof: proof.bound)
            if best.bound - vertex.objective <= gap * best.bound or len(vertex.columns) == len(self._jobs):
                break
        return best

    def dive(self, whole: Clock) -> None:
        """Book the largest gangs first, as small ones can still fill the gaps, and solve again after every few."""
        model, clock, shares = self._model, whole.share(0.85), np.zeros(0)
        while priced := self._solve(clock):
            if len(self._jobs) > 4 * len(priced.duals):
                self._forget(priced)
                shares = shares[:0]  # the columns have new numbers
            known = len(self._jobs)
            self._price(priced.duals)
            if not (vertex := self._solve(clock)):
                break
            shares = vertex.columns * ~self._board.is_booked[self._jobs]
            if len(wanted := np.flatnonzero(shares > _NOISE)):
                gpus = np.r_[model.gpus, 0][self._timetables[wanted]].max(axis=1)
                # A job that is mostly left out can wait until the others have had their turn.
                gpus *= np.bincount(self._jobs, shares)[self._jobs[wanted]] >= 0.5
                largest = wanted[gpus == gpus.max()]
                doubtful = int((shares[largest] < 1 - _NOISE).sum())
                count = len(largest) - doubtful + 1 + doubtful // _BATCH
                self._book(largest[np.argsort(-shares[largest], kind="stable")[:count]], clock)
            elif known == len(self._jobs):
                return
        self._book(np.argsort(-shares, kind="stable")[: np.count_nonzero(shares > _NOISE)], clock)
        self._fill(whole)

    def _fill(self, whole: Clock) -> None:
        """When time runs out: each job's quickest timetable in what is left, those that earn most of a GPU first."""
        model, no_repacking = self._model, Clock(0)
        while True:
            self._restart(self._jobs[:0], self._timetables[:0])
            for closed, room in zip(self._closed, self._room.reshape(model.slots, -1)):
                closed |= (model.usage > room + _NOISE).any(axis=1)
            self._price(np.zeros(model.jobs + len(self._room)))
            gpu_slots = np.r_[model.gpus, 0][self._timetables].sum(axis=1) + _NOISE
            self._book(np.argsort(-model.earnings(self._timetables, self._jobs) / gpu_slots), no_repacking)
            if whole.is_up() or not len(self._jobs):
                return

    def _restart(self, jobs: Ints, timetables: Ints) -> None:
        model = self._model
        self._room = np.maximum(model.capacity - model.usage_of(self._board.timetables).sum(axis=0), 0).ravel()
        self._program = Program(-np.inf, np.r_[np.ones(model.jobs), self._room])
        self._jobs, self._timetables = jobs[:0], timetables[:0]  # per column
        self._add(jobs, timetables)

    def _forget(self, vertex: Vertex) -> None:
        """Start afresh with the columns that are in use or nearly pay, as each one slows every solve."""
        model, jobs, timetables = self._model, self._jobs, self._timetables
        payoffs, _, costs = self._read(vertex.duals)
        slots, is_on = np.arange(model.slots), timetables != OFF
        paid = np.where(self._closed, np.inf, costs)[slots, timetables].sum(axis=1, where=is_on)
        regrets = payoffs[jobs] + paid - model.earnings(timetables, jobs) - vertex.columns
        order = np.argsort(regrets, kind="stable")
        order = order[np.isfinite(regrets[order]) & ~self._board.is_booked[jobs[order]]][: len(vertex.duals) * 2]
        self._restart(jobs[order], timetables[order])

    def _read(self, duals: Floats) -> tuple[Floats, Floats, Floats]:
        """Each job's payoff, the price of each row of each slot, and so what each way costs there."""
        payoffs, prices = np.split(np.maximum(duals, 0), [self._model.jobs])
        return payoffs, prices, prices.reshape(self._model.slots, -1) @ self._model.usage.T

    def _solve(self, clock: Clock) -> Vertex | None:
        return None if clock.is_up() else self._program.solve_lp(clock=clock, primal=True)

    def _price(self, duals: Floats) -> Proof:
        """Add each job's best timetable at these duals, if it beats the ones that the job has."""
        model, booked = self._model, self._board.is_booked
        payoffs, prices, costs = self._read(duals)
        floor = np.where(booked, np.inf, payoffs + _NOISE)
        jobs, timetables, payoffs = respond(model, np.where(self._closed, np.inf, costs), floor)
        self._add(jobs, timetables)
        payoffs = np.minimum(payoffs, model.utility.max(axis=1))
        return Proof(float(prices @ self._room + payoffs[~booked].sum()), costs, payoffs)

    def _add(self, jobs: Ints, timetables: Ints) -> None:
        model = self._model
        usage = model.usage_of(timetables).reshape(len(jobs), len(self._room))
        column, row = np.nonzero(usage)
        one_each = Entries(np.arange(len(jobs)), jobs, np.ones(len(jobs)))
        entries = joined(one_each, Entries(column, model.jobs + row, usage[column, row]))
        self._program.add_columns(model.earnings(timetables, jobs), np.inf, entries)
        self._jobs, self._timetables = np.r_[self._jobs, jobs], np.r_[self._timetables, timetables]

    def _book(self, columns: Ints, clock: Clock) -> None:
        for column in columns.tolist():
            job, timetable = int(self._jobs[column]), self._timetables[column]
            slots = np.flatnonzero(timetable != OFF)
            if self._board.is_booked[job] or self._closed[slots, timetable[slots]].any():
                continue
            if (full := self._board.book(job, timetable, clock)) is None:
                self._program.set_bounds([column], [1], [1])
            else:
                self._close(full, int(timetable[full]))

    def _close(self, slot: int, way: int) -> None:
        """A way that found no room in a slot never will, and nor will the others that ask for the same."""
        model = self._model
        alike = (model.layout == model.layout[way]) & (model.usage == model.usage[way]).all(axis=1)
        self._closed[slot] |= alike
        void = np.flatnonzero(np.r_[alike, False][self._timetables[:, slot]] & ~self._board.is_booked[self._jobs])
        self._program.set_bounds(void, np.zeros(len(void)), np.zeros(len(void)))
