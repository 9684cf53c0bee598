"""From results to statistics, tables and figures."""

from ptq.analysis.plots import line_style, mark_switches, panels, plot_heatmaps, plot_intervals
from ptq.analysis.statistics import Interval, mean_interval, rmsve

__all__ = [
    "Interval",
    "line_style",
    "mark_switches",
    "mean_interval",
    "panels",
    "plot_heatmaps",
    "plot_intervals",
    "rmsve",
]
