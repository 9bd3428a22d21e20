"""The nodes on which Kubernetes would let pods start."""

from collections.abc import Mapping, Sequence

from rubick_opt.integrations.importing.snapshot import Rule, UnsupportedError
from rubick_opt.integrations.kubernetes.gangs import marks
from rubick_opt.integrations.kubernetes.kueue import KUEUE
from rubick_opt.integrations.kubernetes.nodes import HOSTNAME, blocking_taints, gpus_on
from rubick_opt.integrations.kubernetes.objects import Other, Pod, Requirement, Selector, Taint, Toleration
from rubick_opt.integrations.kubernetes.reading import Objects
from rubick_opt.integrations.kubernetes.resources import GPUS, gpu_resources
from rubick_opt.integrations.kubernetes.selectors import Index, taint_name, tolerates

_REQUIRED_LEVEL = f"{KUEUE}podset-required-topology"


class Constraints:
    """A binding goes round the scheduler, so whatever it would check is either kept or rules the job out."""

    def __init__(self, objects: Objects, index: Index, levels: Mapping[str, str]) -> None:
        self._objects, self._index, self._levels = objects, index, levels
        nodes = objects["Node"]
        self._taints = sorted({taint for node in nodes.values() for taint in blocking_taints(node)}, key=taint_name)
        self._tolerated: dict[tuple[Toleration, ...], frozenset[Taint]] = {}
        self._vendors = {
            gpu: Rule(f"has {gpu}", "ok", frozenset(name for name, node in nodes.items() if gpu in gpus_on(node)))
            for gpu in GPUS
        }

    def tolerations(self, pods: Sequence[Pod], added: Sequence[Toleration] = ()) -> list[str]:
        """The taints that all of them tolerate."""
        lists = {(*(pod.spec.tolerations or ()), *added) for pod in pods}
        for own in lists.difference(self._tolerated):
            self._tolerated[own] = frozenset(t for t in self._taints if any(tolerates(each, t) for each in own))
        return sorted(map(taint_name, frozenset.intersection(*(self._tolerated[own] for own in lists))))

    def rules(self, pods: Sequence[Pod]) -> list[Rule]:
        """Every pod's rules hold for all of them."""
        rules = [self._vendors[gpu] for gpu in gpu_resources(pod.spec for pod in pods)]
        rules = [rule for rule in rules if any(other.nodes for other in self._vendors.values() if other is not rule)]
        for pod in pods:
            if pod.spec.resource_claims:
                raise UnsupportedError("with resource claims")
            if any(key.startswith(f"{KUEUE}podset-slice-required") for key in pod.metadata.annotations or ()):
                raise UnsupportedError("that require a topology for slices")
            rules += [self._index.having(*label) for label in (pod.spec.node_selector or {}).items()]
            if (terms := pod.spec.node_terms) is not None:
                rules.append(self._index.any_of("affinity", terms))
            for volume in self._volumes(pod):
                if volume and (affinity := volume.spec.node_affinity) and affinity.required:
                    rules.append(self._index.any_of("volume", affinity.required.node_selector_terms))
            if label := marks(pod).get(_REQUIRED_LEVEL):
                labelled = Selector(match_expressions=[Requirement(label, "Exists")])
                rules.append(self._index.any_of("topology", [labelled]))
        unique = sorted(set(rules), key=lambda rule: rule[:2])
        if len({rule.key for rule in unique}) < len(unique):
            raise UnsupportedError("whose pods select different nodes")
        return unique

    def _volumes(self, pod: Pod) -> list[Other | None]:
        """The persistent volumes that it claims, with None for each that we do not know."""
        found = []
        for volume in pod.spec.volumes or ():
            if volume.persistent_volume_claim or volume.ephemeral:
                own = volume.persistent_volume_claim
                name = own.claim_name if own else f"{pod.metadata.name}-{volume.name}"
                claim = self._objects["PersistentVolumeClaim"].get(f"{pod.metadata.namespace}/{name}")
                found.append(claim and self._objects["PersistentVolume"].get(claim.spec.volume_name))
        return found

    def knows_volumes(self, pods: Sequence[Pod]) -> bool:
        return all(volume for pod in pods for volume in self._volumes(pod))

    def span(self, pods: Sequence[Pod]) -> str:
        labels = {marks(pod).get(_REQUIRED_LEVEL) for pod in pods} - {None}
        spans = {HOSTNAME: "node", **self._levels}
        if not labels.issubset(spans):
            raise UnsupportedError("that require a topology level which we do not know (get topologies too)")
        return next((level for label, level in spans.items() if label in labels), "cluster")
