"""Plots. Each draws on the caller's axes, or on a new figure, and imports matplotlib only then."""

from rubick_opt.plots.sensitivity import plot_sensitivity

__all__ = ["plot_sensitivity"]
