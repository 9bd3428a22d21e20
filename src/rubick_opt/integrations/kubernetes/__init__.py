"""Kubernetes' objects in, and node assignments out."""

from rubick_opt.integrations.kubernetes.cluster import import_kubernetes
from rubick_opt.integrations.kubernetes.manifests import bindings, pod_specs, stop_command

__all__ = ["bindings", "import_kubernetes", "pod_specs", "stop_command"]
