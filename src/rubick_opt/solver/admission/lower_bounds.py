"""Lower bounds on what an eviction costs, so that a search among thousands of jobs need look at only a few."""

import math
from collections.abc import Collection
from itertools import chain

import numpy as np

from rubick_opt.arrays import Flags, Floats, Ints
from rubick_opt.solver.admission.allocation import Allocation


def least_eviction_costs(allocation: Allocation, layout: int, candidates: Ints, costs: Floats) -> Floats:
    """Per candidate: the least that all victims cost together if it is one of them. Only GPUs are counted.

    The layout must lack nothing but room on nodes.
    """
    packing, cluster = allocation.packing, allocation.problem.cluster
    layouts = allocation.problem.layouts
    groups, level, distinct = layouts.all[layout]
    (shape, workers), shapes = groups[0], layouts.shapes
    if len(groups) > 1 or not (gpus := shapes.gpus[shape]):
        return costs
    position, node, held = _workers_of(allocation, candidates)
    prices = (costs / np.bincount(position))[position]  # a gang's cost is spread over its workers
    node_cost = _costs_to_free(np.maximum(gpus - allocation.free_gpus_on, 0), node, held, prices)
    node_cost[~_is_open(allocation, packing.open_classes[shapes.pool[shape]])] = np.inf
    most_per_node = 1 if distinct else max(int(cluster.capacity[:, 0].max() // gpus), 1)
    if (nodes := math.ceil(workers / most_per_node)) > 1:
        node_cost = _with_cheapest_neighbours(node_cost, cluster.domain[level], nodes)
    least = np.full(len(candidates), np.inf)
    np.minimum.at(least, position, node_cost[node])
    return np.maximum(least, costs)


def _workers_of(allocation: Allocation, jobs: Ints) -> tuple[Ints, Ints, Floats]:
    """Per worker: its job's position, its node, and the most whole GPUs that its eviction frees."""
    host = allocation.sole_host[jobs]
    singles, gangs = np.flatnonzero(host >= 0), np.flatnonzero(host < 0)
    hosts = [allocation.packing.hosts[job] for job in jobs[gangs].tolist()]
    position = np.concatenate((singles, gangs.repeat(list(map(len, hosts)))))
    node = np.concatenate((host[singles], np.fromiter(chain.from_iterable(hosts), dtype=np.intp)))
    return position, node, allocation.worker_gpus[jobs[position]]


def _is_open(allocation: Allocation, node_classes: Collection[int]) -> Flags:
    cluster = allocation.problem.cluster
    is_accepted = np.zeros(len(cluster.class_gpu_types), dtype=bool)
    is_accepted[list(node_classes)] = True
    is_open = is_accepted[cluster.node_class]
    is_open[list(allocation.packing.closed)] = False
    return is_open


def _costs_to_free(missing: Floats, node: Ints, gpus: Floats, prices: Floats) -> Floats:
    """Per node: the fractional knapsack that frees its missing GPUs. The other arguments are per worker."""
    held = np.bincount(node, gpus, len(missing))
    cost = np.where(held < missing, np.inf, 0.0)
    at = np.flatnonzero((gpus > 0) & (held >= missing)[node])
    if missing.max() <= 1 or not len(at):  # one victim is enough, and its own cost is the better bound
        return cost
    by_price = at[np.argsort(prices[at] / gpus[at])]
    at = by_price[np.sort(node[by_price] * len(at) + np.arange(len(at))) % len(at)]  # quicker than a stable sort
    node, gpus = node[at], gpus[at]
    held[held < missing] = 0
    cheaper_gpus = gpus.cumsum() - gpus - (held.cumsum() - held)[node]
    share = np.clip((missing[node] - cheaper_gpus) / gpus, 0, 1)
    return cost + np.bincount(node, share * prices[at], len(missing))


def _with_cheapest_neighbours(cost: Floats, domain: Ints, count: int) -> Floats:
    """Per node: the least cost of so many nodes of one domain that include it."""
    order = np.lexsort((cost, domain))
    rank = np.arange(len(order)) - domain[order].searchsorted(domain[order])
    others, last = order[rank < count - 1], order[rank == count - 1]
    last_cost = np.full(domain.max() + 1, np.inf)
    last_cost[domain[last]] = cost[last]
    others_cost = np.bincount(domain[others], cost[others], len(last_cost)).astype(float)
    return others_cost[domain] + np.maximum(cost, last_cost[domain])
