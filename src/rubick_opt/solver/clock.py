"""When a solve must stop."""

import time
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Self


@dataclass(frozen=True)
class Clock:
    deadline: float  # on time.perf_counter's scale
    cancelled: Event = field(default_factory=Event)

    def seconds_left(self) -> float:
        return 0.0 if self.cancelled.is_set() else max(0.0, self.deadline - time.perf_counter())

    def is_up(self) -> bool:
        return not self.seconds_left()

    def sooner(self, seconds: float) -> Self:
        return replace(self, deadline=self.deadline - seconds)

    def at_least(self, seconds: float) -> Self:
        return replace(self, deadline=max(self.deadline, time.perf_counter() + seconds))

    def share(self, fraction: float) -> Self:
        """A clock that is up after this fraction of the time left."""
        return replace(self, deadline=time.perf_counter() + fraction * self.seconds_left())
