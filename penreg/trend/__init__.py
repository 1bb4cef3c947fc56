"""Signals: trend filtering along a line, and fused denoising on a grid or a graph."""

from penreg.trend.functions import fused_signal, trend_filter
from penreg.trend.path import SignalPath
from penreg.trend.results import FusedSignalResults, TrendResults

__all__ = ["FusedSignalResults", "SignalPath", "TrendResults", "fused_signal", "trend_filter"]
