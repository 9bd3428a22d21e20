"""`rubick-opt schema`."""

import json
from enum import StrEnum
from typing import Annotated

import msgspec
import typer

from rubick_opt.problem.decision import Decision
from rubick_opt.problem.instance import Instance


class Format(StrEnum):
    instance = "instance"
    decision = "decision"


def command(of: Annotated[Format, typer.Argument()] = Format.instance) -> None:
    """Print the JSON Schema of instance or decision files."""
    schema = msgspec.json.schema(Instance if of == Format.instance else Decision)
    print(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema, indent=2))
