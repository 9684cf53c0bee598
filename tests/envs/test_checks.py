import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq
from ptq._core.trees import replace
from tests.toys import Walk, one_hot_layout, switching


def broken(change):
    class Broken(Walk):
        def step(self, state, action, key):
            return change(*super().step(state, action, key), action)

    return Broken()


FAULTS = {
    "wrap it": object(),
    "num_actions must be": Walk(num_actions=0),
    r"shape \(8,\): it is float32\[7\]": Walk(layout=one_hot_layout(8)),
    "must return a pair": broken(lambda s, o, a: (s, o.obs, o.reward)),
    "ptq.envs.Outcome": broken(lambda s, o, a: (s, o.obs)),
    "use jnp.where": broken(lambda s, o, a: (s, o) if a else None),
    r"state\.1: it is int32.*float32": broken(lambda s, o, a: ((s[0], s[1] / 2), o)),
    "another structure": broken(lambda s, o, a: (s[0], o)),
    r"info\['length'\]": broken(lambda s, o, a: (s, replace(o, info={"length": a}))),
    "a reward holds a NaN": broken(lambda s, o, a: (s, replace(o, reward=a / a))),
    "state is one-hot": broken(lambda s, o, a: (s, replace(o, obs=1 - o.obs))),
    "from the key": broken(
        lambda s, o, a: (s, replace(o, reward=o.reward + np.random.default_rng().random()))
    ),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_is_named(cause):
    with pytest.raises(ptq.ConfigError, match=cause):
        ptq.envs.check(FAULTS[cause], 50)


def test_a_time_limit_that_terminates_and_a_step_that_resets_are_suspected():
    class Sloppy(Walk):
        def reset(self, key):
            return jnp.int32(0), jax.nn.one_hot(0, 7)

        def step(self, state, action, key):
            return (state + 1) % 5, ptq.envs.Outcome(
                jax.nn.one_hot((state + 1) % 5, 7), 0, state == 4
            )

    with pytest.warns(UserWarning) as caught:
        ptq.envs.check(Sloppy(), 50)
    assert ["after 5 steps" in str(caught[0].message), "not reset" in str(caught[1].message)] == [
        1,
        1,
    ]


@pytest.mark.filterwarnings("error")
def test_a_sound_environment_passes():
    assert ptq.envs.check(switching(30), 100) is None
