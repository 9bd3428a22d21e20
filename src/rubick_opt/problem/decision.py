"""The answer to one round: who runs where, who waits and why, and how far from the best that can be."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from rubick_opt.problem.instance import Instance, Job, Many, Plan, Span, WorkerGroup

OPTIMAL_GAP = 1e-4

Action = Literal["start", "keep", "move", "reconfigure"]
Cause = Literal["never_fits", "no_room", "outbid", "unassigned"]
StoppedBy = Literal["gap", "stall", "time", "policy"]


class Assignment(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """A job that runs. `nodes` has one name per worker, groups in order; `metadata` is the job's."""

    job: str
    plan: str
    nodes: tuple[str, ...]
    action: Action
    throughput: float
    workers: Many[WorkerGroup]
    metadata: Any = None
    plan_metadata: Any = None


class Waiting(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """A job that does not run. `cause` is for programs, and `reason` for people."""

    job: str
    action: Literal["wait", "preempt"]
    cause: Cause
    reason: str
    metadata: Any = None


class Price(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """What a unit of a resource goes for, on some GPU types or against a tenant's limit.

    With `bundle`, it is a surcharge on each whole bundle of that many GPUs that a job needs `within` one domain.
    """

    resource: str
    price: float
    gpu_types: tuple[str | None, ...] | None = None
    tenant: str | None = None
    bundle: int | None = None
    within: Span | None = None


class Decision(msgspec.Struct, frozen=True):
    """No valid decision that meets guarantees at least as well has an objective above `bound`."""

    status: Literal["optimal", "feasible"]
    objective: float
    bound: float | None
    gap: float | None
    seconds: float
    assignments: tuple[Assignment, ...]
    waiting: tuple[Waiting, ...]
    unmet_guarantees: tuple[str, ...]
    stopped_by: StoppedBy
    objective_name: str | None = None
    prices: tuple[Price, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """The decision as plain data, as a decision file holds it."""
        # The way through JSON turns tuples into lists. Metadata may be any object, so it is put back as it was.
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self, enc_hook=repr))
        for entry, written in zip((*self.assignments, *self.waiting), plain["assignments"] + plain["waiting"]):
            for field in ("metadata", "plan_metadata"):
                if field in written:
                    written[field] = getattr(entry, field)
        return plain


def relative_gap(objective: float, bound: float) -> float:
    return 0.0 if bound == objective else abs(bound - objective) / max(abs(bound), abs(objective))


def assign(job: Job, plan: Plan, nodes: tuple[str, ...], kept: bool) -> Assignment:
    action: Action = "start"
    if job.running is not None:
        action = "keep" if kept else "move" if job.running.plan == plan.name else "reconfigure"
        nodes = tuple(job.running.nodes) if kept else nodes
    return Assignment(job.name, plan.name, nodes, action, plan.throughput, plan.workers, job.metadata, plan.metadata)


def hold(job: Job, cause: Cause, reason: str) -> Waiting:
    return Waiting(job.name, "wait" if job.running is None else "preempt", cause, reason, job.metadata)


def conclude(
    instance: Instance,
    assignments: Sequence[Assignment],
    waiting: Sequence[Waiting],
    *,
    objective_name: str,
    objective: float,
    bound: float | None,
    guarantees_proven: bool,
    stopped_by: StoppedBy,
    prices: tuple[Price, ...] = (),
) -> Decision:
    """Fill in what follows from the rest. The caller sets `seconds`."""
    speeds = {entry.job: entry.throughput for entry in assignments}
    unmet = tuple(
        job.name for job in instance.jobs if job.min_throughput and speeds.get(job.name, 0) < job.min_throughput
    )
    gap = None if bound is None else relative_gap(objective, bound)
    optimal = guarantees_proven and gap is not None and gap <= OPTIMAL_GAP
    return Decision(
        "optimal" if optimal else "feasible", objective, bound, gap, 0.0, tuple(assignments), tuple(waiting), unmet,
        stopped_by, objective_name, prices,
    )  # fmt: skip
