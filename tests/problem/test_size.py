"""A few lines of input must not stand for millions of devices or workers."""

import json

import pytest

from rubick_opt import InstanceError, Scheduler, load, solve
from rubick_opt.serving.server import Server

from support import node, plan


def gang(name, count=100_000, **resources):
    return {"name": name, "workers": [{"count": count, "resources": resources}]}


def gangs(jobs, **resources):
    return [gang(f"j{i}", **resources) for i in range(jobs)]


TOO_MANY = r"jobs: up to 1,100,000 of their workers could run at once, above the limit of 1,000,000; 'j0' has the most"
HUGE = {
    "devices": (
        {"nodes": [node("a"), node("n", 4096) | {"count": 100_000}], "jobs": [gang("j", 1, gpu=0.5)]},
        r"nodes: 409,600,008 GPUs with their counts, above the limit of 2,000,000; 'n' has the most",
    ),
    "groups": (
        {"nodes": [node("n")], "jobs": [{"name": "j", "workers": gang("j")["workers"] * 64}]},
        r"jobs\[0\] \('j'\)\.workers: 6,400,000 with their counts, above the limit of 100,000",
    ),
    "needless": ({"nodes": [node("n")], "jobs": gangs(11)}, TOO_MANY),
    "shares": ({"nodes": [node("n")], "jobs": gangs(11, gpu=1e-6)}, TOO_MANY),
    "cpus": ({"nodes": [node("n", cpu=1000) | {"count": 2000}], "jobs": gangs(11, cpu=1)}, TOO_MANY),
    "profile": (
        {
            "nodes": [node("n")],
            "profiles": {"p": [plan("one", 1), plan("many", 1e-6, count=100_000)]},
            "jobs": [{"name": f"j{i}", "profile": "p"} for i in range(11)],
        },
        TOO_MANY,
    ),
}


def served(op, field):
    def ask(instance):
        reply = json.loads(Server(None, None).reply_to(json.dumps({"op": op, field: instance}).encode()))
        if not reply["ok"]:
            raise InstanceError(reply["error"])

    return ask


@pytest.mark.parametrize("case", HUGE)
@pytest.mark.parametrize("enter", [load, solve, Scheduler, served("solve", "instance"), served("sync", "snapshot")])
def test_it_is_refused_however_it_comes(enter, case):
    instance, message = HUGE[case]
    with pytest.raises(InstanceError, match=message):
        enter(instance)


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (lambda scheduler: scheduler.submit(gang("more")), TOO_MANY),
        (lambda scheduler: scheduler.update("waits", workers=gang("waits")["workers"]), TOO_MANY),
        (lambda scheduler: scheduler.add_node(node("big", cpu=10**6)), TOO_MANY),
        (lambda scheduler: scheduler.add_node(node("big", 4096) | {"count": 1000}), "GPUs with their counts"),
        (lambda scheduler: scheduler.sync({"jobs": [gang("seen")]}), "1,100,000 of their workers"),
    ],
)
def test_events_that_add_up_are_refused_and_change_nothing(event, message):
    scheduler = Scheduler({"nodes": [node("n")], "jobs": []}, clock=lambda: 0)
    for each in [*gangs(10), gang("waits", cpu=1)] * 2:  # a repeat adds nothing
        scheduler.submit(each)
    before = scheduler.to_json()
    with pytest.raises(InstanceError, match=message):
        event(scheduler)
    assert scheduler.to_json() == before


@pytest.mark.parametrize(
    "event",
    [
        lambda scheduler: scheduler.add_node(node("big", cpu=10**6)),
        lambda scheduler: scheduler.sync({"nodes": [node("big", cpu=10**6)], "jobs": []}),
    ],
)
def test_a_submission_is_checked_against_the_cluster_as_it_is_now(event):
    scheduler = Scheduler({"nodes": [node("n")], "jobs": []}, clock=lambda: 0)
    scheduler.submit(*gangs(11, cpu=1))
    event(scheduler)
    with pytest.raises(InstanceError, match="1,100,000 of their workers"):
        scheduler.submit(gang("more"))
    scheduler.cancel("j0")
    scheduler.cancel("j1")
    scheduler.submit(gang("more"))


def test_a_long_queue_of_large_gangs_on_a_large_cluster_is_taken():
    servers = {"count": 16, "resources": {"cpu": 8}}
    profiles = {
        "elastic": [plan(f"x{count}", 1, count, count) for count in (1, 64, 16_384)],
        "served": [{"name": "p", "throughput": 1, "workers": [{"count": 32, "resources": {"gpu": 1}}, servers]}],
        "cpu": [{"name": "p", "throughput": 1, "workers": [servers | {"count": 2000}]}],
    }
    jobs = [{"name": f"j{i}", "profile": list(profiles)[i % 3]} for i in range(100_000)]
    instance = load({"nodes": [node("n", cpu=128) | {"count": 32_000}], "profiles": profiles, "jobs": jobs})
    assert (len(instance.nodes), len(instance.jobs)) == (32_000, 100_000)
