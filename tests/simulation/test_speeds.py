"""The simulator charges for where a job really is."""

import pytest

from rubick_opt import load
from rubick_opt.simulation import Trace, simulate

from support import job, node, plan

OVERHEADS = {"node": 0.25, "rack": 1, "cluster": 3}


def run(nodes, jobs, places, submit_seconds=(), topology=("rack",), **rules):
    """Each job takes the plan and the nodes that `places` gives it. Returns its JCT and seconds of communication."""

    def pinned(turn):
        for each in turn.instance.jobs:
            name, where = places[each.name]
            assert turn.placer.place(each, next(p for p in turn.placer.plans(each) if p.name == name), nodes=where)

    trace = Trace(load({"nodes": nodes, "jobs": jobs, "topology": topology}), submit_seconds)
    result = simulate(trace, policy=pinned, round_seconds=0, **rules)
    return [pytest.approx((each.jct_seconds, each.communication_seconds)) for each in result.jobs]


def gang(name="j", **fields):
    return job(name, 1, count=2, communication=OVERHEADS, remaining_work=100, **fields)


def typed(name, gpu_type, throughput):
    return plan(name, 1, throughput) | {"workers": [{"count": 2, "gpu_type": gpu_type, "resources": {"gpu": 1}}]}


@pytest.mark.parametrize(("where", "seconds"), [(["big"], 125), (["a0", "a1"], 200), (["a0", "b0"], 400)])
def test_a_gang_runs_at_the_speed_of_the_spread_that_it_has(where, seconds):
    nodes = [node("big", rack="a"), *(node(name, 1, rack=name[0]) for name in ("a0", "a1", "b0"))]
    assert run(nodes, [gang()], {"j": ("p", where)}) == [(seconds, seconds - 100)]


def test_another_way_of_training_lends_no_speed():
    plans = [plan("slow", 1, 1, 2), plan("fast", 1, 4, 2), plan("fast@node", 1, 5, 2, span="node")]
    jobs = [{"name": "j", "plans": plans, "remaining_work": 100}]
    assert run([node("n")], jobs, {"j": ("slow", ["n"])}) == [(100, 0)]
    assert run([node("n")], jobs, {"j": ("fast", ["n"])}) == [(20, 0)]


@pytest.mark.parametrize(("where", "seconds"), [("AB", 50), ("AC", 100), ("BC", 100), ("Aa", 25)])
@pytest.mark.parametrize("stated", [False, True])
def test_the_slowest_gpu_that_a_gang_has_sets_its_pace(where, seconds, stated):
    plans = [typed("a", "A", 4), typed("b", "B", 2), typed("c", "C", 1)]
    fields = {"plans": [*plans, typed("any", None, 9)]} if stated else {"plans": plans, "mix_gpu_types": True}
    nodes, jobs = [node(name, 1, name.upper()) for name in "AaBC"], [{"name": "j", "remaining_work": 100, **fields}]
    assert run(nodes, jobs, {"j": ("any" if stated else "mixed:c", list(where))}) == [(seconds, 0)]


def test_more_workers_on_the_same_gpus_and_pauses_to_aggregate_are_communication():
    nodes = [node("a", 2), node("b", 2)]
    split = {"name": "j", "plans": [plan("whole", 2, 4), plan("split", 1, 1, 2)], "remaining_work": 100}
    assert run(nodes, [split], {"j": ("split", ["a", "b"])}) == [(100, 75)]
    forked = job("j", 1, remaining_work=720, max_copies=2, aggregation_seconds=40)
    assert run(nodes, [forked], {"j": ("copies:2*p", ["a", "b"])}) == [(400, 40)]


def test_gangs_on_one_uplink_slow_each_other_while_both_run():
    nodes = [node(name, 1, rack=name[0]) for name in ("a0", "a1", "b0", "c0", "d0", "e0", "a2", "a3")]
    places = {"x": ("p", ["a0", "b0"]), "y": ("p", ["a1", "c0"]), "far": ("p", ["d0", "e0"]), "in": ("p", ["a2", "a3"])}
    jobs, apart = [gang(name) for name in places], [(400, 300), (200, 100)]
    assert run(nodes, jobs, places) == [(400, 300), (400, 300), *apart]
    assert run(nodes, jobs, places, congestion=0.5) == [(550, 450), (550, 450), *apart]
    # Each does half of its work alone, at 4 s a unit, and half beside the other, at 7 s.
    assert run(nodes, jobs, places, [0, 200, 0, 0], congestion=1) == [(550, 450), (550, 450), *apart]


def test_racks_of_one_spine_share_its_uplink():
    nodes = [node(name, 1, rack=name) | {"topology": {"spine": name[0]}} for name in ("s0", "s1", "t0", "t1")]
    jobs, rules = [gang("x"), gang("y")], {"topology": ["rack", "spine"], "congestion": 1}
    assert run(nodes, jobs, {"x": ("p", ["s0", "t0"]), "y": ("p", ["s1", "t1"])}, **rules) == [(700, 600)] * 2
    assert run(nodes, jobs, {"x": ("p", ["s0", "s1"]), "y": ("p", ["t0", "t1"])}, **rules) == [(400, 300)] * 2
