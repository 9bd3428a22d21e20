"""What `plan`, `calibrate` and `profile` share. They import the performance model only when they run."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rubick_opt.cli.common import printable

if TYPE_CHECKING:
    from rubick_opt.performance.catalogue import Catalogue

ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="A name such as llama-2-7b, or a config.json.")]
CatalogueOption = Annotated[
    Path | None,
    typer.Option("--catalogue", metavar="FILE", help="Your own models and gpu_catalogue, as an instance has them."),
]


def catalogue_at(path: Path | None, folder: Path = Path()) -> "Catalogue":
    from dataclasses import replace

    from rubick_opt.performance.catalogue import Catalogue, load_catalogue

    return replace(load_catalogue(path) if path else Catalogue(), folder=folder)


def note(message: str) -> None:
    print(f"note: {printable(message)}", file=sys.stderr)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Never wrapped or cut, so that a plan's name can be copied."""
    table = [header, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table)]
    for row in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())
