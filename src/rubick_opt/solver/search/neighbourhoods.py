"""Small parts of a placement that are worth solving again exactly."""

import random
from collections.abc import Iterator

import numpy as np

from rubick_opt.arrays import Ints
from rubick_opt.solver.mip.core import Core
from rubick_opt.solver.placement.packing import Packing
from rubick_opt.solver.presolve.layouts import IDLE
from rubick_opt.solver.relaxation.lagrangian import DualSolution, Relaxation


def neighbourhood(
    packing: Packing, relaxation: Relaxation, dual: DualSolution, size: int, rng: random.Random
) -> tuple[Core, Ints]:
    """About `size` nodes, and their core."""
    nodes: set[int] = set()
    for node in _nodes_to_destroy(packing, dual, np.array(packing.option), rng):
        nodes.add(node)
        if len(nodes) >= size:
            break
    return _core_on(nodes, packing, relaxation, dual, rng)


def _core_on(
    nodes: set[int], packing: Packing, relaxation: Relaxation, dual: DualSolution, rng: random.Random
) -> tuple[Core, Ints]:
    """The jobs on these nodes, and the waiting jobs that came closest to being bought."""
    problem, choice, size = packing.problem, np.array(packing.option), len(nodes)
    waits = np.array(packing.layout) == IDLE
    jobs = {job for node in nodes for job in packing.jobs_on[node] if nodes.issuperset(packing.hosts[job])}
    inside = np.zeros(len(choice), dtype=bool)
    inside[list(jobs)] = True

    options, job = problem.options_of(problem.job_class[inside | waits])
    job = np.flatnonzero(inside | waits)[job]
    layouts, shapes = problem.layouts, problem.layouts.shapes
    listed = np.array(sorted(nodes))
    gpus_here = shapes.pools.total(
        np.bincount(
            problem.cluster.node_class[listed],
            problem.cluster.capacity[listed, 0],
            len(problem.cluster.class_gpu_types),
        ).astype(float)
    )
    short = shapes.need[layouts.group_shape, 0] * layouts.group_workers > gpus_here[shapes.pool][layouts.group_shape]
    too_large = np.bincount(layouts.group_layout, short, len(layouts.all)) > 0
    is_in_place = np.array(
        [bool(current_hosts) and nodes.issuperset(current_hosts or ()) for current_hosts in problem.current_hosts]
    )
    reduced_cost = dual.reduced_cost[options] - dual.reduced_cost[choice[job]] / 2
    usable = ~too_large[problem.layout[options]] & (is_in_place[job] | ~problem.kept[options]) & (reduced_cost < np.inf)
    usable &= options != choice[job]
    noise = np.random.default_rng(rng.getrandbits(32)).random(len(options))
    stake = 1 + layouts.gpus[problem.layout[options]]
    score = np.where(usable, (reduced_cost + np.abs(reduced_cost) * noise) / stake + noise * 1e-9, np.inf)
    ranked = np.argsort(score, kind="stable")[: usable.sum()]
    opened = np.r_[ranked[inside[job[ranked]]][: 8 * size], ranked[waits[job[ranked]]][: 3 * size]]
    inside[job[opened]] = True
    members = np.flatnonzero(inside)
    members = members[np.argsort(problem.job_class[members], kind="stable")]
    return Core(relaxation, choice, members, np.union1d(options[opened], choice[members])), listed


def _nodes_to_destroy(packing: Packing, dual: DualSolution, choice: Ints, rng: random.Random) -> Iterator[int]:
    """Nodes with idle GPUs, the old and new nodes of jobs that got less than their best, and some at random."""
    problem = packing.problem
    everywhere = range(len(packing.free))
    idle = [room & problem.cluster.gpu_mask for room in packing.free]
    reduced_cost = (dual.reduced_cost[choice] + 1e-12).tolist()
    for _ in range(1000):
        draw = rng.random()
        if draw < 0.35 and any(idle):
            yield rng.choices(everywhere, idle)[0]
        elif draw < 0.7:
            job = rng.choices(range(len(reduced_cost)), reduced_cost)[0]
            yield from (*packing.hosts[job], *(problem.current_hosts[job] or ()))
        else:
            node = rng.choice(everywhere)
            yield node
            for job in packing.jobs_on[node]:
                if len(packing.hosts[job]) <= 4:
                    yield from packing.hosts[job]
