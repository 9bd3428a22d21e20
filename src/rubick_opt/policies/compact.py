"""Keep a gang within few racks, as Slurm's tree topology does."""

from collections import defaultdict
from collections.abc import Sequence

from rubick_opt.policies.turn import Turn
from rubick_opt.problem.instance import Job, Plan


def place_compactly(turn: Turn, job: Job, plan: Plan, *, nodes: Sequence[str] | None = None) -> bool:
    """As `Placer.place`, but in the fullest rack that holds the gang, or else across those with the most room."""
    placer, instance = turn.placer, turn.instance
    worker_gpus = max(group.resources.get("gpu", 0) for group in plan.workers)
    if plan.worker_count == 1 or worker_gpus < 1:
        return placer.place(job, plan, nodes=nodes)
    free, by_rack = placer.free(nodes=nodes), defaultdict[tuple[str, ...], list[str]](list)
    for node in sorted((each for each in instance.nodes if each.name in free), key=lambda each: free[each.name]):
        by_rack[instance.path_of(node)].append(node.name)
    racks = sorted(by_rack.values(), key=lambda rack: sum(free[name] // worker_gpus for name in rack))
    whole = [rack for rack in racks if sum(free[name] for name in rack) >= plan.gpus]
    across = [name for rack in reversed(racks) for name in rack]
    # Taking nodes in a given order can miss a fit that the placer's own search finds.
    return any(placer.place(job, plan, nodes=each) for each in (*whole, across, nodes))
