"""A job that comes again under its old name, and a request that only seems to."""

import pytest

from rubick_opt import InstanceError, Scheduler, load

from scheduling_support import brief, scheduler_on, seen, settle
from support import job, node


@pytest.fixture
def running():
    scheduler, clock = scheduler_on()
    scheduler.submit(job("nightly", 8))
    settle(scheduler)
    return scheduler, clock


@pytest.mark.parametrize("pause_seconds", [0, 86_400])
def test_a_job_that_has_finished_runs_again(running, pause_seconds):
    scheduler, clock = running
    for _ in range(3):
        clock.now += 60
        scheduler.finish("nightly")
        clock.now += pause_seconds
        assert scheduler.submit(job("nightly", 8)) == []
        assert brief(settle(scheduler)) == [("start", "nightly")]
        assert (seen(scheduler, "nightly").done_work, seen(scheduler, "nightly").restarts) == (0, 0)


@pytest.mark.parametrize("end", ["cancel", "finish"])
def test_a_job_that_never_ran_is_taken_again_at_once(end):
    scheduler, _ = scheduler_on()
    scheduler.submit(job("a", 8))
    getattr(scheduler, end)("a")
    scheduler.submit(job("a", 8))
    assert brief(settle(scheduler)) == [("start", "a")]


@pytest.mark.parametrize("gpus", [8, 4])
@pytest.mark.parametrize("how", ["confirm", "finish", "lose_node", "sync"])
def test_a_rerun_waits_until_the_cancelled_job_has_stopped(running, gpus, how):
    scheduler, clock = running
    clock.now = 500
    scheduler.cancel("nightly")
    (stop,) = scheduler.decide()
    assert scheduler.submit(job("nightly", gpus)) == []
    assert scheduler.submit(job("nightly", gpus)) == ["nightly"]
    scheduler.update("nightly", priority=3)
    scheduler, clock.now = Scheduler.from_json(scheduler.to_json(), clock=clock), 900
    assert scheduler.decide() == []
    getattr(scheduler, how)({"confirm": stop.id, "finish": "nightly", "lose_node": "n", "sync": {"jobs": []}}[how])
    scheduler.add_node(node("n"))
    assert [(step.action, step.plan.gpus) for step in settle(scheduler)] == [("start", gpus)]
    assert (seen(scheduler, "nightly").priority, seen(scheduler, "nightly").done_work) == (3, 0)


def test_a_rerun_can_be_cancelled_while_it_waits_for_the_stop(running):
    scheduler, _ = running
    scheduler.cancel("nightly")
    scheduler.submit(job("nightly", 8))
    with pytest.raises(InstanceError, match="another job has this name"):
        scheduler.submit(job("nightly", 1))
    scheduler.cancel("nightly")
    assert brief(settle(scheduler)) == [("stop", "nightly")]


@pytest.mark.parametrize(("seconds", "age_seconds"), [(5, 0), (5000, 5000)])
def test_a_retry_that_comes_after_the_job_has_finished_is_known_by_its_age(running, seconds, age_seconds):
    scheduler, clock = running
    clock.now = seconds
    scheduler.finish("nightly")
    assert scheduler.submit(job("nightly", 8, age_seconds=age_seconds)) == ["nightly"]
    assert settle(scheduler) == []


def test_a_late_finish_spares_a_rerun_that_has_not_started(running):
    scheduler, clock = running
    clock.now = 500
    scheduler.finish("nightly")
    scheduler.submit(job("nightly", 8))
    scheduler.finish("nightly")
    assert brief(settle(scheduler)) == [("start", "nightly")]
    scheduler.finish("nightly")
    assert scheduler.instance().jobs == ()


@pytest.mark.parametrize("end", ["cancel", "finish"])
def test_request_ids_tell_every_retry_from_a_rerun(end):
    scheduler, clock = scheduler_on()
    scheduler.submit(job("a", 8), request_id=1)
    settle(scheduler)
    getattr(scheduler, end)("a", request_id=2)
    settle(scheduler)
    assert scheduler.submit(job("a", 8), request_id=1) == ["a"]
    assert scheduler.submit(job("a", 8), request_id=3) == []
    assert brief(settle(scheduler)) == [("start", "a")]
    getattr(scheduler, end)("a", request_id=2)
    assert (settle(scheduler), seen(scheduler, "a").running.nodes) == ([], ("n",))
    clock.now = 86_400  # a script that runs every night uses the same ids
    getattr(scheduler, end)("a", request_id=2)
    scheduler.submit(job("a", 8), request_id=1)
    assert brief(settle(scheduler))[-1] == ("start", "a")


def test_a_caller_that_gives_every_request_one_id_loses_no_job():
    scheduler, _ = scheduler_on()
    scheduler.submit(job("a", 8), request_id=1)
    scheduler.cancel("a", request_id=1)
    assert scheduler.submit(job("a", 8), request_id=1) == []


def test_a_job_with_a_model_is_known_by_the_fingerprint_of_the_first_release():
    asked = {"name": "a", "model": "gpt2", "global_batch": 8}
    instance = load({"nodes": [node("n", cpu=96, memory_gb=1000)], "jobs": [asked]})
    scheduler = Scheduler(instance.replace(jobs=[instance.jobs[0].replace(restart_seconds=None)]))
    assert scheduler.submit(instance.jobs[0]) == ["a"]
