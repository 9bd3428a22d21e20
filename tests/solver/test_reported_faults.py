"""Faults that users of other schedulers reported, each reduced to a small case. The names give the public report."""

import pytest

from rubick_opt import solve

from support import actions, applied, job, node, plan

pytestmark = pytest.mark.parametrize("objective", ["jct", "throughput"])


def reasons(decision):
    return {entry.job: entry.reason for entry in decision.waiting}


def sharing(name, share):
    return {"name": name, "workers": [{"resources": {"gpu": share}}]}


def test_kueue_5243_nobody_is_evicted_to_free_scattered_gpus(objective):
    # As in Kueue, the high jobs cannot move. If they could, gathering them on three nodes would start the big one.
    jobs = [
        job(f"{name}-{i}", 1, [name], **({"priority": 1, "disruption": "none"} if i < 6 else {}))
        for name in "abcd"
        for i in range(8)
    ]
    decision = solve({"nodes": [node(name) for name in "abcd"], "jobs": [*jobs, job("big", 8, priority=1)]}, objective)
    assert {entry.action for entry in decision.assignments} == {"keep"}
    assert list(reasons(decision)) == ["big"]
    assert "needs 8 gpu on one node" in reasons(decision)["big"]


def test_volcano_3291_free_and_preemptible_room_combine(objective):
    jobs = [job("low", 8, ["a"], weight=1e9), job("high", 8, count=2, priority=1)]
    decision = solve({"nodes": [node("a"), node("b")], "jobs": jobs}, objective)
    assert actions(decision) == {"low": "preempt", "high": "start"}
    assert [(s.action, s.job, s.after, s.benefits) for s in decision.steps] == [
        ("stop", "low", (), ("high",)),
        ("start", "high", (0,), ()),
    ]


def test_volcano_5984_an_elastic_job_shrinks_by_no_more_than_it_must(objective):
    plans = [plan(f"x{count}", 1, count, count) for count in range(1, 12)]
    elastic = {"name": "elastic", "plans": plans, "running": {"plan": "x11", "nodes": ["n"] * 11}}
    decision = solve({"nodes": [node("n", 11)], "jobs": [elastic, job("high", 1, priority=1)]}, objective)
    assert [entry.plan for entry in decision.assignments] == ["x10", "p"]


def test_kueue_2821_a_victim_is_not_readmitted_ahead_of_its_preemptor(objective):
    tenants = [{"name": "a", "quota": 0}, {"name": "b", "quota": 0}, {"name": "lender", "quota": 1}]
    jobs = [job("low", 1, ["n"], tenant="a", age_seconds=999), job("high", 1, tenant="b", priority=1)]
    instance = {"nodes": [node("n", 1)], "tenants": tenants, "jobs": jobs}
    first = solve(instance, objective)
    assert actions(first) == {"low": "preempt", "high": "start"}
    assert solve(applied(instance, first), objective).steps == ()


def test_kueue_1561_no_borrowing_limit_means_no_limit(objective):
    tenants = [{"name": name, "quota": {"A100": 4}} for name in "ab"]
    jobs = [job("old", 4, ["n"], tenant="a"), job("new", 2, tenant="a")]
    assert actions(solve({"nodes": [node("n")], "tenants": tenants, "jobs": jobs}, objective)) == {
        "old": "keep",
        "new": "start",
    }


@pytest.mark.parametrize("cap", [{"max_gpus": 2}, {"quota": {"A100": 2}, "borrowing_limit": 0}])
def test_volcano_921_simultaneous_starts_keep_to_the_cap(objective, cap):
    jobs = [job("old", 1, ["n"], tenant="t"), job("x", 1, tenant="t"), job("y", 1, tenant="t")]
    decision = solve({"nodes": [node("n")], "tenants": [{"name": "t", **cap}], "jobs": jobs}, objective)
    assert sorted(actions(decision).values()) == ["keep", "start", "wait"]
    assert "tenant 't' holds 2 of its 2" in decision.waiting[0].reason


