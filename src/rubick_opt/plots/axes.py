"""What the plots share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_UNITS = {"days": 86_400, "hours": 3600, "minutes": 60}


def axes_of(ax: "Axes | None") -> "Axes":
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
    return ax


def time_axis(ax: "Axes", end_seconds: float) -> int:
    """Set the x axis in a unit that suits it, and return the seconds in that unit."""
    name, unit = next(((name, unit) for name, unit in _UNITS.items() if end_seconds >= 4 * unit), ("seconds", 1))
    ax.set(xlabel=f"Time ({name})", xlim=(0, end_seconds / unit))
    return unit


def label_lines(ax: "Axes", labels: Sequence[str]) -> None:
    """Name the last lines drawn. A dollar sign in a name stays one."""
    ax.grid(alpha=0.3)
    for text in ax.legend(ax.lines[-len(labels) :], labels).get_texts():
        text.set_parse_math(False)
