"""From an instance and an objective to a placement and a proven bound. docs/solver.md describes the stages."""

from rubick_opt.solver.clock import Clock
from rubick_opt.solver.highs import in_own_thread
from rubick_opt.solver.solve import Outcome, bare_decision, decide, find_outcome, full_decision

__all__ = ["Clock", "Outcome", "bare_decision", "decide", "find_outcome", "full_decision", "in_own_thread"]
