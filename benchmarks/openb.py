"""Alibaba's 2023 GPU cluster ("openb") with all its GPU pods submitted at once.

The data is public: https://github.com/alibaba/clusterdata, folder cluster-trace-gpu-v2023/csv. See "Beware of
Fragmentation", USENIX ATC 2023.
"""

import csv

WORTH_PER_GPU = {"BE": 1, "Burstable": 2, "LS": 3, "Guaranteed": 4}


def openb_instance(folder):
    """A pod has one plan per GPU model that it accepts. Shares of a GPU are rounded up, which overloads the cluster."""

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
            models = sorted(set(pod["gpu_spec"].split("|")) if pod["gpu_spec"] else all_models)
            plans = [
                {"name": m, "throughput": 1, "workers": [{"gpu_type": m, "resources": amounts(pod, gpus)}]}
                for m in models
            ]
            jobs.append({"name": pod["name"], "weight": gpus * WORTH_PER_GPU[pod["qos"]], "plans": plans})
    return {"nodes": nodes, "jobs": jobs}
