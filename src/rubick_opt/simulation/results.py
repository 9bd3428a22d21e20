"""What a simulation is told, and what it finds."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from rubick_opt.problem.instance import Amount, Name, Positive
from rubick_opt.problem.records import Record


class Settings(Record, frozen=True, omit_defaults=False):
    """The rules of a simulation, and who decides. A function of your own stands here by its name."""

    policy: Name | None = None  # or the optimiser
    objective: Name = "jct"
    informed: bool = False  # whether the scheduler is told each job's remaining work
    learning: bool = True  # whether it learns speeds and job sizes from what it sees
    round_seconds: Amount = 60.0  # it decides at multiples of this, or with 0, at each event
    review_seconds: Positive | None = None  # how often it decides when nothing happens, if not left to it
    restart_seconds: Amount | None = None  # in place of each job's own
    speed_error: Annotated[float, Meta(ge=0, le=1, description="a fraction from 0 to 1")] = 0.0
    seed: Annotated[int, Meta(ge=0, description="a whole number from 0")] = 0
    congestion: Amount = 0.0  # how much longer a job communicates per other job on its uplink; 1 is an equal share


class Stint(Struct, frozen=True, gc=False):
    """A job's stay under one plan on the same nodes. It makes progress from `ready_seconds` on."""

    job: str
    plan: str
    nodes: tuple[str, ...]  # one per worker
    gpus: float
    start_seconds: float
    ready_seconds: float
    end_seconds: float


class JobResult(Struct, frozen=True, gc=False):
    """Times are None for what never happened."""

    name: str
    tenant: str | None
    submit_seconds: float
    start_seconds: float | None
    finish_seconds: float | None
    jct_seconds: float | None
    queued_seconds: float  # without resources, before its first start or after
    gpu_seconds: float
    communication_seconds: float  # lost to being spread wider than its fastest plan on the same GPUs
    restarts: int
    cost: float
    unfairness: float | None  # its completion time over that on a private, equal share of the cluster
    guarantee_kept: bool | None  # whether every decision met it
    deadline_met: bool | None


class Summary(Struct, frozen=True):
    """Figures on completion cover the finished jobs, and are None if there are none."""

    jobs: int
    unfinished: int
    mean_jct_seconds: float | None
    p99_jct_seconds: float | None
    makespan_seconds: float | None  # from the first submission to the last finish
    mean_queued_seconds: float
    utilisation: float  # the share of GPU time up to the end that jobs held
    communication_seconds: float
    restarts: int
    cost: float
    mean_unfairness: float | None
    worst_unfairness: float | None
    guarantees: int
    guarantees_kept: int
    deadlines: int
    deadlines_met: int
    decisions: int
    median_decision_seconds: float
    total_decision_seconds: float


class Result(Struct, frozen=True):
    trace: str
    cluster_gpus: float
    settings: Settings
    library_version: str
    summary: Summary
    jobs: tuple[JobResult, ...]
    stints: tuple[Stint, ...]
    version: Literal[1] = 1  # of this format

    def _repr_html_(self) -> str:
        from rubick_opt.simulation.display import result_html

        return result_html(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        from rubick_opt.markup import shortened

        printer.text(shortened(repr(self), 2000))  # a notebook stores this beside the HTML
