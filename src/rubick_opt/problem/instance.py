"""One scheduling round: the cluster, the jobs, and where they run now."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec

Span = Literal["node", "rack", "cluster"]


class Record(msgspec.Struct, frozen=True, gc=False, forbid_unknown_fields=True):
    """Frozen data that the garbage collector need not walk."""


class Node(Record, frozen=True):
    name: str
    resources: Mapping[str, float]
    gpu_type: str | None = None
    rack: str | None = None
    count: int | None = None
    metadata: Any = None


class Tenant(Record, frozen=True):
    name: str
    max_gpus: float | None = None


class WorkerGroup(Record, frozen=True):
    resources: Mapping[str, float]
    count: int = 1
    gpu_type: str | tuple[str, ...] | None = None


class Plan(Record, frozen=True):
    name: str
    throughput: float
    workers: Sequence[WorkerGroup]
    span: Span = "cluster"
    distinct_nodes: bool = False
    metadata: Any = None


class Running(Record, frozen=True):
    plan: str
    nodes: tuple[str, ...]
    ready_in_seconds: float = 0.0


class Job(Record, frozen=True):
    name: str
    plans: Sequence[Plan] | None = None
    profile: str | None = None
    workers: Sequence[WorkerGroup] | None = None
    requested_plan: str | None = None
    tenant: str | None = None
    weight: float = 1.0
    reference_throughput: float | None = None
    min_throughput: float | None = None
    restart_seconds: float = 0.0
    running: Running | None = None
    age_seconds: float = 0.0
    done_work: float = 0.0
    remaining_work: float | None = None
    metadata: Any = None


class Instance(Record, frozen=True):
    nodes: Sequence[Node]
    jobs: Sequence[Job]
    tenants: Sequence[Tenant] = ()
    profiles: Mapping[str, Sequence[Plan]] = {}
    horizon_seconds: float = 1800.0
    version: int = 1

    def plans_of(self, job: Job) -> Sequence[Plan]:
        """The job's candidate plans, whichever way it states them."""
        if job.profile is not None:
            return self.profiles[job.profile]
        if job.workers is not None:
            return (Plan("default", 1.0, job.workers),)
        return job.plans or ()
