import math

import pytest

from rubick_opt import load, solve
from rubick_opt.simulation import Trace, generate_trace, simulate

from support import job, node, plan


def trace_of(arrivals, **fields):
    instance = load({"nodes": [node("n") | {"price_per_hour": 36}], "jobs": [each for _, each in arrivals], **fields})
    return Trace(instance, [at for at, _ in arrivals])


def test_every_figure_of_a_small_run_worked_out_by_hand():
    low = job("low", 8, remaining_work=1000, restart_seconds=20, deadline_seconds=1000)
    high = job("high", 4, remaining_work=100, restart_seconds=10, min_throughput=1)
    result = simulate(trace_of([(30, low), (290, high)]))
    # low works from 80 to 300, yields to high until the boundary at 420, and has 780 s left from 440.
    assert [(s.job, s.start_seconds, s.ready_seconds, s.end_seconds) for s in result.stints] == [
        ("low", 60, 80, 300),
        ("high", 300, 310, 410),
        ("low", 420, 440, 1220),
    ]
    s = result.summary
    assert (s.mean_jct_seconds, s.makespan_seconds, s.mean_queued_seconds, s.restarts) == (655, 1190, 80, 1)
    assert (s.guarantees_kept, s.deadlines, s.deadlines_met) == (1, 1, 0)
    assert s.utilisation == pytest.approx((8 * 1040 + 4 * 110) / (8 * 1190))
    assert s.cost == pytest.approx(10.4 + 0.55)
    assert result.jobs[1].unfairness == pytest.approx(120 / 110)


def replay(trace, informed):
    """The same rules, a minute at a time, with `solve` alone."""
    data = trace.instance.to_dict()
    arrivals, jobs, times, now = list(zip(trace.submit_seconds, data["jobs"])), {}, [], 0
    while arrivals or jobs:
        now += 60
        while arrivals and arrivals[0][0] <= now:
            at, each = arrivals.pop(0)
            jobs[each["name"]] = (
                at,
                each.pop("remaining_work"),
                each | {"done_work": 0, "run_seconds": 0, "restarts": 0},
            )
        for at, work, each in jobs.values():
            each |= {"age_seconds": now - at} | ({"remaining_work": work - each["done_work"]} if informed else {})
        placed = {a.job: a for a in solve(data | {"jobs": [each for _, _, each in jobs.values()]}).assignments}
        for name, (at, work, each) in list(jobs.items()):
            if (entry := placed.get(name)) is None:
                each.pop("running", None)
                continue
            if entry.action != "keep":
                each["restarts"] += each["run_seconds"] > 0
                each["running"] = {
                    "plan": entry.plan,
                    "nodes": entry.nodes,
                    "ready_in_seconds": each["restart_seconds"],
                    "elapsed_seconds": 0,
                }
            idle = min(each["running"]["ready_in_seconds"], 60)
            each["running"]["ready_in_seconds"] -= idle
            each["running"]["elapsed_seconds"] += 60
            each["run_seconds"] += 60
            if (needed := idle + (work - each["done_work"]) / entry.throughput) <= 60:
                times.append(now + needed - at)
                del jobs[name]
            each["done_work"] += entry.throughput * (60 - idle)
    return math.fsum(times) / len(times)


@pytest.mark.parametrize("informed", [False, True])
def test_the_event_loop_agrees_with_a_plain_loop_over_rounds(informed):
    trace = generate_trace(12, 16, load=3, seed=1)
    result = simulate(trace, informed=informed, learning=False, review_seconds=60)
    assert result.summary.restarts > 0
    assert result.summary.mean_jct_seconds == pytest.approx(replay(trace, informed), rel=1e-9)


def test_wrong_beliefs_change_choices_but_never_true_speeds():
    elastic = {"name": "a", "plans": [plan("slow", 4, 1), plan("fast", 8, 1.1)], "remaining_work": 66_000}
    runs = [simulate(trace_of([(60, elastic)]), speed_error=0.5, learning=False, seed=seed) for seed in range(8)]
    assert {round(each.summary.mean_jct_seconds) for each in runs} == {60_000, 66_000}


def restless(turn):
    for each in turn.instance.jobs:
        turn.placer.place(each, next(p for p in turn.placer.plans(each) if p != turn.placer.plan_of(each)))
    return 0


@pytest.mark.parametrize("round_seconds", [0, 60])
@pytest.mark.parametrize("policy", [lambda turn: None, lambda turn: 0, restless])
def test_a_policy_that_gets_nothing_done_leaves_jobs_unfinished(policy, round_seconds):
    either = {"name": "a", "plans": [plan("p", 1), plan("q", 2)], "remaining_work": 10, "restart_seconds": 100}
    summary = simulate(trace_of([(0, either)]), policy=policy, round_seconds=round_seconds).summary
    assert (summary.unfinished, summary.mean_jct_seconds) == (1, None)


def test_an_empty_trace_and_a_job_that_never_fits_end_the_run():
    assert simulate(trace_of([])).summary.jobs == 0
    summary = simulate(trace_of([(0, job("huge", 9, remaining_work=1)), (0, job("a", 1, remaining_work=0))])).summary
    assert (summary.unfinished, summary.mean_jct_seconds, summary.mean_queued_seconds) == (1, 60, 60)
