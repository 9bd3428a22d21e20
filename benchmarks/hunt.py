"""Hunt for wrong answers: try the properties of tests/properties.py on seeded instances, and save each that fails.

PYTHONPATH=tests python -m benchmarks.hunt [--minutes 60] [--seed 0] [--only WORD] [--out FOLDER]
PYTHONPATH=tests python -m benchmarks.hunt --replay oracle.0.17
"""

import argparse
import json
import random
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

from properties import PROPERTIES, draw


def attempt(case):
    """A case is named PROPERTY.SEED.NUMBER, and its name decides everything about it."""
    name, rng = case.partition(".")[0], random.Random(case)
    PROPERTIES[name][0](*draw(name, rng), rng)


def save(case, folder):
    instance, objective = draw(case.partition(".")[0], random.Random(case))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{case}.json").write_text(json.dumps(instance))
    (folder / f"{case}.txt").write_text(f"objective: {objective}\n{traceback.format_exc()}")


def hunt(names, minutes, seed, folder):
    """Every property gets the same time. Returns the number of failures."""
    seconds, tried, failed = dict.fromkeys(names, 0.0), Counter(), Counter()
    while sum(seconds.values()) < 60 * minutes:
        name, began = min(seconds, key=seconds.get), time.perf_counter()
        case = f"{name}.{seed}.{tried[name]}"
        try:
            attempt(case)
        except Exception as error:
            failed[name] += 1
            save(case, folder)
            print(case, type(error).__name__, flush=True)
        tried[name] += 1
        seconds[name] += time.perf_counter() - began
    print("\n| Property | Instances | Failures |\n|---|---|---|")
    for name in names:
        print(f"| {name} | {tried[name]:,} | {failed[name]} |")
    print(f"\n{tried.total():,} instances in {time.process_time() / 60:.1f} CPU minutes")
    return failed.total()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="try the properties whose name has this text")
    parser.add_argument("--out", type=Path, default=Path("build/hunt"), help="the folder for failures")
    parser.add_argument("--replay", metavar="CASE", help="try this one case again")
    args = parser.parse_args()
    if args.replay:
        attempt(args.replay)
    elif hunt([name for name in PROPERTIES if args.only in name], args.minutes, args.seed, args.out):
        sys.exit(1)


if __name__ == "__main__":
    main()
