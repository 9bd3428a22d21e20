"""From measurements to a calibration, with its error on runs that it has not seen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rubick_opt.performance.calibration import Calibration, HeldOut, Measurements, ModelFit, Point, ScalingCurve
from rubick_opt.performance.hardware import CPU, Gpu
from rubick_opt.performance.memory import MEMORY_PRIORS, gpu_memory_gb
from rubick_opt.performance.priors import Coefficients, Prior
from rubick_opt.performance.quantities import Column, Floats, stack, take
from rubick_opt.performance.regression import Unknowns, fit_coefficients
from rubick_opt.performance.runs import Run, holdings_of_runs, work_of_runs
from rubick_opt.performance.scaling import fit_curve, interpolate
from rubick_opt.performance.shapes import ModelShape
from rubick_opt.performance.timing import TIME_PRIORS, iteration_seconds, noisiness
from rubick_opt.performance.work import Work
from rubick_opt.problem.errors import InstanceError

# Models on one cluster differ by this share of what clusters differ by.
_KINSHIP = 0.5
_MODEL_FACTORS = {name: Prior(1, _KINSHIP * p.spread, _KINSHIP * p.gpu_spread) for name, p in TIME_PRIORS.items()}
_MOST_FOLDS = 12
_FOLDS_WHEN_MANY = 4


@dataclass(frozen=True)
class Timings:
    """Timed runs of one or more models, one row each."""

    work: Work
    seconds: Floats
    gpus: Column
    models: Column

    def rows(self, rows: Column) -> "Timings":
        return Timings(take(self.work, rows), self.seconds[rows], self.gpus[rows], self.models[rows])

    def predicted(self, coefficients: Coefficients) -> Floats:
        return iteration_seconds(self.work, coefficients.on_each(self.gpus.tolist()))


def timings_of(shapes: Mapping[str, ModelShape], gpus: Mapping[str, Gpu], runs: Mapping[str, Sequence[Run]]) -> Timings:
    rows = [(model, run) for model, each in runs.items() for run in each]
    return Timings(
        stack([work_of_runs(shapes[model], each, gpus) for model, each in runs.items()]),
        np.array([run.seconds for _, run in rows]),
        np.array([run.gpu for _, run in rows]),
        np.array([model for model, _ in rows]),
    )


def fit_times(timings: Timings) -> tuple[Coefficients, dict[str, Coefficients]]:
    """Coefficients for the cluster, and from there for each model, so that models learn from each other's runs."""
    unknowns = Unknowns(TIME_PRIORS, timings.gpus.tolist())
    cluster = fit_coefficients(
        lambda k: iteration_seconds(timings.work, k), timings.seconds, unknowns, True, noisiness(timings.work)
    )
    models = np.unique(timings.models).tolist()
    if len(models) == 1:
        return cluster, {models[0]: cluster}
    return cluster, {model: _refined(cluster, timings.rows(timings.models == model)) for model in models}


def _refined(cluster: Coefficients, timings: Timings) -> Coefficients:
    base = cluster.on_each(timings.gpus.tolist())
    factors = fit_coefficients(
        lambda k: iteration_seconds(timings.work, {name: base[name] * k[name] for name in base}),
        timings.seconds,
        Unknowns(_MODEL_FACTORS, timings.gpus.tolist()),
        True,
        noisiness(timings.work),
    )
    return cluster.times(factors)


def fit_memory(shape: ModelShape, runs: Sequence[Run]) -> Coefficients:
    held = holdings_of_runs(shape, runs)
    measured = np.array([run.memory_gb for run in runs])
    unknowns = Unknowns(MEMORY_PRIORS, [""] * len(runs))
    return Coefficients(fit_coefficients(lambda k: gpu_memory_gb(held, k), measured, unknowns, False).shared)


