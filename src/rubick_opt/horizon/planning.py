"""`plan_horizon`."""

import time
from collections.abc import Sequence

import numpy as np

from rubick_opt.api import check_limits
from rubick_opt.horizon.board import Board
from rubick_opt.horizon.columns import Master
from rubick_opt.horizon.exact import solve_exactly
from rubick_opt.horizon.model import Model
from rubick_opt.horizon.schedule import Booking, Schedule, check_slots
from rubick_opt.horizon.terms import Terms, Utility, effective_throughput, terms_of
from rubick_opt.loading import InstanceLike, as_instance
from rubick_opt.problem.decision import relative_gap
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.highs import in_own_thread
from rubick_opt.solver.report.decoding import list_assignments

_LEAST_GAP = 1e-6  # below this lie HiGHS's tolerances
_SEARCH_SHARE = 0.9  # of the time; the rest is for sparing jobs needless moves
_PATIENCE = 6  # dives in a row that gain nothing


def plan_horizon(
    instance: InstanceLike,
    slots: int,
    slot_seconds: float = 360.0,
    *,
    submit_seconds: Sequence[float] = (),
    utility: Utility = effective_throughput,
    gap: float = 0.02,
    time_limit: float = 10.0,
) -> Schedule:
    """Plan who runs where in each slot, for the greatest total utility of the jobs that finish within the slots.

    Every slot is verified as a decision is. Each is charged a job's `restart_seconds`, and `running` is ignored.
    Priorities, protections, guarantees, quotas, deadlines, reservations, limits and segments raise InstanceError.

    Parameters
    ----------
    instance
        Each job needs `remaining_work` or `estimated_work`.
    submit_seconds
        When each job arrives, if not all are there at 0.
    utility
        What it is worth that a job finishes so many seconds after its submission. It may not rise with time. By
        default, its weight times its work over that time.
    gap, time_limit
        Work until this relative gap is proven or this many seconds are up.
    """
    began = time.perf_counter()
    check_limits(gap, time_limit)
    terms, target = terms_of(as_instance(instance), slots, slot_seconds, submit_seconds, utility), max(gap, _LEAST_GAP)
    booked: tuple[tuple[Booking, ...], ...] = ((),) * terms.slots
    bound = 0.0
    if terms.instance.jobs:
        booked, bound = in_own_thread(lambda clock: _plan(terms, target, clock), began + time_limit)
    earned, finish_seconds = check_slots(terms, booked)
    bound, seconds = max(bound, earned), time.perf_counter() - began
    proven = relative_gap(earned, bound)
    return Schedule(
        utility=earned,
        bound=bound,
        gap=proven,
        stopped_by="gap" if proven <= target else "time" if seconds >= _SEARCH_SHARE * time_limit else "stall",
        seconds=seconds,
        slot_seconds=terms.slot_seconds,
        slots=booked,
        finish_seconds=finish_seconds,
        left_out=tuple(job.name for job in terms.instance.jobs if job.name not in finish_seconds),
    )


def _plan(terms: Terms, gap: float, whole: Clock) -> tuple[tuple[tuple[Booking, ...], ...], float]:
    model, clock = Model(terms), whole.share(_SEARCH_SHARE)
    board = Board(model)
    master = Master(model, board)
    proof = master.relax(gap / 10, clock.share(0.5))
    master.dive(clock)
    bound = proof.bound
    board = _improved(model, board, bound * (1 - gap), clock.share(0.7))
    if board.utility < bound * (1 - gap) and not clock.is_up():
        board, exact_bound = solve_exactly(model, board, proof, gap * board.utility / 2, clock)
        bound = min(bound, exact_bound)
    board.steady(whole)
    listed = [list_assignments(model.offers, model.problem, packing.snapshot()) for packing in board.packings]
    booked = tuple(tuple(Booking(each.job, each.plan, each.nodes, each.devices) for each in slot) for slot in listed)
    return booked, bound * model.unit


def _improved(model: Model, board: Board, enough: float, clock: Clock) -> Board:
    """Take half of the jobs off the board and dive again, for as long as that helps."""
    rng, failures = np.random.default_rng(0), 0
    while board.utility < enough and failures < _PATIENCE and not clock.is_up():
        trial = board.keeping(rng.choice([False, True], model.jobs))
        master = Master(model, trial)
        master.relax(0.002, clock)
        master.dive(clock)
        board, failures = (trial, 0) if trial.utility > board.utility else (board, failures + 1)
    return board
