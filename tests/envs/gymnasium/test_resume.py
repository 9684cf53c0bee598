"""A resume restores what Gymnasium's wrappers hold, and is refused if other state is lost."""

import gymnasium
import optax
import pytest
from gymnasium import wrappers

import ptq
from tests.toys import contents

pytestmark = pytest.mark.slow


def normalised():
    env = wrappers.NormalizeReward(wrappers.NormalizeObservation(gymnasium.make("CartPole-v1")))
    return wrappers.FrameStackObservation(env, 2)


class Curriculum(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def reset(self, **options):
        self.episodes = vars(self).get("episodes", 0) + 1
        return super().reset(**options)


def train(make, out, steps, **options):
    env = ptq.envs.Gymnasium(make)
    features = ptq.ColumnFeatures(range(env.obs_size))
    parts = ptq.LinearPermanent(features, 2), ptq.LinearTransient(features, 2)
    agent = ptq.PTQ(*parts, ptq.Consolidation(optax.sgd(0.01)), 0.01)
    return ptq.train(agent, env, steps=steps, out=out, resume=True, progress=False, **options)


def test_normalising_wrappers_resume_exactly(tmp_path):
    whole = train(normalised, tmp_path / "whole", 256, num_envs=2)
    train(normalised, tmp_path / "cut", 128, num_envs=2)
    resumed = train(normalised, tmp_path / "cut", 256, num_envs=2)
    assert resumed.summary["state_digest"] == whole.summary["state_digest"]


def test_a_lost_curriculum_is_refused_unless_it_is_accepted(tmp_path):
    train(Curriculum, tmp_path, 128)
    before = contents(tmp_path)
    with pytest.raises(ptq.ConfigError, match=r"Curriculum.episodes was \d+ and is 1"):
        train(Curriculum, tmp_path, 256)
    assert contents(tmp_path) == before
    assert train(Curriculum, tmp_path, 256, allow_inexact_resume=True).summary["steps"] == 256
