"""The stops and starts that carry out a decision without ever overfilling a node or a tenant's limit."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from rubick_opt.problem.decision import Assignment, Step
from rubick_opt.problem.instance import Instance, Job, WorkerGroup
from rubick_opt.problem.quotas import Account, lineages, list_accounts


def sequence(instance: Instance, assignments: Sequence[Assignment]) -> tuple[Step, ...]:
    """A start waits for its own job's stop, the stops on its nodes, and those that free its share of a limit.

    Stops wait for nothing, so jobs can swap places. Each start is listed as early as its prerequisites allow.
    """
    kept = {entry.job for entry in assignments if entry.action == "keep"}
    leaving: defaultdict[str, list[str]] = defaultdict(list)  # per node
    benefits: dict[str, list[str]] = {}  # per job that stops
    for job in instance.jobs:
        if job.running and job.name not in kept:
            benefits[job.name] = []
            for node in job.running.nodes:
                leaving[node].append(job.name)
    payers = _payers(instance, assignments) if benefits else {}

    order: list[tuple[str, tuple[int, ...] | None]] = []  # a job, with its prerequisites if this is a start
    stop_id: dict[str, int] = {}
    for entry in assignments:
        if entry.action != "keep":
            name = entry.job
            before = [name] if name in benefits else []
            for node in entry.nodes:
                before += leaving.get(node, ())
            before += payers.get(name, ())
            after = []
            for other in dict.fromkeys(before):
                if other not in stop_id:
                    stop_id[other] = len(order)
                    order.append((other, None))
                after.append(stop_id[other])
                benefits[other].append(name)
            order.append((name, tuple(after)))
    order += [(name, None) for name in benefits if name not in stop_id]
    return tuple([
        Step(i, "stop", name, (), tuple(benefits[name])) if after is None else Step(i, "start", name, after)
        for i, (name, after) in enumerate(order)
    ])  # fmt: skip


def _payers(instance: Instance, assignments: Sequence[Assignment]) -> Mapping[str, list[str]]:
    """For each job, the others whose stops leave it room in its tenants' limits."""
    accounts: defaultdict[str, list[Account]] = defaultdict(list)
    for account in list_accounts(instance):
        accounts[account.tenant].append(account)
    payers: defaultdict[str, list[str]] = defaultdict(list)
    if not accounts:
        return payers
    chain = {name: [each for tenant in line for each in accounts[tenant]] for name, line in lineages(instance).items()}
    placed = {entry.job: entry for entry in assignments}
    types = {node.name: node.gpu_type for node in instance.nodes}
    spare = {account: account.limit for listed in accounts.values() for account in listed}
    freed: dict[Account, list[tuple[str, float]]] = {account: [] for account in spare}
    wanted: dict[Account, list[tuple[str, float]]] = {account: [] for account in spare}
    for job in instance.jobs:
        entry, running = placed.get(job.name), job.running
        for account in chain[job.tenant] if entry or running else ():
            new = old = _gpus(entry.workers, entry.nodes, account.gpu_type, types) if entry else 0.0
            if not entry or entry.action != "keep":
                old = _gpus(_running_workers(instance, job), running.nodes, account.gpu_type, types) if running else 0.0
            spare[account] -= old
            if new < old:
                freed[account].append((job.name, old - new))
            if new and entry and entry.action != "keep":
                wanted[account].append((job.name, max(new - old, 0)))
    for account, room in spare.items():
        for name, payer in _match(room, freed[account], wanted[account]):
            payers[name].append(payer)
    return payers


def _match(
    spare: float, freed: Sequence[tuple[str, float]], wanted: Sequence[tuple[str, float]]
) -> Iterator[tuple[str, str]]:
    """Deal out each freed GPU once, so that the starts are safe in any order. All wait for an excess to be shed."""
    stops = iter(freed)
    first: list[str] = []
    last: list[str] = []
    for payer, gpus in stops if spare < 0 else ():
        first.append(payer)
        spare += gpus
        if spare >= 0:
            break
    for name, gpus in wanted:
        last = last[-1:] if spare > 0 else []
        due = len(last) * (not gpus)  # a job that does not grow takes nothing
        while spare < gpus - 1e-9 and (stop := next(stops, None)):
            last.append(stop[0])
            spare += stop[1]
        spare -= gpus
        yield from ((name, payer) for payer in (*first, *last[due:]))


def _running_workers(instance: Instance, job: Job) -> Sequence[WorkerGroup]:
    name = job.running.plan if job.running else None
    for plan in instance.plans_of(job):
        if plan.name == name:
            return plan.workers
    return ()


def _gpus(
    groups: Sequence[WorkerGroup], nodes: Sequence[str], gpu_type: str | None, types: Mapping[str, str | None]
) -> float:
    total, first = 0.0, 0
    for group in groups:
        workers = group.count
        if gpu_type is not None:
            workers = sum([types.get(node) == gpu_type for node in nodes[first : first + group.count]])
        total += workers * group.resources.get("gpu", 0)
        first += group.count
    return total
