"""A job's place in a decision, as Slurm's commands take it. Nothing here runs them."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby

from rubick_opt.integrations.exporting import is_generated, origin, workers
from rubick_opt.integrations.slurm.requests import NODE_SHARE
from rubick_opt.problem.decision import Assignment, Waiting
from rubick_opt.problem.errors import InstanceError

# Slurm would read anything else as a list, a range or a file.
_PLAIN = re.compile(r"\w[\w.-]*", re.ASCII)


def sbatch_arguments(assignment: Assignment) -> list[str]:
    """What goes between `sbatch` and the script. Nodes with unlike needs make a heterogeneous job."""
    noted = origin(assignment, "slurm")
    options = {"job-name": noted.get("name") or assignment.job, **noted.get("options", {})}
    needs: defaultdict[str, Counter[str]] = defaultdict(Counter)
    tasks, types = Counter(assignment.nodes), {}
    for node, group in workers(assignment):
        if group.resources.get("gpu", 0) % 1:
            raise InstanceError("it shares a GPU, which --gres cannot ask for")
        needs[_plain(node, "node")].update(group.resources)
        # The node fixes the type, and the instance's name for it need not be Slurm's.
        types[node] = f"{group.gpu_type}:" if group.gpu_type in noted.get("gres_types", ()) else ""
    if noted and not is_generated(assignment):
        return _written(options | _where(list(needs)) | _as_submitted(noted.get("shape", {}), needs, types))
    arguments: list[str] = []
    for (count, need, gres_type), nodes in groupby(needs, lambda node: (tasks[node], needs[node], types[node])):
        shape = {
            "ntasks-per-node": count,
            "cpus-per-task": math.ceil(need["cpu"] / count - 1e-9) or None,
            "mem": f"{math.ceil(need['memory_gb'] * 1024 - 1e-6)}M" if need["memory_gb"] else None,
            "gres": _gres(need, gres_type) or ("none" if arguments else None),  # components inherit options
        }
        arguments += [":"] * bool(arguments) + _written(options | _where(list(nodes)) | shape)
    return arguments


def unstated_resources(assignment: Assignment) -> list[str]:
    """Those of the plan for which sbatch has no option."""
    names = {name for group in assignment.workers for name in group.resources if not name.startswith("gres/")}
    return sorted(names - {"gpu", "cpu", "memory_gb", NODE_SHARE})


def pin_commands(assignment: Assignment) -> list[list[str]]:
    """For a job that is queued already, and keeps its shape: the commands that tie it to its nodes."""
    noted = origin(assignment, "slurm")
    if "id" not in noted or is_generated(assignment):
        return []
    nodes = [_plain(node, "node") for node in dict.fromkeys(assignment.nodes)]
    where = [f"ReqNodeList={','.join(nodes)}", f"NumNodes={len(nodes)}-{len(nodes)}"]
    job = _plain(noted["id"], "job id")
    release = [["scontrol", "release", job]] if assignment.action != "start" else []  # its stop held it
    return [["scontrol", "update", f"JobId={job}", *where], *release]


def stop_command(entry: Assignment | Waiting) -> list[str] | None:
    """For an imported job: the command that stops it and keeps it queued, on hold so that it does not start again."""
    noted = origin(entry, "slurm")
    return ["scontrol", "requeuehold", _plain(noted["id"], "job id")] if "id" in noted else None


def _as_submitted(
    shape: Mapping[str, str], needs: Mapping[str, Counter[str]], types: Mapping[str, str]
) -> dict[str, object]:
    """The script may hold the job's own options, so GPUs are asked for in the same way."""
    options: dict[str, object] = dict(shape)
    need, gres_type = next(iter(needs.values())), next(iter(types.values())) * (len(set(types.values())) == 1)
    is_even = len({each["gpu"] for each in needs.values()}) == 1
    for option in {"gpus", "gpus-per-task"}.intersection(shape):
        options[option] = gres_type + shape[option]
    if "gpus-per-task" in shape and is_even:
        options["ntasks-per-node"] = round(need["gpu"]) // int(shape["gpus-per-task"])
    by_node = "gpus-per-task" not in shape and is_even
    return options | {"gres": _gres(need if by_node else {**need, "gpu": 0}, gres_type) or None}


def _gres(need: Mapping[str, float], gres_type: str) -> str:
    gpus = [f"gpu:{gres_type}{round(need['gpu'])}"] if need.get("gpu") else []
    others = [(name[5:], count) for name, count in need.items() if name.startswith("gres/")]
    return ",".join(gpus + [f"{_plain(name, 'GRES')}:{math.ceil(count)}" for name, count in others])


def _where(nodes: Sequence[str]) -> dict[str, object]:
    """With any other count, Slurm could take only some of the nodes, or more."""
    return {"nodes": len(nodes), "nodelist": ",".join(nodes)}


def _written(options: Mapping[str, object]) -> list[str]:
    return [f"--{name}" + f"={value}" * (value != "") for name, value in options.items() if value is not None]


def _plain(name: object, kind: str) -> str:
    if not _PLAIN.fullmatch(str(name)):
        raise InstanceError(f"Slurm would not read {name!r} as one {kind}")
    return str(name)
