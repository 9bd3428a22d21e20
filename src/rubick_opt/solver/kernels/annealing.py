"""The moves of the ruin-and-recreate search, accepted by simulated annealing.

A move forces a promising entry in, or removes some jobs from a few nodes. The nodes that it touches are its *region*.
It then refills the region greedily, in a noisy order of value at the dual prices. If that leaves a valuable job
waiting, it forces that job in elsewhere and refills again, which makes an ejection chain.
"""

import math

from rubick_opt.solver.kernels.compiling import entry_point, inlined, kernel
from rubick_opt.solver.kernels.insertion import domain_list, draw, insert, uniform
from rubick_opt.solver.kernels.occupancy import add_to_region, has_room, is_waiting, remove, undo
from rubick_opt.solver.kernels.records import Model, Samples, State

# Numba compiles these in. Halving or doubling any of them changes the result by about a tenth of a per cent.
_FORCED_SHARE = 0.4  # of the moves
_SHORTLISTED_SHARE = 0.5  # of those
_CHAIN_LENGTH = 3
_ENTRIES_DRAWN = 10  # to choose the forced one from
_SPARE_TARGETS = 2  # nodes drawn for it, beside two for each worker
_MOST_RUINED_NODES = 4
_ENTRIES_PER_NODE = 10  # drawn to refill one
_MOST_DISCOUNT, _MOST_NOISE = 0.4, 0.12  # on the prices: for a whole move, and for each entry


@entry_point
def anneal(model: Model, samples: Samples, state: State, steps: int, temperature: float) -> None:
    """Make moves for about this many elementary steps."""
    counters = state.counters[0]
    end = counters.steps + steps
    while counters.steps < end:
        counters.move += 1
        counters.steps += 20
        counters.changed, counters.region, counters.gain = 0, 0, 0.0
        least_gain = temperature * math.log(1 - uniform(state))
        forced = _promising_entry(model, samples, state) if uniform(state) < _FORCED_SHARE else -1
        if forced < 0:
            _ruin(model, samples, state)
        is_accepted = False
        for _ in range(_CHAIN_LENGTH):
            if forced >= 0 and not _force(model, samples, state, forced):
                break
            _recreate(model, samples, state)
            is_accepted = counters.gain >= least_gain and not counters.broken_rows
            forced = -1 if is_accepted else _neediest_entry(model, state, least_gain)
            if forced < 0:
                break
        if is_accepted:
            _shortlist(model, state, _neediest_entry(model, state, -math.inf))
        else:
            undo(model, state)


@inlined
def _skewed(state: State, length: int) -> int:
    """A position in a list, more likely near its front."""
    return int(uniform(state) * uniform(state) * length)


@inlined
def _promising_entry(model: Model, samples: Samples, state: State) -> int:
    """Of a few, the one that beats its job's present entry most at the dual prices."""
    best, most = -1, -math.inf
    for turn in range(_ENTRIES_DRAWN if len(samples.promising) else 0):
        index = samples.promising[_skewed(state, len(samples.promising))]
        if turn == 0 and uniform(state) < _SHORTLISTED_SHARE:  # among many jobs, the others seldom find these
            index = state.shortlist[int(uniform(state) * len(state.shortlist))]
        entry = model.entries[index]
        present = model.entries[state.entry[entry.job]]
        gain = (entry.value - entry.price - present.value + present.price) / (1 + model.layouts[entry.layout].gpus)
        if index != state.entry[entry.job] and gain > most:
            best, most = index, gain
    return best


@inlined
def _shortlist(model: Model, state: State, index: int) -> None:
    """In the place of an entry whose job has started, if a few tries find one."""
    position = 0
    for _ in range(_ENTRIES_DRAWN if index >= 0 else 0):
        position = int(uniform(state) * len(state.shortlist))
        if not is_waiting(model, state, model.entries[state.shortlist[position]].job):
            break
    if index >= 0:
        state.shortlist[position] = index


@kernel
def _force(model: Model, samples: Samples, state: State, index: int) -> bool:
    """Insert the entry on some nodes drawn for it, evicting what is in its way."""
    entry = model.entries[index]
    layout, anchor = model.layouts[entry.layout], -1
    remove(model, state, entry.job)
    for position in range(layout.first_group, layout.first_group if entry.is_stay else layout.end_group):
        group = model.groups[position]
        for worker in range(_SPARE_TARGETS + 2 * group.workers):
            level = group.segment_level if worker % max(2 * group.segment_workers, 1) else 0
            level = max(level, layout.level) if anchor >= 0 else 0
            if level:
                anchor = draw(state, samples.domain_nodes, domain_list(model, level, anchor))
            else:
                anchor = draw(state, samples.class_nodes, draw(state, model.pool_classes, group.pool))
            add_to_region(state, anchor)
    return insert(model, samples, state, index, True)


@inlined
def _ruin(model: Model, samples: Samples, state: State) -> None:
    """Remove some jobs from a node with idle GPUs, and from a few others of its class or its rack."""
    first = _node_with_room(model, samples, state, -1)
    node, share = first, 0.3 + 0.7 * uniform(state)
    for _ in range(1 + int(uniform(state) * _MOST_RUINED_NODES)):
        add_to_region(state, node)
        slot = state.first_slot[node]
        while slot >= 0:
            job, slot = state.slots[slot].job, state.slots[slot].next
            if uniform(state) * model.layouts[model.entries[state.entry[job]].layout].workers < share:
                while slot >= 0 and state.slots[slot].job == job:
                    slot = state.slots[slot].next
                remove(model, state, job)
        chance = uniform(state)
        if chance < 0.2:
            node = draw(state, samples.domain_nodes, domain_list(model, len(model.domain) - 2, first))
        elif chance < 0.6:
            node = draw(state, samples.class_nodes, model.node_class[first])
        else:
            node = _node_with_room(model, samples, state, -1)


