"""What measured runs have taught, and its file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from rubick_opt.files import replacing
from rubick_opt.performance.hardware import CPU, Gpu
from rubick_opt.performance.memory import MEMORY_PRIORS
from rubick_opt.performance.priors import Coefficients, medians
from rubick_opt.performance.quantities import Count, GpuCount
from rubick_opt.performance.runs import Run
from rubick_opt.performance.shapes import ModelShape
from rubick_opt.performance.timing import TIME_PRIORS
from rubick_opt.problem.errors import InstanceError
from rubick_opt.problem.instance import Amount, Many, Name, Positive
from rubick_opt.problem.records import Record, build, with_fields
from rubick_opt.reading import placed, read_data

VERSION = 1


class Point(Record, frozen=True):
    """One measurement of a job that is no transformer."""

    gpus: GpuCount
    throughput: Positive


@dataclass(frozen=True)
class Measurements:
    """Everything that a calibration is fitted to."""

    shapes: Mapping[str, ModelShape]
    gpus: Mapping[str, Gpu]  # by the names that the runs use
    runs: Mapping[str, Sequence[Run]]  # by model
    points: Mapping[str, Mapping[str, Sequence[Point]]] = field(default_factory=dict)  # by model and GPU type
    notes: Sequence[str] = ()  # what was assumed or passed over in reading them


class HeldOut(Record, frozen=True):
    """Relative errors on runs, each predicted by a fit that had not seen it."""

    runs: Count
    median: Amount
    p90: Amount


class ModelFit(Record, frozen=True):
    shape: ModelShape
    runs: Many[Run]
    time: Coefficients | None = None
    memory: Coefficients | None = None
    time_error: HeldOut | None = None
    memory_error: HeldOut | None = None


class ScalingCurve(Record, frozen=True):
    """Throughput by number of GPUs: as measured, and as fitted so that it never falls."""

    measured: Annotated[Many[Point], Meta(min_length=1)]
    fitted: Annotated[Many[Point], Meta(min_length=1)]
    error: HeldOut | None = None


class Calibration(Record, frozen=True, omit_defaults=False):
    """Fitted coefficients, with the runs and the hardware figures that they were fitted to."""

    version: Literal[1] = 1
    models: Mapping[Name, ModelFit] = {}
    curves: Mapping[Name, Mapping[Name, ScalingCurve]] = {}  # by model and GPU type
    cluster: Coefficients | None = None  # fitted to all models at once
    gpus: Mapping[Name, Gpu] = {}

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n")


def load_calibration(path: str | os.PathLike[str]) -> Calibration:
    """Read a file that `calibrate` wrote. Raises InstanceError."""
    data = read_data(Path(path))
    with placed(str(path)):
        if not isinstance(data, Mapping) or "version" not in data or "jobs" in data:
            raise InstanceError("not a calibration file; `rubick-opt calibrate` writes one")
        if isinstance(data["version"], int) and data["version"] > VERSION:
            raise InstanceError(f"version {data['version']} needs a later release; this one reads up to {VERSION}")
        return build(Calibration, data)


@dataclass(frozen=True)
class Knowledge:
    """What is known of one model on one GPU type."""

    time: Mapping[str, float]
    memory: Mapping[str, float]
    runs: Sequence[Run] = ()  # the user's own
    is_profiled: bool = False  # whether `time` rests on the built-in runs of this model on this GPU type


@cache
def built_in_calibration() -> Calibration:
    """Fitted to the profiler's runs on one H100, which lie beside it."""
    return load_calibration(Path(__file__).with_name("measured") / "h100.calibration.json")


def knowledge_of(calibration: Calibration | None, model: str, shape: ModelShape, gpu: str) -> Knowledge:
    """The model's own fit, or else what the user's other models showed of this GPU type, or else what is built in."""
    time, memory = medians(TIME_PRIORS), medians(MEMORY_PRIORS)
    if calibration is None or (gpu == CPU.name) != (CPU.name in calibration.gpus):
        calibration = Calibration()
    fit = _fit_of(calibration, model, shape)
    runs = [run for run in fit.runs if run.gpu == gpu] if fit else ()
    if fit and fit.memory:
        memory |= fit.memory.shared
    if fit and fit.time:
        return Knowledge(time | fit.time.on(gpu), memory, runs)
    if calibration.cluster and gpu in calibration.cluster.gpu_factors:
        return Knowledge(time | calibration.cluster.on(gpu), memory, runs)
    if gpu == CPU.name:
        return Knowledge(time, memory, runs)
    # Other GPU types take its shared corrections too, or an H100 could seem faster than an H200. Memory takes none:
    # the profiler holds no buffers for communication, and a plan that only it can fit must not be offered.
    built_in = built_in_calibration()
    profiled = _fit_of(built_in, model, shape)
    coefficients = profiled.time if profiled else built_in.cluster
    assert coefficients is not None
    return Knowledge(time | coefficients.on(gpu), memory, runs, profiled is not None and gpu in built_in.gpus)


def _fit_of(calibration: Calibration, model: str, shape: ModelShape) -> ModelFit | None:
    """That of any model of this shape, and by preference of this name."""
    alike = {
        name: fit
        for name, fit in calibration.models.items()
        if with_fields(fit.shape, sequence_length=shape.sequence_length) == shape
    }
    return alike.get(model) or next(iter(alike.values()), None)
