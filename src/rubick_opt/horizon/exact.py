"""The time-indexed MILP, down to nodes and devices."""

import numpy as np

from rubick_opt.arrays import Floats, Ints
from rubick_opt.horizon.board import Board
from rubick_opt.horizon.columns import Proof
from rubick_opt.horizon.model import OFF, Model
from rubick_opt.horizon.terms import ROUNDING
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.highs import Entries, Program, joined
from rubick_opt.solver.mip.node_model import NodeModel, Request

_MOST_COLUMNS, _MOST_ENTRIES = 50_000, 500_000  # beyond these, HiGHS would spend all its time in presolve
_WORK_SCALE = 1e3  # so that HiGHS's tolerance is no more than ROUNDING
_SLACK = 1e-6


def solve_exactly(model: Model, board: Board, proof: Proof, gap: float, clock: Clock) -> tuple[Board, float]:
    """A board that is at least as good, and a bound. `gap` is absolute."""
    slots, ways = model.slots, len(model.job)
    layouts, request, users = np.unique(model.layout, return_inverse=True, return_counts=True)
    if slots * (ways + len(layouts) * len(model.nodes)) > _MOST_COLUMNS or model.jobs * slots**2 > _MOST_ENTRIES:
        return board, np.inf
    hosting = NodeModel(model.new_packing(), list(map(Request, layouts.tolist(), users.tolist())), model.nodes)
    if slots * hosting.width > _MOST_COLUMNS:
        return board, np.inf

    # The jobs' rows come first, and then a block per slot: a row per layout, per tenant's limit, and the nodes'.
    job_upper, runs, finishes = _job_rows(model, proof)
    shared_upper = np.r_[np.zeros(len(layouts)), model.problem.constraints.limit]
    lower = np.r_[np.zeros(len(layouts)), np.full(model.bills.shape[1], -np.inf)]
    by_node, picks = hosting.finish(), np.array(hosting.request, dtype=np.intp)
    lower, upper = np.r_[lower, hosting.row_lower], np.r_[shared_upper, hosting.row_upper]
    program = Program(
        np.r_[np.full(len(job_upper), -np.inf), np.tile(lower, slots)], np.r_[job_upper, np.tile(upper, slots)]
    )
    billed, account = np.nonzero(model.bills)
    asks = joined(
        Entries(np.arange(ways), request, np.ones(ways)),
        Entries(billed, len(layouts) + account, model.bills[billed, account]),
        Entries(ways + np.arange(len(picks)), picks, -np.ones(len(picks))),
        Entries(ways + by_node.column, len(shared_upper) + by_node.row, by_node.coefficient),
    )
    start = []
    for slot, (own, packing) in enumerate(zip(runs, board.packings)):
        most = np.r_[slot >= model.first_slot[model.job], hosting.upper]
        block = asks._replace(row=asks.row + len(job_upper) + slot * len(upper))
        program.add_columns(np.zeros(len(most)), most, joined(own, block))
        running = board.timetables[board.timetables[:, slot] != OFF, slot]
        seats = [
            (request[way], packing.hosts[j], packing.devices.get(j)) for way, j in zip(running, model.job[running])
        ]
        start += [np.isin(np.arange(ways), running), hosting.encode(seats)]
    program.add_columns(model.utility.ravel(), np.sign(model.utility.ravel()), finishes)
    start.append((model.last_slots(board.timetables)[:, None] == np.arange(slots)).ravel())

    outcome = program.solve_mip(clock, gap=gap, polls=np.inf, start=np.concatenate(start).astype(float))
    if outcome.columns is None:  # the start is a solution, so this proves nothing
        return board, np.inf
    found = _decoded(model, hosting, request, outcome.columns[: -model.utility.size].reshape(slots, -1))
    return max(board, found, key=lambda each: each.utility), outcome.bound


def _job_rows(model: Model, proof: Proof) -> tuple[Floats, list[Entries], Entries]:
    """Their upper limits, their entries for each slot's ways, and those for finishing, by job and slot."""
    jobs, slots, way = model.jobs, model.slots, np.arange(len(model.job))
    # A job finishes at most once, does its work if it does, and gains no more than its greatest payoff. That last row
    # makes the relaxation as tight as the one with whole timetables. It runs one way a slot, and none after finishing.
    once, work, payoff, active = 0, jobs, 2 * jobs, 3 * jobs
    upper = np.r_[np.ones(jobs), np.zeros(jobs), proof.payoffs + _SLACK, np.zeros(jobs * slots)]
    runs = [
        joined(
            Entries(way, work + model.job, -_WORK_SCALE * np.maximum(model.progress, ROUNDING)),
            Entries(way, payoff + model.job, -np.where(costs > 0, np.maximum(costs, _SLACK), 0)),
            Entries(way, active + model.job * slots + slot, np.ones(len(way))),
        )
        for slot, costs in enumerate(proof.costs)
    ]
    column = np.arange(jobs * slots)
    job, (last, earlier) = column // slots, np.tril_indices(slots)
    first = np.arange(jobs)[:, None] * slots
    finishes = joined(
        Entries(column, once + job, np.ones(len(job))),
        Entries(column, work + job, np.full(len(job), _WORK_SCALE * (1 - ROUNDING))),
        Entries(column, payoff + job, model.utility.ravel()),
        Entries((first + last).ravel(), (active + first + earlier).ravel(), -np.ones(jobs * len(last))),
    )
    return upper, runs, finishes


def _decoded(model: Model, hosting: NodeModel, request: Ints, blocks: Ints) -> Board:
    board, ways = Board(model), len(model.job)
    for slot, columns in enumerate(blocks):
        running = np.flatnonzero(columns[:ways])
        places = sorted(hosting.decode(columns[ways:]), key=lambda place: place[0])
        for way, (_, hosts, devices) in zip(running[np.argsort(request[running])].tolist(), places):
            board.seat(way, slot, hosts, devices)
    board.trim()
    return board
