"""Read no more of a file than a limit allows, and write one whole or not at all."""

import io
import os
import shutil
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
    """Yield a scratch path beside `path`, which takes its place and permissions if the block ends without an error."""
    if path.exists() and not (path.is_file() or path.is_dir()):  # a device or a pipe must not be replaced
        yield path
        return
    target = Path(os.path.realpath(path))  # a link stays a link
    scratch = target.parent.joinpath(f".{uuid.uuid4().hex}{suffix or path.suffix}")
    try:
        try:
            if existed := target.is_file():
                scratch.touch(0o600)
            yield scratch
            if existed:
                shutil.copymode(target, scratch)
            os.replace(scratch, target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
