"""A Scheduler on a clock that tests set, and a cluster on which every step works."""

from rubick_opt import Scheduler

from support import node


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def scheduler_on(*nodes, **options):
    clock = Clock()
    return Scheduler({"nodes": nodes or [node("n")], "tenants": [{"name": "t"}]}, clock=clock, **options), clock


def brief(steps):
    return [(step.action, step.job) for step in steps]


def settle(scheduler):
    taken = []
    while steps := scheduler.decide():
        for step in steps:
            scheduler.confirm(step.id)
        taken += steps
    return taken


def seen(scheduler, name):
    return next(each for each in scheduler.instance().jobs if each.name == name)