def test_volcano_4684_a_dead_gpu_halts_nobody_else(objective):
    nodes, jobs = [node(f"n{i}", 8 - (i == 0)) for i in range(4)], [job(f"j{i}", 1, tenant="t") for i in range(32)]
    assert (
        len(solve({"nodes": nodes, "tenants": [{"name": "t", "quota": 32}], "jobs": jobs}, objective).assignments) == 31
    )


def test_volcano_1119_a_job_that_cannot_be_placed_blocks_no_small_one(objective):
    jobs = [job("x", 4, ["a"], disruption="none"), job("y", 7, ["b"], disruption="none")]
    decision = solve(
        {"nodes": [node("a"), node("b")], "jobs": [*jobs, job("big", 5, priority=1), job("small", 1)]}, objective
    )
    assert actions(decision) == {"x": "keep", "y": "keep", "big": "wait", "small": "start"}


@pytest.mark.parametrize("claim", [{"priority": 1}, {"age_seconds": 7200}])
def test_volcano_748_a_stream_of_small_jobs_starves_no_large_one(objective, claim):
    def small(name, **fields):
        return job(name, 1, disruption="none", time_limit_seconds=400, **fields)

    jobs = [small(f"old-{i}", on=["n"]) for i in range(8)] + [job("big", 8, weight=0.01, **claim)]
    for i, each in enumerate(jobs[:8]):
        each["running"]["elapsed_seconds"] = 50 * i
    for now in range(0, 451, 50):
        instance = {"nodes": [node("n")], "jobs": [*jobs, small(f"new-{now}")], "reserve_after_seconds": 3600}
        decision = solve(instance, objective)
        if actions(decision)["big"] == "start":
            break
        assert [(each.job, each.nodes) for each in decision.reservations] == [("big", ("n",))]
        elapsed = {each["name"]: each.get("running", {}).get("elapsed_seconds", 0) + 50 for each in instance["jobs"]}
        jobs = [each for each in applied(instance, decision)["jobs"] if elapsed[each["name"]] < 400]
        for each in (each for each in jobs if "running" in each):
            each["running"]["elapsed_seconds"] = elapsed[each["name"]]
    assert now == 400


def test_kueue_6868_a_tainted_node_does_not_count(objective):
    decision = solve(
        {"nodes": [node("a"), node("b") | {"taints": ["repair"]}], "jobs": [job("gang", 8, count=2)]}, objective
    )
    assert "1 node with the taint 'repair'" in reasons(decision)["gang"]


@pytest.mark.parametrize("nodes", [(8, 16, 16), (16, 8, 16), (16, 16, 8)])
@pytest.mark.parametrize("bundles", [(8, 16, 16), (16, 16, 8)])
def test_ray_18309_unequal_bundles_fit_unequal_nodes_in_any_order(objective, nodes, bundles):
    group = {"name": "group", "workers": [{"resources": {"cpu": cpu}} for cpu in bundles]}
    decision = solve({"nodes": [node(f"n{i}", 0, cpu=cpu) for i, cpu in enumerate(nodes)], "jobs": [group]}, objective)
    assert actions(decision) == {"group": "start"}


def test_ray_20933_shares_are_packed_per_device(objective):
    decision = solve(
        {"nodes": [node("a", 2), node("b", 2)], "jobs": [sharing(f"j{i}", 0.6) for i in range(5)]}, objective
    )
    assert sorted((*entry.nodes, *entry.devices[0]) for entry in decision.assignments) == [
        ("a", 0),
        ("a", 1),
        ("b", 0),
        ("b", 1),
    ]
    assert decision.status == "optimal"


def test_kai_416_a_devices_memory_is_not_oversubscribed(objective):
    jobs = [sharing(f"j{i}", 2000 / 46068) for i in range(24)]
    assert len(solve({"nodes": [node("n", 1)], "jobs": jobs}, objective).assignments) == 23


def test_ray_59547_consecutive_ranks_share_a_node(objective):
    (entry,) = solve({"nodes": [node("a"), node("b")], "jobs": [job("ranks", 1, count=16)]}, objective).assignments
    assert entry.nodes == ("a",) * 8 + ("b",) * 8
