"""AITurbo's loss curve and speed model, and the job fields that use them."""

import math
from itertools import product

import numpy as np
import pytest

from rubick_opt import InstanceError, load, solve
from rubick_opt.generating import Convergence, ParameterServers, WorkerKind, estimate_work, parameter_server_plans
from rubick_opt.performance import LossCurve, StepModel, fit_loss_curve, fit_step_model

from support import ROOT, node

THETA = [0.01, 0.1, 0.05, 0, 0.02, 0.01, 0]
RESNET_50 = [-11.13, 1.05, 9.4]


def step_seconds(workers, servers, efficiency=1):
    return (1.28 / workers + 0.1) / efficiency + 0.05 * workers / servers + 0.02 * workers + 0.01 * servers


def losses(last=400, floor=0.1):
    return [(step, 1 / (0.01 * step + 1) + floor) for step in range(0, last + 1, last // 20)]


def loaded(**fields):
    return load({"nodes": [node("n", cpu=96, memory_gb=1024)], "jobs": [{"name": "a", **fields}]})


def test_known_answers():
    assert LossCurve(0.01, 1, 0.1).steps_to(0.2) == 900
    assert LossCurve(0.01, 1, 0.1).steps_to(0.1) is None
    assert StepModel(THETA, RESNET_50).efficiency_at([1, 5]) == pytest.approx([5.505, 9.342], abs=5e-4)


@pytest.mark.parametrize(("per_step", "per_loss"), [(1, 1), (1e6, 1e-4), (1, 300)])
def test_the_loss_curve_is_recovered_in_any_units(per_step, per_loss):
    curve = fit_loss_curve([(step * per_step, loss * per_loss) for step, loss in losses()])
    assert curve.steps_to(0.2 * per_loss) == pytest.approx(900 * per_step, rel=2e-3)


def test_noise_moves_the_estimate_little():
    rng = np.random.default_rng(0)
    for _ in range(5):
        noisy = [(step, loss * rng.lognormal(0, 0.01)) for step, loss in losses(600)]
        assert fit_loss_curve(noisy).steps_to(0.2) == pytest.approx(900, rel=0.1)


@pytest.mark.parametrize(("at", "factor"), [(0, 10), (200, 3), (400, 3)])
def test_a_warm_up_or_a_spike_does_not_bend_the_curve(at, factor):
    spiked = [(step, loss * factor if step == at else loss) for step, loss in losses()]
    assert fit_loss_curve(spiked).steps_to(0.2) == pytest.approx(900, rel=0.05)


@pytest.mark.parametrize(
    "seen",
    [[], losses()[:4], losses(floor=0.3), [(k, 1 + k) for k in range(9)], [(k, 1 + k % 2) for k in range(9)]],
    ids=["none", "too few", "unreachable", "rising", "erratic"],
)
def test_unpredictable_jobs_get_no_estimate(seen):
    job = loaded(workers=[{"resources": {}}], convergence={"target_loss": 0.2, "losses": seen}).jobs[0]
    assert job.estimated_work is None


def test_the_work_left_counts_from_done_work_or_the_last_loss():
    seen = Convergence(0.2, losses())
    assert estimate_work(seen) == pytest.approx(500, abs=1)
    assert estimate_work(seen, done_work=100) == pytest.approx(800, abs=1)
    assert estimate_work(seen, done_work=1000) == 0
    assert estimate_work(seen.replace(work_per_step=10), done_work=100) == pytest.approx(8900, abs=10)


def test_a_model_counts_its_work_in_samples():
    convergence = {"target_loss": 0.2, "coefficients": [0.01, 1, 0.1]}
    job = loaded(model="bert-large", global_batch=64, max_gpus=1, done_work=6400, convergence=convergence).jobs[0]
    assert job.estimated_work == 800 * 64


def test_the_speed_model_predicts_runs_that_it_did_not_see():
    seen = [(1, 1), (2, 1), (4, 1), (2, 2), (4, 2)]
    model = fit_step_model(128, *zip(*seen), [step_seconds(*each) for each in seen])
    assert model.coefficients == pytest.approx(THETA, abs=1e-9)

    def truth(workers, servers, cores):
        return step_seconds(workers, servers, 9.4 - 11.13 * math.exp(-1.05 * cores))

    runs = [(*each, cores) for each, cores in product(seen, (1, 2, 8))]
    workers, servers, cores = zip(*runs)
    model = fit_step_model(128, workers, servers, [truth(*each) for each in runs], cores)
    assert model.step_seconds(128, 3, 4, 5, on_gpus=False) == pytest.approx(truth(3, 4, 5), rel=1e-4)


def test_plans_put_workers_on_either_device():
    theta = [*THETA[:6], 0.5]
    kinds = [WorkerKind("V100", coefficients=theta), WorkerKind("CPU", None, theta, RESNET_50, [1, 5], {"disk": 2})]
    plans = {plan.name: plan for plan in parameter_server_plans(ParameterServers(128, kinds))}
    assert len(plans) == 4 * 10 * 3
    on_gpus, on_cpus = plans["3xV100-5c+2ps"], plans["3xcpu-1c+2ps"]
    assert 1 / on_gpus.throughput == pytest.approx(step_seconds(3, 2) + 3 * 0.5)
    assert 1 / on_cpus.throughput == pytest.approx(step_seconds(3, 2, 5.505), rel=1e-4)
    assert [(each.count, each.gpu_type, each.resources) for each in (*on_gpus.workers, on_cpus.workers[0])] == [
        (3, "V100", {"gpu": 1, "cpu": 5}),
        (2, None, {"cpu": 5}),
        (3, None, {"cpu": 1, "disk": 2}),
    ]


def timed(*settings):
    return [{"workers": w, "servers": p, "step_seconds": step_seconds(w, p)} for w, p in settings]


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ({}, "exactly one of runs and coefficients"),
        ({"coefficients": [1, 2]}, "expected 7 numbers"),
        ({"coefficients": [0, 1, 0, 0, -0.3, 0, 0]}, r"4xgpu-5c\+1ps"),
        ({"coefficients": THETA, "cores": [2, 4]}, "give efficiency"),
        ({"coefficients": THETA, "resources": {"gpu": 2}}, "resources.gpu"),
        ({"runs": []}, "too few"),
        ({"runs": timed((1, 1), (2, 1), (3, 1), (4, 1), (5, 1))}, "too few"),
        ({"runs": timed((1, 1), (2, 1), (4, 1), (2, 2), (4, 2)), "cores": [4, 16]}, "16 lies outside"),
    ],
)
def test_errors_name_the_kind_of_worker(kind, message):
    with pytest.raises(InstanceError, match=rf"jobs\[0\] \('a'\).parameter_servers: kinds\[0\]: .*{message}"):
        loaded(parameter_servers={"global_batch": 128, "kinds": [{"device": "gpu", **kind}]})


def test_fields_that_contradict_are_refused():
    servers = {"global_batch": 128, "kinds": [{"device": "gpu", "coefficients": THETA}]}
    with pytest.raises(InstanceError, match="takes the place of"):
        loaded(parameter_servers=servers, workers=[{"resources": {}}])
    with pytest.raises(InstanceError, match="either this or estimated_work"):
        loaded(parameter_servers=servers, estimated_work=5, convergence={"target_loss": 1, "losses": []})
    with pytest.raises(InstanceError, match="above the limit"):
        loaded(parameter_servers=servers | {"max_workers": 10**8})


def test_the_job_that_gains_least_from_gpus_gets_cpu_workers():
    instance = load(ROOT / "instances/parameter-servers.yaml")
    assert [job.estimated_work for job in instance.jobs] == [pytest.approx(500, rel=0.1), 4750, None]
    on_gpus = {entry.job: "gpu" in entry.workers[0].resources for entry in solve(instance).assignments}
    assert on_gpus == {"images": True, "clicks": False, "speech": True}
