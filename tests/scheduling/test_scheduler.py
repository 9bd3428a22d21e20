import json

import pytest

from rubick_opt import InstanceError, Scheduler, solve

from support import job, node, plan


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def scheduler_on(*nodes, **options):
    clock = Clock()
    return Scheduler({"nodes": nodes or [node("n")], "tenants": [{"name": "t"}]}, clock=clock, **options), clock


def brief(steps):
    return [(step.action, step.job) for step in steps]


def settle(scheduler):
    taken = []
    while steps := scheduler.decide():
        for step in steps:
            scheduler.confirm(step.id)
        taken += steps
    return taken


def seen(scheduler, name):
    return next(each for each in scheduler.instance().jobs if each.name == name)


@pytest.fixture
def preempting():
    scheduler, clock = scheduler_on()
    scheduler.submit(job("low", 8))
    settle(scheduler)
    scheduler.submit(job("high", 8, priority=1))
    (stop,) = scheduler.decide()
    assert (stop.action, stop.job, stop.benefits) == ("stop", "low", ("high",))
    return scheduler, clock, stop


def test_a_stopping_job_holds_its_room_and_then_its_beneficiary_gets_it(preempting):
    scheduler, clock, stop = preempting
    scheduler.submit(job("higher", 8, priority=2), job("small", 1))
    clock.now = 5000
    assert scheduler.decide() == []
    scheduler.confirm(stop.id)
    assert brief(scheduler.decide()) == [("start", "high")]


def test_a_failed_stop_starts_nothing_and_is_tried_again_later(preempting):
    scheduler, clock, stop = preempting
    scheduler.fail(stop.id)
    assert scheduler.decide() == []
    assert seen(scheduler, "low").running.nodes == ("n",)
    clock.now = scheduler.due_seconds
    assert brief(settle(scheduler)) == [("stop", "low"), ("start", "high")]


def test_a_job_that_finishes_while_stopping_frees_its_room(preempting):
    scheduler, _, stop = preempting
    scheduler.finish("low")
    assert brief(scheduler.decide()) == [("start", "high")]
    scheduler.fail(stop.id)
    assert brief(scheduler.open_steps) == [("start", "high")]


@pytest.mark.parametrize("event", ["drain", "hold", "cancel"])
def test_a_planned_start_is_given_up_when_it_is_no_longer_allowed(preempting, event):
    scheduler, _, stop = preempting
    {
        "drain": lambda: scheduler.drain_node("n"),
        "hold": lambda: scheduler.update("high", held=True),
        "cancel": lambda: scheduler.cancel("high"),
    }[event]()
    scheduler.confirm(stop.id)
    assert ("start", "high") not in brief(settle(scheduler))


def test_failed_starts_back_off_and_let_others_run():
    scheduler, clock = scheduler_on()
    scheduler.submit(job("flaky", 8))
    waits = []
    for _ in range(3):
        scheduler.fail(scheduler.decide()[0].id)
        assert scheduler.decide() == []
        waits.append(scheduler.due_seconds - clock.now)
        clock.now = scheduler.due_seconds
    assert waits == [10, 20, 40]


def test_repeated_events_are_harmless():
    scheduler, _ = scheduler_on()
    for _ in range(2):
        scheduler.submit(job("a", 8))
    (start,) = scheduler.decide()
    for event in (lambda: scheduler.confirm(start.id), lambda: scheduler.finish("a"), lambda: scheduler.lose_node("x")):
        event()
        before = scheduler.to_json()
        event()
        assert scheduler.to_json() == before
    scheduler.submit(job("a", 8))
    scheduler.fail(start.id)
    scheduler.report("a", done_work=5)
    assert scheduler.instance().jobs == ()


