"""Saved or piped output of other tools, in which several commands' answers may follow each other."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec

from rubick_opt.problem.errors import InstanceError

Source = str | os.PathLike[str] | bytes | BinaryIO  # a path, the output itself, or a pipe
MOST_BYTES = 2_000_000_000  # kubectl prints about 10 kB for each pod

_T = TypeVar("_T")
_SPACE = re.compile(rb"\s*")
_BYTE = re.compile(r" \(byte (\d+)\)")


def contents(sources: Sequence[Source]) -> Iterator[tuple[str, bytes]]:
    """Each source's name, and its text in UTF-8."""
    for number, source in enumerate(sources, 1):
        if isinstance(source, str | os.PathLike):
            name = os.fspath(source)
            try:
                _check_size(Path(source).stat().st_size, name)
                with Path(source).open("rb") as stream:
                    content = stream.read(MOST_BYTES + 1)
            except OSError as error:
                raise InstanceError(f"{name}: {error.strerror}") from None
        elif isinstance(source, bytes):
            name, content = f"input {number}", source
        else:
            name, content = str(getattr(source, "name", f"input {number}")), source.read(MOST_BYTES + 1)
        _check_size(len(content), name)
        if (encoding := json.detect_encoding(content)) != "utf-8":
            content = content.decode(encoding, "replace").encode()
        if after_space(content, 0) == len(content):
            raise InstanceError(f"{name}: it is empty; did the command that wrote it fail?")
        yield name, content


def _check_size(size_bytes: int, name: str) -> None:
    if size_bytes > MOST_BYTES:
        raise InstanceError(f"{name}: larger than the limit of {MOST_BYTES:,} bytes")


def after_space(content: bytes, start: int) -> int:
    return space.end() if (space := _SPACE.match(content, start)) else start


def json_at(content: bytes, start: int, kind: type[_T]) -> tuple[_T, int]:
    """The JSON value that begins at `start`, and where the next thing begins."""
    rest: Any = memoryview(content)[start:]
    try:
        return msgspec.json.decode(rest, type=kind), len(content)
    except (msgspec.ValidationError, UnicodeDecodeError) as error:
        raise InstanceError(f"{_line(content, start)}: {error}") from None
    except msgspec.DecodeError as error:
        byte = _BYTE.search(str(error))
        end = start + int(byte[1]) - 1 if byte else len(content)
        if "trailing characters" not in str(error):
            raise InstanceError(f"{_line(content, end)}: {_BYTE.sub('', str(error))}") from None
    return msgspec.json.decode(rest[: end - start], type=kind), end


def _line(content: bytes, position: int) -> str:
    return "line " + str(content.count(b"\n", 0, position) + 1)
