"""Kueue's workloads that wait to be admitted, as jobs. They have no pods yet."""

from rubick_opt.integrations.importing.snapshot import Entry, UnsupportedError, natural
from rubick_opt.integrations.kubernetes.entries import Member, Reader
from rubick_opt.integrations.kubernetes.objects import Selector, Workload
from rubick_opt.integrations.kubernetes.resources import pod_needs
from rubick_opt.problem import limits


def workload_entries(reader: Reader) -> list[Entry]:
    """Call it after reading the pods, which stand for the other workloads."""
    entries = []
    for key in sorted(reader.objects["Workload"], key=natural):
        workload: Workload = reader.objects["Workload"][key]
        if any(each.type == "Finished" and each.status == "True" for each in workload.status.conditions):
            reader.notes.skip("workloads", "that have ended", key)
        elif workload.status.admission:
            if key not in reader.queues.with_pods:
                reader.notes.skip("workloads", "that are admitted, but to which no pod with GPUs was traced", key)
        elif not any(each.kind == "Pod" for each in workload.metadata.owner_references or ()):
            with reader.reading(key):
                entries.append(_entry(reader, workload))
    return entries


def _entry(reader: Reader, workload: Workload) -> Entry:
    about, spec, queues = workload.metadata, workload.spec, reader.queues
    if sum(each.count for each in spec.pod_sets) > limits.WORKERS_PER_PLAN:
        raise UnsupportedError(f"of more than {limits.WORKERS_PER_PLAN:,} pods")
    sets = [Member(each.template, pod_needs(each.template.spec), each.count) for each in spec.pod_sets if each.count]
    if not (members := [each for each in sets if "gpu" in each.needs]):
        raise UnsupportedError("that need no GPU")
    queue = queues.behind(about.namespace, spec.queue_name)
    if queue is None or queue not in reader.objects["ClusterQueue"]:
        raise UnsupportedError("whose queue is not among the clusterqueues and localqueues")
    pods = [each.pod for each in members]
    for pod in pods:
        pod.metadata.namespace, pod.metadata.creation_timestamp = about.namespace, about.creation_timestamp
    entry = reader.entry(f"{about.namespace}/workload/{about.name}", pods, queue, {})
    reader.confine(entry, members, ())
    flavors = [flavor.spec for flavor in queues.flavors(queue)]
    if flavors and all(flavor.node_labels for flavor in flavors):
        entry.rules += (reader.index.any_of("flavor", [Selector(flavor.node_labels) for flavor in flavors]),)
    entry.fields |= {
        "priority": spec.priority,
        "held": not spec.active or queues.is_stopped(about.namespace, spec.queue_name),
        "time_limit_seconds": spec.maximum_execution_time_seconds,
        "tolerations": reader.constraints.tolerations(pods, [t for flavor in flavors for t in flavor.tolerations]),
    }
    if entry.fields["held"]:
        reader.notes.add("held, as they are inactive or their queue is stopped", entry.name)
    return entry
