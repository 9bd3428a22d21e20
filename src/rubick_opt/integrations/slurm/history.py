"""sacct's history, as a trace to replay."""

import csv
import io
import re
from collections.abc import Sequence
from typing import NamedTuple

from rubick_opt.integrations.importing.snapshot import Notes, UnsupportedError, natural
from rubick_opt.integrations.slurm.records import Record
from rubick_opt.integrations.slurm.syntax import duration_seconds, epoch_seconds, gres_list, tres_gpus, whole
from rubick_opt.integrations.slurm.tables import SACCT
from rubick_opt.problem.errors import InstanceError
from rubick_opt.reading import placed
from rubick_opt.spreadsheet import as_text

_UNFINISHED = re.compile("RUNNING|PENDING|SUSPENDED|R$|PD$|S$")


class TraceRow(NamedTuple):
    name: str
    submit_seconds: int  # since the first job's
    gpus: int
    duration_seconds: int
    tenant: str
    gpu_type: str


def read_history(records: Sequence[Record], notes: Notes) -> list[TraceRow]:
    runs: set[TraceRow] = set()  # files may overlap
    for record in records:
        name = record["jobid"] or record["jobidraw"]
        if "." not in name:  # a step of a job that has a row of its own
            with placed(record.place), notes.skipping("past jobs", name):
                runs.add(_run(name, record))
    if not runs:
        raise InstanceError(
            f"the history has no finished job with GPUs; run `{SACCT}`, and see that AccountingStorageTRES has gres/gpu"
        )
    first = min(run.submit_seconds for run in runs)
    rows: dict[str, TraceRow] = {}
    for run in sorted(runs, key=lambda run: (run.submit_seconds, natural(run.name), run)):
        name = run.name
        while name in rows:  # requeued
            name += "+"
        rows[name] = run._replace(name=name, submit_seconds=run.submit_seconds - first)
    return list(rows.values())


def _run(name: str, record: Record) -> TraceRow:
    submit, start, end = (epoch_seconds(record[column]) for column in ("submit", "start", "end"))
    if _UNFINISHED.match(record["state"].upper()) or ("end" in record.fields and end is None):
        raise UnsupportedError("that have not ended")
    if record["elapsedraw"] or record["elapsed"]:
        seconds = whole(record["elapsedraw"]) or duration_seconds(record["elapsed"])
    elif {"start", "end"} <= record.fields.keys():
        seconds = end - start if start and end else None
    else:
        raise InstanceError(f"a history needs ElapsedRaw, Elapsed, or Start and End: run `{SACCT}`")
    if submit is None or not seconds or seconds < 0:
        raise UnsupportedError("that never ran")
    older = [each for each in gres_list(record["allocgres"]) if each.name == "gpu"]
    gpus, types = tres_gpus(record["alloctres"]) or (int(sum(each.count for each in older)), [])
    if not gpus:
        raise UnsupportedError("with no GPU")
    return TraceRow(name, round(submit), gpus, round(seconds), record["account"], types[0] if len(types) == 1 else "")


def trace_csv(rows: Sequence[TraceRow]) -> str:
    """The optional columns are there only if some job has them."""
    columns = [index for index in range(len(TraceRow._fields)) if index < 4 or any(row[index] for row in rows)]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [as_text(str(row[index])) for index in columns] for row in (TraceRow._fields, *rows)
    )
    return text.getvalue()
