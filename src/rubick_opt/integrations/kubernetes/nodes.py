"""Kubernetes' nodes: their GPUs, their health and their place in the network."""

from collections.abc import Mapping, Sequence

from rubick_opt.integrations.importing.snapshot import Host, Notes, natural
from rubick_opt.integrations.kubernetes.objects import Node, Other, Taint
from rubick_opt.integrations.kubernetes.resources import GPUS, amounts_of, quantity
from rubick_opt.integrations.kubernetes.selectors import Index, taint_name
from rubick_opt.reading import placed

HOSTNAME = "kubernetes.io/hostname"
GPU_PARTS = ("nvidia.com/mig-", "nvidia.com/gpu.shared")

_TYPE_LABELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    "gpu.nvidia.com/model",
    "accelerator",
    "node.kubernetes.io/instance-type",
)
_LEVEL_LABELS = (  # the narrowest first
    "nvidia.com/gpu.clique",
    "topology.kubernetes.io/rack",
    "cloud.google.com/gce-topology-subblock",
    "cloud.google.com/gce-topology-block",
    "topology.k8s.aws/network-node-layer-3",
    "topology.k8s.aws/network-node-layer-2",
    "topology.kubernetes.io/zone",
)


def read_levels(topologies: Mapping[str, Other], index: Index, notes: Notes) -> dict[str, str]:
    """The level that each label stands for, the narrowest first: by Kueue's Topology, or else by well-known labels."""
    labels: Sequence[str] = _LEVEL_LABELS
    if topologies:
        name, *others = sorted(topologies, key=lambda name: (-len(topologies[name].spec.levels), name))
        labels = [level.node_label for level in reversed(topologies[name].spec.levels)]
        if others:
            notes.skip("topologies", "besides the deepest", *others)
    present = [label for label in labels if label != HOSTNAME and index.values(label)]
    return {label: label if position else "rack" for position, label in enumerate(present)}


def blocking_taints(node: Node) -> list[Taint]:
    return [taint for taint in node.spec.taints or () if taint.effect != "PreferNoSchedule"]


def gpus_on(node: Node) -> list[str]:
    """Which vendors' GPUs it has. A device plugin that was removed leaves a count of 0 behind."""
    return [name for name in GPUS if quantity(node.status.allocatable.get(name, 0))]


def read_hosts(nodes: Mapping[str, Node], levels: Mapping[str, str], notes: Notes) -> dict[str, Host]:
    hosts = {}
    for name in sorted(nodes, key=natural):
        node = nodes[name]
        labels = node.metadata.labels or {}
        with placed(f"Node {name!r}"):
            resources = amounts_of(node.status.allocatable)
        if any(resource.startswith(GPU_PARTS) for resource in resources):
            notes.skip("MIG slices and shared GPUs", "on the nodes", name)
        is_ready = any(each.type == "Ready" and each.status == "True" for each in node.status.conditions)
        hosts[name] = Host(
            name,
            resources,
            {},
            _gpu_type(node, labels, notes) if "gpu" in resources else None,
            cordoned=node.spec.unschedulable or not is_ready or node.metadata.deletion_timestamp is not None,
            taints=[taint_name(taint) for taint in blocking_taints(node)],
            domains={level: labels[label] for label, level in levels.items() if label in labels},
        )
    return hosts


def _gpu_type(node: Node, labels: Mapping[str, str], notes: Notes) -> str:
    if not (gpu_type := next(filter(None, map(labels.get, _TYPE_LABELS)), "")):
        notes.add(
            "nodes with no label for their GPU type, such as nvidia.com/gpu.product, taken as alike", node.metadata.name
        )
        gpu_type = "unknown-" + gpus_on(node)[0].partition(".")[0]
    # With time slicing, the node counts each GPU several times.
    is_sliced = labels.get("nvidia.com/gpu.replicas", "1") not in ("0", "1")
    if is_sliced or "cloud.google.com/gke-gpu-sharing-strategy" in labels:
        return gpu_type.removesuffix("-SHARED") + "-SHARED"
    return gpu_type
