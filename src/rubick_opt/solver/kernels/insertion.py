"""Insert one job into the region of a move: in free room, or by evicting others."""

import math
from typing import Any

import numpy as np

from rubick_opt.solver.kernels.compiling import inlined, kernel
from rubick_opt.solver.kernels.occupancy import (
    accepts,
    add_to_region,
    add_worker,
    full_limit,
    full_row,
    has_room,
    is_waiting,
    remove,
    remove_workers,
    set_entry,
)
from rubick_opt.solver.kernels.records import Lists, Model, Samples, State

_TRIES = 24  # to find a user of a full side constraint


@inlined
def uniform(state: State) -> float:
    """From 0 to below 1, by Marsaglia's xorshift generator."""
    counters = state.counters[0]
    bits = np.uint64(counters.random)
    bits ^= bits << np.uint64(13)
    bits ^= bits >> np.uint64(7)
    bits ^= bits << np.uint64(17)
    counters.random = np.int64(bits)
    return np.int64(bits >> np.uint64(11)) / 2.0**53


@inlined
def draw(state: State, lists: Lists, index: int) -> int:
    """An item of one of the lists, which must not be empty."""
    return lists.items[lists.start[index] + int(uniform(state) * (lists.start[index + 1] - lists.start[index]))]


@inlined
def domain_list(model: Model, level: int, node: int) -> int:
    """The position in `domain_nodes` of the node's domain."""
    return level * len(model.node_class) + model.domain[level, node]


@kernel
def insert(model: Model, samples: Samples, state: State, index: int, evicts: bool) -> bool:
    """Give a waiting job this entry. On False it still waits, but jobs that it evicted stay evicted."""
    entry = model.entries[index]
    if not _fits_side_constraints(model, samples, state, entry, evicts):
        return False
    layout, first = model.layouts[entry.layout], model.jobs[entry.job].first_slot
    slot = first
    for position in range(layout.first_group, layout.end_group):
        group = model.groups[position]
        for worker in range(group.workers):
            level, neighbour = (layout.level if slot > first else 0), first
            if group.segment_level > level and worker % group.segment_workers:
                level, neighbour = group.segment_level, slot - 1
            domain = model.domain[level, state.slots[neighbour].node] if level else 0
            if entry.is_stay:
                node = state.slots[slot].home
            else:
                node = _best_node(model, state, group, slot, level, domain, layout.is_distinct, evicts)
            if node < 0 or not _fits(model, samples, state, group, slot, node, evicts):
                remove_workers(model, state, entry, slot - first)
                return False
            if slot == first and state.changed_in[entry.job] != state.counters[0].move:
                remove(model, state, entry.job)
            add_worker(model, state, group, slot, node)
            add_to_region(state, node)
            slot += 1
    set_entry(model, state, entry.job, index)
    return True


@inlined
def _best_node(
    model: Model, state: State, group: Any, slot: int, level: int, domain: int, is_distinct: int, evicts: bool
) -> int:
    """Of the region, within one domain: about the fullest that has room, or else about the cheapest to clear."""
    best, least = -1, math.inf
    state.counters[0].steps += state.counters[0].region
    for position in range(state.counters[0].region):
        node = state.region[position]
        is_free = has_room(model, state, group.need_row, node)
        if not (is_free or evicts) or model.domain[level, node] != domain:
            continue
        if not accepts(model.pool_classes, group.pool, model.node_class[node]):
            continue
        if is_distinct and _has_earlier_worker(model, state, slot, node):
            continue
        if is_free and full_limit(model, state, group, slot, node) < 0:
            cost = -1 / (1 + state.room[node, 0] + 2 * uniform(state))
        elif evicts:
            cost = _clearing_cost(model, state, group.need_row, state.slots[slot].job, node) * (1 + uniform(state))
        else:
            continue
        if cost < least:
            best, least = node, cost
    return best


@inlined
def _has_earlier_worker(model: Model, state: State, slot: int, node: int) -> bool:
    for other in range(model.jobs[state.slots[slot].job].first_slot, slot):  # noqa: SIM110, since Numba has no any()
        if state.slots[other].node == node:
            return True
    return False


@inlined
def _clearing_cost(model: Model, state: State, shape: int, job: int, node: int) -> float:
    """The stakes of the node's other jobs, times the share of their GPUs that must go."""
    stakes, gpus, slot = 0.0, 0.0, state.first_slot[node]
    while slot >= 0:
        if state.slots[slot].job != job:
            entry = model.entries[state.entry[state.slots[slot].job]]
            stakes += entry.stake
            gpus += model.layouts[entry.layout].gpus / model.layouts[entry.layout].workers
        slot = state.slots[slot].next
    lacking = model.need[shape, 0] - state.room[node, 0]
    return math.inf if lacking > gpus + 0.5 else stakes * max(lacking, 1.0) / max(gpus, 1.0)


@inlined
def _fits(model: Model, samples: Samples, state: State, group: Any, slot: int, node: int, evicts: bool) -> bool:
    """Whether the worker fits on the node and in its domains' limits, after any evictions."""
    job = state.slots[slot].job
    while not has_room(model, state, group.need_row, node):
        if not (evicts and _evict_from(model, state, node, job)):
            return False
    for _ in range(_TRIES):
        charge = full_limit(model, state, group, slot, node)
        if charge < 0 or not evicts:
            return charge < 0
        neighbour = draw(state, samples.domain_nodes, domain_list(model, model.charges[charge].level, node))
        if model.charges[charge].counts_jobs:  # few jobs count, and evicting others would not help
            return False
        _evict_from(model, state, neighbour, job)
    return False


@kernel
def _evict_from(model: Model, state: State, node: int, spared: int) -> bool:
    """One job, likely one with a low stake."""
    victim, least, slot = -1, math.inf, state.first_slot[node]
    while slot >= 0:
        job = state.slots[slot].job
        cost = model.entries[state.entry[job]].stake * uniform(state)
        if job != spared and cost < least:
            victim, least = job, cost
        slot = state.slots[slot].next
    if victim >= 0:
        remove(model, state, victim)
    return victim >= 0


@inlined
def _fits_side_constraints(model: Model, samples: Samples, state: State, entry: Any, evicts: bool) -> bool:
    for _ in range(_TRIES):
        row = full_row(model, state, entry)
        if row < 0 or not evicts:
            return row < 0
        job = draw(state, samples.row_jobs, row)
        if not is_waiting(model, state, job):
            remove(model, state, job)
    return False
