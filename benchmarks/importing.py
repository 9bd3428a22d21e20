"""How long `rubick-opt import` takes on a large cluster, as a whole command: python -m benchmarks.importing

Objects have the bulk that kubectl prints: environment, mounts, conditions and container statuses, indented by four.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

GPU_TYPES = ("NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-80GB", "NVIDIA-L40S")
WHEN = "2026-03-01T08:00:00Z"


def node(index):
    amounts = {"cpu": "127500m", "memory": "1056289492Ki", "ephemeral-storage": "3400G", "pods": "110"}
    amounts["nvidia.com/gpu"] = "8"
    labels = {f"feature.node.kubernetes.io/cpu-cpuid.F{each}": "true" for each in range(40)} | {
        "kubernetes.io/hostname": f"node-{index}",
        "nvidia.com/gpu.product": GPU_TYPES[index // 32 % 3],
        "topology.kubernetes.io/rack": f"rack-{index // 32}",
    }
    conditions = [
        {"type": kind, "status": "False", "lastHeartbeatTime": WHEN} for kind in ("DiskPressure", "PIDPressure")
    ]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": f"node-{index}", "labels": labels, "creationTimestamp": WHEN},
        "spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}], "unschedulable": index % 100 == 0},
        "status": {
            "allocatable": amounts,
            "capacity": amounts,
            "conditions": [*conditions, {"type": "Ready", "status": "True"}],
            "images": [{"names": [f"registry.example/image-{each}:1"], "sizeBytes": 10**9} for each in range(20)],
        },
    }


def pod(name, owner, gpus, place, selector):
    needs = {"cpu": f"{gpus * 8000 + 100}m", "memory": f"{gpus * 64 + 1}Gi"} | (
        {"nvidia.com/gpu": str(gpus)} if gpus else {}
    )
    container = {
        "env": [{"name": f"SETTING_{each}", "value": name} for each in range(6)],
        "image": "registry.example/trainer:1",
        "name": "main",
        "resources": {"limits": needs, "requests": needs},
        "volumeMounts": [{"mountPath": f"/mnt/{each}", "name": f"volume-{each}"} for each in range(3)],
    }
    waits = [
        {"effect": "NoExecute", "key": f"node.kubernetes.io/{key}", "operator": "Exists"}
        for key in ("not-ready", "unreachable")
    ]
    kinds = ("Initialized", "Ready", "ContainersReady", "PodScheduled")
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "creationTimestamp": WHEN,
            "labels": {"app": owner, "batch.kubernetes.io/job-name": owner, "team": "research"},
            "name": name,
            "namespace": "research" if gpus else "kube-system",
            "ownerReferences": [{"controller": True, "kind": "Job" if gpus else "DaemonSet", "name": owner}],
            "uid": f"{name:0>36}",
        },
        "spec": {
            "containers": [container],
            "nodeSelector": selector,
            "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}, *waits],
            "volumes": [{"emptyDir": {}, "name": f"volume-{each}"} for each in range(3)],
        }
        | ({"nodeName": place} if place else {}),
        "status": {
            "conditions": [{"lastTransitionTime": WHEN, "status": "True", "type": kind} for kind in kinds],
            "containerStatuses": [{"name": "main", "ready": True, "state": {"running": {"startedAt": WHEN}}}],
            "phase": "Running" if place else "Pending",
            "startTime": WHEN,
        },
    }


def gangs(nodes, workers, seed):
    """(name, GPUs of each worker, GPU type, nodes): they run until the cluster is full, and then wait."""
    chance, slot = random.Random(seed), 0
    while workers > 0:
        gpus = chance.choice((1, 1, 1, 2, 4, 8))
        count = min(workers, chance.choice((1, 2, 4, 8)) if gpus == 8 else 1)
        slot = -(-slot // gpus) * gpus
        places = [slot // 8 + rank for rank in range(count)]
        yield (
            f"job-{workers}",
            gpus,
            GPU_TYPES[places[0] // 32 % 3],
            [each if places[-1] < nodes else None for each in places],
        )
        slot, workers = slot + gpus * count, workers - count


def kubernetes(nodes, pods, gpu_share):
    with_gpus = round(pods * gpu_share)
    items = [node(index) for index in range(nodes)]
    items += [pod(f"agent-{i}", f"agent-{i // nodes}", 0, f"node-{i % nodes}", {}) for i in range(pods - with_gpus)]
    for name, gpus, gpu_type, places in gangs(nodes, with_gpus, seed=1):
        for rank, place in enumerate(places):
            selector = {"nvidia.com/gpu.product": gpu_type}
            items.append(pod(f"{name}-{rank}", name, gpus, None if place is None else f"node-{place}", selector))
    return json.dumps({"apiVersion": "v1", "items": items, "kind": "List"}, indent=4)


def as_yaml(text):
    items = (yaml.dump([item], Dumper=yaml.CSafeDumper) for item in json.loads(text)["items"])
    return f"apiVersion: v1\nitems:\n{''.join(items)}kind: List\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=50_000)
    parser.add_argument("--gpu-shares", type=float, nargs="+", default=[0.4, 1.0], help="of the pods, for each run")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--yaml", action="store_true", help="in place of JSON")
    options = parser.parse_args()
    print("| Pods with GPUs | Input, MB | Jobs | Seconds | CPU seconds |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "cluster"), Path(folder, "instance.json")
        for share in options.gpu_shares:
            text = kubernetes(options.nodes, options.pods, share)
            source.write_text(as_yaml(text) if options.yaml else text)
            command = [sys.executable, "-m", "rubick_opt", "import", "kubernetes", source, "--out", out]
            seconds, cpu_seconds = min(timed(command) for _ in range(options.repeats))
            jobs, megabytes = len(json.loads(out.read_bytes())["jobs"]), source.stat().st_size / 1e6
            print(f"| {share:.0%} | {megabytes:.0f} | {jobs:,} | {seconds:.1f} | {cpu_seconds:.1f} |")


def timed(command):
    began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


if __name__ == "__main__":
    main()
