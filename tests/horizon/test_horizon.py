import itertools
import json
import math
from collections import Counter
from functools import cache

import numpy as np
import pytest

from benchmarks.horizon import workload
from rubick_opt import InstanceError, InvalidDecisionError, load
from rubick_opt.horizon import Booking, plan_horizon, responses
from rubick_opt.horizon.schedule import check_slots
from rubick_opt.horizon.terms import terms_of
from rubick_opt.simulation import Trace, simulate


def plan(name, throughput, gpus, count=1, gpu_type=None, **more):
    workers = [{"resources": {"gpu": gpus}, "count": count, "gpu_type": gpu_type}]
    return {"name": name, "throughput": throughput, "workers": workers} | more


def small(seed, restart_seconds=None):
    """Three nodes of odd sizes, so that pooling their GPUs would be wrong."""
    rng = np.random.default_rng(seed)
    nodes = [
        {"name": f"n{i}", "gpu_type": t, "rack": rng.choice(["a", "b"]), "resources": {"gpu": rng.integers(1, 4)}}
        for i, t in enumerate("AAB")
    ]
    jobs = [
        {
            "name": f"j{j}",
            "tenant": rng.choice(["t", None]),
            "remaining_work": rng.integers(5, 70),
            "restart_seconds": rng.choice([0, 2]) if restart_seconds is None else restart_seconds,
            "plans": [
                plan(f"p{i}", *rng.integers(1, [5, 3, 3]), rng.choice(["A", "B", None]))
                | {"span": rng.choice(["node", "rack", "cluster"]), "distinct_nodes": rng.random() < 0.3}
                for i in range(2)
            ],
        }
        for j in range(4)
    ]
    instance = load({"nodes": nodes, "jobs": jobs, "tenants": [{"name": "t", "max_gpus": 3}]})
    return instance, rng.choice([0, 0, 10], 4).tolist()


def fits(instance, plans):
    def places(plan):
        (group,) = plan.workers
        nodes = [node for node in instance.nodes if group.gpu_type in (None, node.gpu_type)]
        for hosts in itertools.combinations_with_replacement(nodes, group.count):
            names, racks = {node.name for node in hosts}, {node.rack for node in hosts}
            within = len({"node": names, "rack": racks, "cluster": "c"}[plan.span]) == 1
            if within and (len(names) == group.count or not plan.distinct_nodes):
                yield [node.name for node in hosts] * int(group.resources["gpu"])

    room = Counter({node.name: node.resources["gpu"] for node in instance.nodes})
    return sum(plan.gpus for job, plan in zip(instance.jobs, plans) if plan and job.tenant) <= 3 and any(
        Counter(itertools.chain(*each)) <= room for each in itertools.product(*map(places, filter(None, plans)))
    )


def brute_force(instance, arrivals, slots):
    rounds = [
        each for each in itertools.product(*[(None, *job.plans) for job in instance.jobs]) if fits(instance, each)
    ]

    @cache
    def best(slot, left):
        totals = [0.0]
        for plans in rounds if slot < slots else ():
            gain, after = 0.0, list(left)
            for i, (job, plan) in enumerate(zip(instance.jobs, plans)):
                if plan and (not left[i] or 10 * slot < arrivals[i]):
                    break
                if plan:
                    after[i] = max(0, left[i] - plan.throughput * (10 - job.restart_seconds))
                    gain += (not after[i]) * job.remaining_work / (10 * slot + 10 - arrivals[i])
            else:
                totals.append(gain + best(slot + 1, tuple(after)))
        return max(totals)

    return best(0, tuple(job.remaining_work for job in instance.jobs))


@pytest.mark.parametrize("seed", range(40))
def test_it_matches_brute_force(seed):
    instance, arrivals = small(seed)
    optimum = brute_force(instance, arrivals, 4)
    schedule = plan_horizon(instance, 4, 10, submit_seconds=arrivals, gap=0)
    assert schedule.utility == pytest.approx(optimum) and schedule.bound == pytest.approx(optimum, rel=1e-5)
    assert schedule.stopped_by == "gap"


@pytest.mark.parametrize("seed", range(10))
def test_the_bound_holds_when_the_search_is_cut_short(seed, monkeypatch):
    monkeypatch.setattr(responses, "_MOST_STEPS", 6)
    instance, arrivals = small(seed)
    optimum = brute_force(instance, arrivals, 4)
    for limits in ({"gap": 0.5}, {"time_limit": 0}, {"gap": 0}):
        schedule = plan_horizon(instance, 4, 10, submit_seconds=arrivals, **limits)
        assert schedule.utility - 1e-9 <= optimum <= schedule.bound + 1e-9


