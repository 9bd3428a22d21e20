"""Slurm's outputs in, and arguments for sbatch out."""

from rubick_opt.integrations.slurm.cluster import History, import_slurm, import_slurm_history
from rubick_opt.integrations.slurm.history import TraceRow, trace_csv
from rubick_opt.integrations.slurm.sbatch import pin_commands, sbatch_arguments, stop_command

__all__ = [
    "History",
    "TraceRow",
    "import_slurm",
    "import_slurm_history",
    "pin_commands",
    "sbatch_arguments",
    "stop_command",
    "trace_csv",
]
