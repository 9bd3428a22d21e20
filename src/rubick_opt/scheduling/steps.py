"""Steps in flight. One is handed out only when it is safe, and what it holds or frees counts until it is confirmed."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from rubick_opt.problem.decision import Decision
from rubick_opt.problem.instance import Instance, Job, Running
from rubick_opt.problem.quotas import lineages, list_accounts
from rubick_opt.scheduling.progress import count_up
from rubick_opt.scheduling.state import Entry, SchedulerStep, Seat, State

_FIRST_RETRY_SECONDS = 10.0


def awaited_stops(state: State) -> set[int]:
    """The open stops whose room is promised. Rounds see the jobs that will have it in their place."""
    return {each for waiting in state.unissued for each in state.steps[waiting].after if each in state.steps}


def as_in_flight(job: Job, entry: Entry, state: State, awaited: Collection[int]) -> Job:
    """The job as a round must see it while it has a step open or waits to try one again: fixed where it will be."""
    if entry.start is not None and (entry.seat is None or entry.stop is not None):
        running = replace(_as_running(state.steps[entry.start]), ready_in_seconds=job.restart_seconds)
        return replace(job, running=running, disruption="none")
    is_held = job.held or entry.stop is not None or entry.seat is None
    return replace(job, running=None if entry.stop in awaited else job.running, disruption="none", held=is_held)


def plan_steps(state: State, instance: Instance, decision: Decision) -> None:
    """Open the steps of a decision. Its starts also wait for any earlier stops whose room they use."""
    if not decision.steps:
        return
    earlier = [state.steps[each] for each in sorted(awaited_stops(state))]
    on_node = defaultdict[str, list[int]](list)
    for stop in earlier:
        for node in set(stop.nodes):
            on_node[node].append(stop.id)
    limited, lineage = {account.tenant for account in list_accounts(instance)}, lineages(instance)
    placed = {entry.job: entry for entry in decision.assignments if entry.action != "keep"}
    jobs = {job.name: job for job in instance.jobs if job.name in placed}
    stop_of: dict[int, int | None] = {}
    for step in decision.steps:
        entry = state.entries[step.job]
        if step.action == "stop":
            stop_of[step.id] = order_stop(state, entry, step.benefits)
            continue
        assignment, limits = placed[step.job], limited.intersection(lineage[entry.job.tenant])
        after = {entry.stop, *(stop_of[each] for each in step.after)}
        after.update(each for node in assignment.nodes for each in on_node.get(node, ()))
        after.update(each.id for each in earlier if limits.intersection(lineage[state.entries[each.job].job.tenant]))
        entry.start = _open(
            state,
            SchedulerStep(
                state.next_step,
                "start",
                step.job,
                tuple(sorted(each for each in after if each is not None)),
                plan=next(plan for plan in instance.plans_of(jobs[step.job]) if plan.name == assignment.plan),
                nodes=assignment.nodes,
                devices=assignment.devices,
                metadata=entry.job.metadata,
            ),
        )


def order_stop(state: State, entry: Entry, benefits: tuple[str, ...] = ()) -> int | None:
    """Give up any start of the job, and return the stop that frees what it holds, if it holds anything."""
    close_start(state, entry)
    if (seat := entry.seat) and entry.stop is None:
        place = {"plan": seat.plan, "nodes": seat.nodes, "devices": seat.devices, "metadata": entry.job.metadata}
        entry.stop = _open(state, SchedulerStep(state.next_step, "stop", entry.job.name, (), benefits, **place))
    return entry.stop


def hand_out(state: State) -> list[SchedulerStep]:
    ready: list[SchedulerStep] = []
    blocked, now = [], state.now_seconds
    for step in map(state.steps.__getitem__, state.unissued):
        if any([each in state.steps for each in step.after]):
            blocked.append(step.id)
            continue
        ready.append(step)
        if step.action == "start":
            entry = state.entries[step.job]
            take_seat(
                entry, Seat(step.plan, step.plan.gpus, _as_running(step), now, now + entry.job.restart_seconds), now
            )
    state.unissued = blocked
    return ready


def take_seat(entry: Entry, seat: Seat | None, now_seconds: float) -> None:
    count_up(entry, now_seconds)
    if seat and entry.has_run:
        entry.job = replace(entry.job, restarts=entry.job.restarts + 1)
    entry.seat, entry.changed_seconds, entry.has_run = seat, now_seconds, entry.has_run or seat is not None


def started(state: State, entry: Entry) -> None:
    count_up(entry, state.now_seconds)
    close_start(state, entry)
    entry.changed_seconds, entry.failures = state.now_seconds, 0


def abandon(state: State, step: SchedulerStep) -> None:
    """The job stays as it was before the step, and is left alone for a while that doubles with each failure."""
    entry, now = state.entries[step.job], state.now_seconds
    if step.action == "stop":
        drop_starts(state, [each.id for each in map(state.steps.__getitem__, state.unissued) if step.id in each.after])
        _close(state, entry.stop)
        entry.stop, entry.changed_seconds = None, now
    else:
        vacate(state, entry)
    entry.retry_seconds = now + min(_FIRST_RETRY_SECONDS * 2 ** min(entry.failures, 20), state.cluster.horizon_seconds)
    entry.failures += 1


def vacate(state: State, entry: Entry) -> None:
    """The job holds nothing any more. A start that waited for that stays open."""
    take_seat(entry, None, state.now_seconds)
    if entry.start not in state.unissued:
        close_start(state, entry)
    _close(state, entry.stop)
    entry.stop = None


def drop_starts(state: State, ids: Iterable[int]) -> None:
    for each in ids:
        close_start(state, state.entries[state.steps[each].job])


def starts_planned_on(state: State, nodes: Collection[str]) -> list[int]:
    planned = [step for step in map(state.steps.__getitem__, state.unissued) if step.action == "start"]
    return [step.id for step in planned if any([node in nodes for node in step.nodes])]


def close_start(state: State, entry: Entry) -> None:
    _close(state, entry.start)
    entry.start = None


def _as_running(step: SchedulerStep) -> Running:
    return Running(step.plan.name, step.nodes, devices=step.devices)


def _open(state: State, step: SchedulerStep) -> int:
    state.steps[step.id] = step
    state.unissued.append(step.id)
    state.next_step += 1
    return step.id


def _close(state: State, step: int | None) -> None:
    if step is not None:
        del state.steps[step]
        if step in state.unissued:
            state.unissued.remove(step)
