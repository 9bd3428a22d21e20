"""Alibaba's 2023 GPU cluster ("openb") with all its GPU pods submitted at once.

The data is public: https://github.com/alibaba/clusterdata, folder cluster-trace-gpu-v2023/csv. See "Beware of
Fragmentation", USENIX ATC 2023.
"""

import csv

import numpy as np

WORTH_PER_GPU = {"BE": 1, "Burstable": 2, "LS": 3, "Guaranteed": 4}


def openb_instance(folder, shares=False):
    """A pod has a plan per GPU model that it accepts. Without `shares`, they round up and overload the cluster."""

    def table(name):
        with (folder / name).open(newline="") as stream:
            return list(csv.DictReader(stream))

    def amounts(row, gpus):
        return {"gpu": gpus, "cpu": float(row["cpu_milli"]) / 1000, "memory_gb": float(row["memory_mib"]) / 1024}

    machines = table("openb_node_list_gpu_node.csv")
    nodes = [
        {"name": row["sn"], "gpu_type": row["model"], "resources": amounts(row, int(row["gpu"]))} for row in machines
    ]
    all_models, jobs = {row["model"] for row in machines}, []
    for pod in table("openb_pod_list_gpuspec33.csv"):
        if gpus := int(pod["num_gpu"]):
            gpus = int(pod["gpu_milli"]) / 1000 if shares and gpus == 1 else gpus
            models = sorted(set(pod["gpu_spec"].split("|")) if pod["gpu_spec"] else all_models)
            plans = [
                {"name": m, "throughput": 1, "workers": [{"gpu_type": m, "resources": amounts(pod, gpus)}]}
                for m in models
            ]
            jobs.append({"name": pod["name"], "weight": gpus * WORTH_PER_GPU[pod["qos"]], "plans": plans})
    return {"nodes": nodes, "jobs": jobs}


def best_fit(instance):
    """The weight and number of pods placed if each, in order, takes the node and device that it leaves fullest."""
    nodes, worth, pods = instance["nodes"], 0, 0
    models = np.array([node["gpu_type"] for node in nodes])
    free = np.array([[node["resources"][name] for name in ("cpu", "memory_gb")] for node in nodes])
    devices = 1.0 * (np.arange(8) < np.array([[node["resources"]["gpu"]] for node in nodes]))
    for job in instance["jobs"]:
        gpus, *others = job["plans"][0]["workers"][0]["resources"].values()
        each, count = min(gpus, 1), int(np.ceil(gpus))
        roomy = devices >= each - 1e-9
        fits = np.isin(models, [plan["name"] for plan in job["plans"]]) & (free >= others).all(axis=1)
        fits &= roomy.sum(axis=1) >= count
        if fits.any():
            tightest = np.where(roomy, devices, 2).min(axis=1)
            node = np.lexsort((devices.sum(axis=1), tightest, ~fits))[0]
            devices[node, np.argsort(np.where(roomy[node], devices[node], 2))[:count]] -= each
            free[node] -= others
            worth, pods = worth + job["weight"], pods + 1
    return worth, pods
