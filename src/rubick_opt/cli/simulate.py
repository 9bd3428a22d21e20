"""`rubick-opt simulate` and `rubick-opt compare`."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from rubick_opt.cli.common import ObjectiveOption, PolicyOption, print_table, printable, reporting_bad_input
from rubick_opt.cli.parallel import DaskOption, ResumeOption, WorkersOption, run_sweep
from rubick_opt.cli.simulation_options import Options, listed, with_options
from rubick_opt.files import replacing
from rubick_opt.policies.catalogue import POLICIES

if TYPE_CHECKING:
    from rubick_opt.simulation import Result, Trace

_RIVALS = ("fifo", "tiresias", "sia")
_MOST_NAMES = 5


@with_options
def simulate(options: Options, objective: ObjectiveOption = "jct", policy: PolicyOption = None) -> None:
    """Replay a trace of jobs under the optimiser or a policy, and show how they fared."""
    _run(options, [(objective, policy)], 1, workers=1)


@with_options
def compare(
    options: Options,
    objective: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="The optimiser's objectives; jct by default.")
    ] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,...",
            help=f"Of {', '.join(POLICIES)} and file.py:function. With no objective either: {', '.join(_RIVALS)}.",
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="How many seeds, counted from --seed.")] = 1,
    workers: WorkersOption = None,
    dask: DaskOption = None,
    resume: ResumeOption = None,
) -> None:
    """Replay one trace under the optimiser and several policies, side by side."""
    objectives, policies = listed(objective) or ["jct"], listed(policy) if objective or policy else _RIVALS
    contenders = [*((each, None) for each in objectives), *(("jct", each) for each in policies)]
    _run(options, list(dict.fromkeys(contenders)), seeds, workers, dask, resume)


def _run(
    options: Options,
    contenders: Sequence[tuple[str, str | None]],
    seed_count: int,
    workers: int | None,
    dask: str | None = None,
    resume: Path | None = None,
) -> None:
    with reporting_bad_input():
        seeds = range(options.seed, options.seed + seed_count)
        traces = options.traces(seeds)
        runs = [(trace, options.settings(*who, seed)) for who in contenders for seed, trace in zip(seeds, traces)]
        if options.out:
            options.out.mkdir(parents=True, exist_ok=True)
        with redirect_stdout(sys.stderr):  # for what a user's own file prints
            results = run_sweep(runs, workers, dask, resume)
        _show(results, options.as_json)
        if options.out:
            _save(traces[0], results, options.out, options.file.stem if options.file else "generated")


def _show(results: "Sequence[Result]", as_json: bool) -> None:
    from rubick_opt.simulation.tables import caption, summary_table, unfinished_notices

    if as_json:
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(results))
    else:
        print(printable(caption(results)), end="\n\n")
        print_table(*summary_table(results), figures=True)
    sys.stdout.flush()
    for notice in unfinished_notices(results, _MOST_NAMES):
        print(f"warning: {printable(notice)}", file=sys.stderr)


def _save(trace: "Trace", results: "Sequence[Result]", folder: Path, name: str) -> None:
    from rubick_opt.plots import write_report
    from rubick_opt.simulation.tables import write_jobs

    paths = as_json, jobs, report = [folder / f"{name}.{kind}" for kind in ("results.json", "jobs.csv", "report.html")]
    with replacing(as_json) as scratch:
        scratch.write_bytes(msgspec.json.encode(results) + b"\n")
    write_jobs(results, jobs)
    write_report(trace, results, report)
    print(printable(f"Wrote {', '.join(map(str, paths))}"), file=sys.stderr)
