"""Slurm's outputs as an instance and as a trace."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rubick_opt.integrations.importing.assembling import assemble
from rubick_opt.integrations.importing.inputs import Source
from rubick_opt.integrations.importing.snapshot import Imported, Notes
from rubick_opt.integrations.slurm.configuration import Configuration
from rubick_opt.integrations.slurm.history import TraceRow, read_history
from rubick_opt.integrations.slurm.jobs import Queue
from rubick_opt.integrations.slurm.nodes import close_unexplained, read_machines
from rubick_opt.integrations.slurm.reading import read_records
from rubick_opt.integrations.slurm.records import Records, by_name
from rubick_opt.integrations.slurm.topology import read_topology
from rubick_opt.problem.errors import InstanceError


@dataclass(frozen=True)
class History:
    rows: Sequence[TraceRow]
    notes: Mapping[str, tuple[str, ...]]


def import_slurm(
    *sources: Source,
    restart_seconds: float | None = None,
    catalogue: str | os.PathLike[str] | None = None,
    now: float | None = None,
) -> Imported:
    """Merge outputs of scontrol, squeue and sinfo, and a topology, into one instance. Raises InstanceError.

    A source is a path, the output as bytes, or a binary stream. `now` is when the outputs were taken, in seconds
    since the epoch; by default, the present. `restart_seconds` says that every job can resume, and at what cost.
    """
    return cluster_in(read_records(sources), restart_seconds, catalogue, now)


def import_slurm_history(*sources: Source) -> History:
    """The finished GPU jobs in outputs of sacct, in the order of their submission. Raises InstanceError."""
    return history_in(read_records(sources))


def _unread(records: Records) -> Notes:
    notes = Notes()
    for line in records["unread"]:
        notes.skip("lines", "that cannot be read", line.place)
    return notes


def history_in(records: Records) -> History:
    notes = _unread(records)
    return History(read_history(records["history"], notes), notes.listed())


def cluster_in(
    records: Records, restart_seconds: float | None, catalogue: str | os.PathLike[str] | None, now: float | None
) -> Imported:
    notes, now = _unread(records), time.time() if now is None else now
    if not (machines := read_machines(records, notes)):
        cause = "".join(
            f"{each.place}: this table lacks the columns that we need; " for each in records["other table"][:1]
        )
        raise InstanceError(f"{cause}found no nodes with their GPUs: give the output of `scontrol -d show node`")
    for table in records["other table"]:
        notes.skip(
            "tables", "that say too little of GPUs (`scontrol -d show node` and `show job` say all)", table.place
        )
    if records["history"]:
        notes.skip("sacct's history,", "which becomes a trace if given alone")
    if not records["job"]:
        notes.add("found no jobs; `scontrol -d show job` or `squeue --json` lists them")
    topology = read_topology(records, machines, notes)
    for name, domains in topology.domains.items():
        machines[name].host.domains = domains
    configuration = Configuration(records, machines, now, notes)
    queue = Queue(by_name(records["job"], "JobId", "JobState").values(), machines, configuration, topology, now, notes)
    entries = queue.read()
    close_unexplained(machines, queue.explained_cpus, notes)
    fields = {
        "topology": topology.levels,
        "reservations": configuration.reservations,
        "tenants": [{"name": name} for name in sorted({entry.fields["tenant"] for entry in entries} - {None})],
    }
    hosts = {name: machine.host for name, machine in machines.items()}
    return assemble(hosts, entries, fields, notes, restart_seconds, catalogue)
