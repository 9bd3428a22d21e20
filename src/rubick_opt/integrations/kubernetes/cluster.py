"""Kubernetes' objects as an instance."""

import os
import time

from rubick_opt.integrations.importing.assembling import assemble
from rubick_opt.integrations.importing.inputs import Source
from rubick_opt.integrations.importing.snapshot import Imported, Notes
from rubick_opt.integrations.kubernetes.documents import COMMAND
from rubick_opt.integrations.kubernetes.entries import Reader
from rubick_opt.integrations.kubernetes.kueue import KUEUE
from rubick_opt.integrations.kubernetes.nodes import read_hosts, read_levels
from rubick_opt.integrations.kubernetes.pods import pod_entries
from rubick_opt.integrations.kubernetes.quotas import read_tenants
from rubick_opt.integrations.kubernetes.reading import read_objects
from rubick_opt.integrations.kubernetes.selectors import Index
from rubick_opt.integrations.kubernetes.workloads import workload_entries
from rubick_opt.problem.errors import InstanceError


def import_kubernetes(
    *sources: Source,
    restart_seconds: float | None = None,
    catalogue: str | os.PathLike[str] | None = None,
    now: float | None = None,
) -> Imported:
    """Merge outputs of `kubectl get`, in JSON or YAML, into one instance. Raises InstanceError.

    A source is a path, the output as bytes, or a binary stream. `now` is when the outputs were taken, in seconds
    since the epoch; by default, the present. `restart_seconds` says that every job can resume, and at what cost.
    """
    notes = Notes()
    objects = read_objects(sources, notes)
    if not objects["Node"]:
        raise InstanceError(f"found no nodes; give the output of `{COMMAND}`")
    if len(namespaces := {pod.metadata.namespace for pod in objects["Pod"].values()}) <= 1:
        found = f"pods of only the namespace {namespaces.pop()}" if namespaces else "no pods"
        notes.add(f"found {found}, so any others' GPUs count as free; `{COMMAND}` lists all")
    index = Index({name: node.metadata.labels or {} for name, node in objects["Node"].items()})
    levels = read_levels(objects["Topology"], index, notes)
    hosts = read_hosts(objects["Node"], levels, notes)
    reader = Reader(objects, hosts, index, levels, time.time() if now is None else now, notes)
    entries = pod_entries(reader) + workload_entries(reader)
    for key, job in objects["Job"].items():
        if job.spec.suspend and not (objects["Workload"] and f"{KUEUE}queue-name" in (job.metadata.labels or {})):
            notes.skip("jobs", "that are suspended (Kueue's come with its workloads)", key)
    ports = {name: 1.0 for name in sorted(reader.resources) if name.startswith("port/")}
    for host in hosts.values():
        host.resources = {name: amount for name, amount in host.resources.items() if name in reader.resources} | ports
    fields = {"topology": list(levels.values()) or ["rack"], "tenants": read_tenants(objects, hosts, index, notes)}
    return assemble(hosts, entries, fields, notes, restart_seconds, catalogue)
