"""What a round is told of the work that a stop would lose."""

from rubick_opt import Scheduler

from scheduling_support import scheduler_on, seen, settle
from support import job, node


def test_a_job_has_saved_nothing_only_where_others_report_checkpoints():
    scheduler, clock = scheduler_on()
    scheduler.submit(job("saves", 2), job("silent", 2, restart_seconds=100), job("unknown", 2))
    settle(scheduler)
    clock.now = 5000
    assert seen(scheduler, "silent").running.since_checkpoint_seconds is None
    scheduler.report("saves", checkpointed=True)
    clock.now = 5600
    assert [each.running.since_checkpoint_seconds for each in scheduler.instance().jobs] == [600, 5500, None]
    scheduler.finish("saves")
    assert seen(Scheduler.from_json(scheduler.to_json(), clock=clock), "silent").unsaved_seconds == 5500


def test_a_job_that_has_reported_a_checkpoint_stays_resumable():
    scheduler, clock = scheduler_on(node("a"))
    scheduler.submit(job("x", 8))
    settle(scheduler)
    scheduler.report("x", checkpointed=True)
    scheduler.lose_node("a")
    clock.now = 1000
    scheduler.sync({"nodes": [node("b")], "jobs": [job("x", 8)]})
    scheduler = Scheduler.from_json(scheduler.to_json(), clock=clock)
    assert seen(scheduler, "x").is_resumable
    settle(scheduler)
    clock.now = 1300
    assert seen(scheduler, "x").running.since_checkpoint_seconds == 300


def test_a_snapshot_does_not_take_back_a_later_checkpoint():
    scheduler, clock = scheduler_on()
    running = {"plan": "p", "nodes": ["n"], "since_checkpoint_seconds": 900}
    scheduler.sync(snapshot := {"jobs": [job("x", 8, running=running)]})
    scheduler.report("x", checkpointed=True)
    clock.now = 10
    scheduler.sync(snapshot)
    assert seen(scheduler, "x").running.since_checkpoint_seconds == 10
