"""Pictures of paths and fits. Each takes axes, or makes them, and returns them."""

from penreg.results.plots.tuning import plot_path, plot_selection

__all__ = ["plot_path", "plot_selection"]
