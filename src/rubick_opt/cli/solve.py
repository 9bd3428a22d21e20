"""`rubick-opt solve`."""

import json
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from rubick_opt import batch
from rubick_opt.api import method_of, solve
from rubick_opt.batch import Failed, Solved, Source
from rubick_opt.cli.common import BAD_INPUT, ObjectiveOption, PolicyOption, complain, describe, reporting_bad_input
from rubick_opt.files import replacing
from rubick_opt.reading import read_limited

_T = TypeVar("_T")


def command(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE...", help="JSON or YAML files, folders, or - for standard input."),
    ] = None,
    objective: ObjectiveOption = "jct",
    policy: PolicyOption = None,
    gap: Annotated[float | None, typer.Option(help="Work until this gap is proven, such as 0.001.")] = None,
    time_limit: Annotated[float, typer.Option(help="Seconds per instance.")] = 10.0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one decision per line, and nothing else.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write NAME.decision.json for each input.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Processes; one per core by default.")] = None,
) -> None:
    """Solve instances. A bad one is reported, the others are still solved, and the exit status is 2."""
    with reporting_bad_input():
        method_of(objective, policy, gap, time_limit)
        if not files and sys.stdin.isatty():
            raise ValueError("name an instance file or folder, or pipe an instance in")
        if out:
            out.mkdir(parents=True, exist_ok=True)
    sources, all_good = _find_sources(files or [Path("-")])
    names = batch.decision_names(sources)
    outcomes: dict[int, Solved | Failed] = {}
    solver = partial(solve, objective=objective, policy=policy, gap=gap, time_limit=time_limit)
    printed = 0
    for position, outcome in _with_progress(batch.solve_all(sources, solver, workers), len(sources)):
        outcomes[position] = outcome
        if isinstance(outcome, Failed):
            complain(outcome.message)
            all_good = False
        elif out:
            all_good &= _save(outcome, out / names[position])
        while as_json and printed in outcomes:  # in the order of the inputs
            _print_json(outcomes.pop(printed), sources[printed].name if len(sources) > 1 else None)
            printed += 1
    if not as_json:
        from rubick_opt.cli.tables import show

        show([(source.name, outcomes[position]) for position, source in enumerate(sources)])
    if not all_good:
        raise typer.Exit(BAD_INPUT)


def _find_sources(paths: Sequence[Path]) -> tuple[list[Source], bool]:
    sources, all_good = [], True
    for path in paths:
        try:
            sources += (
                batch.sources_from(read_limited(sys.stdin.buffer)) if str(path) == "-" else batch.sources_in(path)
            )
        except (ValueError, OSError) as error:
            complain(describe(error))
            all_good = False
    return sources, all_good


def _with_progress(steps: Iterable[_T], total: int) -> Iterable[_T]:
    if total < 2 or not sys.stderr.isatty():
        yield from steps
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        yield from progress.track(steps, total, description="Solving")


def _save(solved: Solved, path: Path) -> bool:
    try:
        with replacing(path) as scratch:
            scratch.write_text(solved.as_json + "\n", "utf-8")
    except OSError as error:
        complain(describe(error))
        return False
    return True


def _print_json(outcome: Solved | Failed, file: str | None) -> None:
    if isinstance(outcome, Solved):
        line = outcome.as_json if file is None else f'{{"file":{json.dumps(file)},{outcome.as_json[1:]}'
        with reporting_bad_input():
            print(line, flush=True)
