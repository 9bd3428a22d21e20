"""Slurm's queue."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from rubick_opt.integrations.importing.hints import hint_name
from rubick_opt.integrations.importing.snapshot import Entry, Notes, Rule, UnsupportedError
from rubick_opt.integrations.slurm import requests
from rubick_opt.integrations.slurm.allocations import seats_of
from rubick_opt.integrations.slurm.nodes import Machine
from rubick_opt.integrations.slurm.policy import Policy
from rubick_opt.integrations.slurm.records import Record
from rubick_opt.integrations.slurm.requests import NODE_SHARE, NODE_SHARES, JobRequest
from rubick_opt.integrations.slurm.submissions import submission
from rubick_opt.integrations.slurm.syntax import duration_seconds, epoch_seconds, index_ranges, whole
from rubick_opt.integrations.slurm.topology import Topology
from rubick_opt.reading import placed

_HOLDING = {"RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING"}
_WAITING = {"PENDING", "REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"}
# A job that waits for anything but room is held: a dependency, a limit of its account or QOS, its begin time.
_FOR_ROOM = re.compile(r"None|Priority|Resources|SchedDefer|ReqNodeNotAvail.*|Nodes.required.for.job.*|")
_ARRAY_TASKS = 100_000  # written out, of all arrays together
_HINTS = re.compile(r"rubick[-_]opt\b:?((?:[\s,;]+[\w-]+=[^\s,;]*)*)", re.IGNORECASE)


class Queue:
    """Reads the jobs, and adds those that it leaves out to what is in use on their nodes."""

    def __init__(self, machines: Mapping[str, Machine], policy: Policy, topology: Topology, now: float, notes: Notes):
        self._machines, self._policy, self._topology, self._now, self._notes = machines, policy, topology, now, notes
        self.entries: list[Entry] = []
        self.explained_cpus: defaultdict[str, float] = defaultdict(float)  # of jobs whose GPUs we know
        self._held: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._mixed_types = {each.gres_type for each in machines.values() if each.is_mixed}

    def read(self, jobs: Mapping[str, Record]) -> None:
        jobs = {key: self._policy.with_defaults(job) for key, job in jobs.items()}
        live = [job for job in jobs.values() if job["JobState"] in _HOLDING | _WAITING]
        hosts = [machine.host for machine in self._machines.values()]
        stated = {name for host in hosts for name in host.resources}
        if any(requests.wants_whole_nodes(job, stated) for job in live):
            stated.add(NODE_SHARE)
            for host in hosts:
                host.resources[NODE_SHARE] = NODE_SHARES
                host.in_use[NODE_SHARE] = 0.0
        self._stated = frozenset(stated)
        self._running_tasks = Counter(job["ArrayJobId"] for job in live if job["JobState"] in _HOLDING)
        gpus = int(sum(host.resources.get("gpu", 0) for host in hosts))
        arrays = sum(bool(job["ArrayTaskId"].strip("0123456789")) for job in live)
        self._most_tasks = max(1, min(gpus, _ARRAY_TASKS // max(arrays, 1)))
        ranks = sorted({whole(job["Priority"]) for job in live if job["JobState"] in _WAITING})
        self._weights = {priority: round(1 + rank / len(ranks), 6) for rank, priority in enumerate(ranks)}
        for job in jobs.values():
            job.require("JobState")
            name, state = _name(job), job["JobState"]
            with placed(job.place), self._notes.skipping("running jobs" if state in _HOLDING else "jobs", name):
                if state == "UNREADABLE":
                    raise UnsupportedError("whose text is cut short or imitates Slurm's fields (--json is safe)")
                if state not in _HOLDING | _WAITING:
                    raise UnsupportedError("that have ended")
                job.require("Partition", "NumNodes")
                (self._run if state in _HOLDING else self._wait)(job, self._request(job))
        for machine in self._machines.values():
            host, held = machine.host, self._held[machine.host.name]
            if NODE_SHARE in stated and host.in_use["cpu"] > held["cpu"] + 1e-6:
                held[NODE_SHARE] += 1  # work that the queue does not show
            host.in_use |= {name: max(amount, host.in_use.get(name, 0)) for name, amount in held.items()}

    def _request(self, job: Record) -> JobRequest:
        return replace(
            requests.read_request(job, self._stated),
            span="rack" if job["Switches"].partition("@")[0] == "1" else self._topology.widest,
            block_nodes=self._topology.block_nodes,
            partition_nodes=self._policy.most_nodes(job),
        )

    def _wait(self, job: Record, request: JobRequest) -> None:
        entry = self._entry(job, request, self._rules(job, request))
        is_free = job["JobState"] == "PENDING" and job["Priority"] != "0" and not job["Dependency"]
        is_free = is_free and _FOR_ROOM.fullmatch(job["Reason"]) is not None and bool(self._policy.open_partitions(job))
        entry.fields |= {"held": not is_free, "weight": self._weights[whole(job["Priority"])]}
        if requests.wants_whole_nodes(job, self._stated) and requests.exclusivity(job) == "NO":
            cause = "jobs that state no memory, and so get whole nodes unless `scontrol show partition` has a default"
            self._notes.add(cause, entry.name)
        if not is_free:
            self._notes.add(f"held, with Slurm's reason {job['Reason'] or 'None'}", entry.name)
        indices = re.sub(r",?[^,]*\.\.\..*|%.*", "", job["ArrayTaskId"])  # scontrol cuts a long list short
        if not job["ArrayJobId"] or not indices or not is_free:
            self.entries.append(entry)
            return
        ranges, throttle = index_ranges(indices), whole(job["ArrayTaskThrottle"])
        room = max(0, throttle - self._running_tasks[job["ArrayJobId"]]) if throttle else self._most_tasks
        tasks = list(islice(chain(*ranges), min(room, self._most_tasks)))
        self._running_tasks[job["ArrayJobId"]] += len(tasks)
        if len(tasks) < sum(map(len, ranges)) or "..." in job["ArrayTaskId"]:
            self._notes.skip(
                "tasks of arrays", "beyond their throttle, the number of GPUs, or 100,000 in all", entry.name
            )
        for task in tasks:
            origin = entry.fields["metadata"]["slurm"]
            own = origin | {"id": f"{job['ArrayJobId']}_{task}", "options": origin["options"] | {"array": str(task)}}
            fields = entry.fields | {"metadata": {"slurm": own}}
            self.entries.append(replace(entry, name=f"{own['id']}:{job['JobName']}", fields=fields))

    def _rules(self, job: Record, request: JobRequest) -> tuple[Rule, ...]:
        requests.check_supported(job, request)
        return self._policy.rules(job, request, _hints(job))

    def _run(self, job: Record, request: JobRequest) -> None:
        seats, knows_gpus = seats_of(job, request, self._machines)
        for node, amounts in seats:
            self.explained_cpus[node] += amounts.get("cpu", 0) * knows_gpus
            for resource, amount in amounts.items():
                self._held[node][resource] += amount
        if not knows_gpus:
            raise UnsupportedError("with shards, or whose GPUs on each node only `scontrol -d show job` tells")
        if not (seats := [seat for seat in seats if seat[1]["gpu"]]):
            raise UnsupportedError("with no GPU (their room counts as used)")
        entry = self._entry(job, request, ())
        try:
            entry.rules = self._rules(job, request)
        except UnsupportedError:  # we cannot tell where else it may run
            entry.hints = {"preemptible": "false"}
        entry.seats, entry.fields["weight"] = seats, 2.0
        started = epoch_seconds(job["StartTime"]) or self._now
        entry.elapsed_seconds = duration_seconds(job["RunTime"]) or max(0.0, self._now - started)
        self.entries.append(entry)

    def _entry(self, job: Record, request: JobRequest, rules: tuple[Rule, ...]) -> Entry:
        # Slurm refuses a type beside a script's own option that has none, so the export names it only where needed.
        gres_types = sorted(filter(None, {*self._mixed_types, requests.asked_type(job)}))
        origin: dict[str, Any] = {"id": _identity(job), "name": job["JobName"], "user": job["UserId"].partition("(")[0]}
        origin |= submission(job, request) | {"gres_types": gres_types}
        fields = {
            "tenant": job["Account"] or None,
            "priority": self._policy.tier(job),
            "time_limit_seconds": duration_seconds(job["TimeLimit"]),
            "age_seconds": max(0.0, self._now - (epoch_seconds(job["SubmitTime"]) or self._now)),
            "tolerations": [f"reservation {name}" for name in job["Reservation"].split(",") if name],
            "metadata": {"slurm": origin},
        }
        return Entry(_name(job), request, fields, _hints(job), rules, preemptible=self._policy.is_preemptible(job))


def _hints(job: Record) -> dict[str, str]:
    pairs = re.findall(r"([\w-]+)=([^\s,;]*)", " ".join(_HINTS.findall(job["Comment"])))
    return {hint_name(key): text for key, text in pairs}


def _identity(job: Record) -> str:
    indices = job["ArrayTaskId"]
    return (
        f"{job['ArrayJobId']}_{indices if indices.isdigit() else f'[{indices}]'}" if job["ArrayJobId"] else job["JobId"]
    )


def _name(job: Record) -> str:
    return f"{_identity(job)}:{job['JobName']}"
