"""Saved or piped output of other tools."""

import os
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from rubick_opt.problem.errors import InstanceError

Source = str | os.PathLike[str] | bytes | BinaryIO  # a path, the output itself, or a pipe
MOST_BYTES = 2_000_000_000  # kubectl prints about 10 kB for each pod


def contents(sources: Sequence[Source]) -> Iterator[tuple[str, bytes]]:
    """Each source's name and content."""
    for number, source in enumerate(sources, 1):
        if isinstance(source, str | os.PathLike):
            name = os.fspath(source)
            try:
                _check_size(os.path.getsize(name), name)
                with open(name, "rb") as stream:
                    content = stream.read(MOST_BYTES + 1)
            except OSError as error:
                raise InstanceError(f"{name}: {error.strerror}") from None
        elif isinstance(source, bytes):
            name, content = f"input {number}", source
        else:
            name, content = str(getattr(source, "name", f"input {number}")), source.read(MOST_BYTES + 1)
        _check_size(len(content), name)
        if not (content := content.removeprefix(BOM_UTF8)) or content.isspace():
            raise InstanceError(f"{name}: it is empty; did the command that wrote it fail?")
        yield name, content


def _check_size(size_bytes: int, name: str) -> None:
    if size_bytes > MOST_BYTES:
        raise InstanceError(f"{name}: larger than the limit of {MOST_BYTES:,} bytes")
