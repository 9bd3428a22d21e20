"""The answer to one round: who runs where, who waits and why, and how far from the best that can be."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from rubick_opt.problem.instance import Record, WorkerGroup

OPTIMAL_GAP = 1e-4

Action = Literal["start", "keep", "move", "reconfigure"]
Cause = Literal["never_fits", "no_room", "outbid", "unassigned"]
StoppedBy = Literal["gap", "stall", "time", "policy"]


class Assignment(Record, frozen=True, omit_defaults=True):
    """A job that runs. `nodes` has one name per worker, groups in order; `metadata` is the job's."""

    job: str
    plan: str
    nodes: tuple[str, ...]
    action: Action
    throughput: float
    workers: Sequence[WorkerGroup]
    metadata: Any = None
    plan_metadata: Any = None


class Waiting(Record, frozen=True, omit_defaults=True):
    """A job that does not run. `cause` is for programs, and `reason` for people."""

    job: str
    action: Literal["wait", "preempt"]
    cause: Cause
    reason: str
    metadata: Any = None


class Price(Record, frozen=True, omit_defaults=True):
    """What one more unit of a resource would add to the objective, on some GPU types or in a tenant's limit."""

    resource: str
    price: float
    gpu_types: tuple[str | None, ...] | None = None
    tenant: str | None = None


class Decision(Record, frozen=True):
    status: Literal["optimal", "feasible"]
    objective: float
    bound: float | None
    gap: float | None
    seconds: float
    assignments: tuple[Assignment, ...]
    waiting: tuple[Waiting, ...]
    unmet_guarantees: tuple[str, ...]
    stopped_by: StoppedBy
    objective_name: str
    prices: tuple[Price, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """The decision as plain data, as a decision file holds it."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return plain


def relative_gap(objective: float, bound: float) -> float:
    return 0.0 if bound == objective else abs(bound - objective) / max(abs(bound), abs(objective))
