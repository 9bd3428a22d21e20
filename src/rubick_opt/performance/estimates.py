"""The speed and the needs of strategies: as measured where they have been, and otherwise as predicted."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from rubick_opt.arrays import Floats
from rubick_opt.performance.calibration import Knowledge
from rubick_opt.performance.enumeration import leanest_setups, with_checkpointing, with_every_batch
from rubick_opt.performance.memory import gpu_memory_gb, holdings, offloaded_gb
from rubick_opt.performance.quantities import Column, stack, take
from rubick_opt.performance.runs import Run
from rubick_opt.performance.servers import Servers
from rubick_opt.performance.setups import Setups, setups_of
from rubick_opt.performance.strategy import Strategy, check_launches
from rubick_opt.performance.timing import iteration_seconds
from rubick_opt.performance.training import Training
from rubick_opt.performance.work import work_of
from rubick_opt.problem.errors import InstanceError

_BLOCK_ROWS = 4096  # arrays of this length stay in the processor's cache


@dataclass(frozen=True)
class Estimates:
    """One row per strategy."""

    setups: Setups
    throughput: Floats  # samples a second; 0 for a row that does not fit and was not timed
    gpu_memory_gb: Floats  # without the margin
    cpus: Floats  # per node
    host_memory_gb: Floats  # per node
    fits_gpu: Column
    fits_host: Column
    measured: Column  # it has been run, whether or not it then fitted, or one that needs no more memory did not fit

    def __len__(self) -> int:
        return len(self.setups)

    @property
    def fits(self) -> Column:
        return self.fits_gpu & self.fits_host

    def rows(self, rows: Column) -> "Estimates":
        arrays = {name: values[rows] for name, values in vars(self).items() if name != "setups"}
        return Estimates(take(self.setups, rows), **arrays)


def estimate_all(training: Training, servers: Servers, every: bool = False) -> Estimates:
    """The legal strategies that may fit, and every measured one that these servers can hold.

    Checkpointing only costs time, so it is left out where memory allows, unless `every` is set.
    """
    known = training.knowledge(servers.gpu)
    most_gb = servers.gpu.memory_gb / (1 + training.memory_margin)
    leanest = leanest_setups(training, servers)
    plain = with_every_batch(take(leanest, _memory_gb(training, leanest, known) <= most_gb), training.global_batch)
    plain_gb = _memory_gb(training, plain, known)
    measured = [strategy for strategy in _runs_by_strategy(training, known) if _can_run(training, servers, strategy)]
    # A measurement may show that a strategy needs checkpointing after all.
    in_doubt = every or measured or not all(run.seconds for run in known.runs)
    others = with_checkpointing(plain if in_doubt else take(plain, plain_gb > most_gb))
    if measured:
        extra = setups_of(measured)
        others = stack([others, take(extra, ~np.isin(_keys(extra), _keys(stack([plain, others]))))])
    memory_gb = np.concatenate([plain_gb, _memory_gb(training, others, known)])
    return _estimate(training, servers, stack([plain, others]), memory_gb, known, False)


def estimate(training: Training, servers: Servers, setups: Setups) -> Estimates:
    """Just these strategies, each timed whether or not it fits."""
    known = training.knowledge(servers.gpu)
    return _estimate(training, servers, setups, _memory_gb(training, setups, known), known, True)


def _estimate(
    training: Training, servers: Servers, setups: Setups, memory_gb: Floats, known: Knowledge, time_misfits: bool
) -> Estimates:
    shape, sequence = training.shape, training.tokens_per_sample
    fits_gpu = memory_gb * (1 + training.memory_margin) <= servers.gpu.memory_gb
    cpus = np.maximum(setups.offload_cpus, servers.cpus_per_gpu) * setups.node_gpus
    host_gb = (servers.memory_gb_per_gpu + offloaded_gb(shape, setups)) * setups.node_gpus
    host_gb = np.where(setups.offload_cpus > 0, np.ceil(host_gb), host_gb)
    fits_host = (setups.offload_cpus == 0) | ((host_gb <= servers.node_memory_gb) & (cpus <= servers.node_cpus))

    throughput = np.zeros(len(setups))
    timed = np.flatnonzero(time_misfits | (fits_gpu & fits_host))
    for start in range(0, len(timed), _BLOCK_ROWS):
        rows = timed[start : start + _BLOCK_ROWS]
        work = work_of(shape, sequence, servers.gpu, take(setups, rows))
        throughput[rows] = training.global_batch / iteration_seconds(work, known.time)

    measured = _out_of_memory(setups, sequence, known)
    fits_gpu &= ~measured
    if runs := _runs_by_strategy(training, known):
        by_key, keys = dict(zip(_keys(setups_of(list(runs))).tolist(), runs.values())), _keys(setups)
        for row in np.flatnonzero(np.isin(keys, np.array(list(by_key), np.uint64))):
            repeats = by_key[int(keys[row])]
            seconds = [run.seconds for run in repeats if run.seconds]
            measured[row], fits_gpu[row] = True, bool(seconds)
            throughput[row] = training.global_batch / median(seconds) if seconds else throughput[row]
            memory_gb[row] = max([run.memory_gb for run in repeats if run.memory_gb], default=memory_gb[row])
    return Estimates(setups, throughput, memory_gb, cpus, host_gb, fits_gpu, fits_host, measured)


def _out_of_memory(setups: Setups, sequence: int, known: Knowledge) -> Column:
    """The rows that need at least the memory of a run which ran out of it."""
    rows = np.zeros(len(setups), bool)
    if failed := {run for run in known.runs if run.is_plan and not run.seconds}:
        timed = [run for run in known.runs if run.is_plan and run.seconds]
        fitted = setups_of([run.strategy for run in timed]), np.array([run.sequence_length for run in timed])
        for run in failed:
            # If as large a run did fit, the failure had another cause.
            if not _as_large(*fitted, run).any():
                rows |= _as_large(setups, sequence, run)
    return rows


def _as_large(setups: Setups, sequence: Column | int, run: Run) -> Column:
    s, r = setups, setups_of([run.strategy])
    same_split = (s.dp == r.dp) & (s.tp == r.tp) & (s.pp == r.pp) & (s.ep == r.ep) & (s.chunk_layers == r.chunk_layers)
    same_state = (s.sharding == r.sharding) & (s.shards <= r.shards) & ((s.offload_cpus > 0) == (r.offload_cpus > 0))
    # Accumulation costs memory only until each stage has a micro-batch in flight.
    held, held_by_run = (each.micro_batch * np.minimum(each.accumulation, each.pp) for each in (s, r))
    batches = (s.micro_batch >= r.micro_batch) & (held >= held_by_run) & (sequence >= run.sequence_length)
    return same_split & same_state & batches & (s.checkpointing <= r.checkpointing)


def _memory_gb(training: Training, setups: Setups, known: Knowledge) -> Floats:
    memory_gb = np.zeros(len(setups))
    for start in range(0, len(setups), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        held = holdings(training.shape, training.tokens_per_sample, take(setups, block))
        memory_gb[block] = gpu_memory_gb(held, known.memory)
    return memory_gb


def _runs_by_strategy(training: Training, known: Knowledge) -> dict[Strategy, Sequence[Run]]:
    runs = defaultdict(list)
    for run in known.runs:
        same_work = (run.sequence_length, run.strategy.global_batch)
        if run.is_plan and same_work == (training.tokens_per_sample, training.global_batch):
            runs[run.strategy].append(run)
    return dict(runs)


def _can_run(training: Training, servers: Servers, strategy: Strategy) -> bool:
    try:
        check_launches(training.shape, training.global_batch, strategy)
    except InstanceError:
        return False
    most_nodes = servers.nodes if strategy.across_racks else servers.rack_nodes or servers.nodes
    return strategy.nodes <= most_nodes and (
        training.min_gpus <= strategy.gpus <= min(training.max_gpus, strategy.nodes * servers.node_gpus)
    )


def _keys(setups: Setups) -> Column:
    """A 64-bit hash of each row."""
    keys = np.zeros(len(setups), np.uint64)
    for column in vars(setups).values():
        keys = (keys + column.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return keys
