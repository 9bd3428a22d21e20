"""Rules between pods: affinity, anti-affinity and spread."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from rubick_opt.integrations.importing.snapshot import Rule, UnsupportedError
from rubick_opt.integrations.kubernetes.gangs import has_ended
from rubick_opt.integrations.kubernetes.nodes import HOSTNAME
from rubick_opt.integrations.kubernetes.objects import Pod, PodTerm
from rubick_opt.integrations.kubernetes.reading import Objects
from rubick_opt.integrations.kubernetes.selectors import Index

_NAMESPACE = "/namespace"  # as a label, which no real one can be


class Neighbours:
    def __init__(self, objects: Objects, index: Index) -> None:
        self._objects, self._index = objects, index

    def keeps_apart(self, pods: Sequence[Pod], gang: Collection[str]) -> bool:
        """Whether the pods need a node each. That is the one rule between pods that an instance can state."""
        for pod in pods:
            spreading = pod.spec.topology_spread_constraints or ()
            if pod.spec.attractions or any(each.when_unsatisfiable == "DoNotSchedule" for each in spreading):
                raise UnsupportedError("that require pod affinity or a spread")
        for namespace, term in (repulsions := _repulsions(pods)):
            if term.topology_key != HOSTNAME or not _avoided(self._pods, namespace, term).issubset(gang):
                raise UnsupportedError("that must avoid other jobs' pods, or more than a node")
        return bool(repulsions)

    def avoiding(self, pods: Sequence[Pod]) -> list[Rule]:
        """The nodes that bound pods close to these, by the anti-affinity of either."""
        closed: set[str] = set()
        for pod in pods:
            closed.update(self._repelled.get(f"{pod.metadata.namespace}/{pod.metadata.name}", ()))
        for namespace, term in _repulsions(pods):  # by host, or `keeps_apart` would have refused it
            closed.update(self._live[key].spec.node_name for key in _avoided(self._pods, namespace, term))
        closed &= self._index.every
        return [Rule(f"away from {','.join(sorted(closed))}", "ok", self._index.every - closed)] if closed else []

    @cached_property
    def _live(self) -> dict[str, Pod]:
        return {key: pod for key, pod in self._objects["Pod"].items() if not has_ended(pod)}

    @cached_property
    def _pods(self) -> Index:
        return _indexed(self._live)

    @cached_property
    def _repelled(self) -> dict[str, set[str]]:
        """For each waiting pod, the nodes near running pods that refuse its company."""
        waiting = _indexed({key: pod for key, pod in self._live.items() if not pod.spec.node_name})
        found: dict[str, set[str]] = {}
        for pod in self._live.values():
            if not (node := self._objects["Node"].get(pod.spec.node_name)):
                continue
            for term in pod.spec.repulsions:
                label = term.topology_key
                near = self._index.having(label, (node.metadata.labels or {}).get(label, "")).nodes
                for key in _avoided(waiting, pod.metadata.namespace, term):
                    found.setdefault(key, set()).update(near)
        return found


def _repulsions(pods: Sequence[Pod]) -> list[tuple[str, PodTerm]]:
    """Each once, with its namespace: the pods of a gang repeat them."""
    every = [(pod.metadata.namespace, term) for pod in pods for term in pod.spec.repulsions]
    return list({repr(each): each for each in every}.values())


def _indexed(pods: Mapping[str, Pod]) -> Index:
    return Index(
        {key: {**(pod.metadata.labels or {}), _NAMESPACE: pod.metadata.namespace} for key, pod in pods.items()}
    )


def _avoided(pods: Index, namespace: str, term: PodTerm) -> frozenset[str]:
    """Those that a pod's term selects, seen from its namespace. A namespaceSelector is taken to select all."""
    if term.label_selector is None:
        return frozenset()
    found = pods.matching(term.label_selector)
    if term.namespace_selector is not None:
        return found
    namespaces = term.namespaces or [namespace]
    return frozenset[str]().union(*(found & pods.having(_NAMESPACE, each).nodes for each in namespaces))
