"""From results to statistics, tables and figures."""

from ptq.analysis.aggregates import (
    aggregate_interval,
    difference_interval,
    iqm_interval,
    performance_profile,
    probability_of_improvement,
)
from ptq.analysis.memory import memory_table
from ptq.analysis.report import load_results, write_report
from ptq.analysis.runs import load_episodes, load_evaluations, load_metrics
from ptq.analysis.statistics import Interval, mean_interval, rmsve
from ptq.analysis.tokens import token_distances

__all__ = [
    "Interval",
    "aggregate_interval",
    "difference_interval",
    "iqm_interval",
    "load_episodes",
    "load_evaluations",
    "load_metrics",
    "load_results",
    "mean_interval",
    "memory_table",
    "performance_profile",
    "probability_of_improvement",
    "rmsve",
    "token_distances",
    "write_report",
]
