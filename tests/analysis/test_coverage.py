"""Every default interval covers the truth as often as it says, by seeded simulation."""

import numpy as np
import pytest
from scipy import stats

import ptq
from ptq.analysis import student

TRIALS = 4000  # The standard error of a coverage is 0.35%.


def coverage(interval, truth=0.0):
    return np.mean((interval.low <= truth) & (truth <= interval.high))


@pytest.mark.parametrize("statistic", ["mean", "iqm", "median"])
@pytest.mark.parametrize("tasks", [1, 3])
@pytest.mark.parametrize("seeds", [3, 4, 5, 8, 20])
def test_figures_and_differences(seeds, tasks, statistic):
    rng = np.random.default_rng(seeds)
    ours, theirs, shared = rng.normal(size=(3, seeds, tasks, TRIALS))
    intervals = [
        student.aggregate(ours, statistic, 0.95),
        student.difference(ours, 3 * theirs, statistic, 0.95, paired=False),
        student.difference(ours + shared, theirs + shared, statistic, 0.95, paired=True),
    ]
    for interval in intervals:
        assert coverage(interval) > 0.935
    if statistic != "median":  # Its order statistics are coarse.
        assert coverage(intervals[0]) < 0.975


@pytest.mark.parametrize("seeds", [3, 5])
def test_the_public_defaults_cover_and_the_bootstrap_does_not(seeds):
    samples = np.random.default_rng(0).normal(size=(seeds, TRIALS))
    assert coverage(ptq.analysis.iqm_interval(samples)) > 0.935
    assert coverage(ptq.analysis.iqm_interval(samples, resamples=500, method="bootstrap")) < 0.92


@pytest.mark.parametrize("seeds", [3, 5])
def test_chances_and_profiles(seeds):
    pairs = np.random.default_rng(0).normal(size=(300, 2, seeds))
    chances = [ptq.analysis.probability_of_improvement(*pair) for pair in pairs]
    assert np.mean([coverage(chance, 0.5) for chance in chances]) > 0.935
    profiles = [ptq.analysis.performance_profile(ours, 0.0) for ours, _ in pairs]
    assert np.mean([coverage(profile, 0.5) for profile in profiles]) > 0.935


def test_differences_are_scipys():
    ours, theirs = np.random.default_rng(1).normal(size=(2, 8))
    yuens = stats.ttest_ind(ours, theirs, equal_var=False, trim=0.25)
    for options, expected, widening in [
        ({"statistic": "mean", "paired": True}, stats.ttest_rel(ours, theirs), 1),
        ({"statistic": "mean"}, stats.ttest_ind(ours, theirs, equal_var=False), 1),
        ({"statistic": "iqm"}, yuens, np.sqrt(1 + 1 / 3)),
    ]:
        interval = ptq.analysis.difference_interval(ours, theirs, **options)
        low, high = expected.confidence_interval()
        assert interval.mean == pytest.approx((low + high) / 2)
        assert interval.high - interval.low == pytest.approx(widening * (high - low))


def test_ragged_scores_and_unknown_methods_are_refused():
    with pytest.raises(ptq.ConfigError, match="rows of equal length"):
        ptq.analysis.aggregate_interval([[1, 2], [3]])
    with pytest.raises(ptq.ConfigError, match="student or bootstrap"):
        ptq.analysis.iqm_interval([1, 2], method="bca")
