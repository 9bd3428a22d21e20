"""How long each policy takes over one round: python -m benchmarks.policies [--gpus N] [--jobs N] [POLICY...]

Figures are CPU seconds of the whole `solve`, verification included: the median of some seeds. Imports are not counted.
The exit status is 1 if one is above the limit.
"""

import argparse
import random
import sys
import time
from statistics import median

from instances.generate import generate
from rubick_opt import load, solve
from rubick_opt.policies.catalogue import POLICIES

FAMILIES = ("elastic", "gangs", "tight-cpus", "mixed-gangs", "rules")


def with_history(instance, rng):
    """Everything that some policy needs to know of a job."""
    for job in instance["jobs"]:
        seconds = rng.lognormvariate(7, 1.5) * ("running" in job)
        job |= {
            "run_seconds": seconds,
            "gpu_seconds": seconds * len(job.get("running", {}).get("nodes", ())),
            "age_seconds": seconds + rng.uniform(0, 3600),
            "remaining_work": rng.lognormvariate(8, 1.5),
            "deadline_seconds": rng.uniform(1, 10) * 86_400,
        }
    return load(instance)


def with_copies(data):
    """The jobs that fit one node may run as four copies."""
    for job in data["jobs"]:
        if any(sum(g.get("count", 1) for g in plan["workers"]) == 1 for plan in data["profiles"][job["profile"]]):
            job["max_copies"] = 4
    return data


def rounds_of(options, forking=False):
    """Per family, an instance for each seed."""

    def make(family, seed):
        data = generate(family, options.gpus, options.jobs, seed)
        return with_history(with_copies(data) if forking else data, random.Random(seed))

    return [[make(family, seed) for seed in range(options.seeds)] for family in FAMILIES]


def cpu_seconds(instance, policy):
    began = time.process_time()
    solve(instance, policy=policy)
    return time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policies", nargs="*", default=list(POLICIES))
    parser.add_argument("--gpus", type=int, default=1024)
    parser.add_argument("--jobs", type=int, default=500)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--limit", type=float, default=1.0, help="seconds")
    options = parser.parse_args()
    plain = rounds_of(options)
    print(f"| Policy | {' | '.join(FAMILIES)} |\n|---|{'--:|' * len(FAMILIES)}")
    slowest = 0.0
    for policy in options.policies:
        rounds = rounds_of(options, forking=True) if policy == "hadare" else plain
        solve(rounds[0][0], policy=policy)  # its imports
        figures = [median([cpu_seconds(instance, policy) for instance in seeds]) for seeds in rounds]
        slowest = max(slowest, *figures)
        print(f"| `{policy}` | {' | '.join(f'{seconds:.2f}' for seconds in figures)} |", flush=True)
    sys.exit(slowest > options.limit)


if __name__ == "__main__":
    main()
