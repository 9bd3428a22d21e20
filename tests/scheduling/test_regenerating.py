"""The plans of jobs that name a model, as nodes come and speeds are reported."""

import pytest

from rubick_opt import Scheduler, load

from scheduling_support import Clock, settle
from support import node


def nodes(*racks):
    return [node(f"n{i}", rack=rack, cpu=96, memory_gb=1000) for i, rack in enumerate(racks)]


def asking(**fields):
    return [
        {"name": f"{size}", "model": "gpt2", "global_batch": size, "held": True, **fields} for size in (64, 96, 128)
    ]


def plans(instance):
    return [instance.plans_of(job) for job in instance.jobs]


def test_plans_are_made_again_a_few_at_a_time_when_time_is_short():
    scheduler = Scheduler({"nodes": nodes("r"), "jobs": asking()}, clock=(clock := Clock()), time_limit=0)
    scheduler.add_node(nodes("r", "r")[1])
    for left in (2, 1, 0):
        clock.now = scheduler.due_seconds
        scheduler = Scheduler.from_json(scheduler.to_json(), clock=clock)
        scheduler.decide()
        assert len(scheduler.state.outdated) == left
    assert clock.now == 2
    assert plans(scheduler.instance()) == plans(load({"nodes": nodes("r", "r"), "jobs": asking()}))


@pytest.mark.parametrize("max_gpus", [4, 8, 16, 24])
def test_only_jobs_that_could_use_a_new_node_get_new_plans(max_gpus):
    every, jobs, outdated = nodes(*"rsrrsrr"), asking(max_gpus=max_gpus), []
    scheduler = Scheduler({"nodes": every[:1], "jobs": jobs}, clock=Clock())
    for count in range(2, len(every) + 1):
        scheduler.add_node(every[count - 1])
        outdated.append(len(scheduler.state.outdated))
        settle(scheduler)
        assert plans(scheduler.instance()) == plans(load({"nodes": every[:count], "jobs": jobs}))
    assert (outdated[0], outdated[-3:]) == (3, [0, 0, 0])
