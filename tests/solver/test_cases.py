"""Small cases whose answers can be worked out on paper."""

import random

import pytest

from rubick_opt import load, solve

from support import ROOT, actions, job, node, plan


def reason_of(decision, name):
    return next((entry.cause, entry.reason) for entry in decision.waiting if entry.job == name)


def test_a_job_grows_into_both_nodes():
    decision = solve(load(ROOT / "instances/one-job.json"), "throughput")
    (entry,) = decision.assignments
    assert (entry.plan, sorted(entry.nodes), entry.action) == ("tp8-dp2", ["box-0", "box-1"], "reconfigure")
    assert (decision.status, decision.objective, decision.bound, decision.stopped_by) == ("optimal", 8, 8, "gap")


@pytest.mark.parametrize(("gain", "action"), [(1.09, "keep"), (1.11, "reconfigure")])
def test_a_change_must_pay_for_its_restart(gain, action):
    tuned = job("a", 4, ["n"], restart_seconds=180)
    tuned["plans"].append(plan("more", 8, gain))
    assert actions(solve({"nodes": [node("n")], "jobs": [tuned]}, "throughput")) == {"a": action}


def test_jct_runs_the_short_job_first():
    jobs = [job("long", 8, remaining_work=1e5), job("short", 8, remaining_work=100)]
    assert actions(solve({"nodes": [node("n")], "jobs": jobs})) == {"long": "wait", "short": "start"}


def test_the_cheaper_of_two_small_jobs_makes_way_for_a_whole_node():
    jobs = [job("dear", 2, ["a"], restart_seconds=300), job("cheap", 2, ["b"], restart_seconds=30), job("whole", 8)]
    decision = solve({"nodes": [node("a"), node("b")], "jobs": jobs}, "throughput")
    assert actions(decision) == {"dear": "keep", "cheap": "move", "whole": "start"}


@pytest.mark.parametrize(("weight", "loser"), [(1, "new"), (1.5, "old")])
def test_a_guarantee_that_is_met_yields_only_to_more_weight(weight, loser):
    new = job("new", 8, min_throughput=1, weight=weight, reference_throughput=0.01)
    decision = solve({"nodes": [node("n")], "jobs": [new, job("old", 8, ["n"], min_throughput=1)]}, "throughput")
    assert decision.unmet_guarantees == (loser,)
    assert decision.status == "optimal"


def test_a_guarantee_outranks_any_value():
    jobs = [job("rich", 8, ["n"], weight=1e12), job("owed", 1, min_throughput=1)]
    assert actions(solve({"nodes": [node("n")], "jobs": jobs})) == {"rich": "preempt", "owed": "start"}


def test_jobs_survive_a_cluster_that_changed():
    decision = solve(load(ROOT / "instances/lost-node.yaml"), "throughput")
    assert actions(decision) == {
        "steady": "keep",
        "crowded-a": "keep",
        "crowded-b": "reconfigure",
        "orphan": "reconfigure",
    }


def test_groups_that_best_fit_would_strand_are_placed():
    groups = [{"count": count, "resources": {"gpu": gpus}} for count, gpus in ((2, 3), (4, 2))]
    instance = {"nodes": [node("a", 7), node("b", 7)], "jobs": [{"name": "j", "workers": groups}]}
    (entry,) = solve(instance, gap=1, time_limit=0).assignments
    assert sorted(entry.nodes[:2]) == ["a", "b"]


@pytest.mark.parametrize(("need", "running"), [(0.1, 3), (0.1000001, 2)])
def test_amounts_add_up_as_on_paper(need, running):
    jobs = [{"name": f"j{i}", "workers": [{"resources": {"disk": need}}]} for i in range(4)]
    assert len(solve({"nodes": [node("n", disk=0.3)], "jobs": jobs}).assignments) == running


@pytest.mark.parametrize(("nodes", "jobs"), [([], []), ([node("n")], []), ([], [job("a", 1), job("b", 0, ["gone"])])])
def test_empty_lists_get_a_decision(nodes, jobs):
    decision = solve({"nodes": nodes, "jobs": jobs})
    assert (decision.status, decision.objective, decision.bound, len(decision.waiting)) == ("optimal", 0, 0, len(jobs))


