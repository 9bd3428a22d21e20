"""Where Slurm lets a job start, and whether it would preempt it: partitions, features, reservations and QOS."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from rubick_opt.integrations.importing.snapshot import Notes, Rule, UnsupportedError
from rubick_opt.integrations.slurm.nodes import Machine
from rubick_opt.integrations.slurm.records import Record, Records, by_name
from rubick_opt.integrations.slurm.requests import JobRequest, asked_type
from rubick_opt.integrations.slurm.syntax import epoch_seconds, hostlist, nodes_with, tres
from rubick_opt.problem import limits
from rubick_opt.reading import placed

_DEFAULTS = ("DefCpuPerGPU", "DefMemPerGPU")
_FREEING = {"REQUEUE", "CANCEL"}  # a suspended job keeps its GPUs


class Configuration:
    def __init__(self, records: Records, machines: Mapping[str, Machine], now: float, notes: Notes) -> None:
        self._notes, self._every = notes, frozenset(machines)
        self._partitions = by_name(records["partition"], "PartitionName", "State")
        self._tiers = {name: each.whole("PriorityTier") for name, each in self._partitions.items()}
        self._most_nodes = {name: each.whole("MaxNodes") for name, each in self._partitions.items()}
        self._config = {key: value for each in records["config"] for key, value in each.fields.items()}
        self._qos = by_name(records["qos"], "name")
        self._rules: dict[str, Rule] = {}
        self._knows_partitions = all(machine.partitions is not None for machine in machines.values())
        members = defaultdict(set)
        for name, machine in machines.items():
            for partition in machine.partitions or ():
                members["partition", partition].add(name)
            for feature in machine.features:
                members["constraint", feature].add(name)
            members["GRES type", machine.gres_type or ""].add(name)
            members["GPU type", machine.host.gpu_type or ""].add(name)
        self._by_type = [names for (kind, _), names in members.items() if kind == "GPU type"]
        self._members = defaultdict(frozenset, {key: frozenset(names) for key, names in members.items()})
        self.reservations: list[dict[str, Any]] = []
        self._reserve(records, machines, now)
        self._yielding = {name for name in self._partitions if self._is_below_another(name)}
        if "PreemptType" not in self._config and self._yielding:
            notes.add("partitions taken as protected until `scontrol show config` says otherwise", *self._yielding)

    def _reserve(self, records: Records, machines: Mapping[str, Machine], now: float) -> None:
        """One that has begun is a taint, which its own jobs tolerate."""
        for name, record in by_name(records["reservation"], "ReservationName").items():
            with placed(record.place):
                nodes = self._every if record["Nodes"] == "ALL" else self._every.intersection(hostlist(record["Nodes"]))
                start, end = epoch_seconds(record["StartTime"]) or now, epoch_seconds(record["EndTime"])
            self._members["reservation", name] = nodes
            if record["State"] == "ACTIVE" or start <= now < (end or now + 1):
                for node in nodes:
                    machines[node].host.taints.append(f"reservation {name}")
            elif start > now and nodes:
                # Slurm lets the jobs that already run there go on, and the reservation may be theirs.
                window = {"nodes": sorted(nodes), "starts_in_seconds": start - now, "maintenance": False}
                self.reservations.append({"name": name, **window})
        for name, machine in machines.items():
            if machine.is_reserved and not machine.host.taints:
                machine.host.cordoned = True
                self._notes.add("reserved nodes, closed to all until `scontrol show reservation` says to whom", name)

    def _is_below_another(self, name: str) -> bool:
        tier, nodes = self._tiers[name], self._members["partition", name]
        return not _FREEING.isdisjoint(self._field(name, "PreemptMode").upper().split(",")) and any(
            other_tier > tier and nodes & self._members["partition", other] for other, other_tier in self._tiers.items()
        )

    def is_preemptible(self, job: Record) -> bool:
        kind = self._config.get("PreemptType")
        if kind == "preempt/qos" and job["QOS"] in self._qos:
            mode = self._qos[job["QOS"]]["preemptmode"].upper().replace("CLUSTER", self._config.get("PreemptMode", ""))
            is_victim = any(job["QOS"] in other["preempt"].split(",") for other in self._qos.values())
            return is_victim and not _FREEING.isdisjoint(mode.split(","))
        return kind == "preempt/partition_prio" and self._yielding.issuperset(job["Partition"].split(","))

    def open_partitions(self, job: Record) -> list[str]:
        """A partition that drains still starts what is queued."""
        names = job["Partition"].split(",")
        return [name for name in names if self._field(name, "State") in ("", "UP", "DRAIN")]

    def with_defaults(self, job: Record) -> Record:
        """Slurm shows these on a job only once it runs."""
        written = self._config.get("JobDefaults", ""), self._field(job["Partition"].split(",")[0], "JobDefaults")
        defaults = tres(",".join(written))
        return replace(job, fields={**job.fields, **{key: defaults.get(key, "") for key in _DEFAULTS}})

    def tier(self, job: Record) -> int:
        return min(self._tiers.get(name, 0) for name in job["Partition"].split(","))

    def most_nodes(self, job: Record) -> int:
        names = job["Partition"].split(",")
        return min(self._most_nodes.get(name) or limits.WORKERS_PER_GROUP for name in names)

    def _field(self, partition: str, key: str) -> str:
        return self._partitions[partition][key] if partition in self._partitions else ""

    def rules(self, job: Record, request: JobRequest, hints: Collection[str]) -> tuple[Rule, ...]:
        if not self._knows_partitions:
            raise UnsupportedError("as the nodes do not name their partitions")
        if 0 < len(hostlist(job["ReqNodeList"])) < request.least_nodes:
            raise UnsupportedError("that name only some of their nodes")
        asked = {
            "partition": ",".join(self.open_partitions(job)) or job["Partition"],
            "constraint": job["Features"],
            "GRES type": asked_type(job),
            "reservation": job["Reservation"],
            "nodelist": job["ReqNodeList"],
            "exclude": job["ExcNodeList"],
        }
        is_single = max(request.least_nodes, request.tasks, request.gpus) == 1 and "model" not in hints
        choice = "any" if is_single else "one" if "mix_gpu_types" in hints else "one for each type"
        return tuple([self._rule(kind, text, choice) for kind, text in asked.items() if text])

    def _rule(self, kind: str, text: str, choice: str) -> Rule:
        is_choice = kind in ("partition", "reservation") and "," in text and choice != "any"
        key = f"{kind} {text}" + f" ({choice})" * is_choice
        if key not in self._rules:
            if kind in ("nodelist", "exclude"):
                nodes = (self._every.intersection if kind == "nodelist" else self._every.difference)(hostlist(text))
            elif kind == "constraint":
                nodes = nodes_with(text, lambda feature: self._members[kind, feature])
            else:
                options = [self._members[kind, name] for name in text.split(",")]
                if is_choice:  # a gang may not straddle two, and only GPU types keep its plans apart
                    parts = [self._every] if choice == "one" else list(map(frozenset, self._by_type))
                    options = [max((option & part for option in options), key=len) for part in parts]
                nodes = frozenset().union(*options)
            self._rules[key] = Rule(key, "ok", nodes)
        return self._rules[key]
