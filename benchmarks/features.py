"""Time each objective, policy and command on an input and on one ten times as large, as a Markdown table.

python -m benchmarks.features [--gpus 256] [--seed 200] [--only PATTERN]

Python is timed from a loaded instance to the result. The command is timed whole, with start-up and its JSON output.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.policies import with_history
from instances.generate import generate
from rubick_opt import explain, solve, to_pyomo
from rubick_opt.objectives.catalogue import OBJECTIVES
from rubick_opt.policies.catalogue import POLICIES
from rubick_opt.simulation import generate_trace, simulate


def round_on(gpus, seed):
    data = generate("elastic", gpus, seed=seed)
    prices = {}
    for node in data["nodes"]:
        node["price_per_hour"] = prices.setdefault(node["gpu_type"], 30 / (1 + len(prices)))
    return with_history(data, random.Random(seed))


def features(gpus, seed, folder):
    """Each one's name, its call, and its command's arguments."""
    instance, path = round_on(gpus, seed), folder / f"{gpus}.json"
    path.write_text(json.dumps(instance.to_dict()))
    for name in OBJECTIVES:
        yield f"objective `{name}`", partial(solve, instance, name), ["solve", path, "--json", "--objective", name]
    for name in POLICIES:
        yield f"policy `{name}`", partial(solve, instance, policy=name), ["solve", path, "--json", "--policy", name]
    job = solve(instance).assignments[0].job
    yield "`explain`", partial(explain, instance, job), ["explain", path, job]
    small = round_on(gpus // 16, seed)
    yield "`to_pyomo`, a sixteenth the size", partial(to_pyomo, small), None
    arguments = ["simulate", "--json", "--gpus", gpus // 4, "--jobs", gpus, "--seed", seed]
    yield (
        "`simulate`, a job per GPU on a quarter",
        partial(simulate, generate_trace(gpus, gpus // 4, seed=seed)),
        arguments,
    )


def seconds_of(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def command(arguments):
    subprocess.run([sys.executable, "-m", "rubick_opt", *map(str, arguments)], check=True, capture_output=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gpus", type=int, default=256)
    parser.add_argument("--seed", type=int, default=200)
    parser.add_argument("--only", default="", help="run the rows whose name matches this regular expression")
    args = parser.parse_args()
    print(
        f"| Seconds | Python, {args.gpus:,} GPUs | {10 * args.gpus:,} | Command, {args.gpus:,} | {10 * args.gpus:,} |"
    )
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for sizes in zip(*(features(gpus, args.seed, Path(folder)) for gpus in (args.gpus, 10 * args.gpus))):
            name, first_call, _ = sizes[0]
            if re.search(args.only, name):
                first_call()  # pays for the imports
                cells = [f"{seconds_of(call):.3f}" for _, call, _ in sizes]
                cells += [f"{seconds_of(partial(command, words)):.2f}" if words else "" for _, _, words in sizes]
                print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
