"""Move the jobs that start to the cheapest nodes that their options allow."""

from collections.abc import Container, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from rubick_opt.solver.placement.packing import Packing
from rubick_opt.solver.presolve.current_placement import Hosts


def take_cheapest_nodes(packing: Packing) -> None:
    """An option's value is the same on every node up to its tier of price, but the bill is not."""
    problem, choice = packing.problem, np.array(packing.option)
    price = problem.node_price
    nodes = sorted(range(len(price)), key=price.__getitem__)
    jobs = np.flatnonzero((problem.offer[choice] >= 0) & ~problem.kept[choice]).tolist()
    # The costliest go first, so what they leave is of no use to a later job with the same layout.
    jobs.sort(key=lambda job: -max([price[node] for node in packing.hosts[job]]))
    settled: set[int] = set()
    for job in jobs:
        if packing.layout[job] in settled:
            continue
        option, layout, hosts, devices = packing.release(job)
        cheaper = _cheapest_hosts(packing, layout, hosts, nodes)
        if cheaper == hosts or not packing.assign(job, option, layout, cheaper):
            packing.assign(job, option, layout, hosts, devices)
            settled.add(layout)


def _cheapest_hosts(packing: Packing, layout: int, hosts: Hosts, nodes: Sequence[int]) -> Hosts:
    """`nodes` are in order of price. A gang that must stay within one domain tries each."""
    cluster, layouts, price = packing.problem.cluster, packing.problem.layouts, packing.problem.node_price
    groups, level, _ = layouts.all[layout]
    ceiling, least_gpus = max([price[node] for node in hosts]), min([layouts.shapes.gpus[shape] for shape, _ in groups])
    by_domain: dict[int, list[int]] = {}
    for node in nodes:
        if price[node] <= ceiling and packing.free[node] & cluster.gpu_mask >= least_gpus:
            by_domain.setdefault(cluster.domain_lists[level][node], []).append(node)
    found = [packing.gather(layout, inside, partial(_cheapest_of, packing)) for inside in by_domain.values()]
    return min([hosts, *filter(None, found)], key=partial(_bill, packing, layout))


def _cheapest_of(packing: Packing, nodes: Sequence[int] | None, shape: int, avoid: Container[int]) -> int | None:
    price = packing.problem.node_price.__getitem__
    for _, alike in groupby(sorted(nodes or (), key=price), price):
        if (node := packing.fullest_of(list(alike), shape, avoid)) is not None:
            return node
    return None


def _bill(packing: Packing, layout: int, hosts: Hosts) -> float:
    layouts, price = packing.problem.layouts, packing.problem.node_price
    shapes = [shape for shape, workers in layouts.all[layout].groups for _ in range(workers)]
    return round(sum([price[node] * (layouts.shapes.gpu_amount[shape] or 1) for shape, node in zip(shapes, hosts)]), 9)
