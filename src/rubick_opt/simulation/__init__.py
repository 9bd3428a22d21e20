"""Replay traces through the Scheduler, and compare who does best."""

from rubick_opt.simulation.results import JobResult, Result, Settings, Stint, Summary
from rubick_opt.simulation.trace import Trace

__all__ = ["JobResult", "Result", "Settings", "Stint", "Summary", "Trace"]
