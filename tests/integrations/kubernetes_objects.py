"""Small objects that an API server accepts."""

KUEUE = "kueue.x-k8s.io/v1beta2"


def node(name, gpu_type="H100", gpus=8, labels=None, ready="True", allocatable=None, **spec):
    own = {"kubernetes.io/hostname": name} | ({"nvidia.com/gpu.product": gpu_type} if gpu_type else {})
    amounts = {"cpu": "96", "memory": "1024Gi", "pods": "110", "nvidia.com/gpu": str(gpus)} | (allocatable or {})
    status = {"capacity": amounts, "allocatable": amounts, "conditions": [{"type": "Ready", "status": ready}]}
    metadata = {"name": name, "labels": own | (labels or {})}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec, "status": status}


def pod(
    name, gpus, cpu="2", memory="8Gi", labels=None, annotations=None, about=None, status=None, container=None, **spec
):
    resources = {"requests": {"cpu": cpu, "memory": memory}, "limits": {"nvidia.com/gpu": str(gpus)}}
    containers = [{"name": "main", "image": "trainer", "resources": resources} | (container or {})]
    metadata = {"name": name, "namespace": "default", "labels": labels, "annotations": annotations} | (about or {})
    found = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": containers} | spec}
    return found | ({"status": status} if status else {})


def thing(kind, name, api=KUEUE, **spec):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec}


def kueue(quotas, cohort=None, **limits):
    """A ClusterQueue and a LocalQueue for each team, and a flavor for each GPU type."""
    found = [
        thing("ResourceFlavor", gpu_type.lower(), nodeLabels={"nvidia.com/gpu.product": gpu_type})
        for gpu_type in sorted({gpu_type for own in quotas.values() for gpu_type in own})
    ]
    for team, own in quotas.items():
        flavors = [
            {"name": gpu_type.lower(), "resources": [{"name": "nvidia.com/gpu", "nominalQuota": str(gpus), **limits}]}
            for gpu_type, gpus in own.items()
        ]
        groups = [{"coveredResources": ["nvidia.com/gpu"], "flavors": flavors}]
        found.append(thing("ClusterQueue", team, resourceGroups=groups, **{"cohortName": cohort} if cohort else {}))
        found.append(thing("LocalQueue", team, clusterQueue=team))
    return found
