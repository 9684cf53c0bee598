"""The returns after a switch of regime."""

import math

import numpy as np

from ptq.analysis.regimes import regime_curve, regime_figures

NAMES = ("step", "return", "length", "task", "since_switch", "returning")
EPISODES = [
    (100, 50, 100, 0, 100, 0),  # The first phase follows no switch.
    (9050, 60, 100, 1, 50, 0),  # This one spans a switch.
    (9150, 1, 100, 1, 150, 0),
    (11_147, 3, 100, 1, 2147, 0),  # It started 2,047 steps after the switch.
    (11_148, 70, 100, 1, 2148, 0),
    (18_100, 10, 100, 0, 100, 1),
    (27_700, 20, 100, 1, 700, 1),
    (30_100, 80, 100, 0, 100, 1),  # Past the steps that count.
]
LOG = dict(zip(NAMES, np.array(EPISODES).T, strict=True))


def test_episodes_count_by_when_they_started_and_by_the_kind_of_switch():
    assert regime_figures(LOG, steps=30_000) == {
        "after_new_regime": 2,
        "after_known_regime": 15,
        "after_known_regime_late": 20,
    }
    unknown = math.nan
    np.testing.assert_equal(regime_curve(LOG, 30_000, False), [1, unknown, 3, 70, unknown])
    np.testing.assert_equal(regime_curve(LOG, 30_000, True), [10, 20, unknown, unknown, unknown])


def test_a_game_without_regimes_has_no_such_figures():
    plain = {name: LOG[name] for name in ("step", "return", "task")}
    assert all(math.isnan(figure) for figure in regime_figures(plain, 30_000).values())
