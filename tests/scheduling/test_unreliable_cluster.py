"""A cluster that is slow, fails, and repeats itself, with its own books on what is held."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rubick_opt import Scheduler

from support import node, plan

PLANS = [
    [plan("one", 1), plan("four", 4, 3), plan("gang", 4, 5, count=2)],
    [plan("three", 3), plan("wide", 2, 2, count=3, distinct_nodes=True)],
    [plan("half", 0.5), plan("two", 2, 3)],
]
LIMIT = 7


class Cluster:
    def __init__(self, rng, policy):
        self.rng, self.now, self.policy = rng, 0.0, policy
        self.nodes = {name: node(name, 4) for name in "abc"}
        self.jobs, self.held, self.pending, self.history = {}, {}, [], []
        self.ended, self.snapshots = set(), []
        self.menus = PLANS[: rng.choice((2, 2, 3))]
        tenants = [{"name": "t", "max_gpus": LIMIT}, {"name": "u", "parent": "t"}]
        cluster = {"nodes": list(self.nodes.values()), "tenants": tenants}
        self.scheduler = Scheduler(cluster, policy=policy, clock=lambda: self.now)

    def tell(self, event, *arguments):
        identity = {"request_id": arguments[0]["name"]} if event == "submit" else {}
        getattr(self.scheduler, event)(*arguments, **identity)
        if event in ("confirm", "fail", "finish", "submit"):
            self.history.append((event, arguments, identity, self.now))

    def decide(self):
        twin = Scheduler.from_json(self.scheduler.to_json(), clock=lambda: self.now)
        steps = self.scheduler.decide()
        assert twin.decide() == steps
        for step in steps:
            if step.action == "start":
                assert step.job not in self.held.keys() | self.ended
                assert not any(self.nodes[name].get("cordoned") for name in step.nodes)
                self.held[step.job] = step
                self.check_books()
            else:
                assert sorted(self.held[step.job].nodes) == sorted(step.nodes)
                assert all(each.job != step.job for each in self.pending)
            self.pending.append(step)
        return steps

    def check_books(self):
        load, devices, tenant = Counter(), Counter(), 0
        for name, step in self.held.items():
            gpus = step.plan.workers[0].resources["gpu"]
            for host, indices in zip(step.nodes, step.devices or [()] * len(step.nodes)):
                load[host] += gpus
                devices.update({(host, index): min(gpus, 1) for index in indices})
            tenant += step.plan.gpus * (self.jobs[name]["tenant"] is not None)
        assert max(load.values()) <= 4
        assert max(devices.values(), default=0) <= 1
        assert tenant <= LIMIT

    def answer(self, works):
        step = self.pending.pop(self.rng.randrange(len(self.pending)))
        if works == (step.action == "stop"):
            del self.held[step.job]
        self.tell("confirm" if works else "fail", step.id)

    def forget(self, name):
        self.held.pop(name, None)
        self.pending = [each for each in self.pending if each.job != name]

    def take_snapshot(self):
        """As an import does, it numbers its profiles afresh."""
        menus, jobs = self.rng.sample(self.menus, len(self.menus)), []
        launching = {step.job for step in self.pending if step.action == "start"}
        for name, job in self.jobs.items():
            job = job | {"plans": None, "profile": str(menus.index(job["plans"]))}
            if (step := self.held.get(name)) and name not in launching:
                jobs.append(job | {"running": {"plan": step.plan.name, "nodes": step.nodes, "devices": step.devices}})
            elif step or name not in self.ended:
                jobs.append(job)
        nodes, profiles = [dict(each) for each in self.nodes.values()], {str(i): each for i, each in enumerate(menus)}
        self.snapshots.append(({"nodes": nodes, "jobs": jobs, "profiles": profiles}, self.now))

    def happen(self):
        rng, draw = self.rng, self.rng.random() * 1.25
        self.now += rng.choice((0, 1, 30, 900))
        if draw > 1.2:
            if live := sorted(self.jobs.keys() - self.ended):
                self.jobs[name := rng.choice(live)]["plans"] = rng.choice(self.menus)
                self.scheduler.update(name, plans=self.jobs[name]["plans"], profile=None)
        elif draw > 1.1 and self.snapshots:
            snapshot, seconds = rng.choice(self.snapshots[-3:])
            self.history = [each for each in self.history if each[0] != "submit"]
            self.scheduler.sync(snapshot, taken_seconds=seconds)
        elif draw > 1:
            self.take_snapshot()
        elif draw < 0.25:
            name = f"j{len(self.jobs)}"
            self.jobs[name] = {"name": name, "plans": rng.choice(self.menus), "tenant": rng.choice((None, "t", "u"))}
            self.jobs[name]["priority"] = rng.choice((0, 0, 1, 2))
            self.tell("submit", dict(self.jobs[name]))
        elif draw < 0.6 and self.pending:
            self.answer(rng.random() < 0.8)
        elif draw < 0.68 and self.held:
            self.forget(name := rng.choice(sorted(self.held)))
            self.ended.add(name)
            self.tell("finish", name)
        elif draw < 0.73 and self.jobs:
            self.ended.add(name := rng.choice(sorted(self.jobs)))
            self.tell("cancel", name)
        elif draw < 0.83 and self.history:
            event, arguments, identity, seconds = rng.choice(self.history)
            if event != "submit" or arguments[0]["name"] not in self.ended or self.now - seconds < 1800:  # or a rerun
                getattr(self.scheduler, event)(*arguments, **identity)
        elif draw < 0.87 and self.nodes:
            del self.nodes[name := rng.choice(sorted(self.nodes))]
            for each in [each for each, step in self.held.items() if self.nodes.keys().isdisjoint(step.nodes)]:
                self.forget(each)
            self.tell("lose_node", name)
        elif draw < 0.9 and self.nodes:
            self.nodes[name := rng.choice(sorted(self.nodes))]["cordoned"] = True
            self.scheduler.drain_node(name, evict=rng.random() < 0.5)
        elif draw < 0.97:
            name = rng.choice("abcd")
            self.nodes[name] = node(name, 4)
            self.tell("add_node", self.nodes[name])


@pytest.mark.parametrize("policy", [None, "tiresias"])
@settings(max_examples=settings().max_examples // 10)
@given(st.integers(0, 2**32))
def test_no_step_ever_overfills_and_all_settles_in_the_end(policy, seed):
    cluster = Cluster(random.Random(seed), policy)
    for _ in range(60):
        cluster.happen()
        if cluster.rng.random() < 0.6:
            cluster.decide()
    for _ in range(2):  # the second time, no job is still backing off
        cluster.now += 4000
        for _ in range(200):
            if not (cluster.decide() or cluster.pending):
                break
            cluster.answer(works=True)
    assert cluster.scheduler.open_steps == []
    believed = {each.name: sorted(each.running.nodes) for each in cluster.scheduler.instance().jobs if each.running}
    assert believed == {name: sorted(step.nodes) for name, step in cluster.held.items()}
