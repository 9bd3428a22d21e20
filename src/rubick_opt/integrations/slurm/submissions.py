"""The options with which a job was submitted, as its metadata keeps them for the export."""

from typing import Any

from rubick_opt.integrations.slurm.records import Record
from rubick_opt.integrations.slurm.requests import JobRequest, exclusivity
from rubick_opt.integrations.slurm.syntax import duration_seconds

_OPTIONS = {
    "partition": "Partition",
    "account": "Account",
    "qos": "QOS",
    "reservation": "Reservation",
    "licenses": "Licenses",
    "comment": "Comment",
}


def submission(job: Record, request: JobRequest) -> dict[str, Any]:
    """`options` hold under any plan, and `shape` only under those as submitted. An empty value is a flag."""
    options = {option: job[key] for option, key in _OPTIONS.items() if job[key]}
    if seconds := duration_seconds(job["TimeLimit"]):
        options["time"] = str(round(seconds / 60))
    if (mode := exclusivity(job)) != "NO":
        options["exclusive"] = "" if mode == "NODE" else mode.lower()
    if job["ArrayTaskId"].isdigit():
        options["array"] = job["ArrayTaskId"]
    per, gigabytes = request.memory
    shape = {
        "gpus": request.gpus,
        "gpus-per-task": request.gpus_per_task,
        "ntasks": request.tasks if request.tasks > 1 or request.gpus_per_task else 0,
        "ntasks-per-node": request.tasks_per_node,
        "cpus-per-task": request.cpus_per_task if request.cpus_per_task > 1 else 0,
        "cpus-per-gpu": request.cpus_per_gpu if job["CpusPerTres"] and request.cpus_per_task == 1 else 0,
        "mem" if per == "node" else f"mem-per-{per}": f"{round(gigabytes * 1024)}M" if gigabytes else 0,
    }
    shape = {option: str(value) for option, value in shape.items() if value}
    if not job["MemPerTres"]:  # the partition's default, which would clash with any such option in the script
        shape.pop("mem-per-gpu", None)
    if job["MinMemoryNode"] == "0" and per == "node":
        shape["mem"] = "0"
    return {"options": options, "shape": shape}