def calibrate(measurements: Measurements) -> Calibration:
    """Fit every model in `measurements`. Errors come from cross-validation, which takes most of the time."""
    m = measurements
    used = {run.gpu: m.gpus[run.gpu] for runs in m.runs.values() for run in runs}
    if CPU.name in used and len(used) > 1:
        raise InstanceError("runs on the CPU say nothing about GPUs: calibrate them from a file of their own")
    timed = {model: each for model, runs in m.runs.items() if (each := [run for run in runs if run.seconds])}
    times: dict[str, Coefficients] = {}
    cluster, errors = None, {}
    if timed:
        timings = timings_of(m.shapes, m.gpus, timed)
        cluster, times = fit_times(timings)
        errors = _time_errors(timings)
    models = {}
    for model, runs in m.runs.items():
        shape, sized = m.shapes[model], [run for run in runs if run.memory_gb]
        memory = fit_memory(shape, sized) if sized else None
        models[model] = ModelFit(shape, runs, times.get(model), memory, errors.get(model), _memory_error(shape, sized))
    curves = {model: {gpu: _curve(points) for gpu, points in each.items()} for model, each in m.points.items()}
    return Calibration(models=models, curves=curves, cluster=cluster, gpus=used)


def _time_errors(timings: Timings) -> dict[str, HeldOut | None]:
    def predict(seen: Column, unseen: Column) -> Floats:
        cluster, fits = fit_times(timings.rows(seen))
        held = timings.rows(unseen)
        seconds = np.empty(len(unseen))
        for model in set(held.models.tolist()):
            seconds[held.models == model] = held.rows(held.models == model).predicted(fits.get(model, cluster))
        return seconds

    models = set(timings.models.tolist())
    # A repeat of a run is held out along with it, or its error would be only that of repetition.
    settings = np.column_stack([*vars(timings.work).values(), np.unique(timings.models, return_inverse=True)[1]])
    errors = _cross_validated(predict, timings.seconds, settings, len(models) > 1)
    return {model: _summary(errors[timings.models == model]) for model in models}


def _memory_error(shape: ModelShape, runs: Sequence[Run]) -> HeldOut | None:
    def predict(seen: Column, unseen: Column) -> Floats:
        fitted = fit_memory(shape, [runs[row] for row in seen])
        return gpu_memory_gb(holdings_of_runs(shape, [runs[row] for row in unseen]), fitted.shared)

    if not runs:
        return None
    settings = np.column_stack(list(vars(holdings_of_runs(shape, runs)[0]).values()))
    return _summary(_cross_validated(predict, np.array([run.memory_gb for run in runs]), settings))


def _curve(points: Sequence[Point]) -> ScalingCurve:
    gpus, measured = np.array([[point.gpus, point.throughput] for point in points]).T

    def predict(seen: Column, unseen: Column) -> Floats:
        # A curve is only ever read between its ends.
        within = (gpus[unseen] > gpus[seen].min()) & (gpus[unseen] < gpus[seen].max())
        return np.where(within, interpolate(fit_curve([points[row] for row in seen]), gpus[unseen]), np.nan)

    return ScalingCurve(points, fit_curve(points), _summary(_cross_validated(predict, measured, gpus[:, None])))


def _cross_validated(
    predict: Callable[[Column, Column], Floats], measured: Floats, settings: Floats, costly: bool = False
) -> Floats:
    """Each row's relative error when its fold is held out, or NaN if there is too little to hold any out."""
    kinds = np.unique(settings, axis=0, return_inverse=True)[1].ravel()
    count = kinds.max() + 1
    errors = np.full(len(measured), np.nan)
    if count > 1:
        folds = _FOLDS_WHEN_MANY if costly or count > 4 * _MOST_FOLDS else _MOST_FOLDS
        fold_of = np.random.default_rng(0).permutation(count)[kinds] % folds
        for fold in np.unique(fold_of):
            unseen = np.flatnonzero(fold_of == fold)
            errors[unseen] = np.abs(predict(np.flatnonzero(fold_of != fold), unseen) / measured[unseen] - 1)
    return errors


def _summary(errors: Floats) -> HeldOut | None:
    errors = errors[~np.isnan(errors)]
    return HeldOut(len(errors), np.median(errors), np.quantile(errors, 0.9)) if len(errors) else None
