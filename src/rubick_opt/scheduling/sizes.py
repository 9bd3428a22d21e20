"""Learn how much work jobs have left from the sizes of those that finished.

A size is in seconds at the job's fastest plan. The estimate is the inverse of the Gittins index: the least service per
completion that some further stretch of service can expect. Serving by it gives the least mean completion time on one
server.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from rubick_opt.arrays import Floats

_EDGES = 60 * (2 ** (np.arange(49) / 2) - 1)  # of the classes of size
CLASSES = len(_EDGES) - 1
_PRIOR_ENDING = 1 - 2**-0.5  # per class, if a job has as much left as it has done, plus a minute
_PRIOR_JOBS = 3.0  # what a wider belief counts for beside a narrower sample


def note_size(sizes: dict[str, list[int]], profile: str | None, seconds: float) -> None:
    for key in ("", profile) if profile else ("",):
        sizes[key] = counts = list(sizes.get(key) or [0] * CLASSES)  # a journal may hold the old list
        counts[min(int(2 * math.log2(1 + seconds / 60)), CLASSES - 1)] += 1


def seconds_left(sizes: Mapping[str, Sequence[int]], profiles: Sequence[str | None], done_seconds: Floats) -> Floats:
    """For each unfinished job. Those count too, as evidence of the sizes that they have outlived."""
    rows = {"": 0}
    row = np.array([rows.setdefault(key, len(rows)) if key and key in sizes else 0 for key in profiles], dtype=np.intp)
    size_class = np.minimum(np.searchsorted(_EDGES, done_seconds, "right") - 1, CLASSES - 1)
    ended = np.array([sizes[key] for key in rows], dtype=float)
    unfinished = np.bincount(row * CLASSES + size_class, minlength=ended.size).reshape(ended.shape)
    unfinished[0] = unfinished.sum(axis=0)
    entered = (ended + unfinished)[:, ::-1].cumsum(axis=1)[:, ::-1] - unfinished
    ending = (ended[0] + _PRIOR_JOBS * _PRIOR_ENDING) / (entered[0] + _PRIOR_JOBS)
    ending = np.vstack((ending, (ended[1:] + _PRIOR_JOBS * ending) / (entered[1:] + _PRIOR_JOBS)))
    return _service_per_completion(ending)[row, size_class]


def _service_per_completion(ending: Floats) -> Floats:
    """`ending` is, per row and class, the chance that a job which enters the class ends in it."""
    ending = np.clip(ending, 1e-3, 0.5)
    alive = np.cumprod(np.column_stack((np.ones(len(ending)), 1 - ending)), axis=1)
    service = np.column_stack((np.zeros(len(ending)), (alive[:, :-1] * (1 - ending / 2) * np.diff(_EDGES)).cumsum(1)))
    least = np.full(ending.shape, np.inf)
    for ahead in (1, 2, 3, 5, 8, 12, 20):
        ratio = (service[:, ahead:] - service[:, :-ahead]) / (alive[:, :-ahead] - alive[:, ahead:])
        np.minimum(least[:, : ratio.shape[1]], ratio, out=least[:, : ratio.shape[1]])
    return least
