"""The plots of fitted results. matplotlib is imported when the first one is drawn."""

from catglm.plots.mixin import Plots

__all__ = ["Plots"]