@inlined
def _node_with_room(model: Model, samples: Samples, state: State, node_class: int) -> int:
    """A node, of this class unless that is -1, that likely has an idle GPU."""
    node = 0
    for _ in range(1 + int(uniform(state) * 12)):
        if node_class < 0:
            node = int(uniform(state) * len(model.node_class))
        else:
            node = draw(state, samples.class_nodes, node_class)
        if state.room[node, 0]:
            break
    return node


@kernel
def _recreate(model: Model, samples: Samples, state: State) -> None:
    """Insert the removed jobs and a sample of waiting ones, wherever they fit in the region."""
    counters = state.counters[0]
    counters.attempts = 0
    discount, noise = 1 - _MOST_DISCOUNT * uniform(state), _MOST_NOISE * uniform(state)
    free_gpus = 0.0
    for position in range(counters.region):
        node = state.region[position]
        free_gpus += state.room[node, 0]
        node_class = model.node_class[node]
        if (
            not state.room[node, 0]
            or samples.class_pools.start[node_class] == samples.class_pools.start[node_class + 1]
        ):
            continue
        counters.steps += _ENTRIES_PER_NODE
        for _ in range(_ENTRIES_PER_NODE):
            pool = draw(state, samples.class_pools, node_class)
            first, end = samples.pool_entries.start[pool], samples.pool_entries.start[pool + 1]
            index = samples.pool_entries.items[first + _skewed(state, end - first)]
            entry = model.entries[index]
            if not is_waiting(model, state, entry.job) or state.changed_in[entry.job] == counters.move:
                continue
            if has_room(model, state, model.groups[model.layouts[entry.layout].first_group].need_row, node):
                _push(model, state, index, discount, noise)
    for position in range(counters.changed):
        job = state.changed[position]
        for index in range(model.jobs[job].first_entry + 1, model.jobs[job].end_entry):
            entry = model.entries[index]
            if is_waiting(model, state, job) and (entry.is_stay or model.layouts[entry.layout].gpus <= free_gpus):
                _push(model, state, index, discount, noise)
    while counters.attempts:
        index = _pop(state)
        entry = model.entries[index]
        gpus = model.layouts[entry.layout].gpus
        if (entry.is_stay or gpus <= free_gpus) and is_waiting(model, state, entry.job):
            counters.steps += 10
            if insert(model, samples, state, index, False) and not entry.is_stay:
                free_gpus -= gpus


@inlined
def _neediest_entry(model: Model, state: State, least_gain: float) -> int:
    """An entry for the removed job that loses most by waiting. It is -1 if finding room for all would not pay."""
    best, most, hope = -1, 0.0, state.counters[0].gain
    for position in range(state.counters[0].changed):
        job, surplus = model.jobs[state.changed[position]], 0.0
        for index in range(
            job.first_entry + 1, job.end_entry if is_waiting(model, state, state.changed[position]) else 0
        ):
            entry = model.entries[index]
            gain = _urgency(model, state, index) + entry.value - entry.price - model.entries[job.first_entry].value
            surplus, gain = max(surplus, gain), gain - 0.2 * entry.price * uniform(state)
            if gain > most and not entry.is_stay:
                best, most = index, gain
        hope += surplus
    return best if hope > least_gain else -1


@inlined
def _urgency(model: Model, state: State, index: int) -> float:
    """Large if the entry adds to an earlier level of the ranking that the move has left short."""
    entry = model.entries[index]
    for position in range(entry.first_use, entry.end_use if state.counters[0].broken_rows else 0):
        use = model.uses[position]
        if use.amount < 0 and state.used[use.row] > model.capacity[use.row]:
            return 1e3
    return 0.0


@inlined
def _push(model: Model, state: State, index: int, discount: float, noise: float) -> None:
    counters, heap, entry = state.counters[0], state.attempts, model.entries[index]
    if counters.attempts == len(heap):
        return
    key = entry.value - model.entries[model.jobs[entry.job].first_entry].value + _urgency(model, state, index)
    key -= entry.price * (discount + noise * (2 * uniform(state) - 1))
    position = counters.attempts
    counters.attempts += 1
    counters.steps += 2
    while position and heap[(position - 1) >> 1].key < key:
        parent = (position - 1) >> 1
        heap[position].key, heap[position].entry = heap[parent].key, heap[parent].entry
        position = parent
    heap[position].key, heap[position].entry = key, index


@inlined
def _pop(state: State) -> int:
    counters, heap = state.counters[0], state.attempts
    counters.attempts -= 1
    top, key, index, position = heap[0].entry, heap[counters.attempts].key, heap[counters.attempts].entry, 0
    while 2 * position + 1 < counters.attempts:
        child = 2 * position + 1
        if child + 1 < counters.attempts and heap[child + 1].key > heap[child].key:
            child += 1
        if heap[child].key <= key:
            break
        heap[position].key, heap[position].entry = heap[child].key, heap[child].entry
        position = child
    heap[position].key, heap[position].entry = key, index
    return top
