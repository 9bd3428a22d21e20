"""Checkpoints, node failures, and what the scheduler is told of them, against values worked by hand."""

import pytest

from rubick_opt import InstanceError, load
from rubick_opt.simulation import Settings, Trace, simulate

from support import job, node


def by_priority(turn):
    jobs = sorted(turn.instance.jobs, key=lambda each: -each.priority)
    turn.placer.admit([(each, turn.placer.plans(each)) for each in jobs])


def run(jobs, times=(), nodes=("n",), policy=by_priority, **rules):
    """The result, and the jobs as each round saw them."""
    seen = {}

    def note(now, instance, decision):
        seen[now] = {each.name: each for each in instance.jobs}

    trace = Trace(load({"nodes": [node(name) for name in nodes], "jobs": jobs}), times)
    return simulate(trace, policy=policy, on_decision=note, **({"round_seconds": 0} | rules)), seen


def interrupted(at=270, **rules):
    low = job("low", 8, remaining_work=1000, restart_seconds=20, time_limit_seconds=5000)
    return run([low, job("high", 8, remaining_work=50, priority=1)], [0, at], **rules)


@pytest.mark.parametrize(
    ("checkpoint_seconds", "at", "saved_work", "lost_seconds"),
    [(None, 270, 250, 20), (100, 270, 200, 70), (100, 220, 200, 20), (100, 119, 0, 119), (100, 5, 0, 5)],
)
def test_a_stop_loses_the_start_and_the_work_since_the_checkpoint(checkpoint_seconds, at, saved_work, lost_seconds):
    """low works from 20, so it saves at 120 and 220. It starts again when high has had its 50 s."""
    result, _ = interrupted(at, checkpoint_seconds=checkpoint_seconds)
    low, summary, finish = result.jobs[0], result.summary, at + 50 + 20 + 1000 - saved_work
    assert (low.finish_seconds, low.stops, low.gpu_seconds_lost_to_stops) == (finish, 1, 8 * lost_seconds)
    assert [each.ended_by for each in result.stints] == ["stop", "finish", "finish"]
    assert (summary.stops_per_job, summary.most_stops, summary.lost_to_failures) == (0.5, 1, 0)
    assert summary.lost_to_stops == pytest.approx(lost_seconds / finish)
    assert (summary.mean_delay_seconds, summary.p99_delay_seconds) == pytest.approx(
        ((finish - 1000) / 2, 0.99 * (finish - 1000))
    )


@pytest.mark.parametrize(("told", "since_checkpoint_seconds"), [(True, 50), (False, None)])
def test_the_scheduler_hears_of_checkpoints_only_if_told(told, since_checkpoint_seconds):
    result, seen = interrupted(checkpoint_seconds=100, tell_checkpoints=told)
    assert seen[270]["low"].running.since_checkpoint_seconds == since_checkpoint_seconds
    assert result.jobs[0].finish_seconds == 1140


def test_untold_jobs_state_no_times_but_pay_for_their_starts():
    result, seen = interrupted(tell_times=False)
    assert (seen[0]["low"].restart_seconds, seen[0]["low"].time_limit_seconds) == (None, None)
    assert result.stints == interrupted()[0].stints


@pytest.mark.parametrize("tell_times", [True, False])
def test_an_informed_scheduler_always_knows_the_work_that_is_left(tell_times):
    _, seen = interrupted(checkpoint_seconds=100, informed=True, tell_times=tell_times, review_seconds=10)
    left = {at: seen[at]["low"].remaining_work for at in (10, 30, 270, 280, 330, 350)}
    assert left == {10: 1000, 30: 990, 270: 750, 280: 800, 330: 800, 350: 790}


FAILING = {"node_failure_seconds": 50_000, "repair_seconds": 500, "checkpoint_seconds": 100}


def outages_of(nodes, **rules):
    """Those of a long run in which nothing else happens."""
    return run([job("late", 1, remaining_work=0)], [10**6], nodes, **(FAILING | rules))[0].outages


@pytest.mark.parametrize("policy", [by_priority, None])
@pytest.mark.parametrize("nodes", [("a",), ("a", "b")])
def test_a_failure_stops_the_whole_gang_until_the_repair(nodes, policy):
    """The job arrives 270 s before the failure, so it has saved 200 s of its work. Rounds go on during the repair."""
    first, second, *_ = outages_of(nodes)
    assert second.start_seconds > first.end_seconds + 1000
    gang = job("gang", 8, count=len(nodes), remaining_work=300, restart_seconds=20)
    result, _ = run([gang], [first.start_seconds - 270], nodes, policy, review_seconds=2, **FAILING)
    (fared,) = result.jobs
    assert (result.outages, fared.failures, fared.stops) == ((first,), 1, 0)
    assert fared.jct_seconds == pytest.approx(270 + 500 + 20 + 100)
    assert fared.gpu_seconds_lost_to_failures == pytest.approx(8 * len(nodes) * 70)
    assert (result.summary.lost_to_failures, result.summary.lost_to_stops) == pytest.approx((70 / 390, 0))


def test_failures_follow_the_seed_and_come_at_the_stated_rate():
    outages = outages_of("abcdefgh")
    assert outages == outages_of("abcdefgh", policy="fifo") != outages_of("abcdefgh", seed=1)
    assert len(outages) == pytest.approx(8 * 10**6 / 50_500, abs=3 * 13)  # three deviations of a Poisson count


@pytest.mark.parametrize("gpus", [8, 9])
def test_a_run_ends_though_nodes_go_on_failing_and_nothing_is_ever_saved(gpus):
    rules = {"node_failure_seconds": 10, "repair_seconds": 10, "checkpoint_seconds": 10**4}
    result, _ = run([job("a", gpus, remaining_work=10**5)], **rules)
    assert result.summary.unfinished == 1


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"tell_checkpoints": True}, "tell_checkpoints: .* without checkpoint_seconds"),
        ({"checkpoint_seconds": 0}, "checkpoint_seconds: expected seconds, from 1"),
        ({"node_failure_seconds": -1}, "node_failure_seconds: expected seconds, from 1"),
    ],
)
def test_bad_settings_are_named(rules, message):
    with pytest.raises(InstanceError, match=message):
        Settings(**rules)
