"""Clusters with nodes on which no start works."""

import pytest

from rubick_opt import Scheduler

from scheduling_support import brief, scheduler_on, settle
from support import job, node, plan


def play(scheduler, clock, broken, seconds=0):
    """The steps that were handed out, until all is quiet or that much time has passed."""
    taken, until = [], clock.now + seconds
    while len(taken) < 200:
        steps = scheduler.decide()
        assert Scheduler.from_json(scheduler.to_json(), clock=clock).instance() == scheduler.instance()
        for step in steps:
            (scheduler.fail if step.action == "start" and broken & {*step.nodes} else scheduler.confirm)(step.id)
        taken += steps
        if not steps:
            if scheduler.due_seconds > until:
                break
            clock.now = scheduler.due_seconds
    return taken


def places(scheduler):
    return {each.name: set(each.running.nodes) for each in scheduler.instance().jobs if each.running}


@pytest.mark.parametrize("policy", [None, "fifo"])
@pytest.mark.parametrize("broken", "abcde")
@pytest.mark.parametrize("workers", [1, 2, 4])
def test_a_job_gets_round_one_broken_node_at_once(policy, broken, workers):
    scheduler, clock = scheduler_on(*map(node, "abcde"), policy=policy)
    scheduler.submit(job("x", 8, count=workers))
    taken = play(scheduler, clock, {broken}, 60)
    assert broken not in places(scheduler)["x"]
    assert len(taken) <= workers + 1


@pytest.mark.parametrize("broken", ["ab", "ac", "bd", "cf"])
def test_a_gang_gets_round_two(broken):
    scheduler, clock = scheduler_on(*map(node, "abcdef"))
    scheduler.submit(job("x", 8, count=4))
    play(scheduler, clock, set(broken), 86_400)
    assert places(scheduler)["x"] == set("abcdef").difference(broken)


@pytest.mark.parametrize("broken", "abc")
def test_a_gang_leaves_out_the_broken_node_of_the_only_rack_that_holds_it(broken):
    nodes = [node(name, rack="big") for name in "abc"] + [node(name, rack=name) for name in "de"]
    scheduler, clock = scheduler_on(*nodes, node("other", gpu_type="T4", rack="big"))
    workers = [{"count": 2, "gpu_type": "A100", "resources": {"gpu": 8}}]
    scheduler.submit({"name": "x", "plans": [plan("p", 8, span="rack") | {"workers": workers}]})
    play(scheduler, clock, {broken})
    assert places(scheduler)["x"] == set("abc") - {broken}


def test_a_node_on_which_several_jobs_failed_is_avoided_by_all_until_it_is_repaired():
    scheduler, clock = scheduler_on(node("bad", 4))
    scheduler.submit(job("x", 2), job("y", 2))
    play(scheduler, clock, {"bad"})
    scheduler.add_node(node("good", 8))
    scheduler.submit(job("z", 4))
    assert [step.nodes for step in play(scheduler, clock, {"bad"})] == [("good",)] * 3
    scheduler.finish("z")
    scheduler.add_node(node("bad", 4))
    assert not any(each.node_selector for each in scheduler.instance().jobs)


def test_a_job_goes_back_to_the_node_if_the_others_are_full():
    scheduler, clock = scheduler_on(node("a"), node("b"))
    scheduler.submit(job("busy", 8, ["b"], restart_seconds=0), job("x", 8))
    play(scheduler, clock, {"a"}, 100)
    play(scheduler, clock, set(), 100)
    assert places(scheduler) == {"busy": {"b"}, "x": {"a"}}


def test_only_a_second_failure_is_reason_to_stop_a_second_victim():
    scheduler, clock = scheduler_on(node("a"), node("b"))
    scheduler.submit(job("on a", 8, ["a"]), job("on b", 8, ["b"]), job("high", 8, priority=1))
    (stop,) = scheduler.decide()
    scheduler.confirm(stop.id)
    taken = [step for step in play(scheduler, clock, set(stop.nodes)) if step.job != stop.job]
    assert [step.action for step in taken if step.job == "high" or step.benefits] == ["start", "start", "stop", "start"]
    assert places(scheduler)["high"] == {"a", "b"} - set(stop.nodes)


def test_a_job_that_fails_everywhere_pauses_between_tries():
    scheduler, clock = scheduler_on(*[node(f"n{i}") for i in range(50)])
    scheduler.submit(job("x", 8))
    assert len(play(scheduler, clock, {f"n{i}" for i in range(50)}, 100)) == 5


def test_failures_are_forgotten():
    scheduler, clock = scheduler_on(node("a"), node("b"))
    scheduler.submit(job("x", 8))
    scheduler.fail(scheduler.decide()[0].id)
    assert brief(settle(scheduler)) == [("start", "x")]
    assert scheduler.instance().jobs[0].node_selector
    play(scheduler, clock, set(), 7200)
    assert not scheduler.instance().jobs[0].node_selector


@pytest.mark.parametrize(
    ("fields", "tenant", "spare_nodes"),
    [({"priority": 1}, {}, 0), ({"min_throughput": 1}, {}, 0), ({"priority": 1}, {"max_jobs": 8}, 1)],
)
def test_a_job_whose_starts_keep_failing_takes_no_more_victims(fields, tenant, spare_nodes):
    names = [f"n{i}" for i in range(8 + spare_nodes)]
    scheduler, clock = scheduler_on(*map(node, names))
    scheduler.set_tenant({"name": "t", **tenant})
    scheduler.submit(*[job(f"j{i}", 8, tenant="t") for i in range(8)])
    settle(scheduler)
    clock.now = 36_000
    scheduler.submit(job("bad", 8, tenant="t", **fields))
    stops = []
    while clock.now < 60_000:
        while steps := scheduler.decide():
            stops += [step for step in steps if step.action == "stop"]
            for step in steps:
                (scheduler.fail if step.job == "bad" else scheduler.confirm)(step.id)
        clock.now = scheduler.due_seconds
    assert len(stops) <= 3
    assert "waits for free room" in scheduler.explain("bad").summary
    scheduler.finish("j7")
    assert brief(settle(scheduler)) == [("start", "bad")]
