"""Kueue's queues and cohorts, as tenants."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from rubick_opt.integrations.importing.snapshot import Host, Notes
from rubick_opt.integrations.kubernetes.objects import Other, Pod, ResourceQuota, Spec
from rubick_opt.integrations.kubernetes.reading import Objects
from rubick_opt.integrations.kubernetes.resources import GPUS, quantity
from rubick_opt.integrations.kubernetes.selectors import Index
from rubick_opt.problem import limits
from rubick_opt.problem.errors import InstanceError
from rubick_opt.reading import placed

KUEUE = "kueue.x-k8s.io/"


class Queues:
    def __init__(self, objects: Objects, hosts: Mapping[str, Host], index: Index, notes: Notes) -> None:
        self._objects, self._notes = objects, notes
        self._gpu_types = sorted({host.gpu_type for host in hosts.values() if host.gpu_type})
        self._flavor_types = {
            name: {hosts[node].gpu_type for node in index.matching({"matchLabels": flavor.spec.node_labels})} - {None}
            for name, flavor in objects["ResourceFlavor"].items()
        }
        self._admitted = {
            (workload.metadata.namespace, owner.kind, owner.name): workload.status.admission.cluster_queue
            for workload in objects["Workload"].values()
            for owner in workload.metadata.owner_references or ()
            if workload.status.admission
        }

    def behind(self, namespace: str, local_queue: str) -> str | None:
        local = self._objects["LocalQueue"].get(f"{namespace}/{local_queue}")
        return local.spec.cluster_queue if local else None

    def of_pod(self, pod: Pod) -> str | None:
        """Only later releases of Kueue label each pod. Otherwise its owner or its Workload names the queue."""
        namespace, labels = pod.metadata.namespace, pod.metadata.labels or {}
        local = labels.get(f"{KUEUE}local-queue-name") or labels.get(f"{KUEUE}queue-name")
        found = labels.get(f"{KUEUE}cluster-queue-name") or self._admitted.get((namespace, "Pod", pod.metadata.name))
        owners = [(owner.kind, owner.name) for owner in pod.metadata.owner_references or ()]
        for kind, name in (*owners, ("JobSet", labels.get("jobset.sigs.k8s.io/jobset-name", ""))):
            found = found or self._admitted.get((namespace, kind, name))
            if kind == "Job" and (job := self._objects["Job"].get(f"{namespace}/{name}")):
                local = local or (job.metadata.labels or {}).get(f"{KUEUE}queue-name")
        found = found or (local and self.behind(namespace, local))
        if found in self._objects["ClusterQueue"]:
            return found
        if found or local:
            cause = "pods that count against no quota, as their queue is not among the clusterqueues and localqueues"
            self._notes.add(cause, f"{namespace}/{pod.metadata.name}")
        return None

    def is_stopped(self, namespace: str, local_queue: str) -> bool:
        local = self._objects["LocalQueue"][f"{namespace}/{local_queue}"]
        return {local.spec.stop_policy, self._objects["ClusterQueue"][local.spec.cluster_queue].spec.stop_policy} != {
            "None"
        }

    def flavors(self, cluster_queue: str) -> list[Other]:
        """Those in which it has GPUs, or none if any of them is unknown."""
        names = [flavor for flavor, _ in _gpu_quotas(self._objects["ClusterQueue"][cluster_queue].spec)]
        known = self._objects["ResourceFlavor"]
        return [known[name] for name in names] if known.keys() >= set(names) else []

    def tenants(self) -> list[dict[str, Any]]:
        specs = {name: each.spec for name, each in self._objects["ClusterQueue"].items()}
        specs |= {f"cohort {name}": each.spec for name, each in self._objects["Cohort"].items()}
        parents = {
            name: spec.cohort_name or spec.cohort or spec.parent_name or spec.parent for name, spec in specs.items()
        }
        parents = {name: f"cohort {parent}" for name, parent in parents.items() if parent}
        specs = {parent: Spec() for parent in parents.values()} | specs
        lineages = {name: _lineage(name, parents) for name in specs}
        trees = defaultdict(list)
        for name in sorted(specs):
            trees[lineages[name][-1]].append(name)
        return [tenant for names in trees.values() for tenant in self._tree({n: specs[n] for n in names}, lineages)]

    def _tree(self, specs: Mapping[str, Spec], lineages: Mapping[str, Sequence[str]]) -> list[dict[str, Any]]:
        """Quotas are by GPU type if each flavor in the tree stands for at most one, and otherwise are totals."""
        quotas = {name: _gpu_quotas(spec) for name, spec in specs.items()}
        types = {flavor: self._flavor_types.get(flavor) for own in quotas.values() for flavor, _ in own}
        if vague := [flavor for flavor, found in types.items() if found is None or len(found) > 1]:
            cause = "flavors that are not among the resourceflavors or cover several GPU types, so quotas are totals"
            self._notes.add(cause, *vague)
        for name, spec in specs.items():
            stated = sum(len(flavor.resources) for group in spec.resource_groups for flavor in group.flavors)
            if stated > len(quotas[name]):
                self._notes.skip("quotas", "of other resources than GPUs", name)
        owned = {name: Counter[str | None]() for name in specs}
        borrowable: dict[str, dict[str | None, float | None]] = {name: {} for name in specs}
        for name, own in quotas.items():
            for flavor, quota in own:
                key = None if vague else next(iter(types[flavor] or ()), f"flavor {flavor}")
                with placed(f"the quotas of {name!r}"):
                    for tenant in lineages[name]:  # a tenant's quota covers those below it
                        owned[tenant][key] += int(quantity(quota.nominal_quota))
                    limit, so_far = quota.borrowing_limit, borrowable[name].get(key, 0)
                    borrowable[name][key] = None if limit is None or so_far is None else so_far + int(quantity(limit))
                if quota.lending_limit is not None:
                    self._notes.skip("lending limits", "of the queues", name)
        tenants = []
        for name, lineage in ((name, lineages[name]) for name in specs):
            keys: list[str | None] = [None] if vague else [*self._gpu_types]
            # A queue borrows only in the flavors that it lists, and nothing is lent to the root.
            unlisted = None if name.startswith("cohort ") else 0
            limit_of = {key: borrowable[name].get(key, unlisted) if lineage[1:] else 0 for key in keys}
            by_type = {key: limit for key, limit in limit_of.items() if limit is not None}
            quota_and_limit = (owned[name][None], limit_of[None]) if vague else (dict(owned[name]), by_type or None)
            parent = lineage[1] if lineage[1:] else None
            tenants.append({"name": name, "parent": parent, **dict(zip(("quota", "borrowing_limit"), quota_and_limit))})
        return tenants


def _lineage(name: str, parents: Mapping[str, str]) -> list[str]:
    lineage = [name]
    while lineage[-1] in parents:
        lineage.append(parents[lineage[-1]])
        if len(lineage) > limits.TENANT_DEPTH:
            raise InstanceError(f"the cohorts above {name!r} form a loop, or number over {limits.TENANT_DEPTH}")
    return lineage


def _gpu_quotas(spec: Spec) -> list[tuple[str, ResourceQuota]]:
    flavors = (flavor for group in spec.resource_groups for flavor in group.flavors)
    return [(flavor.name, quota) for flavor in flavors for quota in flavor.resources if quota.name in GPUS]
