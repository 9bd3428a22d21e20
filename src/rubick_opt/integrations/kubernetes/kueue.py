"""Which of Kueue's queues a pod or a workload belongs to."""

from rubick_opt.integrations.importing.snapshot import Notes
from rubick_opt.integrations.kubernetes.objects import Other, Pod, ResourceQuota, Spec, Workload
from rubick_opt.integrations.kubernetes.reading import Objects
from rubick_opt.integrations.kubernetes.resources import GPUS

KUEUE = "kueue.x-k8s.io/"


class Queues:
    def __init__(self, objects: Objects, notes: Notes) -> None:
        self._objects, self._notes = objects, notes
        self.with_pods: set[str] = set()  # the admitted workloads that `of_pod` has come across
        self._admitted = {
            (workload.metadata.namespace, *owner): key
            for key, workload in objects["Workload"].items()
            if workload.status.admission
            for owner in [("Workload", workload.metadata.name), *_owners(workload)]
        }

    def behind(self, namespace: str, local_queue: str) -> str | None:
        local = self._objects["LocalQueue"].get(f"{namespace}/{local_queue}")
        return local.spec.cluster_queue if local else None

    def of_pod(self, pod: Pod) -> str | None:
        """Only later releases of Kueue label each pod. Otherwise its Workload or its Job names the queue."""
        namespace, labels = pod.metadata.namespace, pod.metadata.labels or {}
        admitting, local = self._admitting(pod), self._local_queue(pod)
        found = labels.get(f"{KUEUE}cluster-queue-name") or admitting or (local and self.behind(namespace, local))
        if found in self._objects["ClusterQueue"]:
            return found
        if found or local:
            cause = "pods that count against no quota, as their queue is not among the clusterqueues and localqueues"
            self._notes.add(cause, f"{namespace}/{pod.metadata.name}")
        return None

    def _admitting(self, pod: Pod) -> str | None:
        about = pod.metadata
        for owner in (
            ("Workload", (about.annotations or {}).get(f"{KUEUE}workload")),
            ("Pod", about.name),
            *_owners(pod),
            ("JobSet", (about.labels or {}).get("jobset.sigs.k8s.io/jobset-name")),
        ):
            if key := self._admitted.get((about.namespace, *owner)):
                self.with_pods.add(key)
                return str(self._objects["Workload"][key].status.admission.cluster_queue)
        return None

    def _local_queue(self, pod: Pod) -> str | None:
        labels = pod.metadata.labels or {}
        local = labels.get(f"{KUEUE}local-queue-name") or labels.get(f"{KUEUE}queue-name")
        for kind, name in _owners(pod):
            if kind == "Job" and (job := self._objects["Job"].get(f"{pod.metadata.namespace}/{name}")):
                local = local or (job.metadata.labels or {}).get(f"{KUEUE}queue-name")
        return local

    def is_stopped(self, namespace: str, local_queue: str) -> bool:
        local = self._objects["LocalQueue"][f"{namespace}/{local_queue}"].spec
        cluster = self._objects["ClusterQueue"][local.cluster_queue].spec
        return any(each.stop_policy != "None" for each in (local, cluster))

    def flavors(self, cluster_queue: str) -> list[Other]:
        """Those in which it has GPUs, or none if any of them is unknown."""
        names = [flavor for flavor, _ in gpu_quotas(self._objects["ClusterQueue"][cluster_queue].spec)]
        known = self._objects["ResourceFlavor"]
        return [known[name] for name in names] if known.keys() >= set(names) else []


def _owners(item: Pod | Workload) -> list[tuple[str, str]]:
    return [(owner.kind, owner.name) for owner in item.metadata.owner_references or ()]


def gpu_quotas(spec: Spec) -> list[tuple[str, ResourceQuota]]:
    """Each with the name of its flavor."""
    flavors = (flavor for group in spec.resource_groups for flavor in group.flavors)
    return [(flavor.name, quota) for flavor in flavors for quota in flavor.resources if quota.name in GPUS]
