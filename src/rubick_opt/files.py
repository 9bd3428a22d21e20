"""Write a file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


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
