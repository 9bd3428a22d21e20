"""Pods with GPUs, as jobs."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from rubick_opt.integrations.importing.snapshot import Amounts, Entry, UnsupportedError, natural
from rubick_opt.integrations.kubernetes.entries import Member, Reader
from rubick_opt.integrations.kubernetes.gangs import WITH_POD_GROUP, gang_name, has_ended, marks
from rubick_opt.integrations.kubernetes.kueue import KUEUE
from rubick_opt.integrations.kubernetes.nodes import GPU_PARTS
from rubick_opt.integrations.kubernetes.objects import Pod
from rubick_opt.integrations.kubernetes.resources import add, pod_needs
from rubick_opt.problem.errors import InstanceError

_UNKNOWN_VOLUMES = "whose volumes are unbound or unknown (get pvc,pv too)"


def pod_entries(reader: Reader) -> list[Entry]:
    """Also adds every bound pod to what is in use on its node."""
    with_gpus, gangs = defaultdict[str, list[Member]](list), defaultdict[str, set[str]](set)
    for key, pod in reader.objects["Pod"].items():
        if has_ended(pod):
            reader.notes.skip("pods", "that have ended", key)
            continue
        try:
            cause = _why_no_member(pod, needs := pod_needs(pod.spec))
        except InstanceError as error:
            raise InstanceError(f"Pod {key!r}: {error}") from None
        if host := reader.hosts.get(pod.spec.node_name):
            add(host.in_use, needs)
        gangs[name := gang_name(pod)].add(key)
        if cause:
            reader.notes.skip("pods", cause + " (their room counts as used)" * bool(host), key)
        else:
            with_gpus[name].append(Member(pod, needs))
    entries = []
    for name in sorted(with_gpus, key=natural):
        members = sorted(with_gpus[name], key=lambda each: natural(each.pod.metadata.name))
        bound = [each for each in members if each.pod.spec.node_name]
        waiting = [each for each in members if not each.pod.spec.node_name]
        with reader.reading(name):
            if bound:
                entries.append(_running(reader, name, bound, gangs[name], is_whole=not waiting))
            if waiting:
                entries.append(_waiting(reader, name, waiting, gangs[name], bound))
    return entries


def _why_no_member(pod: Pod, needs: Amounts) -> str:
    """Why the pod is no part of a job, if it is not."""
    if "gpu" not in needs:
        is_other = pod.spec.resource_claims or any(name.startswith(GPU_PARTS) for name in needs)
        return "with MIG slices, shared GPUs or resource claims" if is_other else "with no GPU"
    if needs["gpu"] % 1:
        raise InstanceError(f"expected whole GPUs, got {needs['gpu']:g}")
    return "that are being deleted" if pod.metadata.deletion_timestamp else ""


def _entry(reader: Reader, name: str, pods: Sequence[Pod]) -> Entry:
    origin = {"pods": [[pod.metadata.name, pod.metadata.uid] for pod in pods]}
    return reader.entry(name, pods, reader.queues.of_pod(pods[0]), origin)


def _running(reader: Reader, name: str, members: Sequence[Member], gang: Collection[str], is_whole: bool) -> Entry:
    pods = [each.pod for each in members]
    entry = _entry(reader, name, pods)
    entry.seats = [(each.pod.spec.node_name, each.needs) for each in members]
    entry.elapsed_seconds = max(reader.seconds_since(pod.status.start_time) for pod in pods)
    if entry.preemptible:
        try:
            if not is_whole:
                raise UnsupportedError("whose other pods wait")
            if not reader.constraints.knows_volumes(pods):
                raise UnsupportedError(_UNKNOWN_VOLUMES)
            reader.confine(entry, members, gang)
        except UnsupportedError as error:
            entry.why_it_stays = str(error)
    return entry


def _waiting(
    reader: Reader, name: str, members: Sequence[Member], gang: Collection[str], bound: Sequence[Member]
) -> Entry:
    pods = [each.pod for each in members]
    entry = _entry(reader, f"{name} (waiting pods)" if bound else name, pods)
    reader.confine(entry, members, gang)
    entry.rules += tuple(reader.neighbours.avoiding(pods))
    if bound:
        entry.hints = {key: text for key, text in entry.hints.items() if key != "model"}
        entry.rules += (reader.beside([each.pod for each in bound], entry.request.span_of(2)),)
    group, found = reader.objects["PodGroup"].get(name.replace("/podgroup/", "/")), marks(pods[0])
    total = found.get(f"{KUEUE}pod-group-total-count", "0")
    members_needed = max(float(total) if total.isdecimal() else 0, group.spec.min_member if group else 0)
    staying = sum(not reader.objects["Pod"][key].metadata.deletion_timestamp for key in gang)
    for is_so, cause in (
        (staying < members_needed, "until their pod group is complete"),
        (any(pod.spec.scheduling_gates for pod in pods), "by scheduling gates"),
    ):
        if is_so:
            entry.fields["held"] = True
            reader.notes.add(f"held {cause}", entry.name)
    may_be_partial = "/podgroup/" in name and not (group or members_needed or found.keys().isdisjoint(WITH_POD_GROUP))
    for is_so, cause in (
        (may_be_partial, "whose pod group may lack members (get podgroups too)"),
        (not reader.constraints.knows_volumes(pods), _UNKNOWN_VOLUMES),
    ):
        if is_so:
            entry.fields["metadata"]["kubernetes"]["unchecked"] = cause
            reader.notes.add(f"advice but no binding for jobs {cause}", entry.name)
    return entry
