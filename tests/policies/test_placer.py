"""The placer under random sequences of calls, and users' own policies."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rubick_opt import solve

from support import actions, fits_together, instances, job, node, placement_of, plan


def seats(turn):
    placer = turn.placer
    return {
        each.name: (placer.plan_of(each), placer.nodes_of(each), placer.is_kept(each)) for each in turn.instance.jobs
    }


def picture(turn):
    return seats(turn), turn.placer.free(), turn.placer.free("cpu")


def random_call(turn, rng):
    placer, jobs = turn.placer, turn.instance.jobs
    chosen, others = rng.choice(jobs), rng.sample(jobs, rng.randint(0, len(jobs)))
    wanted, before = rng.choice(turn.instance.plans_of(chosen)), picture(turn)
    names = [each.name for each in rng.sample(turn.instance.nodes, rng.randint(0, len(turn.instance.nodes)))]
    call = rng.choice(("release", "place", "on nodes", "evicting", "admit", "in the way"))
    if call == "admit":
        listed = {each.name: rng.sample(plans := placer.plans(each), rng.randint(0, len(plans))) for each in others}
        placer.admit([(each, listed[each.name]) for each in others])
        for each in jobs:
            assert placer.plan_of(each) in (None, before[0][each.name][0], *listed.get(each.name, ()))
        return
    if call == "in the way":
        awaited = placer.in_the_way(chosen, [wanted], others)
        assert picture(turn) == before
        assert all(each in others and placer.plan_of(each) for each in awaited or ())
        return
    options = {"on nodes": {"nodes": names}, "evicting": {"evicting": others}}.get(call, {})
    mark = placer.mark()
    if not (placer.release(chosen) if call == "release" else placer.place(chosen, wanted, **options)):
        assert picture(turn) == before
        return
    assert placer.plan_of(chosen) == (None if call == "release" else wanted)
    assert placer.nodes_of(chosen) <= set(options.get("nodes", before[1]))
    assert {each.name for each in placer.evicted_since(mark)} == {
        name for name, seat in seats(turn).items() if before[0][name][0] and not seat[0]
    }
    assert placer.free("cpu", names) == {name: placer.free("cpu")[name] for name in names}
    for name, seat in seats(turn).items():
        may_go = name in [each.name for each in options.get("evicting", ())]
        assert name == chosen.name or seat == before[0][name] or (may_go and not seat[0])


@given(instances(most_nodes=4, most_jobs=6), st.randoms(use_true_random=True))
def test_any_calls_leave_a_valid_placement(instance, rng):
    seen = {}

    def erratic(turn):
        marks = []
        for _ in range(rng.randint(1, 25)):
            marks.append((turn.placer.mark(), picture(turn)))
            random_call(turn, rng)
            if rng.random() < 0.2:
                del marks[rng.randrange(len(marks)) + 1 :]
                turn.placer.undo(marks[-1][0])
                assert picture(turn) == marks[-1][1]
        seen.update(seats=seats(turn), cpus=turn.placer.free("cpu"), nodes=turn.instance.nodes)

    decision = solve(instance, policy=erratic)
    assert fits_together(instance, placement_of(instance, decision))
    placed = {name: (held.name, nodes) for name, (held, nodes, _) in seen["seats"].items() if held}
    assert {each.job: (each.plan, set(each.nodes)) for each in decision.assignments} == placed
    forced = solve(instance, policy=lambda turn: None).overridden
    assert {(each.job, each.rule) for each in decision.overridden} <= {(each.job, each.rule) for each in forced}
    used = Counter()
    for each in decision.assignments:
        for name, group in zip(each.nodes, [own for own in each.workers for _ in range(own.count)]):
            used[name] += group.resources["cpu"]
    left = {each.name: each.available["cpu"] - used[each.name] for each in seen["nodes"]}
    assert seen["cpus"] == pytest.approx(left, abs=1e-6)


def test_in_the_way_names_only_the_jobs_that_must_end_and_ignores_protection():
    running = [job("a", 2, ["n0"]), job("b", 2, ["n1"], disruption="none"), job("c", 2, ["n1"]), job("d", 2, ["n0"])]
    found = []

    def look(turn):
        *others, big = turn.instance.jobs
        found.extend(turn.placer.in_the_way(big, big.plans, ending) for ending in (others, others[:2]))

    solve({"nodes": [node("n0", 4), node("n1", 4)], "jobs": [*running, job("big", 4)]}, policy=look)
    assert ({each.name for each in found[0]}, found[1]) == ({"b", "c"}, None)


def test_admit_evicts_the_last_in_line():
    def in_order(turn):
        turn.placer.admit([(each, each.plans) for each in turn.instance.jobs])

    jobs = [{"name": "new", "plans": [plan("p", 4)]}, job("a", 4, ["n0"]), job("b", 4, ["n1"]), job("c", 4, ["n2"])]
    decision = solve({"nodes": [node(f"n{i}", 4) for i in range(3)], "jobs": jobs}, policy=in_order)
    assert actions(decision) == {"new": "start", "a": "keep", "b": "keep", "c": "preempt"}
