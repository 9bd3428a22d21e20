"""GPU time by tenant and user, which counts for half as much after each half-life."""

import math
from collections.abc import Iterable

from rubick_opt.problem.instance import PastUse
from rubick_opt.problem.limits import LARGEST_NUMBER
from rubick_opt.scheduling.state import Entry, State, Use

_NEGLIGIBLE_GPU_SECONDS = 1.0


def charge(state: State, entry: Entry) -> None:
    """For what the job has held since its progress was last counted."""
    if half_life_seconds := state.options.half_life_seconds:
        _add_held(state.past_use, entry, state.now_seconds, half_life_seconds)


def adopt(state: State, stated: Iterable[PastUse]) -> None:
    """What a snapshot states takes the place of our own count for that tenant and user."""
    fresh: dict[str, Use] = {}
    for each in stated:
        _add(fresh, Use(each.tenant, each.user, each.gpu_seconds, state.now_seconds), math.inf)
    state.past_use = state.past_use | fresh


def past_use_of(state: State) -> tuple[PastUse, ...]:
    """As of now. Without a half-life, it is what the cluster states."""
    if not (half_life_seconds := state.options.half_life_seconds):
        return tuple(state.cluster.past_use)
    uses = dict(state.past_use)
    for entry in state.entries.values():
        _add_held(uses, entry, state.now_seconds, half_life_seconds)
    return tuple([
        PastUse(min(_faded(use, state.now_seconds, half_life_seconds), LARGEST_NUMBER), use.tenant, use.user)
        for use in _worth_keeping(state, uses, half_life_seconds).values()
    ])  # fmt: skip


def forget_negligible(state: State) -> None:
    if half_life_seconds := state.options.half_life_seconds:
        state.past_use = _worth_keeping(state, state.past_use, half_life_seconds)


def _worth_keeping(state: State, uses: dict[str, Use], half_life_seconds: float) -> dict[str, Use]:
    tenants = {None, *[tenant.name for tenant in state.cluster.tenants]}
    return {
        key: use
        for key, use in uses.items()
        if use.tenant in tenants and _faded(use, state.now_seconds, half_life_seconds) >= _NEGLIGIBLE_GPU_SECONDS
    }


def _add_held(uses: dict[str, Use], entry: Entry, now_seconds: float, half_life_seconds: float) -> None:
    if entry.seat:
        mean_life_seconds = half_life_seconds / math.log(2)
        seconds = -mean_life_seconds * math.expm1((entry.counted_seconds - now_seconds) / mean_life_seconds)
        _add(uses, Use(entry.job.tenant, entry.job.user, entry.seat.gpus * seconds, now_seconds), half_life_seconds)


def _add(uses: dict[str, Use], more: Use, half_life_seconds: float) -> None:
    key = repr((more.tenant, more.user))
    earlier = _faded(uses[key], more.seconds, half_life_seconds) if key in uses else 0.0
    uses[key] = Use(more.tenant, more.user, earlier + more.gpu_seconds, more.seconds)


def _faded(use: Use, now_seconds: float, half_life_seconds: float) -> float:
    return use.gpu_seconds * math.exp2(min(0.0, use.seconds - now_seconds) / half_life_seconds)
