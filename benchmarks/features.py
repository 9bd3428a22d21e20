"""Time every feature through each interface, on an input and on one ten times as large, as a Markdown table.

python -m benchmarks.features [--gpus 256] [--seed 9000] [--only PATTERN]

Python is timed from a loaded instance to the result, and `serve` from writing a request to having read the reply.
The command is timed whole, with start-up and its output. Each figure is the least of a few tries.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.feature_cases import cases

COMMAND = [sys.executable, "-m", "rubick_opt"]
# A child's peak memory counts its parent's, so a small process stands between.
_WATCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run_command(arguments):
    """Its seconds, and its peak memory in MB."""
    done = subprocess.run([sys.executable, "-c", _WATCHER, *COMMAND, *map(str, arguments)], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    seconds, peak = map(float, done.stdout.split())
    return seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)


def timed(call):
    began = time.perf_counter()
    call()
    return (time.perf_counter() - began,)


def ask(server, line):
    server.stdin.write(line)
    server.stdin.flush()
    reply = server.stdout.readline()
    assert b'"ok":true' in reply[:40], reply


def least(measure):
    """Of three tries, or of one if that takes seconds."""
    first = measure()
    return first if first[0] > 3 else min(first, measure(), measure())


def figures(case, server):
    in_python, command, served, peak = f"{least(partial(timed, case.call))[0] * 1e3:,.0f}", "", "", ""
    if case.command:
        seconds, peak_mb = least(partial(run_command, case.command))
        command, peak = f"{seconds * 1e3:,.0f}", f"{peak_mb:,.0f}"
    if case.request:
        request = partial(ask, server, json.dumps(case.request).encode() + b"\n")
        served = f"{least(partial(timed, request))[0] * 1e3:,.0f}"
    return in_python, served, command, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gpus", type=int, default=256)
    parser.add_argument("--seed", type=int, default=9000)
    parser.add_argument("--only", default="", help="run the rows whose name matches this regular expression")
    args = parser.parse_args()
    print(f"| {args.gpus:,} / {10 * args.gpus:,} GPUs | Python, ms | `serve`, ms | Command, ms | Command, MB |")
    print("|---|--:|--:|--:|--:|")
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([*COMMAND, "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
    ):
        sizes = [cases(gpus, args.seed, Path(folder)) for gpus in (args.gpus, 10 * args.gpus)]
        for name in filter(re.compile(args.only).search, sizes[0]):
            columns = zip(*(figures(size[name](), server) for size in sizes))
            print(f"| {name} |", " | ".join(" / ".join(pair) if any(pair) else "" for pair in columns), "|", flush=True)


if __name__ == "__main__":
    main()
