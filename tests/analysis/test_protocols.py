"""The published benchmarks' metrics, against loops over steps."""

import numpy as np
import pytest

from ptq.analysis.protocols import by_rollout, smoothed

EPISODES = {"step": np.array([2, 3, 4, 7, 8, 10]), "return": np.array([5.0, 1, 90, 3, 70, 8])}


def test_the_smoothed_return_is_averaged_over_steps_without_the_episodes_that_a_switch_cuts():
    ended = dict(zip(EPISODES["step"], EPISODES["return"], strict=True))
    average = 0.0
    curve = []
    for step in range(1, 10):
        if step in ended and step % 4:
            average = 0.99 * average + 0.01 * ended[step]
        curve.append(average)
    assert smoothed(EPISODES, steps=9, phase=4) == pytest.approx(np.mean(curve))


def test_each_whole_rollout_has_the_same_weight():
    assert by_rollout(EPISODES, steps=10, length=4) == pytest.approx((96 / 3 + 73 / 2) / 2)
    assert np.isnan(by_rollout(EPISODES, steps=3, length=4))
