import equinox as eqx
import numpy as np
import pytest

import ptq
from ptq.envs import Layout, OneHot, Scalar

# Two cells of two channels, a value in [0, 1], and one in [−2, 2].
LAYOUT = Layout(
    rows=1,
    columns=2,
    cell=(OneHot("thing", 2),),
    extras=(Scalar("wood", levels=5, step=0.2), Scalar("speed", levels=5, low=-2)),
)
JOURNAL = ptq.Journal(LAYOUT, num_actions=3, bins=5)
ENTRIES = [
    *(f"action {number}" for number in range(3)),
    *(f"{name} {way}" for way in ("rose", "fell") for name in ("wood", "speed", "tree", "rock")),
    "had wood",
    "had speed",
]


def observe(trees=0, rocks=0, wood=0.0, speed=-2.0):
    grid = np.stack([np.arange(2) < trees, np.arange(2) < rocks], axis=1)
    return np.array([*grid.ravel(), wood, speed], np.float32)


@eqx.filter_jit
def step(memory, features, action, reward, obs):
    memory = JOURNAL.remember(memory, features, action, reward)
    return memory, JOURNAL(obs, memory)


def entries_after(first_obs, *steps):
    memory = JOURNAL.blank()
    features = JOURNAL(first_obs, memory)
    for action, reward, obs in steps:
        memory, features = step(memory, features, np.int32(action), np.float32(reward), obs)
    return {name for name, on in zip(ENTRIES, features[-len(ENTRIES) :], strict=True) if on}


def test_the_grid_is_kept_and_later_values_are_cut_into_bins():
    obs = observe(trees=1, wood=0.24, speed=1.2)
    features = np.asarray(JOURNAL(obs, JOURNAL.blank()))
    assert len(features) == JOURNAL.layout.size == 4 + 2 * 5 + len(ENTRIES)
    assert features[:4].tolist() == obs[:4].tolist()
    wood, speed = np.transpose([features[JOURNAL.bin(number)] for number in range(5)])
    np.testing.assert_allclose(wood, [1, 0.2, 0, 0, 0], atol=1e-6)
    np.testing.assert_allclose(speed, [1, 1, 1, 1, 0], atol=1e-6)  # Four fifths of its range.
    assert features[JOURNAL.milestones].tolist() == [1, 1]


def test_only_a_rewarded_step_enters_its_action_and_its_changes():
    start = observe(trees=2)
    chopped = observe(trees=1, wood=0.2)
    assert entries_after(start) == set()
    assert entries_after(start, (1, 0.1, chopped)) == {"had wood"}
    earned = {"action 1", "wood rose", "tree fell", "had wood"}
    assert entries_after(start, (1, 1.0, chopped)) == earned

    # Entries stay, and a reward does not reach on to the next step's changes.
    built = observe(trees=1, rocks=1)
    assert entries_after(start, (1, 1.0, chopped), (2, 0.0, built)) == earned
    later = {"action 2", "wood fell", "rock rose"}
    assert entries_after(start, (1, 1.0, chopped), (2, 1.0, built)) == earned | later


@pytest.mark.parametrize("part", [{"extras": ()}, {"rows": 0, "columns": 0, "cell": ()}])
def test_an_observation_may_lack_the_grid_or_what_follows_it(part):
    journal = ptq.Journal(Layout(**vars(LAYOUT) | part), num_actions=3)
    obs = np.ones(journal.source.size, np.float32)

    def two_steps():
        memory = journal.remember(journal.blank(), journal(obs, journal.blank()), 0, 1.0)
        return journal(obs, memory)

    assert eqx.filter_eval_shape(two_steps).shape == (journal.layout.size,)
