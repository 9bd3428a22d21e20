"""What pods and Kueue's workloads share on their way to being jobs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple

from rubick_opt.integrations.importing.hints import hint_name, is_no
from rubick_opt.integrations.importing.snapshot import Amounts, Entry, Host, Notes, Rule, UnsupportedError
from rubick_opt.integrations.kubernetes.constraints import Constraints
from rubick_opt.integrations.kubernetes.gangs import HINT, PodsRequest, marks
from rubick_opt.integrations.kubernetes.kueue import Queues
from rubick_opt.integrations.kubernetes.neighbours import Neighbours
from rubick_opt.integrations.kubernetes.objects import Pod
from rubick_opt.integrations.kubernetes.reading import Objects
from rubick_opt.integrations.kubernetes.resources import gpu_resources
from rubick_opt.integrations.kubernetes.selectors import Index
from rubick_opt.problem import limits
from rubick_opt.reading import placed

_PREEMPTIBLE = {"volcano.sh/preemptable": "true", "kai.scheduler/preemptibility": "preemptible"}


class Member(NamedTuple):
    pod: Pod
    needs: Amounts
    copies: int = 1  # of a workload's template


class Reader:
    def __init__(
        self,
        objects: Objects,
        hosts: Mapping[str, Host],
        index: Index,
        levels: Mapping[str, str],
        now: float,
        notes: Notes,
    ) -> None:
        self.objects, self.hosts, self.index, self.notes, self._now = objects, hosts, index, notes, now
        self.constraints = Constraints(objects, index, levels)
        self.neighbours = Neighbours(objects, index)
        self.queues = Queues(objects, notes)
        self.resources = {"gpu", "cpu", "memory_gb", "pods"}  # and any other that a job which may start needs
        self._besides: dict[str, Rule] = {}

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        with placed(name), self.notes.skipping("jobs", name):
            yield

    def entry(self, name: str, pods: Sequence[Pod], tenant: str | None, origin: dict[str, Any]) -> Entry:
        """`origin` is what the export will need."""
        first, own_hints = pods[0], list(map(_hints, pods))
        written = {hint for own in own_hints for hint in own.items()}
        hints = dict(sorted(written, key=lambda hint: (is_no(hint[1]), hint)))  # one pod's no outweighs the others
        if not (is_preemptible := all(map(_is_preemptible, pods, own_hints))):
            hints.pop("preemptible", None)  # and no pod's yes speaks for another
        fields = {
            "tenant": tenant,
            "priority": max(pod.spec.priority for pod in pods),
            "age_seconds": self.seconds_since(first.metadata.creation_timestamp),
            "time_limit_seconds": first.spec.active_deadline_seconds,
            "metadata": {"kubernetes": {"namespace": first.metadata.namespace} | origin},
        }
        return Entry(name, PodsRequest(()), fields, hints, preemptible=is_preemptible)

    def confine(self, entry: Entry, members: Sequence[Member], gang: Collection[str]) -> None:
        """Say what the job needs in order to start. `gang` names all of its pods, with GPUs or without."""
        pods = [each.pod for each in members]
        alike = groupby(members, lambda each: tuple(sorted(each.needs.items())))
        groups = tuple([(sum([each.copies for each in same]), needs) for needs, same in alike])
        resources = self.resources.union(*(each.needs for each in members))
        if len(groups) > limits.GROUPS_PER_PLAN or len(resources) > limits.RESOURCE_NAMES:
            raise UnsupportedError("with too many kinds of pod or of resource")
        entry.request = PodsRequest(groups, self.constraints.span(pods), self.neighbours.keeps_apart(pods, gang))
        entry.rules = tuple(self.constraints.rules(pods))
        entry.fields["tolerations"] = self.constraints.tolerations(pods)
        entry.fields["metadata"]["kubernetes"]["gpu"] = gpu_resources(pod.spec for pod in pods)[0]
        self.resources = resources

    def beside(self, bound: Sequence[Pod], span: str) -> Rule:
        """The rest of a gang joins its running pods' GPU type and domain."""

        def place(host: Host) -> str:
            domain = host.name if span == "node" else host.domains.get(span)
            return repr(host.gpu_type) + f" in {span} {domain!r}" * (span != "cluster")

        places = {place(self.hosts[pod.spec.node_name]) for pod in bound if pod.spec.node_name in self.hosts}
        if (key := f"beside {' or '.join(sorted(places))}") not in self._besides:
            nodes = frozenset([name for name, host in self.hosts.items() if place(host) in places])
            self._besides[key] = Rule(key, "ok", nodes)
        return self._besides[key]

    def seconds_since(self, moment: datetime | None) -> float:
        return max(0.0, self._now - moment.timestamp()) if moment else 0.0


def _hints(pod: Pod) -> dict[str, str]:
    return {hint_name(key.removeprefix(HINT)): text for key, text in marks(pod).items() if key.startswith(HINT)}


def _is_preemptible(pod: Pod, hints: Mapping[str, str]) -> bool:
    if "preemptible" in hints:
        return not is_no(hints["preemptible"])
    return not marks(pod).items().isdisjoint(_PREEMPTIBLE.items())
