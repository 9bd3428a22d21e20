"""Plan many slots ahead, where all jobs and their sizes are known: Hadar's time-indexed program."""

from rubick_opt.horizon.planning import plan_horizon
from rubick_opt.horizon.schedule import Booking, Schedule

__all__ = ["Booking", "Schedule", "plan_horizon"]
