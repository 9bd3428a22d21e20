"""Plots. Each draws on the caller's axes, or on a new figure, and imports matplotlib only then."""

from rubick_opt.plots.cluster import plot_cluster
from rubick_opt.plots.completion import plot_jct, plot_utilisation
from rubick_opt.plots.report import write_report
from rubick_opt.plots.sensitivity import plot_sensitivity
from rubick_opt.plots.timeline import plot_timeline

__all__ = ["plot_cluster", "plot_jct", "plot_sensitivity", "plot_timeline", "plot_utilisation", "write_report"]
