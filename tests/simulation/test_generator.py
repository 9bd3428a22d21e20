import numpy as np
import pytest

from rubick_opt import Instance, InstanceError, Job, Node, Plan, WorkerGroup, solve
from rubick_opt.simulation import Trace, at_load, generate_trace, make_cluster, offered_load, scale_arrivals, window


def requested(trace):
    jobs = trace.instance.jobs
    return [next(plan for plan in trace.instance.plans_of(job) if plan.name == job.requested_plan) for job in jobs]


def test_the_seed_fixes_the_trace():
    assert generate_trace(seed=3) == generate_trace(seed=3)
    assert generate_trace(seed=3).submit_seconds != generate_trace(seed=4).submit_seconds


def test_sizes_are_heavy_tailed_and_arrivals_are_poisson_at_the_load():
    trace = generate_trace(5000, 512, load=0.7)
    plans, gaps = requested(trace), np.diff(trace.submit_seconds)
    seconds = np.array([job.remaining_work / plan.throughput for job, plan in zip(trace.instance.jobs, plans)])
    gpu_seconds = np.sort(seconds * [plan.gpus for plan in plans])
    assert gpu_seconds.sum() / (512 * trace.submit_seconds[-1]) == pytest.approx(0.7)
    assert np.median(seconds) == pytest.approx(1200, rel=0.1)
    assert gpu_seconds[-500:].sum() > 0.6 * gpu_seconds.sum()
    assert gaps.std() / gaps.mean() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("cluster", [1, 12, {"V100": 6, "H100": 16}, make_cluster({"new": 9, "old": 32}, 2)])
def test_every_plan_fits_the_cluster(cluster):
    instance = generate_trace(20, cluster).instance
    for workers in {
        repr(plan.workers): plan.workers for plans in instance.profiles.values() for plan in plans
    }.values():
        assert solve(instance.replace(jobs=[Job("alone", workers=workers)])).assignments


@pytest.mark.parametrize(("types", "fast", "slow"), [(["V100", "H100"], "H100", "V100"), (["b", "a"], "b", "a")])
def test_kinds_differ_in_scaling_and_in_their_gain_from_a_faster_type(types, fast, slow):
    profiles = generate_trace(20, dict.fromkeys(types, 8)).instance.profiles
    speeds = [{plan.name: plan.throughput for plan in profiles[kind]} for kind in ("recommender", "vision", "encoder")]
    scaling = [each[f"{fast}-1x4"] / each[f"{fast}-1x2"] for each in speeds]
    gains = [each[f"{fast}-1x2"] / each[f"{slow}-1x2"] for each in speeds]
    assert 1 < scaling[0] < scaling[1] < scaling[2] < 2
    assert 1 < gains[0] < gains[1] < gains[2]


def three_jobs():
    plans = [Plan("one", 1, [WorkerGroup({"gpu": 1})]), Plan("four", 2, [WorkerGroup({"gpu": 4})])]
    jobs = [
        Job(name, plans, requested_plan=asked, remaining_work=200) for name, asked in zip("abc", ["four", None, None])
    ]
    return Trace(Instance([Node("n", {"gpu": 4})], jobs), [500, 100, 200])


def test_windows_and_loads():
    trace = three_jobs()
    assert offered_load(trace) == (400 + 200 + 200) / (4 * 400)
    assert at_load(trace, 2).submit_seconds == scale_arrivals(trace, 0.25).submit_seconds == (125, 25, 50)
    later = window(trace, 5, skip=1)
    assert ([job.name for job in later.instance.jobs], later.submit_seconds) == (["c", "a"], (0, 300))
    assert later.name == "trace, jobs 2 to 3"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: window(three_jobs(), skip=3), "the trace has 3"),
        (lambda: at_load(scale_arrivals(three_jobs(), 0), 1), "arrive at different times"),
        (lambda: generate_trace(load=float("nan")), "load: expected a positive number"),
        (lambda: generate_trace(10**9), "limit of 1,000,000"),
        (lambda: generate_trace(cluster=10**12), "limit of 200,000 nodes"),
        (lambda: generate_trace(cluster=[Node("n", {"cpu": 4})]), "no GPUs"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InstanceError, match=message):
        call()
