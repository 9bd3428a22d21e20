"""The CSV file of measured runs."""

import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from rubick_opt.performance.calibration import Measurements, Point
from rubick_opt.performance.catalogue import Catalogue
from rubick_opt.performance.hardware import CPU, GPUS, Gpu, find_gpu
from rubick_opt.performance.models import UnknownModelError
from rubick_opt.performance.quantities import folded
from rubick_opt.performance.run_columns import GB_PER_UNIT, find_columns, is_column
from rubick_opt.performance.run_rows import FLAG_WORDS, OFFLOAD_WORDS, SHARDING_WORDS, SPEEDS, Row
from rubick_opt.performance.runs import Run
from rubick_opt.performance.shapes import ModelShape
from rubick_opt.performance.stages import layer_loads
from rubick_opt.performance.strategy import Strategy, parse_name
from rubick_opt.problem.errors import InstanceError
from rubick_opt.problem.records import build
from rubick_opt.reading import placed
from rubick_opt.spreadsheet import as_text, read_sheet

_OF_TRANSFORMERS = ("plan", "micro_batch", "tp", "pp", "sharding", "sequence_length", "tokens_per_s")
_OF_STRATEGY = ("dp", "tp", "pp", "ep", "micro_batch", "accumulation", "offload_cpus", "chunk_layers", "nodes")
_NUMERIC = (*SPEEDS, *GB_PER_UNIT, *_OF_STRATEGY, "gpus", "gpus_per_node", "global_batch", "sequence_length", "layers")
_MEMORY_SLACK = 1.1  # a full device reads 7% higher in units of 10^9 bytes
_USUAL_NODE_GPUS = 8
_USUAL_OFFLOAD_CPUS = 4
_WRITTEN = ("model", "gpu", "gpus", "sequence_length", "global_batch", *Strategy.__struct_fields__)
_WRITTEN += ("layers", "shard_only", "status", "seconds", "memory_gb")
HEADER = ",".join(_WRITTEN) + "\n"


def read_runs(
    path: str | os.PathLike[str], catalogue: Catalogue | None = None, defaults: Mapping[str, object] | None = None
) -> Measurements:
    """Read a CSV file of runs. `defaults` stand in for empty cells and absent columns. Raises InstanceError."""
    catalogue = catalogue or Catalogue(folder=Path(path).parent)
    shapes: dict[str, ModelShape] = {}
    gpus: dict[str, Gpu] = {}
    runs: dict[str, list[Run]] = defaultdict(list)
    points: dict[str, dict[str, list[Point]]] = defaultdict(lambda: defaultdict(list))
    assumed: dict[str, list[int]] = defaultdict(list)
    names: dict[object, str] = {}
    shape_of, gpu_of = cache(catalogue.shape), cache(lambda spelling: find_gpu(spelling, catalogue.gpus))
    with placed(str(path)):
        sheet = read_sheet(Path(path), is_column)
        columns, others = find_columns(sheet.header)
        if not columns.keys() & set(SPEEDS):
            raise InstanceError(f"no column gives the speed: name one of {', '.join(SPEEDS)}")
        sheet = replace(sheet, numeric=[at for name, at in columns.items() if name in _NUMERIC])
        if sheet.skipped:
            assumed["passed over, as a comment or a total"] += sheet.skipped
        given = {column: str(value) for column, value in (defaults or {}).items() if value is not None}
        for line, cells in sheet.rows:
            own = {name: cells[at] for name, at in columns.items() if cells[at]}
            row = Row(sheet, columns, given | own)
            with placed(f"line {line}"):
                status = row.status
                if status not in ("ok", "oom"):
                    assumed[f"passed over, as {status}"].append(line)
                    continue
                model = row.required("model")
                try:
                    shape = shape_of(model)
                except UnknownModelError:
                    if own.keys() & set(_OF_TRANSFORMERS) or "throughput" not in (own if status == "ok" else columns):
                        raise
                    if status == "oom":
                        assumed["passed over, as oom in a scaling curve"].append(line)
                        continue
                    model = names.setdefault(folded(model), model)
                    point = {
                        "gpus": row.required_count("gpus"),
                        "throughput": row.number("throughput"),
                    }
                    points[model][catalogue.gpu_name(row.required("gpu"))].append(build(Point, point))
                    continue
                model = names.setdefault(shape, model)  # spellings of one model share their runs
                gpu = gpu_of(parse_name(row.cells["plan"])[1] if "plan" in row.cells else row.required("gpu"))
                if "gpu" in own and gpu_of(own["gpu"]) != gpu:
                    raise InstanceError(f"gpu: {own['gpu']!r} contradicts the plan {row.cells['plan']!r}")
                shapes[model], gpus[gpu.name] = shape, gpu
                notes: list[str] = []
                runs[model].append(_run(row, shape, gpu, status == "ok", notes))
                for note in notes:
                    assumed[note].append(line)
        if not runs and not points:
            raise InstanceError("holds no measured run")
    notes = [
        f"{len(lines)} row{'s' * (len(lines) > 1)} {note} (first: line {lines[0]})" for note, lines in assumed.items()
    ]
    notes += [f"columns not used: {', '.join(others)}"] if others else []
    return Measurements(shapes, gpus, dict(runs), {model: dict(each) for model, each in points.items()}, notes)


