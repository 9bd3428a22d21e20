"""Solve the families that are built to hurt, and print a Markdown table of median times and worst proven gaps.

python -m benchmarks.hurtful [--gpus 256 1024 4096] [--seeds 3] [--first-seed 9000] [--only WORD] [--objective NAME]

With --time-limit, it asks for no gap at all, and prints the longest time instead.
"""

import argparse
from statistics import median

from instances.hurtful import HURTFUL, hurtful
from rubick_opt import load, solve


def measure(instances, objective, time_limit):
    if time_limit is not None:
        return f"{max(solve(each, objective, gap=0, time_limit=time_limit).seconds for each in instances):.2f} s"
    decisions = [solve(each, objective) for each in instances]
    return f"{median(each.seconds for each in decisions):.2f} s, {max(each.gap for each in decisions):.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gpus", type=int, nargs="+", default=[256, 1024, 4096])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=9000)
    parser.add_argument("--only", default="", help="run the families whose name has this text")
    parser.add_argument("--objective", help="in place of each family's own")
    parser.add_argument("--time-limit", type=float)
    args = parser.parse_args()

    print("| Family | What hurts |", " | ".join(f"{gpus:,} GPUs" for gpus in args.gpus), "|")
    print("|---" * (2 + len(args.gpus)) + "|")
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    for name, family in HURTFUL.items():
        if args.only in name:
            sized = ([load(hurtful(name, gpus, seed=seed)) for seed in seeds] for gpus in args.gpus)
            cells = [measure(instances, args.objective or family.objective, args.time_limit) for instances in sized]
            print("|", " | ".join([name, family.about, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
