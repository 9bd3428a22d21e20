"""The conventional baseline, on cases worked by hand."""

from collections import Counter

import pytest

from rubick_opt import load, solve
from rubick_opt.simulation import Trace, simulate

from support import actions, job, node


def decide(nodes, tenants, jobs):
    return solve({"nodes": nodes, "tenants": tenants, "jobs": jobs}, policy="backfill")


def running(name, gpus, on, elapsed_seconds, **fields):
    return job(name, gpus, **fields) | {"running": {"plan": "p", "nodes": [on], "elapsed_seconds": elapsed_seconds}}


def preempted(decision):
    return {name for name, action in actions(decision).items() if action == "preempt"}


def gpus_started(tenants, gpus):
    """Each tenant that is nobody's parent queues twenty jobs of one GPU."""
    names = [each["name"] for each in tenants if all(other.get("parent") != each["name"] for other in tenants)]
    jobs = [job(f"{name}-{i}", 1, tenant=name) for name in names for i in range(20)]
    return Counter(each.job.split("-")[0] for each in decide([node("n", gpus)], tenants, jobs).assignments)


def test_quotas_fill_first_and_the_rest_goes_by_share():
    tenants = [{"name": "a", "quota": 4}, {"name": "b", "share": 3}]
    assert gpus_started(tenants, 4) == {"a": 4}
    assert gpus_started(tenants, 12) == {"a": 4 + 2, "b": 6}


def test_a_parent_gets_one_share_however_many_children_it_has():
    tenants = [{"name": "lab"}, {"name": "x", "parent": "lab"}, {"name": "y", "parent": "lab"}, {"name": "z"}]
    assert gpus_started(tenants, 8) == {"x": 2, "y": 2, "z": 4}


def test_a_teams_jobs_go_by_priority_and_then_by_age():
    jobs = [job("new", 4, age_seconds=1), job("old", 4, age_seconds=9), job("urgent", 4, priority=1)]
    assert actions(decide([node("n")], [], jobs)) == {"urgent": "start", "old": "start", "new": "wait"}


@pytest.mark.parametrize(("tell_times", "short_starts"), [(True, 3), (False, 110)])
def test_only_a_time_limit_lets_a_job_use_the_reserved_node(tell_times, short_starts):
    jobs = [
        job("first", 4, remaining_work=100, time_limit_seconds=100),
        job("head", 8, remaining_work=10),
        job("long", 4, remaining_work=50, time_limit_seconds=500),
        job("short", 4, remaining_work=50, time_limit_seconds=60),
    ]
    trace = Trace(load({"nodes": [node("n")], "jobs": jobs}), range(4))
    result = simulate(trace, policy="backfill", round_seconds=0, tell_times=tell_times)
    assert [each.start_seconds for each in result.jobs] == [0, 100, 110, short_starts]


OWNERS = [{"name": "owner", "quota": 6}, {"name": "guest", "quota": 2}]


def guests(**newest):
    older = [running(f"g{i}", 2, "n", 100 * i, tenant="guest") for i in (4, 3, 2)]
    return [*older, running("g1", 2, "n", 100, tenant="guest", **newest)]


@pytest.mark.parametrize(("gpus", "victims"), [(2, {"g1"}), (4, {"g1", "g2"}), (6, {"g1", "g2", "g3"}), (8, set())])
def test_an_owner_reclaims_from_the_newest_borrowers_up_to_its_quota(gpus, victims):
    decision = decide([node("n")], OWNERS, [*guests(), job("own", gpus, tenant="owner")])
    assert (preempted(decision), actions(decision)["own"]) == (victims, "start" if victims else "wait")


def test_a_protected_borrower_is_passed_over():
    assert preempted(decide([node("n")], OWNERS, [*guests(disruption="none"), job("own", 2, tenant="owner")])) == {"g2"}


def test_no_job_is_stopped_within_its_own_quota_or_in_vain():
    tenants = [{"name": "owner", "quota": 8}, {"name": "guest", "quota": 4}]
    decision = decide([node("n")], tenants, [*guests(), job("own", 6, tenant="owner")])
    assert (preempted(decision), actions(decision)["own"]) == (set(), "wait")


def test_a_newer_borrower_whose_room_is_of_no_use_is_spared():
    jobs = [running("newest", 1, "a", 1), running("fixed", 7, "a", 9, disruption="none"), running("old", 8, "b", 5)]
    decision = decide([node("a"), node("b")], [{"name": "owner", "quota": 8}], [*jobs, job("own", 8, tenant="owner")])
    assert preempted(decision) == {"old"}


def test_a_stopped_borrower_starts_again_where_there_is_room():
    jobs = [running("small", 2, "a", 1), job("own", 8, tenant="owner")]
    decision = decide([node("a"), node("b", 4)], [{"name": "owner", "quota": 8}], jobs)
    assert actions(decision) == {"own": "start", "small": "move"}


def test_a_share_alone_stops_nobody():
    tenants = [{"name": "owner", "share": 9}, {"name": "guest"}]
    assert preempted(decide([node("n")], tenants, [*guests(), job("own", 2, tenant="owner")])) == set()


@pytest.mark.parametrize(("workers", "racks"), [(2, {"two"}), (3, {"three"}), (5, {"three", "two"})])
def test_a_gang_takes_the_tightest_rack_or_else_the_roomiest(workers, racks):
    names = ["one", "three", "two", "three", "two", "three"]
    nodes = [node(f"{rack}-{i}", rack=rack) for i, rack in enumerate(names)]
    (placed,) = decide(nodes, [], [job("gang", 8, count=workers)]).assignments
    assert {name.split("-")[0] for name in placed.nodes} == racks
