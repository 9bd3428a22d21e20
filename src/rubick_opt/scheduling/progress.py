"""A job as it stands at some time. Between reports, it is taken to advance at the speed of its plan."""

from msgspec.structs import replace

from rubick_opt.problem.instance import Job, Running
from rubick_opt.scheduling.state import Entry

_RUNNING = Running("any", ())  # replace is far quicker than a checked constructor


def job_at(entry: Entry, now_seconds: float) -> Job:
    job, seat, age_seconds = entry.job, entry.seat, now_seconds - entry.submitted_seconds
    if seat is None:
        return replace(job, age_seconds=age_seconds)
    held_seconds = now_seconds - entry.counted_seconds
    busy_seconds = min(held_seconds, now_seconds - seat.ready_seconds)
    is_starting = entry.start is not None and entry.stop is None
    work = 0.0 if is_starting or busy_seconds <= 0 else busy_seconds * seat.plan.throughput
    return replace(
        job,
        age_seconds=age_seconds,
        done_work=job.done_work + work,
        remaining_work=_less(job.remaining_work, work),
        estimated_work=_less(job.estimated_work, work),
        run_seconds=job.run_seconds + held_seconds,
        gpu_seconds=job.gpu_seconds + held_seconds * seat.plan.gpus,
        running=replace(
            _RUNNING,
            plan=seat.plan.name,
            nodes=seat.nodes,
            devices=seat.devices,
            ready_in_seconds=max(0.0, seat.ready_seconds - now_seconds),
            elapsed_seconds=now_seconds - seat.started_seconds,
            since_checkpoint_seconds=0.0 if seat.checkpoint_seconds is None else now_seconds - seat.checkpoint_seconds,
        ),
    )


def count_up(entry: Entry, now_seconds: float) -> None:
    """Book its progress so far, before its seat or its speed changes."""
    entry.job, entry.counted_seconds = replace(job_at(entry, now_seconds), running=None), now_seconds


def correct(entry: Entry, now_seconds: float, done_work: float | None, remaining_work: float | None) -> None:
    """Put reported figures in place of the extrapolated ones. Work that was done is no longer left."""
    before = entry.job
    count_up(entry, now_seconds)
    if done_work is not None:
        work = done_work - before.done_work
        remaining, estimated = _less(before.remaining_work, work), _less(before.estimated_work, work)
        entry.job = replace(entry.job, done_work=done_work, remaining_work=remaining, estimated_work=estimated)
    if remaining_work is not None:
        entry.job = replace(entry.job, remaining_work=remaining_work)


def _less(left: float | None, work: float) -> float | None:
    """A job that outlasts its stated size is one of unknown size."""
    return None if left is None or work > left else left - work
