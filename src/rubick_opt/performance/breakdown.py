"""Where a strategy's time and memory go, and why it is ruled out."""

from dataclasses import dataclass

import numpy as np

from rubick_opt.performance.enumeration import leanest_setups
from rubick_opt.performance.estimates import estimate
from rubick_opt.performance.memory import holdings, memory_breakdown_gb
from rubick_opt.performance.servers import Servers
from rubick_opt.performance.setups import setups_of
from rubick_opt.performance.strategy import Strategy, check_launches
from rubick_opt.performance.timing import iteration_parts
from rubick_opt.performance.training import Training
from rubick_opt.performance.work import work_of


@dataclass(frozen=True)
class Breakdown:
    """The model's view of one strategy. Only `ruled_out` takes a measured run of it into account."""

    seconds: dict[str, float]  # per iteration
    gpu_memory_gb: dict[str, float]  # on the fullest GPU
    host_memory_gb: float  # per node
    ruled_out: str | None


def break_down(training: Training, servers: Servers, strategy: Strategy) -> Breakdown:
    """Raises InstanceError, with the cause, for a strategy that cannot launch."""
    check_launches(training.shape, training.global_batch, strategy)
    shape, sequence = training.shape, training.tokens_per_sample
    setups, known = setups_of([strategy]), training.knowledge(servers.gpu)
    times = iteration_parts(work_of(shape, sequence, servers.gpu, setups), known.time)
    breakdown = memory_breakdown_gb(holdings(shape, sequence, setups), known.memory)
    parts = {part: float(size[0]) for part, size in breakdown.items()}
    row = estimate(training, servers, setups)
    cause = None
    if not row.fits_gpu[0] and row.measured[0]:
        cause = "it, or a plan that needs no more memory, ran out of memory when it was measured"
    elif not row.fits_gpu[0]:
        largest = ", ".join(f"{part} {size:.1f}" for part, size in sorted(parts.items(), key=lambda item: -item[1]))
        cause = (
            f"it needs {sum(parts.values()):.1f} GB on a GPU ({largest}) and a margin of "
            f"{training.memory_margin:.0%}, but {servers.gpu.name} has {servers.gpu.memory_gb:g} GB"
        )
    elif not row.fits_host[0]:
        cause = (
            f"it needs {row.host_memory_gb[0]:g} GB and {row.cpus[0]:g} CPUs on a host, "
            f"but a node has {servers.node_memory_gb:g} GB and {servers.node_cpus:g} CPUs"
        )
    seconds = {part: float(values[0]) for part, values in zip(("compute", "communication", "optimiser"), times)}
    return Breakdown(seconds, parts, float(row.host_memory_gb[0]), cause)


def why_nothing_fits(training: Training, servers: Servers) -> str:
    estimates = estimate(training, servers, leanest_setups(training, servers))
    if not len(estimates):
        return f"no split of the model and of a global batch of {training.global_batch} uses that many GPUs"
    row = np.lexsort((estimates.gpu_memory_gb, ~estimates.fits_host))[:1]
    (nearest,) = estimates.rows(row).setups.strategies()
    return f"the smallest plan is {nearest.label}, and {break_down(training, servers, nearest).ruled_out}"
