"""Rules between pods: affinity, anti-affinity and spread."""

from collections.abc import Sequence
from functools import cached_property

from rubick_opt.integrations.importing.snapshot import Rule, UnsupportedError
from rubick_opt.integrations.kubernetes.gangs import has_ended, required
from rubick_opt.integrations.kubernetes.nodes import HOSTNAME
from rubick_opt.integrations.kubernetes.objects import Pod
from rubick_opt.integrations.kubernetes.reading import Objects
from rubick_opt.integrations.kubernetes.selectors import Index


class Neighbours:
    def __init__(self, objects: Objects, index: Index) -> None:
        self._objects, self._index = objects, index

    def keeps_apart(self, pods: Sequence[Pod], gang: set[str]) -> bool:
        """Whether the pods need a node each. That is the one rule between pods that an instance can state."""
        is_apart = False
        for pod in pods:
            spreading = pod.spec.topology_spread_constraints or ()
            if required(pod, "podAffinity") or any(
                each.get("whenUnsatisfiable") == "DoNotSchedule" for each in spreading
            ):
                raise UnsupportedError("that require pod affinity or a spread")
            for term in required(pod, "podAntiAffinity") or ():
                avoided = self._pods.matching(term.get("labelSelector") or {})
                if not term.get("namespaces") and term.get("namespaceSelector") is None:
                    avoided &= self._pods.having("/namespace", pod.metadata.namespace).nodes
                if term.get("topologyKey") != HOSTNAME or not avoided <= gang:
                    raise UnsupportedError("that must avoid other jobs' pods, or more than a node")
                is_apart = True
        return is_apart

    def avoiding(self, pods: Sequence[Pod]) -> list[Rule]:
        """The nodes that other pods close to these by their own anti-affinity."""
        keys = {f"{pod.metadata.namespace}/{pod.metadata.name}" for pod in pods}
        closed = frozenset[str]().union(*(self._repelled.get(key, ()) for key in keys))
        return [Rule(f"away from {','.join(sorted(closed))}", "ok", self._index.every - closed)] if closed else []

    @cached_property
    def _live(self) -> dict[str, Pod]:
        return {key: pod for key, pod in self._objects["Pod"].items() if not has_ended(pod)}

    @cached_property
    def _pods(self) -> Index:
        return Index(
            {key: {**(p.metadata.labels or {}), "/namespace": p.metadata.namespace} for key, p in self._live.items()}
        )

    @cached_property
    def _repelled(self) -> dict[str, set[str]]:
        """For each waiting pod, the nodes near running pods that refuse its company."""
        waiting = {key: pod for key, pod in self._live.items() if not pod.spec.node_name}
        index = Index({key: pod.metadata.labels or {} for key, pod in waiting.items()})
        found: dict[str, set[str]] = {}
        for pod in self._live.values():
            if not (node := self._objects["Node"].get(pod.spec.node_name)):
                continue
            for term in required(pod, "podAntiAffinity") or ():
                label = term.get("topologyKey", "")
                near = self._index.having(label, (node.metadata.labels or {}).get(label, "")).nodes
                namespaces = term.get("namespaces") or [pod.metadata.namespace]
                for key in index.matching(term["labelSelector"]) if term.get("labelSelector") is not None else ():
                    if term.get("namespaceSelector") is not None or waiting[key].metadata.namespace in namespaces:
                        found.setdefault(key, set()).update(near)
        return found
