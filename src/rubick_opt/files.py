"""Read no more of a file than a limit allows, and write one whole or not at all."""

import io
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_PIECE_BYTES = 1 << 20


def read_up_to(stream: BinaryIO, most_bytes: int) -> bytes:
    """All of it, or enough to show that it is longer. A single read would reserve memory for the whole limit."""
    content = io.BytesIO()
    while content.tell() <= most_bytes and content.write(stream.read(_PIECE_BYTES)):
        pass
    return content.getvalue()


@contextmanager
def replacing(path: Path, suffix: str | None = None) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place if the block ends without an error."""
    if path.exists() and not (path.is_file() or path.is_dir()):  # a device or a pipe must not be replaced
        yield path
        return
    scratch = path.with_name(f".{uuid.uuid4().hex}{suffix or path.suffix}")
    try:
        try:
            yield scratch
            os.replace(scratch, path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
