"""Solve many instances in parallel, so that no bad one costs the others."""

import json
import multiprocessing
import os
import re
import signal
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from rubick_opt.loading import load, parse
from rubick_opt.problem.decision import Decision
from rubick_opt.problem.errors import InstanceError
from rubick_opt.problem.instance import Instance

DECISION_SUFFIX = ".decision.json"
_OWN_OUTPUT = (DECISION_SUFFIX, ".calibration.json")
_INSTANCE_SUFFIXES = (".json", ".yaml", ".yml")

Solver = Callable[[Instance], Decision]


@dataclass(frozen=True)
class Source:
    name: str
    content: bytes | None = None  # None for the file of that name


@dataclass(frozen=True)
class Solved:
    decision: Decision
    as_json: str
    disturbed_jobs: int  # running jobs that are moved, reconfigured or preempted
    disturbed_gpus: float  # what those jobs held


@dataclass(frozen=True)
class Failed:
    message: str


def sources_in(path: Path) -> list[Source]:
    """A file, or the instance files directly in a folder."""
    if not path.is_dir():
        return [Source(str(path))]
    found = [
        Source(str(file))
        for file in sorted(path.iterdir())
        if file.suffix.lower() in _INSTANCE_SUFFIXES
        and not (file.name.startswith(".") or file.name.endswith(_OWN_OUTPUT) or file.is_dir())
    ]
    if not found:
        raise InstanceError(f"{path}: this folder holds no .json, .yaml or .yml instance")
    return found


def sources_from(content: bytes) -> list[Source]:
    """What came on standard input: one instance, or a JSON instance on each line."""
    lines = [(number, line) for number, line in enumerate(content.splitlines(), 1) if line.strip()]
    if len(lines) > 1 and lines[0][1].rstrip().endswith(b"}") and lines[1][1].startswith(b"{"):
        return [Source(f"stdin-{number}.json", line) for number, line in lines]
    return [Source("stdin", content)]


def decision_names(sources: Sequence[Source]) -> list[str]:
    """A file name for each decision: its source's stem, or where stems clash, its whole path."""
    stems = [Path(source.name).stem for source in sources]
    clashes = Counter(stem.casefold() for stem in stems)
    names: list[str] = []
    taken: set[str] = set()
    for source, stem in zip(sources, stems):
        name = stem if clashes[stem.casefold()] == 1 else re.sub(r"[\\/:]+", "-", source.name).lstrip("-.")[-200:]
        while name.casefold() in taken:
            name += f"-{len(names)}"
        taken.add(name.casefold())
        names.append(name + DECISION_SUFFIX)
    return names


def solve_all(sources: Sequence[Source], solver: Solver, workers: int | None) -> Iterator[tuple[int, Solved | Failed]]:
    """Yield each source's position and outcome as it finishes."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(workers or cores, len(sources))
    if workers <= 1:
        yield from enumerate(_solve_one(source, solver) for source in sources)
        return
    pending = dict(enumerate(sources))
    yield from _in_processes(pending, solver, workers)
    # A process that dies, as when it runs out of memory, takes its pool along. One at a time, the culprit shows.
    while pending:
        yield from _in_processes(pending, solver, 1)
        if pending:
            culprit = min(pending)
            yield culprit, Failed(f"{pending.pop(culprit).name}: its process died, perhaps for lack of memory")


def _in_processes(pending: dict[int, Source], solver: Solver, workers: int) -> Iterator[tuple[int, Solved | Failed]]:
    """Remove from `pending` whatever finishes."""
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, context, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN))
    try:
        futures = {pool.submit(_solve_one, source, solver): position for position, source in pending.items()}
        for future in as_completed(futures):
            if not isinstance(future.exception(), BrokenExecutor):
                del pending[futures[future]]
                yield futures.pop(future), future.result()
    except BrokenExecutor:
        pass
    finally:
        pool.shutdown(wait=not pending, cancel_futures=True)


def _solve_one(source: Source, solver: Solver) -> Solved | Failed:
    try:
        instance = load(source.name) if source.content is None else parse(source.content, source.name)
        decision = solver(instance)
        as_json = json.dumps(decision.to_dict(), separators=(",", ":"), default=str)
    except InstanceError as error:
        return Failed(str(error))
    except UnicodeEncodeError as error:
        return Failed(f"{source.name}: {error.object!r} is not valid Unicode text")
    except Exception as error:
        return Failed(f"{source.name}: rubick_opt itself failed on this instance: {error!r}")
    kept = {entry.job for entry in decision.assignments if entry.action == "keep"}
    disturbed = [(job, job.running.plan) for job in instance.jobs if job.running and job.name not in kept]
    gpus = sum(plan.gpus for job, name in disturbed for plan in instance.plans_of(job) if plan.name == name)
    return Solved(decision, as_json, len(disturbed), gpus)
