"""Slurm's queue."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rubick_opt.integrations.importing.hints import hint_name
from rubick_opt.integrations.importing.snapshot import Entry, Host, Notes, Rule, UnsupportedError
from rubick_opt.integrations.slurm import requests
from rubick_opt.integrations.slurm.allocations import seats_of
from rubick_opt.integrations.slurm.arrays import Arrays
from rubick_opt.integrations.slurm.configuration import Configuration
from rubick_opt.integrations.slurm.nodes import Machine
from rubick_opt.integrations.slurm.records import Record
from rubick_opt.integrations.slurm.requests import NODE_SHARE, NODE_SHARES, JobRequest
from rubick_opt.integrations.slurm.submissions import submission
from rubick_opt.integrations.slurm.syntax import duration_seconds, epoch_seconds, whole
from rubick_opt.integrations.slurm.topology import Topology
from rubick_opt.reading import placed

_HOLDING = {"RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING"}
_WAITING = {"PENDING", "REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"}
# A job that waits for anything but room is held: a dependency, a limit of its account or QOS, its begin time.
_FOR_ROOM = re.compile(r"None|Priority|Resources|SchedDefer|ReqNodeNotAvail.*|Nodes.required.for.job.*|")
_HINTS = re.compile(r"rubick[-_]opt\b:?((?:[\s,;]+[\w-]+=[^\s,;]*)*)", re.IGNORECASE)


class Queue:
    """Reads the jobs, and adds those that it leaves out to what is in use on their nodes."""

    def __init__(
        self,
        jobs: Iterable[Record],
        machines: Mapping[str, Machine],
        configuration: Configuration,
        topology: Topology,
        now: float,
        notes: Notes,
    ) -> None:
        self._machines, self._configuration, self._topology = machines, configuration, topology
        self._now, self._notes = now, notes
        self._jobs = list(map(configuration.with_defaults, jobs))
        running = [job for job in self._jobs if job["JobState"] in _HOLDING]
        waiting = [job for job in self._jobs if job["JobState"] in _WAITING]
        hosts = [machine.host for machine in machines.values()]
        self._stated = _scheduled_resources(hosts, running + waiting)
        self._arrays = Arrays(running, waiting, sum(host.size.gpus for host in hosts), notes)
        ranks = sorted({job.whole("Priority") for job in waiting})
        self._weights = {priority: round(1 + rank / len(ranks), 6) for rank, priority in enumerate(ranks)}
        self._mixed_types = {each.gres_type for each in machines.values() if each.is_mixed}
        self._held: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
        self.explained_cpus: defaultdict[str, float] = defaultdict(float)  # of jobs whose GPUs we know

    def read(self) -> list[Entry]:
        entries = []
        for job in self._jobs:
            job.require("JobState")
            name, state = _name(job), job["JobState"]
            with placed(job.place), self._notes.skipping("running jobs" if state in _HOLDING else "jobs", name):
                if state == "UNREADABLE":
                    raise UnsupportedError("whose text is cut short or imitates Slurm's fields (--json is safe)")
                if state not in _HOLDING | _WAITING:
                    raise UnsupportedError("that have ended")
                job.require("Partition", "NumNodes")
                request = self._request(job)
                entries += [self._running(job, request)] if state in _HOLDING else self._waiting(job, request)
        for machine in self._machines.values():
            host, held = machine.host, self._held[machine.host.name]
            if NODE_SHARE in self._stated and host.in_use["cpu"] > held["cpu"] + 1e-6:
                held[NODE_SHARE] += 1  # work that the queue does not show
            host.in_use |= {name: max(amount, host.in_use.get(name, 0)) for name, amount in held.items()}
        return entries

    def _request(self, job: Record) -> JobRequest:
        return replace(
            requests.read_request(job, self._stated),
            span="rack" if job["Switches"].partition("@")[0] == "1" else self._topology.widest,
            block_nodes=self._topology.block_nodes,
            partition_nodes=self._configuration.most_nodes(job),
        )

    def _waiting(self, job: Record, request: JobRequest) -> list[Entry]:
        entry, cause = self._entry(job, request, self._rules(job, request)), self._why_held(job)
        entry.fields |= {"held": bool(cause), "weight": self._weights[whole(job["Priority"])]}
        if requests.wants_whole_nodes(job, self._stated) and requests.exclusivity(job) == "NO":
            note = "jobs that state no memory, and so get whole nodes unless `scontrol show partition` has a default"
            self._notes.add(note, entry.name)
        if not cause:
            return self._arrays.tasks(job, entry)
        self._notes.add(f"held, {cause}", entry.name)
        return [entry]

    def _why_held(self, job: Record) -> str:
        """The reason may lag behind the job's other fields, until Slurm next looks at it."""
        submitted, eligible = (epoch_seconds(job[key]) or 0 for key in ("SubmitTime", "EligibleTime"))
        causes = {
            f"with Slurm's reason {job['Reason']}": not _FOR_ROOM.fullmatch(job["Reason"]),
            f"in the state {job['JobState']}": job["JobState"] != "PENDING",
            "with priority 0": job["Priority"] == "0",
            "with a dependency": job["Dependency"],
            "until their begin time": eligible > max(submitted, self._now),
            "as their partition is closed": not self._configuration.open_partitions(job),
        }
        return next((cause for cause, is_so in causes.items() if is_so), "")

    def _rules(self, job: Record, request: JobRequest) -> tuple[Rule, ...]:
        requests.check_supported(job, request)
        return self._configuration.rules(job, request, _hints(job))

    def _running(self, job: Record, request: JobRequest) -> Entry:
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
        except UnsupportedError as error:  # we cannot tell where else it may run
            entry.why_it_stays = str(error)
        if "0" in (job["Requeue"], job["BatchFlag"]):  # a stop would end it for good
            entry.why_it_stays = "that Slurm cannot requeue"
        entry.seats, entry.fields["weight"] = seats, 2.0
        started = epoch_seconds(job["StartTime"]) or self._now
        entry.elapsed_seconds = duration_seconds(job["RunTime"]) or max(0.0, self._now - started)
        if exempt_until := epoch_seconds(job["PreemptEligibleTime"]):  # by PreemptExemptTime
            entry.fields["min_run_seconds"] = max(0.0, exempt_until - started)
        return entry

    def _entry(self, job: Record, request: JobRequest, rules: tuple[Rule, ...]) -> Entry:
        # Slurm refuses a type beside a script's own option that has none, so the export names it only where needed.
        gres_types = sorted(filter(None, {*self._mixed_types, requests.asked_type(job)}))
        origin: dict[str, Any] = {"id": _identity(job), "name": job["JobName"], "user": job["UserId"].partition("(")[0]}
        origin |= submission(job, request) | {"gres_types": gres_types}
        fields = {
            "tenant": job["Account"] or None,
            "priority": self._configuration.tier(job),
            "time_limit_seconds": duration_seconds(job["TimeLimit"]),
            "age_seconds": max(0.0, self._now - (epoch_seconds(job["SubmitTime"]) or self._now)),
            "tolerations": [f"reservation {name}" for name in job["Reservation"].split(",") if name],
            "metadata": {"slurm": origin},
        }
        return Entry(
            _name(job), request, fields, _hints(job), rules, preemptible=self._configuration.is_preemptible(job)
        )


def _scheduled_resources(hosts: Sequence[Host], jobs: Sequence[Record]) -> frozenset[str]:
    """The nodes get a share to hand out only if some job wants a node to itself."""
    stated = frozenset(name for host in hosts for name in host.resources)
    if not any(requests.wants_whole_nodes(job, stated) for job in jobs):
        return stated
    for host in hosts:
        host.resources[NODE_SHARE] = NODE_SHARES
    return stated | {NODE_SHARE}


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
