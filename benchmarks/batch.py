"""How much faster a batch of small files is on two cores than on one: python -m benchmarks.batch [--files N]

It times the whole command, start-up included, held to one core and then to two. Linux only.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from instances.generate import generate


def timed(folder: Path, cores: list[int]) -> tuple[float, float]:
    """Seconds on the clock, and of CPU time."""
    with TemporaryDirectory() as out:
        command = [sys.executable, "-m", "rubick_opt", "solve", folder, "--out", out]
        began, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
        pin = partial(os.sched_setaffinity, 0, cores)
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True, preexec_fn=pin)
        ended, after = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    return ended - began, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1000)
    parser.add_argument("--gpus", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        parser.error("this needs two cores")
    with TemporaryDirectory() as folder:
        for seed in range(options.files):
            Path(folder, f"{seed}.json").write_text(json.dumps(generate("elastic", options.gpus, seed=seed)))
        runs = [[timed(Path(folder), cores[:count]) for count in (1, 2)] for _ in range(options.repeats)]
    one, two = ([median(figures) for figures in zip(*repeats)] for repeats in zip(*runs))
    print(f"{options.files:,} files of {options.gpus} GPUs, medians of {options.repeats}")
    print(f"one core:  {one[0]:.2f} s ({one[1]:.2f} s of CPU)")
    print(f"two cores: {two[0]:.2f} s ({two[1]:.2f} s of CPU), {one[0] / two[0]:.2f}x faster")


if __name__ == "__main__":
    main()
