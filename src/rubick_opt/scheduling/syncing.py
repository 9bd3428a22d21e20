"""Reconcile the state with a snapshot of the cluster. The snapshot wins, except over what happened after it."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from rubick_opt.problem.instance import Instance
from rubick_opt.scheduling import steps
from rubick_opt.scheduling.progress import count_up
from rubick_opt.scheduling.state import Ending, Entry, Seat, State

_ENDINGS_KEPT = 10_000


def enter(state: State, entry: Entry) -> None:
    state.ended.pop(entry.job.name, None)
    state.entries[entry.job.name] = entry
    _give_way(state, entry.seat)


def stopped(state: State, entry: Entry) -> None:
    """The job holds nothing any more."""
    entry.failures = 0
    (end if entry.is_cancelled else steps.vacate)(state, entry)


def set_cluster(state: State, cluster: Instance) -> None:
    """Starts that were planned on a node are given up if it changed."""
    old = state.cluster
    if cluster.nodes != old.nodes:
        nodes = {node.name: node for node in cluster.nodes}
        steps.drop_starts(state, steps.starts_planned_on(state, {n.name for n in old.nodes if nodes.get(n.name) != n}))
        if any([entry.recipe for entry in state.entries.values()]):
            state.stale_plans |= _hardware(cluster) - _hardware(old) != Counter()
    state.cluster = cluster
    state.measured = {name: each for name, each in state.measured.items() if name in cluster.profiles}
    state.sizes = {name: each for name, each in state.sizes.items() if not name or name in cluster.profiles}


def _hardware(cluster: Instance) -> Counter[object]:
    return Counter([(node.gpu_type, node.rack, *node.resources.items()) for node in cluster.nodes])


def end(state: State, entry: Entry) -> None:
    """The job is gone, with all that it held."""
    steps.vacate(state, entry)
    steps.close_start(state, entry)
    name = entry.job.name
    del state.entries[name]
    state.ended.pop(name, None)
    state.ended[name] = Ending(entry.fingerprint, state.now_seconds)
    if len(state.ended) > _ENDINGS_KEPT:
        del state.ended[next(iter(state.ended))]


def reconcile(state: State, cluster: Instance, seen: Sequence[Entry], taken_seconds: float | None) -> None:
    """`seen` has an entry for each job of the snapshot."""

    def is_later(seconds: float) -> bool:
        return taken_seconds is not None and seconds >= taken_seconds

    set_cluster(state, cluster)
    names = {each.job.name for each in seen}
    for entry in [entry for name, entry in state.entries.items() if name not in names]:
        if not is_later(entry.changed_seconds):
            end(state, entry)
    for fresh in seen:
        name = fresh.job.name
        if name not in state.entries:
            if not (name in state.ended and is_later(state.ended[name].seconds)):
                enter(state, fresh)
        elif not is_later(state.entries[name].changed_seconds):
            _adopt_job(state, state.entries[name], fresh)
            _adopt_seat(state, state.entries[name], fresh.seat)


def _adopt_job(state: State, entry: Entry, fresh: Entry) -> None:
    """A cluster seldom knows a job's progress, so what it leaves out stands."""
    count_up(entry, state.now_seconds)
    old, new = entry.job, fresh.job
    counts = ("done_work", "run_seconds", "gpu_seconds", "restarts")
    known = {field: getattr(old, field) for field in counts if not getattr(new, field)}
    known |= {
        field: getattr(old, field) for field in ("remaining_work", "estimated_work") if getattr(new, field) is None
    }
    if fresh.fingerprint != entry.fingerprint and entry.start in state.unissued:
        steps.close_start(state, entry)
    entry.job, entry.fingerprint, entry.recipe = replace(new, **known), fresh.fingerprint, fresh.recipe
    entry.submitted_seconds = min(entry.submitted_seconds, fresh.submitted_seconds)


def _adopt_seat(state: State, entry: Entry, seat: Seat | None) -> None:
    is_starting = entry.start is not None and entry.start not in state.unissued
    if seat is None:
        if entry.seat and not is_starting:  # a start may still be on its way
            stopped(state, entry)
    elif entry.seat and _same_place(entry.seat, seat):
        if is_starting:
            steps.started(state, entry)
    else:
        steps.vacate(state, entry)
        steps.close_start(state, entry)
        steps.take_seat(entry, seat, state.now_seconds)
        _give_way(state, seat)


def _same_place(ours: Seat, seen: Seat) -> bool:
    same_devices = seen.devices is None or seen.devices == ours.devices
    return ours.plan.name == seen.plan.name and Counter(ours.nodes) == Counter(seen.nodes) and same_devices


def _give_way(state: State, seat: Seat | None) -> None:
    """A job turned up where none was expected, so starts planned there may no longer fit."""
    if seat and state.unissued:
        steps.drop_starts(state, steps.starts_planned_on(state, seat.nodes))
