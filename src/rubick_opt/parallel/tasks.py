"""A piece of work that can be done anywhere."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rubick_opt.parallel.own_files import watching


@dataclass(frozen=True)
class Failed:
    """In place of a result. The message names the input and the cause."""

    message: str


class Lost(Failed):
    """Through no fault of the input, so that the same run may yet be completed."""


class Fleeting(bytes):
    """A result that is not to be kept, since it depends on files that its task does not hold."""


@dataclass(frozen=True)
class Task:
    """`call` returns JSON. It is a partial whose arguments hold all that the result depends on: no file is read."""

    name: str
    call: Callable[[], bytes | Failed]

    def run(self, expected_library: str | None = None) -> bytes | Failed:
        if expected_library and expected_library != library_digest():
            return Lost(f"{self.name}: the worker has another version of rubick_opt; install the same one on all")
        try:
            with watching() as watch:
                outcome = self.call()
            return Fleeting(outcome) if isinstance(outcome, bytes) and watch.saw_others() else outcome
        except UnicodeEncodeError as error:
            return Failed(f"{self.name}: {error.object!r} is not valid Unicode text")
        except ValueError as error:
            return Failed(f"{self.name}: {error}")
        except (Exception, SystemExit) as error:
            return Failed(f"{self.name}: rubick_opt, or a function of your own, failed on it: {error!r}")


@cache
def library_digest() -> str:
    """It covers the source too, since a clone changes while its version number stands."""
    from importlib.metadata import version

    digest = hashlib.sha256(version("rubick-opt").encode())
    for file in sorted(map(str, Path(__file__).parents[1].rglob("[!.]*.py"))):
        digest.update(Path(file).read_bytes())
    return digest.hexdigest()
