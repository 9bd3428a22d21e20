"""Lines on disk that only one process may write, and that a kill or a power cut leaves whole."""

import fcntl
import os
import stat
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path

from rubick_opt.files import replacing
from rubick_opt.problem.errors import InstanceError


class StateFile:
    """The lock is on the file itself, so it holds under any name, and ends with the process."""

    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), Path(os.path.realpath(path))
        while True:
            self._file = FileIO(path, "a+")
            try:
                if not stat.S_ISREG(os.fstat(self._file.fileno()).st_mode):
                    raise InstanceError(f"{path}: the state needs a regular file")
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InstanceError(f"{path}: another server is using this state file") from None
            if os.path.samestat(os.fstat(self._file.fileno()), self._path.stat()):
                return
            self._file.close()  # its owner replaced it just then

    def read(self) -> list[bytes]:
        """Without a last line that was cut short, which nobody was told of. The first is never written in place."""
        self._file.seek(0)
        first, *later = self._file.readall().split(b"\n")
        unended = later.pop() if later else b""
        if later and not unended and b"\0" in later[-1]:  # a power cut may leave its end and lose its middle
            later.pop()
        return [first, *later] if first or later or unended else []

    def append(self, line: bytes) -> None:
        size = self._file.seek(0, os.SEEK_END)
        try:
            _write(self._file, [line])
        except OSError:
            with suppress(OSError):
                self._file.truncate(size)
            raise

    def rewrite(self, lines: Sequence[bytes]) -> None:
        with ExitStack() as on_error:
            with replacing(self._path) as scratch:
                file = on_error.enter_context(FileIO(scratch, "a"))
                fcntl.flock(file, fcntl.LOCK_EX)
                _write(file, lines)
            on_error.pop_all()
        self._file.close()
        self._file = file
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _write(file: FileIO, lines: Sequence[bytes]) -> None:
    left = memoryview(b"\n".join([*lines, b""]))
    while left:
        left = left[file.write(left) :]
    os.fsync(file.fileno())
