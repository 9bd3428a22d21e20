"""A snapshot that does not say when it was taken may be a little old, and may leave much out."""

import pytest

from rubick_opt import Instance, Scheduler, Tenant

from scheduling_support import Clock, brief, scheduler_on, seen, settle
from support import job, node


def names(scheduler):
    return [each.name for each in scheduler.instance().jobs]


@pytest.mark.parametrize("starts", [False, True])
def test_a_new_job_outlives_it_for_a_while(starts):
    scheduler, clock = scheduler_on()
    scheduler.submit(job("new", 8, held=not starts))
    settle(scheduler)
    for clock.now, left in [(5, ["new"]), (200, ["new"]), (400, [])]:
        scheduler.sync({"jobs": []})
        assert names(scheduler) == left


def test_a_job_that_a_snapshot_has_listed_ends_as_soon_as_one_lacks_it():
    scheduler, _ = scheduler_on()
    scheduler.submit(job("a", 8))
    scheduler.sync({"jobs": [job("a", 8)]})
    scheduler.sync({"jobs": []})
    assert names(scheduler) == []
    scheduler.sync({"jobs": [job("a", 8)]})
    assert names(scheduler) == ["a"]


def test_it_undoes_no_start_and_no_stop():
    scheduler, clock = scheduler_on()
    scheduler.sync(before := {"jobs": [job("low", 8, ["n"]), job("high", 8, priority=1)]})
    settle(scheduler)
    clock.now = 20
    scheduler.sync(before)
    assert (settle(scheduler), seen(scheduler, "low").running) == ([], None)
    scheduler.sync({"jobs": [job("low", 8), job("high", 8, ["n"], priority=1)]})
    scheduler.sync({"jobs": [job("low", 8), job("high", 8, priority=1)]})  # now that is news
    assert brief(settle(scheduler)) == [("start", "high")]


def test_it_is_believed_where_it_shows_something_new():
    scheduler, _ = scheduler_on(node("a"), node("b"))
    scheduler.submit(job("x", 8))
    (other,) = {"a", "b"}.difference(settle(scheduler)[0].nodes)
    scheduler.sync({"jobs": [job("x", 8, [other])]})
    assert seen(scheduler, "x").running.nodes == (other,)


def test_it_undoes_no_other_event():
    before = {"nodes": [node("a"), node("b")], "tenants": [{"name": "t", "quota": 1}, {"name": "u"}]}
    before["jobs"] = [job("x", 8), job("y", 8)]
    scheduler = Scheduler(before, clock=(clock := Clock()))
    scheduler.cancel("x")
    scheduler.update("y", held=True)
    scheduler.lose_node("a")
    scheduler.set_tenant({"name": "t", "quota": 2})
    scheduler.remove_tenant("u")
    clock.now = 20
    expected = scheduler.instance()
    scheduler.sync(before)
    assert scheduler.instance() == expected
    clock.now = 400
    scheduler.sync(before)
    assert len(settle(scheduler)) == 2


def test_it_does_not_take_the_last_run_for_the_rerun():
    scheduler, clock = scheduler_on()
    scheduler.sync(before := {"jobs": [job("nightly", 8, ["n"])]})
    clock.now = 1000
    scheduler.finish("nightly")
    scheduler.submit(job("nightly", 8))
    scheduler.sync(before)
    scheduler.sync({"jobs": []})
    assert brief(settle(scheduler)) == [("start", "nightly")]


@pytest.mark.parametrize(
    ("snapshot", "change"),
    [
        ({"tenants": [{"name": "t"}], "jobs": []}, {}),
        ({"tenants": [{"name": "t", "quota": 2, "max_gpus": None}], "jobs": []}, {"quota": 2, "max_gpus": None}),
        (Instance([], [], [Tenant("t", share=3)]), {"share": 3}),
    ],
)
def test_a_tenant_keeps_the_fields_that_a_snapshot_does_not_state(snapshot, change):
    tenant = Tenant("t", max_gpus=8, parent="p", quota=4, share=2, max_jobs=3, protected_jobs_may_borrow=True)
    scheduler = Scheduler({"nodes": [node("n")], "tenants": [tenant, {"name": "p"}]})
    scheduler.sync(snapshot)
    assert scheduler.instance().tenants == (tenant.replace(**change), Tenant("p"))
