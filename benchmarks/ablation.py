"""Switch off each operator of the search in turn, and print what that costs as a Markdown table.

python -m benchmarks.ablation [--gpus 64 256 1024] [--seeds 2] [--first-seed 9000]

The instances are the families built to hurt. An operator's row covers those on which it ran, since the search takes
the same path on the others.
"""

import argparse
import logging
import time
from dataclasses import replace
from itertools import product
from statistics import fmean
from typing import NamedTuple

from instances.hurtful import HURTFUL, hurtful
from rubick_opt import load
from rubick_opt.objectives.catalogue import OBJECTIVES
from rubick_opt.solver import decide, in_own_thread
from rubick_opt.solver.kernels.loading import compile_kernels
from rubick_opt.solver.params import DEFAULT_PARAMS


class Run(NamedTuple):
    gap: float
    seconds: float
    operators: set[str]


def run(instance, objective, disabled=()):
    params, operators = replace(DEFAULT_PARAMS, disabled=frozenset(disabled)), set()
    logger, handler = logging.getLogger("rubick_opt.solver.search.loop"), logging.Handler()
    handler.emit = lambda record: operators.add(record.args[1])
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    began = time.process_time()
    solved = in_own_thread(lambda clock: decide(instance, objective, None, clock, params=params), float("inf"))
    logger.removeHandler(handler)
    return Run(solved.decision.gap, time.process_time() - began, operators)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gpus", type=int, nargs="+", default=[64, 256, 1024])
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--first-seed", type=int, default=9000)
    args = parser.parse_args()

    compile_kernels()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    cases = [
        (load(hurtful(name, gpus, seed=seed)), OBJECTIVES[HURTFUL[name].objective])
        for name, gpus, seed in product(HURTFUL, args.gpus, seeds)
    ]
    whole = [run(*case) for case in cases]
    print(f"With all operators, {sum(each.gap <= 0.01 for each in whole)} of {len(cases)} are proven to 1%.\n")
    print("| Without | Ran on | Mean gap, with / without | Worst rise | Proven to 1% | Seconds |\n" + "|---" * 6 + "|")
    for name in sorted(set().union(*[each.operators for each in whole])):
        pairs = [(each, run(*case, [name])) for case, each in zip(cases, whole) if name in each.operators]
        sides = list(zip(*pairs))
        cells = [
            " / ".join(f"{fmean(each.gap for each in side):.2%}" for side in sides),
            f"{100 * max(without.gap - each.gap for each, without in pairs):.1f} points",
            " / ".join(str(sum(each.gap <= 0.01 for each in side)) for side in sides),
            " / ".join(f"{sum(each.seconds for each in side):.1f}" for side in sides),
        ]
        print(f"| {name} | {len(pairs)} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