def _run(row: Row, shape: ModelShape, gpu: Gpu, fitted: bool, notes: list[str]) -> Run:
    placement = [int(gpus) for gpus in re.findall(r"\d{1,5}", row.cells.get("placement", ""))]
    if "placement" in row.cells and not re.fullmatch(r"[1-9]\d{0,4}(\s*\+\s*[1-9]\d{0,4})*", row.cells["placement"]):
        raise InstanceError(f"placement: expected the GPUs on each node, such as 3+5, got {row.cells['placement']!r}")
    strategy = _named_strategy(row) if "plan" in row.cells else _strategy(row, placement, notes)
    stated = {"gpus": row.count("gpus"), "placement": sum(placement)}
    for column, gpus in stated.items():
        if gpus and gpus != strategy.gpus:
            raise InstanceError(f"{column}: {gpus} GPUs, but dp x tp x pp is {strategy.gpus}")
    if (batch := row.count("global_batch")) and batch != strategy.global_batch:
        raise InstanceError(f"global_batch: {batch}, but dp x micro_batch x accumulation is {strategy.global_batch}")
    if strategy.nodes > strategy.gpus:
        raise InstanceError(f"nodes: {strategy.nodes} exceed the {strategy.gpus} GPUs")
    if placement and len(placement) != strategy.nodes:
        raise InstanceError(f"placement: {len(placement)} nodes, but the run has {strategy.nodes}")
    fullest = max(placement, default=-(-strategy.gpus // strategy.nodes))
    if (node_gpus := row.count("gpus_per_node")) and fullest > node_gpus:
        raise InstanceError(f"gpus_per_node: {node_gpus}, but the run has {fullest} GPUs on one node")
    if (shape.experts or 1) % strategy.ep or strategy.dp * strategy.tp % strategy.ep:
        raise InstanceError(f"ep: {strategy.ep} does not divide both the {shape.experts} experts and dp x tp")
    sequence = row.count("sequence_length")
    if sequence is None:
        sequence = shape.sequence_length
        notes.append(f"taken to have a sequence length of {sequence}")
    fewest = min(placement, default=strategy.gpus // strategy.nodes)
    layers = row.count("layers")
    sizes = [size * unit for column, unit in GB_PER_UNIT.items() if fitted and (size := row.number(column))]
    fields = {
        "gpu": gpu.name,
        "strategy": strategy,
        "sequence_length": sequence,
        "seconds": _seconds(row, strategy, sequence) if fitted else None,
        "memory_gb": sizes[0] if sizes else None,
        "fewest_node_gpus": fewest if fewest * strategy.nodes < strategy.gpus else None,
        "layers": None if layers == shape.layers else layers,
        "shard_only": row.word("shard_only", FLAG_WORDS, False) and strategy.gpus > 1,
    }
    run = build(Run, fields)
    _check_possible(run, shape.cut_to(run.layers), gpu)
    return run


def _check_possible(run: Run, shape: ModelShape, gpu: Gpu) -> None:
    """A slip of units would become the fastest plan of all. 8-bit arithmetic can double the datasheet's rate."""
    flops = 3 * layer_loads(shape, run.sequence_length).sum() * run.strategy.global_batch * run.sequence_length
    if run.seconds and gpu != CPU and (tflops := flops / 1e12 / run.strategy.gpus / run.seconds) > 2 * gpu.tflops:
        raise InstanceError(
            f"an iteration of {run.seconds:g} s takes {tflops:,.0f} TFLOPS a GPU, but {gpu.name} has {gpu.tflops:g}: "
            "check the units, the batch and the sequence length"
        )
    if run.memory_gb and gpu != CPU and (least_gb := run.memory_gb / _MEMORY_SLACK) > gpu.memory_gb:
        family = re.sub(r"-\d+GB$", "", gpu.name) + "-"
        larger = [name for name, other in GPUS.items() if name.startswith(family) and other.memory_gb >= least_gb]
        hint = f"is the GPU {larger[0]}?" if larger else "is the column memory_mb or memory_bytes, or a sum over GPUs?"
        raise InstanceError(f"a peak of {run.memory_gb:g} GB, but {gpu.name} has {gpu.memory_gb:g} GB: {hint}")


def _named_strategy(row: Row) -> Strategy:
    """The plan's, which the row's other cells may repeat but not contradict."""
    s = parse_name(row.cells["plan"])[0]
    offloads = s.offload_cpus > 0
    agrees = {column: row.count(column) in (None, getattr(s, column)) for column in _OF_STRATEGY}
    agrees |= {
        "sharding": row.word("sharding", SHARDING_WORDS, s.sharding) == s.sharding or (s.dp == 1 and not offloads),
        "checkpointing": row.word("checkpointing", FLAG_WORDS, s.checkpointing) == s.checkpointing,
        "offload": row.word("offload", OFFLOAD_WORDS, offloads) == offloads,
        "across_racks": row.word("across_racks", FLAG_WORDS, s.across_racks) == s.across_racks or s.nodes == 1,
    }
    for column, holds in agrees.items():
        if not holds:
            raise InstanceError(f"{column}: {row.cells[column]!r} contradicts the plan {row.cells['plan']!r}")
    return s


def _strategy(row: Row, placement: list[int], notes: list[str]) -> Strategy:
    """Whichever of the degrees and batch sizes are absent follow from the others."""
    tp, pp, nodes, node_gpus = (
        row.count("tp") or 1,
        row.count("pp") or 1,
        row.count("nodes"),
        row.count("gpus_per_node"),
    )
    gpus = row.count("gpus") or sum(placement) or (nodes or 0) * (node_gpus or 0)
    dp = row.count("dp") or max((gpus or row.required_count("gpus")) // (tp * pp), 1)
    batch, micro_batch, accumulation = (row.count(name) for name in ("global_batch", "micro_batch", "accumulation"))
    if not (batch or micro_batch):
        raise InstanceError("needs global_batch or micro_batch")
    if not (micro_batch or accumulation):
        notes.append("taken to have no gradient accumulation")
    micro_batch = micro_batch or max((batch or 1) // (dp * (accumulation or 1)), 1)
    nodes = nodes or len(placement) or -(-dp * tp * pp // (node_gpus or _USUAL_NODE_GPUS))
    if nodes > 1 and not row.cells.keys() & {"nodes", "placement", "gpus_per_node"}:
        notes.append(f"taken to have {_USUAL_NODE_GPUS} GPUs a node")
    cpus = row.count("offload_cpus") or 0
    if not row.word("offload", OFFLOAD_WORDS, cpus > 0):
        cpus = 0
    elif not cpus:
        cpus = _USUAL_OFFLOAD_CPUS
        notes.append(f"taken to offload to {cpus} CPUs a GPU")
    sharding = row.word("sharding", SHARDING_WORDS, "zero2" if cpus else "none")
    if cpus and sharding == "none":
        raise InstanceError("sharding: offload needs a ZeRO stage")
    fields: dict[str, Any] = {
        "dp": dp,
        "tp": tp,
        "pp": pp,
        "ep": row.count("ep") or 1,
        "micro_batch": micro_batch,
        "accumulation": accumulation or max((batch or 1) // (dp * micro_batch), 1),
        "sharding": sharding if dp > 1 or cpus else "none",
        "checkpointing": row.word("checkpointing", FLAG_WORDS, False),
        "offload_cpus": cpus,
        "chunk_layers": row.count("chunk_layers") or 0,
        "nodes": nodes,
        "across_racks": row.word("across_racks", FLAG_WORDS, False) and nodes > 1,
    }
    return build(Strategy, fields)


def _seconds(row: Row, strategy: Strategy, sequence: int) -> float:
    column = next(column for column in SPEEDS if column in row.cells)
    value, tokens = row.number(column) or 0.0, strategy.global_batch * sequence
    done = {"throughput": strategy.global_batch, "tokens_per_s": tokens, "tokens_per_s_per_gpu": tokens / strategy.gpus}
    return done[column] / value if column in done else value / 1000 if column == "milliseconds" else value


def format_runs(model: str, runs: Iterable[Run], measured: bool = True) -> str:
    """Rows under HEADER. Unless `measured`, their results are left blank, for someone to fill in."""
    text = io.StringIO()
    writer = csv.DictWriter(text, _WRITTEN, extrasaction="ignore", lineterminator="\n")
    for run in runs:
        cells = msgspec.structs.asdict(run) | msgspec.structs.asdict(run.strategy)
        cells |= {"model": as_text(model), "gpu": as_text(run.gpu), "gpus": run.strategy.gpus}
        cells |= {"global_batch": run.strategy.global_batch, "status": ("ok" if run.seconds else "oom") * measured}
        cells |= {name: f"{cells[name]:.6f}" for name in ("seconds", "memory_gb") if cells[name]}
        writer.writerow({name: str(cell).lower() if isinstance(cell, bool) else cell for name, cell in cells.items()})
    return text.getvalue()