@pytest.mark.parametrize(
    ("event", "words"),
    [
        (lambda s: s.submit(job("b", 1), job("a", 2)), "another job has this name"),
        (lambda s: s.submit(job("b", 1), job("b", 1)), "duplicate name"),
        (lambda s: s.submit(job("b", 1, tenant="T")), "did you mean 't'"),
        (lambda s: s.submit({"name": "b", "modle": "gpt2"}), "modle"),
        (lambda s: s.finish("A"), "did you mean 'a'"),
        (lambda s: s.confirm(7), "no step with the id 7"),
        (lambda s: s.report("a", done_work=1, throughput=-1), "throughput"),
        (lambda s: s.update("a", job=1), "unknown field"),
        (lambda s: s.update("a", done_work=1), "cannot be updated"),
        (lambda s: s.drain_node("m"), "no node 'm'"),
        (lambda s: s.add_node({"name": "m", "resources": {"gpu": 0.5}}), "whole number"),
        (lambda s: s.sync({"nodes": []}), "jobs: this field is required"),
        (lambda s: s.sync({"nodes": [], "jobs": [job("c", 1, tenant="x")]}), "not among tenants"),
    ],
)
def test_a_bad_event_names_its_cause_and_changes_nothing(event, words):
    scheduler, _ = scheduler_on()
    scheduler.submit(job("a", 1))
    settle(scheduler)
    before = scheduler.to_json()
    with pytest.raises(InstanceError, match=words):
        event(scheduler)
    assert scheduler.to_json() == before


def test_cancelling_a_running_job_stops_it_before_its_room_is_reused():
    scheduler, _ = scheduler_on()
    scheduler.submit(job("a", 8))
    settle(scheduler)
    scheduler.submit(job("b", 8, weight=0.1))
    scheduler.cancel("a")
    (stop,) = scheduler.decide()
    scheduler.confirm(stop.id)
    assert brief([stop, *settle(scheduler)]) == [("stop", "a"), ("start", "b")]


def test_losing_a_node_stops_only_what_is_left_of_its_jobs():
    scheduler, _ = scheduler_on(node("a"), node("b"))
    scheduler.sync({"jobs": [job("gang", 4, ["a", "b"], count=2), job("lone", 4, ["a"])]})
    scheduler.lose_node("a")
    scheduler.add_node(node("c"))
    assert sorted(brief(settle(scheduler))) == [("start", "gang"), ("start", "lone"), ("stop", "gang")]


def test_draining_evicts_only_on_request_and_never_a_protected_job():
    scheduler, _ = scheduler_on(node("a"), node("b"))
    scheduler.sync({"jobs": [job("free", 4, ["a"]), job("fixed", 4, ["a"], disruption="none")]})
    scheduler.drain_node("a")
    assert settle(scheduler) == []
    scheduler.drain_node("a", evict=True)
    assert [(s.action, s.job, s.nodes) for s in settle(scheduler)] == [
        ("stop", "free", ("a",)),
        ("start", "free", ("b",)),
    ]


def test_sync_confirms_what_it_shows_and_spares_what_came_after_it():
    scheduler, clock = scheduler_on(node("a"), node("b"))
    scheduler.submit(job("shown", 8), job("slow", 4), job("gone", 4))
    starts = {step.job: list(step.nodes) for step in scheduler.decide()}
    clock.now = 100
    scheduler.submit(job("late", 8, held=True))
    scheduler.sync({"jobs": [job("shown", 8, starts["shown"]), job("slow", 4), job("new", 1)]}, taken_seconds=50)
    assert brief(scheduler.open_steps) == [("start", "slow")]
    assert {each.name for each in scheduler.instance().jobs} == {"shown", "slow", "late", "new"}


def test_progress_is_extrapolated_from_the_end_of_the_restart_and_corrected_by_reports():
    scheduler, clock = scheduler_on()
    scheduler.submit({"name": "a", "plans": [plan("p", 4, 2)], "restart_seconds": 30, "remaining_work": 1000})
    settle(scheduler)
    clock.now = 130
    assert (lambda j: (j.done_work, j.remaining_work, j.gpu_seconds))(seen(scheduler, "a")) == (200, 800, 520)
    scheduler.report("a", done_work=150, checkpointed=True)
    clock.now = 140
    a = seen(scheduler, "a")
    assert (a.done_work, a.remaining_work, a.running.since_checkpoint_seconds) == (170, 830, 10)


