"""What the commands share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from rubick_opt.objectives.catalogue import OBJECTIVES
from rubick_opt.policies.catalogue import POLICIES

BAD_INPUT = 2

ObjectiveOption = Annotated[str, typer.Option(metavar="NAME", help=f"{', '.join(OBJECTIVES)} or file.py:function.")]
PolicyOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help=f"In place of the optimiser: {', '.join(POLICIES)} or file.py:function."),
]


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer the terminal, and any that it cannot show."""
    plain = text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return plain.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)


def describe(error: Exception) -> str:
    return f"{error.filename or 'the output'}: {error.strerror}" if isinstance(error, OSError) else str(error)


def complain(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)


@contextmanager
def reporting_bad_input() -> Iterator[None]:
    """End with one message and exit status 2."""
    try:
        yield
    except (ValueError, OSError) as error:
        complain(describe(error))
        raise typer.Exit(BAD_INPUT) from None
