"""First in, first out, with backfill."""

from rubick_opt.policies.turn import Turn


def fifo(turn: Turn) -> None:
    for job in sorted(turn.instance.jobs, key=lambda job: -job.age_seconds):
        if not turn.placer.plan_of(job):
            any(turn.placer.place(job, plan) for plan in turn.placer.plans(job))
