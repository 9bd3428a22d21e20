"""A user's `file.py:function` travels with its text, since a worker may not share the client's disk."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Generic, TypeVar

_T = TypeVar("_T")


@dataclass(frozen=True)
class Portable(Generic[_T]):
    """An objective or a policy, however it was given."""

    given: _T
    text: bytes | None = None

    @contextmanager
    def here(self) -> Iterator[_T | str]:
        """What stands for it on this machine: itself, unless the file is missing or different here."""
        file, _, function = str(self.given).rpartition(":")
        if self.text is None or (os.path.isfile(file) and Path(file).read_bytes() == self.text):
            yield self.given
            return
        with TemporaryDirectory() as folder:
            copy = Path(folder, Path(file).name)
            copy.write_bytes(self.text)
            yield f"{copy}:{function}"


def portable(given: _T) -> Portable[_T]:
    file = given.rpartition(":")[0] if isinstance(given, str) else ""
    return Portable(given, Path(file).read_bytes() if file else None)
