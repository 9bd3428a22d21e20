"""What `rubick-opt serve` adds to a decision: python -m benchmarks.serving [--gpus N] [--folder DIR]

In each round a job finishes, another comes, and the steps are confirmed. What is added is the time from writing
`decide` to having parsed its reply, less the seconds that the decision reports for itself.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from instances.generate import generate


def measure(gpus: int, rounds: int, state: Path | None) -> dict[str, list[float]]:
    instance, seconds = generate("elastic", gpus), {"decision": [], "added to it": [], "event": []}
    jobs, command = list(instance["jobs"]), [sys.executable, "-m", "rubick_opt", "serve"]
    command += ["--state", str(state)] if state else []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:

        def ask(op: str, **fields: object) -> dict:
            began = time.perf_counter()
            server.stdin.write(json.dumps({"op": op, "now_seconds": now, **fields}).encode() + b"\n")
            server.stdin.flush()
            reply = json.loads(server.stdout.readline())
            assert reply["ok"], reply
            return reply | {"took": time.perf_counter() - began}

        now = 0
        ask("sync", snapshot=instance)
        for now in range(60, 60 * rounds + 1, 60):
            gone = jobs.pop(0)
            jobs.append({"name": f"new-{now}", "profile": gone["profile"], "restart_seconds": 30})
            events = [ask("finish", job=gone["name"]), ask("submit", jobs=jobs[-1:])]
            reply, own = ask("decide"), ask("last_decision")["decision"]["seconds"]
            seconds["decision"].append(own)
            seconds["added to it"].append(reply["took"] - own)
            events += [ask("confirm", step=step["id"]) for step in reply["steps"]]
            seconds["event"] += [event["took"] for event in events]
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--folder", default=".", help="on the disk that is to hold the state")
    options = parser.parse_args()
    with TemporaryDirectory(dir=options.folder) as folder:
        for label, state in (("without a state file", None), ("with a state file", Path(folder, "state"))):
            print(f"{options.gpus:,} GPUs, {label}: median and 99th percentile")
            for name, seconds in measure(options.gpus, options.rounds, state).items():
                print(f"  {name:12}", *(f"{1000 * value:8.2f} ms" for value in np.percentile(seconds, [50, 99])))


if __name__ == "__main__":
    main()
