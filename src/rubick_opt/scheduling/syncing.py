"""Reconcile the state with a snapshot of the cluster. The snapshot wins, except over what happened after it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from rubick_opt.loading import MODEL_FIELDS, InstanceLike, as_instance
from rubick_opt.problem.errors import InstanceError
from rubick_opt.problem.instance import Instance
from rubick_opt.problem.records import build, with_fields
from rubick_opt.scheduling import events, intake, promises, steps
from rubick_opt.scheduling.progress import count_up
from rubick_opt.scheduling.state import Entry, Seat, State

_DEFAULTS = asdict(Instance([], []))


def sync(state: State, snapshot: InstanceLike, taken_seconds: float | None, folder: Path) -> None:
    """All is checked before anything changes. Relative paths start from `folder`."""
    if taken_seconds is not None:
        taken_seconds = build(intake.Seconds, taken_seconds, "taken_seconds")
    data, draft = _stated(snapshot, needs_jobs=bool(state.entries)), replace(state)
    names_models = folder != Path() and any([isinstance(job, dict) and "model" in job for job in data["jobs"]])
    if names_models or any(field in data for field in MODEL_FIELDS):
        from rubick_opt.scheduling.refitting import describe

        describe(draft, data, folder)
    cluster, seen = intake.read_snapshot(draft, data)
    since_seconds = math.inf if taken_seconds is None else taken_seconds
    if state.snapshot_seconds is not None and since_seconds < state.snapshot_seconds:
        return  # a later one overtook it
    _check_levels(state, cluster, since_seconds)
    state.described, state.stated_calibration = draft.described, draft.stated_calibration
    state.reserved_seconds = min(since_seconds, state.now_seconds)
    if taken_seconds is not None:
        state.snapshot_seconds = state.reserved_seconds
    _adopt_cluster(state, cluster, since_seconds)
    _adopt_jobs(state, seen, since_seconds)


def _stated(snapshot: InstanceLike, needs_jobs: bool) -> Mapping[str, Any]:
    if not isinstance(snapshot, Mapping):  # as in its file, a setting at its default is one that it does not mention
        fields = asdict(as_instance(snapshot))
        return {name: value for name, value in fields.items() if name in ("nodes", "jobs") or value != _DEFAULTS[name]}
    if needs_jobs and "jobs" not in snapshot:
        raise InstanceError("jobs: this field is required, since the jobs that a snapshot lacks have ended")
    jobs = snapshot.get("jobs", ())
    if not isinstance(jobs, Iterable) or isinstance(jobs, str | bytes | Mapping):
        raise InstanceError(f"jobs: expected a list, got {jobs!r:.60}")
    return {**snapshot, "jobs": list(jobs)}


def _check_levels(state: State, cluster: Instance, since_seconds: float) -> None:
    """What changed after the snapshot is left alone, so it must not lose a level of the topology."""
    old = state.cluster
    for level in (level for level in old.topology if level not in cluster.topology):
        users = [
            f"node {node.name!r}"
            for node in old.nodes
            if level in node.topology and state.node_seconds.get(node.name, -math.inf) >= since_seconds
        ] + [
            f"job {name!r}"
            for name, entry in state.entries.items()
            if entry.changed_seconds >= since_seconds and any(plan.span == level for plan in old.plans_of(entry.job))
        ]
        if users:
            raise InstanceError(f"topology: it lacks {level!r}, which {users[0]} uses; that changed after the snapshot")


def _adopt_cluster(state: State, cluster: Instance, since_seconds: float) -> None:
    state.node_seconds = later = {name: each for name, each in state.node_seconds.items() if each >= since_seconds}
    nodes = [node for node in cluster.nodes if node.name not in later]
    nodes += [node for node in state.cluster.nodes if node.name in later]
    events.set_cluster(state, with_fields(cluster, nodes=tuple(nodes)))


def _adopt_jobs(state: State, seen: Sequence[Entry], since_seconds: float) -> None:
    names, surprises = {each.job.name for each in seen}, []
    for entry in [entry for name, entry in state.entries.items() if name not in names]:
        if entry.changed_seconds < since_seconds:
            (events.finish if entry.seat else events.end)(state, entry)
    for fresh in seen:
        known, ending = state.entries.get(fresh.job.name), state.ended.get(fresh.job.name)
        if known is None:
            if ending is None or ending.seconds < since_seconds:
                events.enter(state, fresh)
                surprises += [fresh] if fresh.seat else []
        elif known.changed_seconds < since_seconds:
            tenant = known.job.tenant
            count_up(known, state.now_seconds)
            is_surprise = _adopt_seat(state, known, fresh.seat)
            _adopt_job(known, fresh)
            if is_surprise or known.job.tenant != tenant:
                surprises.append(known)
    promises.give_way_to_jobs(state, surprises)


def _adopt_job(entry: Entry, fresh: Entry) -> None:
    """A cluster seldom knows a job's progress, so what it leaves out stands."""
    old, new = entry.job, fresh.job
    counts = ("done_work", "run_seconds", "gpu_seconds", "restarts")
    known = {field: getattr(old, field) for field in counts if not getattr(new, field)}
    known |= {
        field: getattr(old, field) for field in ("remaining_work", "estimated_work") if getattr(new, field) is None
    }
    entry.redefine(replace(new, **known))
    entry.fingerprint, entry.recipe = fresh.fingerprint, fresh.recipe
    entry.submitted_seconds = min(entry.submitted_seconds, fresh.submitted_seconds)


def _adopt_seat(state: State, entry: Entry, seen: Seat | None) -> bool:
    """Whether it holds something that planned starts did not reckon with."""
    ours = entry.seat
    if seen is None:
        if ours and not entry.is_starting:  # a start may still be on its way
            events.stopped(state, entry)
        return False
    if ours and ours.is_known and not seen.is_known and ours.plan.name == seen.plan.name:  # it was taken from the job
        seen = replace(seen, plan=ours.plan, gpus=ours.gpus)
        steps.evict(state, entry)
    # Plans' names say little here: an import calls them all the same.
    if ours and ours.gpus == seen.gpus and sorted(ours.nodes) == sorted(seen.nodes):
        if entry.is_starting:
            steps.started(state, entry)
        entry.seat = _refreshed(ours, seen)
        is_same = ours.plan.workers == seen.plan.workers and seen.devices in (None, ours.devices)
        return not (is_same or entry.stop is not None)  # starts on its nodes wait for any stop
    steps.vacate(state, entry)
    steps.take_seat(entry, seen, state.now_seconds)
    steps.started(state, entry)
    if entry.is_cancelled:
        steps.evict(state, entry)
    return True


def _refreshed(ours: Seat, seen: Seat) -> Seat:
    """Our speed, devices and times stand, unless the snapshot knows better."""
    is_same_plan = (ours.plan.name, ours.plan.workers) == (seen.plan.name, seen.plan.workers)
    running = seen.running
    if seen.devices is None and (is_same_plan or seen.nodes == ours.nodes):
        running = replace(ours.running, plan=running.plan)
    checkpoint_seconds = ours.checkpoint_seconds if seen.checkpoint_seconds is None else seen.checkpoint_seconds
    return replace(
        ours, plan=ours.plan if is_same_plan else seen.plan, running=running, checkpoint_seconds=checkpoint_seconds
    )
