import random

import pytest

from instances.generate import generate
from rubick_opt import Scheduler, solve, verify
from rubick_opt.scheduling import scheduler as module

from support import node


@pytest.mark.parametrize(
    ("family", "objective", "ranked"),
    [("elastic", "throughput", False), ("gangs", "throughput", False), ("elastic", "jct", True)],
)
def test_a_local_round_is_valid_and_its_bound_holds(family, objective, ranked, monkeypatch):
    rng, data, rounds = random.Random(0), generate(family, 4096, seed=3), []
    for job in data["jobs"]:
        job |= {"remaining_work": rng.lognormvariate(15, 1)} | (
            {"priority": 1} if ranked and rng.random() < 0.05 else {}
        )
    run_local_round = module.run_local_round
    monkeypatch.setattr(module, "run_local_round", lambda *given: rounds.append(run_local_round(*given)) or rounds[-1])
    scheduler = Scheduler(data, objective, clock=lambda: 0)
    for turn in range(4):
        instance, steps = scheduler.instance(), scheduler.decide()
        ours, cold = scheduler.last_decision, solve(instance, objective)
        verify(instance, ours)
        assert cold.objective <= ours.bound
        assert ours.gap <= 0.01
        assert ours.unmet_guarantees == cold.unmet_guarantees
        while steps:
            for step in steps:
                scheduler.confirm(step.id)
            steps = scheduler.decide()
        for job in data["jobs"][10 * turn : 10 * turn + 10]:
            scheduler.finish(job["name"])
            anew = {key: value for key, value in job.items() if key not in ("running", "min_throughput")}
            scheduler.submit(anew | {"name": job["name"] + "'"})
    assert any(rounds)


@pytest.mark.parametrize("gpu_workers", [[], [{"resources": {"gpu": 1}}]])
def test_a_local_round_finds_room_on_nodes_without_gpus(gpu_workers, monkeypatch):
    nodes = [node("gpus", 8) | {"count": 125}, node("cpus", 0, None, cpu=8)]
    jobs = [{"name": f"j{i}", "workers": [{"resources": {"gpu": 1}}], "restart_seconds": 0} for i in range(1010)]
    scheduler = Scheduler({"nodes": nodes, "jobs": jobs}, "throughput", clock=lambda: 0)
    for step in scheduler.decide():
        scheduler.confirm(step.id)
    scheduler.submit({"name": "served", "workers": [*gpu_workers, {"resources": {"cpu": 4}}], "weight": 3})
    monkeypatch.delattr(module, "run_round")
    scheduler.decide()
    assert "served" in {each.job for each in scheduler.last_decision.assignments}
