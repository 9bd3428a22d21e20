"""What a running job holds."""

from collections.abc import Mapping

from rubick_opt.integrations.importing.snapshot import Amounts
from rubick_opt.integrations.slurm.nodes import SHARED, Machine, count_gpus
from rubick_opt.integrations.slurm.records import Record
from rubick_opt.integrations.slurm.requests import JobRequest, asked_gres, exclusivity
from rubick_opt.integrations.slurm.syntax import gigabytes, gres_list, hostlist, index_ranges, tres, tres_gpus, whole


def seats_of(
    job: Record, request: JobRequest, machines: Mapping[str, Machine]
) -> tuple[list[tuple[str, Amounts]], bool]:
    """What the job holds on each node, and whether its GPUs there are known."""
    nodes = hostlist(job["NodeList"])
    allocated = job["AllocTRES"] or job["TRES"]
    cpus, memory_gb = (
        total / max(len(nodes), 1) for total in (whole(job["NumCPUs"]), gigabytes(tres(allocated).get("mem", "")))
    )
    details = {node: detail for names, *detail in job.details for node in hostlist(names)}
    present = [machines[node].host.resources.get("gpu", 0) if node in machines else 0 for node in nodes]
    in_all = (tres_gpus(allocated) or (request.gpus or request.gpus_per_task * whole(job["NumTasks"]),))[0]
    is_whole = exclusivity(job) == "NODE"  # Slurm gives it all GPUs, whatever it asked for
    knows_gpus = not any(each.name in SHARED for each in asked_gres(job))
    each_node = request.gpus_per_node or request.gpus_per_task * request.tasks_per_node
    seats = []
    for node, most in zip(nodes, present):
        cpu_ids, mebibytes, gres = details.get(node, ("", "", None))
        gpus: float = 0
        if gres is not None:
            gpus = count_gpus(gres_list(gres), machines[node].gres_type if node in machines else None)
        elif is_whole or (in_all and in_all == sum(present)):
            gpus = most
        elif len(nodes) == 1 or in_all == len(nodes):
            gpus = in_all // len(nodes) or each_node
        elif in_all in (0, each_node * len(nodes)):
            gpus = each_node
        else:
            knows_gpus = False
        own_cpus = sum(map(len, index_ranges(cpu_ids))) if cpu_ids else cpus
        seats.append((node, request.amounts(gpus, own_cpus, gigabytes(mebibytes) if mebibytes else memory_gb)))
    return seats, knows_gpus
