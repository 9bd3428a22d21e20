"""What each way of running a job is worth."""

from rubick_opt.objectives.offers import Offers

__all__ = ["Offers"]
