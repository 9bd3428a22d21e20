"""Bring the state up to date before a round."""

from rubick_opt.scheduling import failed_starts, past_use, reservations, timekeeping
from rubick_opt.scheduling.state import State


def regenerate_plans(state: State, deadline: float) -> None:
    """The performance model is imported only where jobs name a model."""
    if state.stale_plans or state.outdated:
        from rubick_opt.scheduling.regenerating import regenerate

        regenerate(state, deadline)


def forget_what_is_past(state: State) -> None:
    timekeeping.forget_old_leap(state)
    failed_starts.forget_old(state)
    past_use.forget_negligible(state)
    reservations.forget_ended(state)
