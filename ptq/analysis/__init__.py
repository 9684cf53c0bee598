"""From results to statistics, tables and figures."""

from ptq.analysis.plots import line_style, mark_switches, panels, plot_heatmaps, plot_intervals
from ptq.analysis.report import load_results, write_report
from ptq.analysis.runs import load_episodes, load_metrics
from ptq.analysis.statistics import Interval, iqm_interval, mean_interval, rmsve
from ptq.analysis.tokens import token_distances

__all__ = [
    "Interval",
    "iqm_interval",
    "line_style",
    "load_episodes",
    "load_metrics",
    "load_results",
    "mark_switches",
    "mean_interval",
    "panels",
    "plot_heatmaps",
    "plot_intervals",
    "rmsve",
    "token_distances",
    "write_report",
]
