"""Time `solve` beside the plain MILP, from parsed JSON to a verified decision, and print a Markdown table.

python -m benchmarks.solver [--seeds 3] [--first-seed 9000] [--openb FOLDER] [--only WORD]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.openb import openb_instance
from benchmarks.plain_milp import solve_plain
from instances.generate import PLAIN_FAMILIES, generate
from rubick_opt import solve


@dataclass(frozen=True)
class Case:
    name: str
    makers: list  # each takes a seed
    baseline: str | None = None  # "node" or "pool"
    gap: float | None = None
    objective: str = "throughput"


def cases(openb):
    def sized(gpus, *families):
        return [partial(generate, family, gpus, None) for family in families]

    yield Case("64 GPUs, all families", sized(64, *PLAIN_FAMILIES), "node")
    yield Case("the same, `gap=1e-4`", sized(64, *PLAIN_FAMILIES), "node", 1e-4)
    for gpus, baseline in ((256, "node"), (1024, "node"), (10_240, "pool")):
        for family in ("elastic", "gangs"):
            yield Case(f"{family}, {gpus:,} GPUs", sized(gpus, family), baseline)
    yield Case("elastic under all rules, 10,240 GPUs", sized(10_240, "rules"))
    if openb:
        yield Case("openb, 6,212 GPUs", [lambda _: openb_instance(openb)], "pool")
        yield Case("openb with true shares", [lambda _: openb_instance(openb, shares=True)], "pool")
    for family in PLAIN_FAMILIES[2:]:
        yield Case(f"{family}, 4,096 GPUs", sized(4096, family))
    for family in ("elastic", "gangs"):
        yield Case(f"{family}, 102,400 GPUs", sized(102_400, family))
    for gpus in (10_240, 102_400):
        yield Case(f"elastic under `jct`, {gpus:,} GPUs", sized(gpus, "elastic"), objective="jct")


def measure(case, seeds, patience):
    seconds, gaps, theirs, ratios, shares = [], [], [], [], []
    for instance in (make(seed) for make in case.makers for seed in seeds):
        began = time.perf_counter()
        decision = solve(instance, case.objective, gap=case.gap, time_limit=patience)
        seconds.append(time.perf_counter() - began)
        gaps.append(decision.gap)
        if case.baseline:
            run = solve_plain(instance, pooled=case.baseline == "pool", gap=case.gap or 0.01, time_limit=patience)
            theirs.append(run)
            ratios.append(run.seconds / seconds[-1])
            best = solve_plain(instance, pooled=True, relax=True).bound if case.baseline == "pool" else run.objective
            shares.append(decision.objective / max(best, decision.objective))
    cells = [case.name, f"{median(seconds) * 1e3:,.0f} ms", f"{max(gaps):.2%}"]
    if not theirs:
        return [*cells, "", "", ""]
    over = "over " * (2 * sum(run.finished for run in theirs) <= len(theirs))
    baseline = f"{case.baseline}: {over}{median(run.seconds for run in theirs):.2f} s"
    return [*cells, baseline, f"{over}{median(ratios):,.0f}x", f"{min(shares):.2%}"]


def command_seconds(instance):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "round.json")
        path.write_text(json.dumps(instance))
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "rubick_opt", "solve", path], check=True, capture_output=True)
        return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=9000)
    parser.add_argument("--patience", type=float, default=30, help="seconds before a run is cut off")
    parser.add_argument("--openb", type=Path, help="the folder with Alibaba's CSV files")
    parser.add_argument("--only", default="", help="run the rows whose name has this text")
    args = parser.parse_args()

    # First, while this process is small: a child's peak memory counts its parent's.
    for gpus in (64, 10_240, 102_400) if not args.only else ():
        seconds = command_seconds(generate("elastic", gpus, seed=args.first_seed))
        peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // (
            2**20 if sys.platform == "darwin" else 2**10
        )
        print(f"`rubick-opt solve` on {gpus:,} GPUs, start-up included: {seconds:.2f} s, {peak_mb} MB")
    solve(generate("gangs", 64))  # loads HiGHS
    print(
        "\n| Instance | `solve` | Worst proven gap | Plain MILP | Speed-up | Worst quality |\n|---|---|---|---|---|---|"
    )
    for case in cases(args.openb):
        if args.only in case.name:
            cells = measure(case, range(args.first_seed, args.first_seed + args.seeds), args.patience)
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
