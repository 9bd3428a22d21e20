"""Speed by level of the network, and the examples that use it."""

import pytest

from rubick_opt import InstanceError, Plan, WorkerGroup, load, solve
from rubick_opt.generating import with_spans

from support import ROOT, node, plan

OVERHEADS = {"node": 0.25, "rack": 1, "cluster": 3}


def spans(overheads=OVERHEADS, gpus=1, count=4, topology=("rack",), **rules):
    plans = with_spans([Plan("p", 20, [WorkerGroup({"gpu": gpus}, count)], **rules)], overheads, topology)
    return [(each.name, each.span, each.throughput) for each in plans]


def test_one_plan_per_level():
    assert spans() == [("p@node", "node", 16), ("p@rack", "rack", 10), ("p", "cluster", 5)]
    assert spans({"spine": 3, "nvlink": 0}, topology=("nvlink", "rack", "spine")) == [
        ("p@nvlink", "nvlink", 20),
        ("p", "spine", 5),
    ]


def test_a_plan_keeps_its_own_rules():
    assert spans(span="rack") == [("p@node", "node", 16), ("p", "rack", 10)]
    assert spans({"node": 0, "cluster": 3}, span="rack") == [("p@node", "node", 20), ("p", "rack", 5)]
    assert spans(distinct_nodes=True) == [("p@rack", "rack", 10), ("p", "cluster", 5)]


def test_one_worker_has_one_plan():
    assert spans(count=1) == [("p", "cluster", 20)]
    assert spans(count=1, gpus=8) == [("p", "node", 16)]


@pytest.mark.parametrize(
    ("overheads", "message"),
    [
        ({"Rack": 1}, "did you mean 'rack'"),
        ({"node": 1, "rack": 0.5}, "communication.rack: 0.5 is below the 1 of node"),
        ({}, "must not be empty"),
        ({"node": "12%"}, "communication.node: expected a number"),
    ],
)
def test_errors_name_the_job(overheads, message):
    job = {"name": "a", "plans": [plan("p", 1, count=2)], "communication": overheads}
    with pytest.raises(InstanceError, match=rf"jobs\[0\] \('a'\).*{message}"):
        load({"nodes": [node("n")], "jobs": [job]})


def test_a_job_that_runs_its_plan_across_racks_is_kept():
    running = {"running": {"plan": "p", "nodes": ["a", "b"]}, "requested_plan": "p", "restart_seconds": 0}
    job = {"name": "j", "plans": [plan("p", 1, count=2)], "communication": OVERHEADS, **running}
    (entry,) = solve({"nodes": [node("a", 1, rack="a"), node("b", 1, rack="b")], "jobs": [job]}).assignments
    assert (entry.action, entry.throughput) == ("keep", 0.25)


def test_the_most_sensitive_gang_gets_the_tightest_place():
    decision = solve(load(ROOT / "instances/network-levels.yaml"))
    plans = {entry.job: entry.plan for entry in decision.assignments}
    assert plans == {"sensitive": "default@node", "middling": "default@rack", "tolerant": "default"}


def test_all_ideas_combine_in_one_call():
    instance = load(ROOT / "instances/all-ideas.yaml")
    decision, nodes = solve(instance), {each.name: each for each in instance.nodes}
    runs = {entry.job: entry for entry in decision.assignments}
    assert decision.gap <= 0.01
    assert runs["chat-tune"].plan_metadata["model"] == "llama-2-7b"
    detector = [nodes[name] for name in runs["detector"].nodes]
    assert {(each.gpu_type, each.rack) for each in detector} == {("A100-80GB", "old"), ("V100", "old")}
    assert runs["detector"].throughput == pytest.approx(14 / 1.15)
    assert runs["tagger"].nodes == ("t4-0", "t4-1")
    assert [group.resources for group in runs["clicks"].workers] == [{"cpu": 8}, {"cpu": 5}]
