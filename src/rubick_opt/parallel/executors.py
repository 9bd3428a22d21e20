"""Local processes and Dask clusters."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager

# Your own, a number of local processes, the address of a Dask scheduler, or None for a process per core.
ExecutorLike = Executor | int | str | None

_CONNECT_SECONDS = 10


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_local(executor: ExecutorLike) -> bool:
    return not isinstance(executor, str | Executor)


@contextmanager
def local_processes(count: int) -> Iterator[Executor]:
    # A fork starts with everything imported, but is safe only where no other thread can be holding a lock.
    method = "fork" if sys.platform == "linux" and threading.active_count() == 1 else "spawn"
    pool = ProcessPoolExecutor(count, multiprocessing.get_context(method), initializer=_follow_parent)
    try:
        yield pool
    except BaseException:
        for process in list(pool._processes.values()):  # noqa: SLF001 (it is kill_workers() from Python 3.14 on)
            process.kill()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it however it ends."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)  # what a user's own function prints must not mix with the results
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def dask_cluster(address: str) -> Iterator[Executor]:
    """Dask itself gives a lost worker's tasks to the others."""
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("a Dask cluster needs the extra: pip install 'rubick-opt[dask]'") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"no Dask scheduler answers at {address!r}: {error}") from None
    with client:
        yield client.get_executor(pure=False)


def has_hung_up(executor: Executor) -> bool:
    """A Dask client that gives up on its scheduler leaves the futures from its last seconds pending for ever."""
    return getattr(getattr(executor, "_client", None), "status", None) == "closed"
