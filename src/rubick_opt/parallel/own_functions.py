"""A user's `file.py:function` travels with its text, since a worker may not share the client's disk."""

import hashlib
import os
import site
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")
_opened: ContextVar[list[object] | None] = ContextVar("opened", default=None)


@dataclass(frozen=True)
class Portable(Generic[_T]):
    """An objective or a policy, however it was given."""

    given: _T
    text: bytes | None = None
    relies_on: bytes = b""  # a digest of the user's modules, and of the files that it reads as it loads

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


def portable(given: _T, find: Callable[[Any], object]) -> Portable[_T]:
    """`find` loads it, and raises ValueError if it cannot."""
    if given is None:
        return Portable(given)
    if not (isinstance(given, str) and ":" in given):
        find(given)
        return Portable(given)
    _watch_files()
    opened: list[object] = []
    watching = _opened.set(opened)
    try:
        find(given)
    finally:
        _opened.reset(watching)
    modules = [
        vars(module).get("__file__") for name, module in list(sys.modules.items()) if module and name[:2] != "__"
    ]
    return Portable(given, Path(given.rpartition(":")[0]).read_bytes(), _digest_of_own([*opened, *modules]))


@cache
def _watch_files() -> None:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (opened := _opened.get()) is not None and not arguments[2] & os.O_WRONLY:
            opened.append(arguments[0])

    sys.addaudithook(note)


def _digest_of_own(files: Iterable[object]) -> bytes:
    installed = os.path.dirname(os.__file__), *site.getsitepackages(), str(Path(__file__).parents[1]), "/proc", "/sys"
    digest = hashlib.sha256()
    for file in sorted({os.path.abspath(file) for file in files if isinstance(file, str | os.PathLike)}):
        if os.path.isfile(file) and not file.endswith(".pyc") and not any(map(Path(file).is_relative_to, installed)):
            with open(file, "rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.digest()
