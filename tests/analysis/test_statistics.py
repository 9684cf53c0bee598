import numpy as np
import pytest
import scipy.stats

import ptq
from ptq.analysis import comparison, mean_interval, rmsve


def test_an_interval_by_hand():
    half = 2.920 / np.sqrt(3)  # Student's t at 95% with two degrees of freedom.
    assert tuple(mean_interval([1, 2, 3])) == pytest.approx((2, 2 - half, 2 + half), abs=1e-3)


def test_intervals_cover_as_often_as_they_claim():
    interval = mean_interval(np.random.default_rng(0).normal(size=(20_000, 4)), axis=1)
    assert np.mean((interval.low < 0) & (interval.high > 0)) == pytest.approx(0.9, abs=0.01)


def test_one_seed_gives_no_interval():
    assert mean_interval([5.0]).to_json() == {"mean": 5, "low": None, "high": None}


def test_rmsve_by_hand():
    assert rmsve([1, 5, 9], [1, 1, 0], [0.75, 0.25, 0]) == 2


def test_tuning_sees_only_its_own_seeds_and_skips_what_diverged():
    scores = np.array([[np.nan, 0, 0], [1, 8, 9], [2, 1, 1]])[:, :, None]
    tuned = comparison.tune("a", {}, scores, tuning_seeds=1, minimise=True)
    assert (tuned.best, tuned.curves.tolist()) == (1, [[8], [9]])
    assert comparison.tune("a", {}, scores, tuning_seeds=1, minimise=False).best == 2
    with pytest.raises(ptq.RunError, match="every rate"):
        comparison.tune("a", {}, scores[:1], tuning_seeds=1, minimise=True)


def test_differences_are_paired_by_seed():
    scores = np.array([0.0, 10.0, 20.0])
    methods = {"a": scores, "b": scores + 1}
    assert comparison.compare(methods, "a")["b"]["minus_a"] == {"mean": 1, "low": 1, "high": 1}


def test_the_interquartile_mean_and_its_interval_agree_with_scipy():
    samples = np.random.default_rng(0).exponential(size=(13, 3))
    ours = ptq.analysis.iqm_interval(samples, method="bootstrap")

    def iqm(x, axis):
        return scipy.stats.trim_mean(x, 0.25, axis)

    seeded = {"method": "percentile", "random_state": 0}  # SciPy 1.13 has no `rng`.
    theirs = scipy.stats.bootstrap((samples,), iqm, **seeded).confidence_interval
    np.testing.assert_allclose(ours.mean, iqm(samples, 0))
    np.testing.assert_allclose([ours.low, ours.high], theirs, rtol=0.05)


def test_bootstrap_edges():
    def interval(*samples):
        return np.array(ptq.analysis.iqm_interval(samples, method="bootstrap"))

    np.testing.assert_equal(interval(3), [3, np.nan, np.nan])
    np.testing.assert_equal(interval(1, 2, 3, 4, np.nan), [np.nan] * 3)
    np.testing.assert_equal(interval(1, 1, 3, np.inf), [2, 1, np.inf])
