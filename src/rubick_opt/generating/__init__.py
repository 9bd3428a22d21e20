"""More plans from the ones that a job has. Each function returns the plans that it was given, and then its own."""

from rubick_opt.generating.copies import with_copies
from rubick_opt.generating.mixed_gangs import with_mixed_gangs

__all__ = ["with_copies", "with_mixed_gangs"]
