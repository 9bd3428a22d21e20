"""One scheduling round: the cluster, the jobs, and where they run now."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from rubick_opt.problem import limits
from rubick_opt.problem.consistency import check_consistency
from rubick_opt.problem.errors import InstanceError
from rubick_opt.problem.records import Record

_T = TypeVar("_T")
if TYPE_CHECKING:  # any sequence goes in, and a tuple is stored
    Many = Sequence[_T]
else:
    Many = tuple[_T, ...]

_LOW, _HIGH = limits.SMALLEST_NUMBER, limits.LARGEST_NUMBER
Name = Annotated[str, Meta(min_length=1, description="non-empty text")]
Amount = Annotated[float, Meta(ge=0, le=_HIGH, description=f"a number from 0 to {_HIGH:g}")]
Positive = Annotated[float, Meta(ge=_LOW, le=_HIGH, description=f"a positive number from {_LOW:g} to {_HIGH:g}")]
Resources = Mapping[Name, Amount]
Span = Literal["node", "rack", "cluster"]


def _count(least: int, most: int) -> Meta:
    return Meta(ge=least, le=most, description=f"a whole number from {least} to the limit of {most:,}")


class Node(Record, frozen=True):
    """A machine. With `count`, that many alike, named NAME-0, NAME-1 and so on."""

    name: Name
    resources: Resources
    gpu_type: Name | None = None
    rack: Annotated[str, Meta(description="text")] | None = None
    count: Annotated[int, _count(0, limits.NODES)] | None = None
    metadata: Any = None


class Tenant(Record, frozen=True):
    """A team whose jobs together hold at most `max_gpus`."""

    name: Name
    max_gpus: Amount | None = None


class WorkerGroup(Record, frozen=True, omit_defaults=False):
    """`count` workers, each taking `resources` from one node of an acceptable GPU type."""

    resources: Resources
    count: Annotated[int, _count(1, limits.WORKERS_PER_GROUP)] = 1
    gpu_type: Name | Annotated[Many[Name], Meta(min_length=1)] | None = None

    @property
    def gpu_types(self) -> tuple[str, ...]:
        """The acceptable types; none stands for any."""
        return (self.gpu_type,) if isinstance(self.gpu_type, str) else tuple(self.gpu_type or ())


Workers = Annotated[Many[WorkerGroup], Meta(min_length=1, max_length=limits.GROUPS_PER_PLAN)]


class Plan(Record, frozen=True):
    """One way to run a job. All workers start together or none does."""

    name: Name
    throughput: Positive
    workers: Workers
    span: Span = "cluster"
    distinct_nodes: bool = False
    metadata: Any = None

    @property
    def gpus(self) -> float:
        return sum([group.count * group.resources.get("gpu", 0.0) for group in self.workers])

    @property
    def worker_count(self) -> int:
        return self.workers[0].count if len(self.workers) == 1 else sum([group.count for group in self.workers])


Plans = Annotated[Many[Plan], Meta(min_length=1)]


class Running(Record, frozen=True):
    """Where a job runs now: one node per worker, groups in order."""

    plan: Name
    nodes: Many[Name]
    ready_in_seconds: Amount = 0.0


class Job(Record, frozen=True):
    """A training job, with exactly one of `plans`, `profile` and `workers`."""

    name: Name
    plans: Plans | None = None
    profile: Name | None = None
    workers: Workers | None = None
    requested_plan: Name | None = None
    tenant: Name | None = None
    weight: Amount = 1.0
    reference_throughput: Positive | None = None
    min_throughput: Amount | None = None
    restart_seconds: Amount = 0.0
    running: Running | None = None
    age_seconds: Amount = 0.0
    done_work: Amount = 0.0
    remaining_work: Amount | None = None
    metadata: Any = None


class Instance(Record, frozen=True):
    """One scheduling round. Nodes with a `count` are written out on construction."""

    nodes: Annotated[Many[Node], Meta(max_length=limits.NODES)]
    jobs: Annotated[Many[Job], Meta(max_length=limits.JOBS)]
    tenants: Many[Tenant] = ()
    profiles: Mapping[Name, Plans] = {}
    horizon_seconds: Positive = 1800.0
    version: Literal[1] = 1

    def __post_init__(self) -> None:
        total = sum(1 if node.count is None else node.count for node in self.nodes)
        if total > limits.NODES:
            raise InstanceError(f"nodes: {total:,} with their counts, above the limit of {limits.NODES:,}")
        check_consistency(self)
        if any(node.count is not None for node in self.nodes):
            msgspec.structs.force_setattr(self, "nodes", tuple(each for node in self.nodes for each in _alike(node)))

    def plans_of(self, job: Job) -> Sequence[Plan]:
        """The job's candidate plans, whichever way it states them."""
        if job.profile is not None:
            return self.profiles[job.profile]
        return job.plans or (msgspec.structs.replace(_DEFAULT_PLAN, workers=job.workers),)

    def to_dict(self) -> dict[str, Any]:
        """The instance as plain data, as an instance file holds it."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return {"version": self.version} | plain


_DEFAULT_PLAN = Plan("default", 1.0, [WorkerGroup({})])


def _alike(node: Node) -> list[Node]:
    if node.count is None:
        return [node]
    return [msgspec.structs.replace(node, name=f"{node.name}-{i}", count=None) for i in range(node.count)]