def test_metadata_is_passed_through_untouched():
    handle, tagged = object(), job("a", 1, metadata={"ids": (1, 2)})
    tagged["plans"][0]["metadata"] = handle
    written = solve({"nodes": [node("n")], "jobs": [tagged, job("b", 9, metadata=0)]}).to_dict()
    assert written["assignments"][0]["metadata"] == {"ids": (1, 2)}
    assert written["assignments"][0]["plan_metadata"] is handle
    assert written["waiting"][0]["metadata"] == 0


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"workers": [{"gpu_type": "a100", "resources": {"gpu": 1}}]},
            "'a100', which no node has (did you mean 'A100'?)",
        ),
        ({"workers": [{"resources": {"cpus": 4}}]}, "4 'cpus', which no node has (did you mean 'cpu'?)"),
        ({"workers": [{"resources": {"gpu": 9}}]}, "needs 9 gpu on one node, but no node has more than 8 to give"),
        ({"workers": [{"resources": {"gpu": 1, "cpu": 64.5}}]}, "64.5 cpu on one node, but no node has more than 64 "),
        ({"plans": [plan("p", 8, count=2, span="rack")]}, "2 workers of 8 gpu within one rack"),
        ({"plans": [plan("p", 1, count=3, distinct_nodes=True)]}, "3 workers of 1 gpu on distinct nodes"),
        ({"plans": [plan("p", 4)], "tenant": "small"}, "needs 4 GPUs, but tenant 'small' may hold 2"),
    ],
)
def test_a_job_that_can_never_fit_is_told_why(fields, words):
    nodes, tenants = [node("a", rack="r", cpu=64), node("b", rack="s", cpu=64)], [{"name": "small", "max_gpus": 2}]
    cause, reason = reason_of(solve({"nodes": nodes, "tenants": tenants, "jobs": [{"name": "j"} | fields]}), "j")
    assert cause == "never_fits"
    assert words in reason


def test_free_gpus_in_pieces_do_not_fit_now():
    jobs = [job("x", 6, ["a"], weight=9), job("y", 6, ["b"], weight=9), job("j", 4)]
    cause, reason = reason_of(solve({"nodes": [node("a"), node("b")], "jobs": jobs}, "throughput"), "j")
    assert cause == "no_room"
    assert "needs 4 gpu on one node, but no node has more than 2 free (4 in all)" in reason


def test_room_held_under_a_guarantee_is_not_for_sale():
    jobs = [job("x", 8, ["a"], min_throughput=1), job("j", 8, weight=50)]
    assert reason_of(solve({"nodes": [node("a")], "jobs": jobs}, "throughput"), "j")[0] == "no_room"


def test_the_marginal_job_sets_the_price_that_outbids_the_rest():
    jobs = [job(f"w{weight}", 1, weight=weight) for weight in (9, 5, 2)] + [job("twin", 1, weight=5)]
    decision = solve({"nodes": [node("a", 2)], "jobs": jobs}, "throughput")
    assert [(price.resource, price.gpu_types, price.price) for price in decision.prices] == [
        ("gpu", ("A100",), pytest.approx(5))
    ]
    assert reason_of(decision, "w2") == (
        "outbid",
        "Waiting: plan 'p' needs 1 GPU, and other jobs gain more from that room, or would lose more by a stop.",
    )


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"objective": "thruput"}, "did you mean 'throughput'"),
        ({"gap": 5}, "0.01 for 1%"),
        ({"time_limit": float("nan")}, "nan"),
    ],
)
def test_bad_settings_are_named(settings, words):
    with pytest.raises(ValueError, match=words):
        solve({"nodes": [], "jobs": []}, **settings)


def test_a_tiny_need_beside_huge_ones_cuts_off_no_valid_decision():
    def needing(name, memory, weight):
        return {"name": name, "weight": weight, "workers": [{"resources": {"gpu": 1, "bytes": memory}}]}

    for seed in range(20):
        rng = random.Random(seed)
        jobs = [needing(f"j{i}", rng.choice((3e11, 4e11, 6e11)), rng.randint(1, 9)) for i in range(6)]
        tiny, small = (
            {"nodes": [node(n, bytes=1e12) for n in "ab"], "jobs": [*jobs, needing("t", size, 1)]} for size in (1, 1e10)
        )
        assert solve(tiny, "throughput").bound >= solve(small, "throughput").objective


def test_a_guarantee_of_negligible_weight_still_outranks_the_objective():
    jobs = [job("big", 4, min_throughput=1, weight=1e6), job("tiny", 4, min_throughput=1, weight=1e-6), job("free", 4)]
    assert actions(solve({"nodes": [node("n")], "jobs": jobs}))["free"] == "wait"


def test_a_job_that_loses_to_whole_jobs_is_outbid():
    jobs = [job("j", 5, weight=6), job("k", 4, weight=4), job("l", 4, weight=4)]
    assert reason_of(solve({"nodes": [node("n")], "jobs": jobs}, "throughput"), "j")[0] == "outbid"


def test_keeping_more_jobs_than_the_limit_asks_is_worth_nothing():
    """The node has shrunk. Four small jobs could stay, but three are enough, and leave room for a better one."""
    running = [(100, 8), (2, 1), (20, 4), (20, 1), (2, 4), (20, 2)]
    jobs = [job(f"j{i}", gpus, on=["n"], weight=weight, restart_seconds=0) for i, (weight, gpus) in enumerate(running)]
    instance = {"nodes": [node("n")], "jobs": [*jobs, job("new", 1, weight=5)], "max_disturbed_jobs": 3}
    decision = solve(instance, "throughput")
    assert (decision.status, decision.objective, decision.overridden) == ("optimal", 20 + 20 + 20 + 5, ())
