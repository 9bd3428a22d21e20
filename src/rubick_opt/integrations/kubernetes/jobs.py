"""Pods with GPUs, and Kueue's waiting workloads, as jobs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import groupby
from typing import Any

from rubick_opt.integrations.importing.hints import hint_name, is_no
from rubick_opt.integrations.importing.snapshot import Amounts, Entry, Host, Notes, Rule, UnsupportedError, natural
from rubick_opt.integrations.kubernetes.constraints import Constraints
from rubick_opt.integrations.kubernetes.gangs import HINT, PodsRequest, gang_name, has_ended, marks
from rubick_opt.integrations.kubernetes.kueue import KUEUE, Queues
from rubick_opt.integrations.kubernetes.neighbours import Neighbours
from rubick_opt.integrations.kubernetes.nodes import GPU_PARTS
from rubick_opt.integrations.kubernetes.objects import Pod, Workload
from rubick_opt.integrations.kubernetes.reading import Objects
from rubick_opt.integrations.kubernetes.resources import add, gpu_resources, pod_needs
from rubick_opt.integrations.kubernetes.selectors import Index
from rubick_opt.problem import limits
from rubick_opt.problem.errors import InstanceError

Member = tuple[Pod, Amounts]

_PREEMPTIBLE = {"volcano.sh/preemptable": "true", "kai.scheduler/preemptibility": "preemptible"}


class Jobs:
    """Reads the jobs, and adds every bound pod to what is in use on its node."""

    def __init__(
        self,
        objects: Objects,
        hosts: Mapping[str, Host],
        index: Index,
        levels: Mapping[str, str],
        now: float,
        notes: Notes,
    ) -> None:
        self._objects, self._hosts, self._index, self._now, self._notes = objects, hosts, index, now, notes
        self._constraints, self.queues = Constraints(objects, index, levels), Queues(objects, hosts, index, notes)
        self._neighbours = Neighbours(objects, index)
        self.resources = {"gpu", "cpu", "memory_gb", "pods"}  # and any other that a job which may start needs
        self.entries: list[Entry] = []

    def read(self) -> None:
        gangs: defaultdict[str, list[Member]] = defaultdict(list)
        self._companions: defaultdict[str, set[str]] = defaultdict(set)
        for key, pod in self._objects["Pod"].items():
            if has_ended(pod):
                self._notes.skip("pods", "that have ended", key)
                continue
            try:
                needs = pod_needs(pod.spec)
            except InstanceError as error:
                raise InstanceError(f"Pod {key!r}: {error}") from None
            if host := self._hosts.get(pod.spec.node_name):
                add(host.in_use, needs)
            self._companions[name := gang_name(pod)].add(key)
            if cause := _why_not(pod, needs):
                self._notes.skip("pods", cause + " (their room counts as used)" * bool(host), key)
            else:
                gangs[name].append((pod, needs))
        for name in sorted(gangs, key=natural):
            members = sorted(gangs[name], key=lambda each: natural(each[0].metadata.name))
            bound = [each for each in members if each[0].spec.node_name]
            waiting = [each for each in members if not each[0].spec.node_name]
            if bound:
                with self._reading(name):
                    self._run(name, bound, is_whole=not waiting)
            if waiting:
                with self._reading(name):
                    self._wait(name, waiting, bound)
        for key in sorted(self._objects["Workload"], key=natural):
            with self._reading(key):
                self._admit(self._objects["Workload"][key])

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            self._notes.skip("jobs", str(error), name)
        except InstanceError as error:
            raise InstanceError(f"{name}: {error}") from None
        except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:  # affinity is read untyped
            raise InstanceError(f"{name}: not as Kubernetes writes it ({type(error).__name__}: {error})") from None

    def _run(self, name: str, members: Sequence[Member], is_whole: bool) -> None:
        pods = [pod for pod, _ in members]
        entry = self._entry(name, members)
        entry.seats = [(pod.spec.node_name, needs) for pod, needs in members]
        entry.elapsed_seconds = max(self._since(pod.status.start_time) for pod in pods)
        if not is_no(entry.hints.get("preemptible", str(entry.preemptible))):
            try:
                if not is_whole:
                    raise UnsupportedError("whose other pods wait")
                self._confine(entry, members, self._companions[name])
            except UnsupportedError as error:
                self._notes.add(f"kept where they are: preemptible jobs {error}", name)
                entry.hints = {"preemptible": "false"}
        self.entries.append(entry)

    def _wait(self, name: str, members: Sequence[Member], bound: Sequence[Member]) -> None:
        pods = [pod for pod, _ in members]
        entry = self._entry(f"{name} (waiting pods)" if bound else name, members)
        self._confine(entry, members, self._companions[name])
        entry.rules += tuple(self._neighbours.avoiding(pods))
        if bound:
            entry.hints = {key: text for key, text in entry.hints.items() if key != "model"}
            entry.rules += self._beside(name, entry, bound)
        group = self._objects["PodGroup"].get(name.replace("/podgroup/", "/"))
        total = marks(pods[0]).get(f"{KUEUE}pod-group-total-count", "0")
        members_needed = max(int(total) if total.isdecimal() else 0, group.spec.min_member if group else 0)
        for is_so, cause in (
            (len(self._companions[name]) < members_needed, "until their pod group is complete"),
            (any(pod.spec.scheduling_gates for pod in pods), "by scheduling gates"),
        ):
            if is_so:
                entry.fields["held"] = True
                self._notes.add(f"held {cause}", entry.name)
        if not self._constraints.knows_volumes(pods):
            self._notes.add(
                "jobs that get advice but no binding, as their volumes are unbound or unknown (get pvc,pv too)", name
            )
            entry.fields["metadata"]["kubernetes"]["unchecked_volumes"] = True
        self.entries.append(entry)

    def _beside(self, name: str, entry: Entry, bound: Sequence[Member]) -> tuple[Rule, ...]:
        """The rest of a gang joins its running pods' GPU type and domain."""
        hosts = [self._hosts[pod.spec.node_name] for pod, _ in bound if pod.spec.node_name in self._hosts]
        span = entry.request.span_of(2)

        def place(host: Host) -> object:
            return host.gpu_type, host.name if span == "node" else host.domains.get(span)

        places = set(map(place, hosts))
        nodes = frozenset([node for node, host in self._hosts.items() if place(host) in places])
        return (Rule(f"beside {name}", "ok", nodes),)

    def _admit(self, workload: Workload) -> None:
        """One that Kueue has admitted has pods, and one made of pods has them from the start."""
        about, spec = workload.metadata, workload.spec
        is_finished = any(each.type == "Finished" and each.status == "True" for each in workload.status.conditions)
        if workload.status.admission or is_finished or any(each.kind == "Pod" for each in about.owner_references or ()):
            return
        sets = [(each, pod_needs(each.template.spec)) for each in spec.pod_sets]
        if sum(each.count for each, _ in sets) > limits.WORKERS_PER_GROUP:
            raise UnsupportedError(f"of more than {limits.WORKERS_PER_GROUP:,} pods")
        members = [(each.template, needs) for each, needs in sets if "gpu" in needs for _ in range(each.count)]
        if not members:
            raise UnsupportedError("that need no GPU")
        queue = self.queues.behind(about.namespace, spec.queue_name)
        if queue not in self._objects["ClusterQueue"] or queue is None:
            raise UnsupportedError("whose queue is not among the clusterqueues and localqueues")
        pods = [each.template for each, needs in sets if "gpu" in needs]
        for pod in pods:
            pod.metadata.namespace, pod.metadata.creation_timestamp = about.namespace, about.creation_timestamp
        entry = self._entry(f"{about.namespace}/workload/{about.name}", members)
        self._confine(entry, members, set())
        flavors = [flavor.spec for flavor in self.queues.flavors(queue)]
        if flavors and all(flavor.node_labels for flavor in flavors):
            entry.rules += (self._index.any_of("flavor", [{"matchLabels": flavor.node_labels} for flavor in flavors]),)
        entry.fields |= {
            "tenant": queue,
            "priority": spec.priority,
            "held": not spec.active or self.queues.is_stopped(about.namespace, spec.queue_name),
            "time_limit_seconds": spec.maximum_execution_time_seconds,
            "tolerations": self._constraints.tolerations(pods, [t for flavor in flavors for t in flavor.tolerations]),
        }
        del entry.fields["metadata"]["kubernetes"]["pods"]
        self.entries.append(entry)

    def _entry(self, name: str, members: Sequence[Member]) -> Entry:
        first = members[0][0]
        marked = [marks(pod) for pod, _ in members]
        written = {(hint_name(key[len(HINT) :]), own[key]) for own in marked for key in own if key.startswith(HINT)}
        hints = dict(sorted(written, key=lambda hint: (is_no(hint[1]), hint)))  # one pod's no outweighs the others
        is_preemptible = not any(own.items().isdisjoint(_PREEMPTIBLE.items()) for own in marked)
        origin = {
            "namespace": first.metadata.namespace,
            "pods": [[p.metadata.name, p.metadata.uid] for p, _ in members],
        }
        fields: dict[str, Any] = {
            "tenant": self.queues.of_pod(first) if first.metadata.name else None,
            "priority": max(pod.spec.priority for pod, _ in members),
            "age_seconds": self._since(first.metadata.creation_timestamp),
            "time_limit_seconds": first.spec.active_deadline_seconds,
            "metadata": {"kubernetes": origin},
        }
        return Entry(name, PodsRequest(()), fields, hints, preemptible=is_preemptible)

    def _confine(self, entry: Entry, members: Sequence[Member], gang: set[str]) -> None:
        """Say what the job needs in order to start."""
        pods = list({id(pod): pod for pod, _ in members}.values())
        alike = groupby([tuple(sorted(needs.items())) for _, needs in members])
        groups = tuple([(len(list(same)), needs) for needs, same in alike])
        resources = self.resources.union(*(needs for _, needs in members))
        if len(groups) > limits.GROUPS_PER_PLAN or len(resources) > limits.RESOURCE_NAMES:
            raise UnsupportedError("with too many kinds of pod or of resource")
        entry.request = PodsRequest(groups, self._constraints.span(pods), self._neighbours.keeps_apart(pods, gang))
        entry.rules = tuple(self._constraints.rules(pods))
        entry.fields["tolerations"] = self._constraints.tolerations(pods)
        entry.fields["metadata"]["kubernetes"]["gpu"] = gpu_resources(pod.spec for pod in pods)[0]
        self.resources = resources

    def _since(self, timestamp: str | None) -> float:
        return max(0.0, self._now - datetime.fromisoformat(timestamp).timestamp()) if timestamp else 0.0


def _why_not(pod: Pod, needs: Amounts) -> str:
    """Why the pod is no part of a job, if it is not."""
    if "gpu" not in needs:
        is_other = pod.spec.resource_claims or any(name.startswith(GPU_PARTS) for name in needs)
        return "with MIG slices, shared GPUs or resource claims" if is_other else "with no GPU"
    if needs["gpu"] % 1:
        raise InstanceError(f"Pod {pod.metadata.name!r}: expected whole GPUs, got {needs['gpu']:g}")
    return "that are being deleted" if pod.metadata.deletion_timestamp else ""
