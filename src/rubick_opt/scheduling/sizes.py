"""Learn how much work jobs have left from the sizes of those that finished.

A size is in seconds at the job's fastest plan. The estimate is the inverse of the Gittins index: the least service per
completion that some further stretch of service can expect. Serving by it gives the least mean completion time on one
server. Jobs with a time limit are judged by the part of their limits that such jobs have used.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from rubick_opt.arrays import Floats, Ints

_EDGES = 60 * (2 ** (np.arange(49) / 2) - 1)  # of the classes of size
CLASSES = len(_EDGES) - 1
_PRIOR_ENDING = 1 - 2**-0.5  # per class, if a job has as much left as it has done, plus a minute
_PRIOR_JOBS = 3.0  # what a wider belief counts for beside a narrower sample

# Parts of a time limit are counted as sizes are, with the whole limit at the end of one class.
_OF_LIMIT, _LIMIT_CLASSES = "#limit", 24
_LIMIT_SECONDS = _EDGES[_LIMIT_CLASSES]
# Until jobs show otherwise, one is as likely to end at any moment before its limit.
_PRIOR_ENDING_BY_LIMIT = np.minimum(np.diff(_EDGES) / np.maximum(_LIMIT_SECONDS - _EDGES[:-1], 1), 1)


def note_size(sizes: dict[str, list[int]], profile: str | None, seconds: float, limit_seconds: float | None) -> None:
    samples = {"": seconds, profile or "": seconds}
    if limit_seconds:
        samples[_OF_LIMIT] = min(seconds / limit_seconds, 0.999) * _LIMIT_SECONDS
    for key, size in samples.items():
        sizes[key] = counts = list(sizes.get(key) or [0] * CLASSES)  # a journal may hold the old list
        counts[int(_class_of(np.array(size)))] += 1


def seconds_left(
    sizes: Mapping[str, Sequence[int]], profiles: Sequence[str | None], done_seconds: Floats, limit_seconds: Floats
) -> Floats:
    """For each unfinished job. Those count too, as evidence of the sizes that they have outlived.

    `limit_seconds` is 0 for a job without a time limit.
    """
    rows, none_ended = {"": 0}, [0] * CLASSES
    row = np.array([rows.setdefault(key, len(rows)) if key and key in sizes else 0 for key in profiles], dtype=np.intp)
    size_class = _class_of(done_seconds)
    ended = np.array([sizes.get(key, none_ended) for key in rows], dtype=float)
    unfinished = np.bincount(row * CLASSES + size_class, minlength=ended.size).reshape(ended.shape)
    unfinished[0] = unfinished.sum(axis=0)
    overall = _ending(ended[:1], unfinished[:1], _PRIOR_ENDING)
    ending = np.vstack((overall, _ending(ended[1:], unfinished[1:], overall)))
    seconds = _service_per_completion(ending)[row, size_class]
    if (is_limited := done_seconds < limit_seconds).any():
        scale = limit_seconds[is_limited] / _LIMIT_SECONDS
        size_class = _class_of(done_seconds[is_limited] / scale)
        ended = np.array([sizes.get(_OF_LIMIT, none_ended)], dtype=float)
        ending = _ending(ended, np.bincount(size_class, minlength=CLASSES)[None], _PRIOR_ENDING_BY_LIMIT)
        by_limit = _service_per_completion(ending)[0, size_class] * scale
        seconds[is_limited] = np.minimum(by_limit, (limit_seconds - done_seconds)[is_limited])
    return seconds


def _class_of(seconds: Floats) -> Ints:
    return np.minimum(np.searchsorted(_EDGES, seconds, "right") - 1, CLASSES - 1)


def _ending(ended: Floats, unfinished: Ints, prior: Floats | float) -> Floats:
    """Per row and class, the chance that a job which enters the class ends in it."""
    entered = (ended + unfinished)[:, ::-1].cumsum(axis=1)[:, ::-1] - unfinished
    return (ended + _PRIOR_JOBS * prior) / (entered + _PRIOR_JOBS)


def _service_per_completion(ending: Floats) -> Floats:
    ending = np.clip(ending, 1e-6, 0.9)
    alive = np.cumprod(np.column_stack((np.ones(len(ending)), 1 - ending)), axis=1)
    # Summed from the far end, so that the tiny amounts of late classes survive the subtraction below.
    to_come = (alive[:, :-1] * (1 - ending / 2) * np.diff(_EDGES))[:, ::-1].cumsum(axis=1)[:, ::-1]
    to_come = np.column_stack((to_come, np.zeros(len(ending))))
    least = np.full(ending.shape, np.inf)
    for ahead in (1, 2, 3, 5, 8, 12, 16, 20, 24, 32):
        ratio = (to_come[:, :-ahead] - to_come[:, ahead:]) / (alive[:, :-ahead] - alive[:, ahead:])
        np.minimum(least[:, : ratio.shape[1]], ratio, out=least[:, : ratio.shape[1]])
    return least
