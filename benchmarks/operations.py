"""Days of a shared cluster under the optimiser and under the policy `backfill`, as a Markdown table.

python -m benchmarks.operations [SCENARIO...] [--seeds 3] [--first-seed 9000] [--scale 1] [--workers N]

Jobs save every half hour, and no scheduler knows how long they will run. When told, it hears each job's restart time,
time limit and checkpoints. A cell has the optimiser's mean over the seeds, the baseline's, and their ratio.
Lower is better throughout. The exit status is 1 if a job is left unfinished.
"""

import argparse
import sys
from itertools import product
from statistics import fmean

from benchmarks.operation_scenarios import GANG, GPUS_PER_RACK, HOUR, RACKS, SCENARIOS, trace_of
from rubick_opt.parallel import Failed
from rubick_opt.simulation import Settings, sweep

BASELINE = "backfill"
RULES = Settings(round_seconds=300, checkpoint_seconds=1800, repair_seconds=3 * HOUR)


def gang_delay_seconds(result):
    delays = [job.delay_seconds for job in result.jobs if job.name.startswith(GANG)]
    return fmean(delays) if delays else None


# A heading, a run's figure or None where it has no meaning, the factor to the heading's unit, and the decimals.
COLUMNS = (
    ("Mean delay, h", lambda result: result.summary.mean_delay_seconds, 1 / HOUR, 2),
    ("P99 delay, h", lambda result: result.summary.p99_delay_seconds, 1 / HOUR, 1),
    ("Large gangs' delay, h", gang_delay_seconds, 1 / HOUR, 1),
    ("Lost to stops, %", lambda result: result.summary.lost_to_stops, 100, 2),
    ("Lost to failures, %", lambda result: result.summary.lost_to_failures if result.outages else None, 100, 2),
    ("Stops per job", lambda result: result.summary.stops_per_job, 1, 2),
    ("Most stops", lambda result: result.summary.most_stops, 1, 1),
    ("GPUs short", lambda result: result.summary.mean_gpus_short, 1, 1),
    ("Rack spread", lambda result: result.summary.rack_spread, 1, 2),
)


def settings_of(scenario, told, policy, seed):
    failure_seconds = SCENARIOS[scenario].node_failure_seconds
    return RULES.replace(
        policy=policy, seed=seed, tell_times=told, tell_checkpoints=told, node_failure_seconds=failure_seconds
    )


def mean_of(results, figure):
    values = [value for value in map(figure, results) if value is not None]
    return fmean(values) if values else None


def cell(optimised, conventional, figure, factor, decimals):
    ours, theirs = mean_of(optimised, figure), mean_of(conventional, figure)
    if ours is None or theirs is None:
        return "-"
    ratio = f" ({ours / theirs:.2f}x)" if theirs else ""
    return f"{ours * factor:.{decimals}f} / {theirs * factor:.{decimals}f}{ratio}"


def cells(optimised, conventional):
    """Delays leave out unfinished jobs, so a row with any has no figures."""
    left = [sum(result.summary.unfinished for result in results) for results in (optimised, conventional)]
    if any(left):
        return [f"unfinished: {left[0]} / {left[1]}", *["-"] * (len(COLUMNS) - 1)]
    return [cell(optimised, conventional, *column) for _, *column in COLUMNS]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    described = "\n".join(f"{name}: {each.draw.__doc__}" for name, each in SCENARIOS.items())
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS), metavar="SCENARIO", help=described)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=9000)
    parser.add_argument("--scale", type=float, default=1, help=f"times {RACKS * GPUS_PER_RACK} GPUs, in whole racks")
    parser.add_argument("--workers", type=int, help="processes; by default, one per core")
    args = parser.parse_args()
    if unknown := [name for name in args.scenarios if name not in SCENARIOS]:
        parser.error(f"there is no scenario {unknown[0]!r}; there are {', '.join(SCENARIOS)}")
    for option, least in (("seeds", 1), ("first_seed", 0), ("scale", 1 / RACKS), ("workers", 1)):
        if (value := getattr(args, option)) is not None and not least <= value < float("inf"):
            parser.error(f"--{option.replace('_', '-')}: expected a number from {least:g}, got {value:g}")
    return args


def main():
    args = parse_arguments()
    seeds, racks = range(args.first_seed, args.first_seed + args.seeds), round(RACKS * args.scale)
    traces = {(name, seed): trace_of(name, seed, racks) for name, seed in product(args.scenarios, seeds)}
    rows = list(product(args.scenarios, (False, True)))
    runs = {
        (name, told, policy, seed): (traces[name, seed], settings_of(name, told, policy, seed))
        for (name, told), policy, seed in product(rows, (None, BASELINE), seeds)
    }
    results = dict(zip(runs, sweep(runs.values(), args.workers)))
    if failed := [each for each in results.values() if isinstance(each, Failed)]:
        sys.exit(failed[0].message)
    print(f"Optimiser / `{BASELINE}` on {racks * GPUS_PER_RACK} GPUs, seeds {seeds[0]} to {seeds[-1]}.\n")
    print("| Scenario | Told |", " | ".join(heading for heading, *_ in COLUMNS), "|")
    print("|---|---" + "|--:" * len(COLUMNS) + "|")
    for name, told in rows:
        sides = [[results[name, told, policy, seed] for seed in seeds] for policy in (None, BASELINE)]
        print(f"| {name} | {'yes' if told else 'no'} |", " | ".join(cells(*sides)), "|")
    sys.exit(any(result.summary.unfinished for result in results.values()))


if __name__ == "__main__":
    main()
