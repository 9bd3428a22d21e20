"""A Scheduler whose state can be rebuilt from lines of JSON: a snapshot, and then a record of each change."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from rubick_opt.problem.errors import InstanceError
from rubick_opt.scheduling.scheduler import Scheduler
from rubick_opt.scheduling.state import decode
from rubick_opt.serving import patches
from rubick_opt.serving.requests import CHANGES

ClockOwner = Literal["caller", "server"]


class _Clock(Struct, tag="clock"):
    owner: ClockOwner


class _Event(Struct, tag="event"):
    op: str
    seconds: float
    arguments: dict[str, Any]


class _Effect(Struct, tag="effect"):
    patch: patches.Patch


_RECORDS = msgspec.json.Decoder(_Clock | _Event | _Effect)


class JournalledScheduler(Scheduler):
    """Its clock stands at `seconds`."""

    def __init__(self, cluster: Any, folder: Path, seconds: float, **options: Any) -> None:
        self.seconds = seconds
        self.clock_owner: ClockOwner | None = None
        super().__init__({"nodes": [], "jobs": []}, clock=lambda: self.seconds, **options)
        self._sync(cluster, None, folder)

    @property
    def changed_seconds(self) -> float:
        """The time of the latest change."""
        return self._state.now_seconds

    def rewind(self, seconds: float) -> None:
        """A request that changed nothing must not move the time either."""
        self._state.now_seconds = seconds

    def change(self, op: str, arguments: Mapping[str, Any]) -> tuple[Any, bytes | None]:
        """The operation's result, and its record unless there is nothing to keep."""
        seconds = self._now().now_seconds
        if self._can_replay(op, arguments):
            result = self._call(op, arguments)
            return result, None if result == [] else msgspec.json.encode(_Event(op, seconds, dict(arguments)))
        before = patches.remember(self._state) | {"now_seconds": None}
        result = self._call(op, arguments)
        return result, msgspec.json.encode(_Effect(patches.patch_since(before, self._state)))

    def snapshot(self) -> list[bytes]:
        return [self.to_json(), *([msgspec.json.encode(_Clock(self.clock_owner))] if self.clock_owner else [])]

    def rebuild(self, lines: Sequence[bytes]) -> None:
        """Take the state from these lines. The options stay this scheduler's own."""
        options, number, self.clock_owner = self._state.options, 1, None
        try:
            self._begin(decode(msgspec.json.decode(lines[0])), self._method, self._clock)
            for number, line in enumerate(lines[1:], 2):  # noqa: B007 (it names the place of an error)
                self._replay(_RECORDS.decode(line))
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            cause = error if isinstance(error, InstanceError) else f"not a Scheduler's state, or damaged: {error}"
            raise InstanceError(f"line {number}: {cause}") from None
        self._believe()
        if options != self._state.options:
            if options.policy != self._state.options.policy:
                self._state.policy_state = {}
            self._state.options = options
            self._changed()

    def _can_replay(self, op: str, arguments: Mapping[str, Any]) -> bool:
        """A round may end by the clock, and a snapshot or a job that names a model may refer to files."""
        if op == "decide":
            return self.due_seconds is None or self.due_seconds > self._state.now_seconds
        return op != "sync" and not any("model" in job for job in arguments.get("jobs", ()))

    def _replay(self, record: _Clock | _Event | _Effect) -> None:
        if isinstance(record, _Clock):
            self.clock_owner = record.owner
        elif isinstance(record, _Effect):
            patches.apply(record.patch, self._state)
        elif record.op in CHANGES:
            self.seconds = record.seconds
            self._call(record.op, record.arguments)
        else:
            raise LookupError(record.op)

    def _call(self, op: str, arguments: Mapping[str, Any]) -> Any:
        if op == "submit":
            return self.submit(*arguments["jobs"])
        if op == "update":
            if taken := sorted(arguments["fields"].keys() & {"self", "job"}):
                raise InstanceError(f"fields.{taken[0]}: unknown field")
            return self.update(arguments["job"], **arguments["fields"])
        return getattr(self, op)(**arguments)