@pytest.mark.parametrize("seed", range(10))
def test_hadars_online_utility_never_exceeds_the_bound(seed):
    instance, _ = small(seed, restart_seconds=0)
    result = simulate(Trace(instance), policy="hadar", informed=True, round_seconds=10)
    ends = [
        (job, 10 * math.ceil(each.jct_seconds / 10 - 1e-9))
        for job, each in zip(instance.jobs, result.jobs)
        if each.jct_seconds
    ]
    online = sum(job.remaining_work / end for job, end in ends if end <= 120)
    assert 0 < online <= plan_horizon(instance, 12, 10).bound + 1e-9


def test_a_mixed_gang_does_8640_iterations_in_one_slot():
    nodes = [{"name": name, "gpu_type": name, "resources": {"gpu": n}} for name, n in (("V100", 3), ("P100", 1))]
    job = {"name": "j", "plans": [plan("V100", 40, 1, 4, "V100"), plan("P100", 24, 1, 4, "P100")]}
    job |= {"remaining_work": 8640}
    schedule = plan_horizon({"nodes": nodes, "jobs": [job | {"mix_gpu_types": True}]}, 3)
    assert (schedule.finish_seconds, schedule.utility) == ({"j": 360}, 24)
    unmixed = plan_horizon({"nodes": nodes, "jobs": [job]}, 3)
    assert (unmixed.left_out, unmixed.bound, unmixed.gap) == (("j",), 0, 0)


def test_rules_of_access_and_shares_of_a_gpu_hold():
    nodes = [{"name": name, "resources": {"gpu": 1}} for name in "abc"]
    nodes[1]["cordoned"], nodes[2]["taints"] = True, ["spot"]
    jobs = [{"name": f"j{i}", "plans": [plan("p", 1, 0.4)], "remaining_work": 360} for i in range(6)]
    jobs[0]["held"] = True
    schedule = plan_horizon({"nodes": nodes, "jobs": jobs}, 4, gap=0)
    assert sorted(schedule.finish_seconds.values()) == [360, 360, 720, 720, 1080] and schedule.left_out == ("j0",)
    assert {(each.nodes, each.devices) for slot in schedule.slots for each in slot} == {(("a",), ((0,),))}


def test_a_larger_horizon_is_proven_and_is_plain_data():
    schedule = plan_horizon(workload(30, 0.2, seed=0), 12)
    assert schedule.gap <= 0.02 and json.loads(json.dumps(schedule.to_dict()))["slots"][0][0].keys() == {
        "job",
        "plan",
        "nodes",
    }


def test_nothing_to_plan():
    job = {"name": "j", "plans": [plan("p", 1, 1)], "remaining_work": 1}
    for jobs in ([], [job]):
        schedule = plan_horizon({"nodes": [], "jobs": jobs}, 2)
        assert (schedule.slots, schedule.gap, len(schedule.left_out)) == (((), ()), 0, len(jobs))


@pytest.mark.parametrize(
    ("fields", "arguments", "message"),
    [
        ({"remaining_work": None}, {}, r"jobs\[0\] \('j'\).remaining_work: a horizon needs"),
        ({"disruption": "none"}, {}, r"\('j'\).disruption: a horizon does not model"),
        ({"min_throughput": 1}, {}, "min_throughput: a horizon does not model"),
        ({"restart_seconds": 400}, {}, "leaves nothing of a slot"),
        ({}, {"slots": 0}, "slots: expected a whole number from 1"),
        ({}, {"submit_seconds": [0, 1]}, "one time for each of 1 jobs"),
        ({}, {"utility": lambda job, seconds: seconds}, "never rise"),
    ],
)
def test_what_it_cannot_plan_is_refused(fields, arguments, message):
    job = {"name": "j", "plans": [plan("p", 1, 1)], "remaining_work": 1} | fields
    with pytest.raises(ValueError if "utility" in arguments else InstanceError, match=message):
        plan_horizon({"nodes": [], "jobs": [job]}, **{"slots": 3} | arguments)


def test_the_check_catches_an_overfull_node_and_an_early_start():
    jobs = [{"name": name, "plans": [plan("p", 1, 1)], "remaining_work": 9} for name in "ab"]
    terms = terms_of(
        load({"nodes": [{"name": "n", "resources": {"gpu": 1}}], "jobs": jobs}), 2, 9, [0, 9], lambda *_: 1
    )
    a, b = (Booking(name, "p", ("n",)) for name in "ab")
    assert check_slots(terms, [[a], [b]]) == (2, {"a": 9, "b": 18})
    for slots, message in (([[], [a, b]], "holds 2"), ([[b], [a]], "before it arrives")):
        with pytest.raises(InvalidDecisionError, match=message):
            check_slots(terms, slots)
