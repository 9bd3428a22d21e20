"""Time `plan_horizon` on seeded workloads: python -m benchmarks.horizon"""

import argparse
import time

import numpy as np

from rubick_opt import Instance, Plan, WorkerGroup, load
from rubick_opt.horizon import plan_horizon

GPU_TYPES = {"V100": 6, "P100": 5, "K80": 5}  # nodes of four GPUs
SLOTS, SLOT_SECONDS = 24, 360.0


def workload(jobs: int, load_factor: float, seed: int) -> Instance:
    """Gangs of 1 to 8 GPUs that may mix types. On V100s, they would need `load_factor` times the cluster's GPU time."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 2, 4, 8], jobs, p=[0.5, 0.25, 0.17, 0.08]).tolist()
    seconds = rng.lognormal(0, 0.8, jobs)
    seconds *= load_factor * 4 * sum(GPU_TYPES.values()) * SLOTS * SLOT_SECONDS / (seconds @ sizes)
    listed = []
    for i, gpus in enumerate(sizes):
        fastest, spread = gpus * rng.uniform(5, 15), rng.uniform(0.6, 0.95)
        speeds = dict(zip(GPU_TYPES, fastest * np.array([1, rng.uniform(0.4, 0.9), rng.uniform(0.1, 0.4)])))
        plans = [
            Plan(name, speed, [WorkerGroup({"gpu": gpus}, 1, name)]) for name, speed in speeds.items() if gpus <= 4
        ]
        if gpus > 1:
            plans += [
                Plan(f"{name}-spread", spread * speed, [WorkerGroup({"gpu": 1}, gpus, name)])
                for name, speed in speeds.items()
            ]
        work = fastest * seconds[i]
        listed.append(
            {"name": f"job-{i}", "plans": plans, "mix_gpu_types": True, "remaining_work": work, "restart_seconds": 10}
        )
    nodes = [
        {"name": name, "count": count, "gpu_type": name, "resources": {"gpu": 4}} for name, count in GPU_TYPES.items()
    ]
    return load({"nodes": nodes, "jobs": listed})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--time-limit", type=float, default=10.0)
    arguments = parser.parse_args()
    print("| Load | Median seconds | Most seconds | Most CPU seconds | Worst proven gap | Jobs finished |")
    print("|---|---|---|---|---|---|")
    for load_factor in (0.3, 0.6, 1.2):
        rows = []
        for seed in range(1000, 1000 + arguments.seeds):
            instance, began = workload(arguments.jobs, load_factor, seed), time.process_time()
            schedule = plan_horizon(instance, SLOTS, SLOT_SECONDS, gap=0.02, time_limit=arguments.time_limit)
            rows.append((schedule.seconds, time.process_time() - began, schedule.gap, len(schedule.finish_seconds)))
        seconds, cpu_seconds, gaps, finished = np.transpose(rows)
        print(
            f"| {load_factor} | {np.median(seconds):.1f} | {seconds.max():.1f} | {cpu_seconds.max():.1f} "
            f"| {gaps.max():.1%} | {finished.min():.0f} to {finished.max():.0f} |"
        )


if __name__ == "__main__":
    main()
