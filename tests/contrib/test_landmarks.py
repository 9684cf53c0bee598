import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ptq

KEY = jax.random.key(0)
PERIOD = 64
LENGTH = 4
EVENT = 40  # The step of a rollout that turns the milestone on.


def new_rehearsal():
    """Half of its sequences are the landmarks'. It holds four rollouts."""
    return ptq.Rehearsal(
        ptq.Replay(2, 4 * PERIOD),
        stretches=512,
        stretch_length=LENGTH,
        selectivity=1.0,
        landmarks=ptq.Landmarks(range(1, 2), stretches=256),
    )


@eqx.filter_jit
def store_episode(rehearsal, number, has_event):
    """One episode fills a rollout. An observation is (steps of the life so far, milestone)."""
    time = jnp.arange(PERIOD + 1)
    obs = jnp.stack([PERIOD * number + time, has_event & (time > EVENT)], axis=1).astype(float)
    steps = ptq.ReplayBatch(
        obs=obs[:-1],
        action=jnp.zeros(PERIOD, jnp.int32),
        reward=jnp.zeros(PERIOD),
        terminated=time[1:] == PERIOD,
        reached_obs=obs[1:],
    )
    steps = jax.tree.map(lambda column: column[:, None], steps)
    return rehearsal.store(steps, jnp.zeros((PERIOD, 1), bool))


def after_episodes(*have_events):
    rehearsal = new_rehearsal()
    for number, has_event in enumerate(have_events):
        rehearsal = store_episode(rehearsal, jnp.int32(number), jnp.bool(has_event))
    return rehearsal


@eqx.filter_jit
def first_steps(rehearsal):
    """When in the life each drawn sequence starts."""
    backup = ptq.Backup(jnp.float32(0.5), None)
    _, examples = rehearsal.draw(ptq.ZeroPermanent(2), backup, jnp.float32(0.5), KEY)
    return examples.obs[0, :, 0]


def test_landmarks_draw_the_steps_before_a_rare_event():
    starts = np.asarray(first_steps(after_episodes(False, True, False)))
    leads = PERIOD + EVENT - starts[:256]
    assert set(leads) == set(range(1, 2 * LENGTH + 1))
    assert 0.5 < (leads < LENGTH).mean() < 0.7  # These contain the event.
    assert starts[256:].std() > 40  # The others come from the whole replay.


@pytest.mark.parametrize(
    "have_events", [[False] * 3, [True] + [False] * 4], ids=["never", "overwritten"]
)
def test_without_a_stored_event_every_sequence_is_drawn_as_usual(have_events):
    starts = np.asarray(first_steps(after_episodes(*have_events)))
    assert starts[:256].std() > 40


def test_landmarks_that_do_not_fit_the_rehearsal_are_refused():
    landmarks = ptq.Landmarks(range(1), stretches=3)
    with pytest.raises(ptq.ConfigError, match="3 of only 2"):
        ptq.Rehearsal(ptq.Replay(2, 64), stretches=2, landmarks=landmarks)
    with pytest.raises(ptq.ConfigError, match="single frames"):
        ptq.Rehearsal(ptq.Replay(2, 64, frames=2), stretches=4, landmarks=landmarks)
