"""Who runs where during the ruin-and-recreate search: adding and removing jobs, and undoing a move."""

from typing import Any

from rubick_opt.solver.kernels.compiling import inlined, kernel
from rubick_opt.solver.kernels.records import Lists, Model, State


@inlined
def accepts(pool_classes: Lists, pool: int, node_class: int) -> bool:
    low, high = pool_classes.start[pool], pool_classes.start[pool + 1]
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if pool_classes.items[middle] <= node_class else (low, middle)
    return low < high and pool_classes.items[low] == node_class


@inlined
def has_room(model: Model, state: State, shape: int, node: int) -> bool:
    for resource in range(state.room.shape[1]):  # noqa: SIM110, since Numba has no all()
        if state.room[node, resource] < model.need[shape, resource]:
            return False
    return True


@inlined
def charged(model: Model, state: State, charge: Any, slot: int, node: int) -> float:
    """What this worker adds to a limit. A job that is counted once has been, if an earlier worker is in the domain."""
    if charge.counts_jobs:
        for other in range(model.jobs[state.slots[slot].job].first_slot, slot):
            if model.domain[charge.level, state.slots[other].node] == model.domain[charge.level, node]:
                return 0.0
    return charge.amount


@inlined
def full_limit(model: Model, state: State, group: Any, slot: int, node: int) -> int:
    """One of the group's charges for which the node's domain has no room, or -1."""
    for index in range(group.first_charge, group.end_charge):
        charge = model.charges[index]
        row = charge.first_row + model.domain[charge.level, node]
        if state.used[row] + charged(model, state, charge, slot, node) > model.capacity[row]:
            return index
    return -1


@inlined
def full_row(model: Model, state: State, entry: Any) -> int:
    """A cluster-wide side constraint that has no room for the entry, or -1."""
    for index in range(entry.first_use, entry.end_use):
        use = model.uses[index]
        if use.amount > 0 and state.used[use.row] + use.amount > model.capacity[use.row]:
            return use.row
    return -1


@inlined
def _take_room(model: Model, state: State, group: Any, slot: int, node: int, sign: int) -> None:
    for resource in range(state.room.shape[1]):
        state.room[node, resource] -= sign * model.need[group.need_row, resource]
    for index in range(group.first_charge, group.end_charge):
        charge = model.charges[index]
        row = charge.first_row + model.domain[charge.level, node]
        state.used[row] += sign * charged(model, state, charge, slot, node)


@inlined
def add_worker(model: Model, state: State, group: Any, slot: int, node: int) -> None:
    _take_room(model, state, group, slot, node, 1)
    worker, first = state.slots[slot], state.first_slot[node]
    worker.node, worker.previous, worker.next = node, -1, first
    if first >= 0:
        state.slots[first].previous = slot
    state.first_slot[node] = slot


@kernel
def remove_workers(model: Model, state: State, entry: Any, workers: int) -> None:
    """The entry's first so many. Their slots still name their nodes."""
    layout, slot = model.layouts[entry.layout], model.jobs[entry.job].first_slot
    for index in range(layout.first_group, layout.end_group):
        for _ in range(min(model.groups[index].workers, workers)):
            worker = state.slots[slot]
            _take_room(model, state, model.groups[index], slot, worker.node, -1)
            if worker.previous >= 0:
                state.slots[worker.previous].next = worker.next
            else:
                state.first_slot[worker.node] = worker.next
            if worker.next >= 0:
                state.slots[worker.next].previous = worker.previous
            slot, workers = slot + 1, workers - 1


@kernel
def set_entry(model: Model, state: State, job: int, new: int) -> None:
    """Its value and side constraints. The workers are another matter."""
    counters = state.counters[0]
    for index, sign in ((state.entry[job], -1), (new, 1)):
        entry = model.entries[index]
        counters.gain += sign * entry.value
        for position in range(entry.first_use, entry.end_use):
            row = model.uses[position].row
            counters.broken_rows -= state.used[row] > model.capacity[row]
            state.used[row] += sign * model.uses[position].amount
            counters.broken_rows += state.used[row] > model.capacity[row]
    state.entry[job] = new


@inlined
def is_waiting(model: Model, state: State, job: int) -> bool:
    return state.entry[job] == model.jobs[job].first_entry


@inlined
def add_to_region(state: State, node: int) -> None:
    counters = state.counters[0]
    if state.region_in[node] != counters.move and counters.region < len(state.region):
        state.region_in[node], state.region[counters.region] = counters.move, node
        counters.region += 1


@kernel
def remove(model: Model, state: State, job: int) -> None:
    """Make the job wait, and add its nodes to the region. Every change to a job starts with this, for `undo`."""
    counters, entry, first = state.counters[0], model.entries[state.entry[job]], model.jobs[job].first_slot
    workers, is_first_change = model.layouts[entry.layout].workers, state.changed_in[job] != counters.move
    if is_first_change:
        state.changed_in[job], state.entry_before[job] = counters.move, state.entry[job]
        state.changed[counters.changed] = job
        counters.changed += 1
    for slot in range(first, first + workers):
        add_to_region(state, state.slots[slot].node)
        if is_first_change:
            state.slots[slot].node_before = state.slots[slot].node
    if workers:
        remove_workers(model, state, entry, workers)
        set_entry(model, state, job, model.jobs[job].first_entry)


@kernel
def undo(model: Model, state: State) -> None:
    """Put the changed jobs back as they were before the move."""
    for position in range(state.counters[0].changed):
        remove(model, state, state.changed[position])
    for position in range(state.counters[0].changed):
        job = state.changed[position]
        layout, slot = model.layouts[model.entries[state.entry_before[job]].layout], model.jobs[job].first_slot
        for index in range(layout.first_group, layout.end_group):
            for _ in range(model.groups[index].workers):
                add_worker(model, state, model.groups[index], slot, state.slots[slot].node_before)
                slot += 1
        set_entry(model, state, job, state.entry_before[job])
