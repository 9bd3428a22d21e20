"""Independent tasks on any executor, so that no bad task, lost worker or interruption costs a finished result."""

from rubick_opt.parallel.executors import ExecutorLike, is_local
from rubick_opt.parallel.running import run_all
from rubick_opt.parallel.tasks import Failed, Lost, Task

__all__ = ["ExecutorLike", "Failed", "Lost", "Task", "is_local", "run_all"]