def test_measured_speeds_correct_a_profile_for_all_its_jobs():
    clock, plans = Clock(), [plan("big", 8, 10), plan("small", 4, 6)]
    scheduler = Scheduler({"nodes": [node("n")], "profiles": {"m": plans}}, clock=clock)
    scheduler.submit({"name": "a", "profile": "m", "running": {"plan": "small", "nodes": ["n"]}})
    scheduler.report("a", throughput=6.1)
    assert [each.throughput for each in scheduler.instance().profiles["m"]] == [10, 6]
    scheduler.report("a", throughput=3)
    assert [each.throughput for each in scheduler.instance().profiles["m"]] == pytest.approx([5, 3])
    assert settle(scheduler)[-1].plan.name == "big"
    scheduler.report("a", throughput=2)
    assert settle(scheduler)[-1].plan.name == "small"


def test_a_model_whose_predictions_drift_is_fitted_again_for_every_batch_size():
    scheduler, clock = scheduler_on(node("n", 8, "A100-80GB", cpu=96, memory_gb=1000))
    scheduler.submit({"name": "a", "model": "gpt2", "global_batch": 64})
    scheduler.submit({"name": "b", "model": "gpt2", "global_batch": 128, "held": True})

    def best(name):
        instance = scheduler.instance()
        return max(each.throughput for each in instance.plans_of(seen(scheduler, name)))

    (start,), before = settle(scheduler), best("b")
    scheduler.report("a", throughput=start.plan.throughput / 2)
    settle(scheduler)
    assert best("b") < 0.75 * before
    assert Scheduler.from_json(scheduler.to_json(), clock=clock).instance() == scheduler.instance()


def test_sizes_are_learnt_for_each_profile():
    clock, profiles = Clock(), {"short": [plan("p", 1)], "long": [plan("p", 1)]}
    scheduler = Scheduler({"nodes": [node("n")], "profiles": profiles}, clock=clock)
    for i in range(30):
        for profile, work in (("short", 100), ("long", 20_000)):
            scheduler.submit({"name": f"{profile}{i}", "profile": profile, "done_work": work})
            scheduler.finish(f"{profile}{i}")
    scheduler.submit(*({"name": profile, "profile": profile} for profile in profiles))
    assert seen(scheduler, "short").typical_work < 300
    assert seen(scheduler, "long").typical_work > 10 * seen(scheduler, "short").typical_work


def test_a_state_file_is_versioned_and_never_runs_code(tmp_path):
    (tmp_path / "own.py").write_text("def idle(turn):\n    turn.state['turns'] = turn.state.get('turns', 0) + 1\n")
    scheduler, clock = scheduler_on(policy=f"{tmp_path}/own.py:idle")
    scheduler.submit(job("a", 1))
    scheduler.decide()
    scheduler.save(path := tmp_path / "state.json")
    with pytest.raises(InstanceError, match="give that policy again"):
        Scheduler.load(path)
    states = []
    restored = Scheduler.load(path, clock=clock, policy=lambda turn: states.append(turn.state))
    restored.submit(job("b", 1))
    restored.decide()
    assert states == [{"turns": 1}]
    with pytest.raises(InstanceError, match="needs a later release"):
        Scheduler.from_json(json.dumps(json.loads(path.read_text()) | {"version": 2}))


def test_the_first_round_is_what_solve_gives():
    instance = {"nodes": [node("a"), node("b")], "jobs": [job(f"j{i}", i, weight=i) for i in range(1, 8)]}
    scheduler = Scheduler(instance, "throughput", clock=Clock())
    assert {s.job: s.nodes for s in scheduler.decide()} == {
        a.job: a.nodes for a in solve(instance, "throughput").assignments
    }
