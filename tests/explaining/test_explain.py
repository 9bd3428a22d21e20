import json

import pytest
from typer.testing import CliRunner

from rubick_opt.cli import app
from rubick_opt.explaining import explain

from support import ROOT, job, node, plan


def changes(name="j", nodes=None, **instance):
    explanation = explain({"nodes": nodes or [node("n")], **instance}, name, "throughput")
    return {change.field: change.value for change in explanation.changes}


def test_an_outbid_job_learns_the_weight_the_priority_and_the_hardware_that_would_do():
    found = changes(jobs=[job("rich", 8, weight=5), job("j", 8)])
    assert list(found) == ["weight", "priority", "nodes"]
    assert 5 <= found["weight"] <= 5.3
    assert (found["priority"], found["nodes"]) == (1, 1)


def test_no_bid_moves_a_protected_job():
    jobs = [job(name, 8, [name], disruption="none") for name in "ab"] + [job("j", 8, weight=2)]
    found = changes(nodes=[node("a"), node("b")], jobs=jobs)
    assert list(found) == ["disruption", "nodes"]
    assert len(found["disruption"]) == 1


@pytest.mark.parametrize(
    ("instance", "fields", "first"),
    [
        ({}, {"held": True}, ("held", False)),
        ({"tenants": [{"name": "t", "max_gpus": 1}]}, {"tenant": "t"}, ("max_gpus", 4)),
        (
            {"nodes": [node("n") | {"taints": ["spot"]}, node("m", 1) | {"taints": ["x"]}]},
            {},
            ("tolerations", ["spot"]),
        ),
        ({"nodes": [node("n") | {"cordoned": True}]}, {}, ("cordoned", ["n"])),
        ({}, {"node_selector": {"net": "ib"}}, ("node_selector", {})),
        ({"reservations": [{"name": "r", "nodes": ["n"], "starts_in_seconds": 90}]}, {}, ("time_limit_seconds", 90)),
    ],
)
def test_the_rule_in_the_way_is_named_first(instance, fields, first):
    assert next(iter(changes(**instance, jobs=[job("j", 4, **fields)]).items())) == first


def test_a_job_that_no_node_can_hold_is_promised_nothing():
    assert changes(jobs=[job("j", 9)]) == {}


def test_a_running_job_learns_why_it_has_no_faster_plan():
    jobs = [{"name": "j", "plans": [plan("small", 2, 1), plan("large", 8, 2), plan("huge", 9, 9)]}]
    jobs += [job(f"other-{i}", 1, weight=0.4) for i in range(9)]
    explanation = explain({"nodes": [node("n")], "jobs": jobs}, "j", "throughput")
    assert "Plan 'large' on 8 gpu would add 1 but cost 2.4 more." in explanation.summary
    assert [(bid.plan, bid.note) for bid in explanation.bids] == [
        ("small", "chosen"),
        ("large", ""),
        ("huge", "cannot start"),
    ]


def test_the_command():
    def run(*words):
        return CliRunner().invoke(app, ["explain", str(ROOT / "instances/busy-cluster.yaml"), *words])

    assert "- raise its weight from 0.5 to" in run("long-sweep").stdout
    assert json.loads(run("probe", "--json").stdout)["action"] == "start"
    assert (run("probes").exit_code, run("probes").stderr) == (
        2,
        "error: there is no job 'probes' (did you mean 'probe'?)\n",
    )


def test_it_says_when_time_left_changes_untried():
    instance = {"nodes": [node("n") | {"cordoned": True}], "jobs": [job("j", 4)]}
    hurried = explain(instance, "j", time_limit=0)
    assert hurried.changes == () and hurried.summary.endswith("Time ran out before every change was tried.")
    assert "Time ran out" not in explain(instance, "j").summary
