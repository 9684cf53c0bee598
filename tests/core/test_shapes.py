"""Every exported part has its shapes checked."""

import inspect

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
from jaxtyping import TypeCheckError

import ptq
from tests.compat import listing


def test_the_module_of_every_exported_part_was_imported_under_the_hook():
    classes = [value for value in listing.public_names().values() if inspect.isclass(value)]
    modules = {inspect.getmodule(cls) for cls in classes if issubclass(cls, eqx.Module)}
    hooked = {module for module in modules if "jaxtyping" in type(module.__loader__).__module__}
    unchecked = {module.__name__ for module in modules - hooked}
    assert unchecked == {
        "ptq._core.counter",
        "ptq._core.trees",
    }  # Helpers, which check for themselves.


@pytest.mark.parametrize(
    "method",
    [
        lambda env: ptq.PermanentMLP(env.obs_size, 2, 4, 1, key=jax.random.key(0)).values,
        lambda env: ptq.GridTokens(env.layout),
        lambda env: ptq.FourierFeatures(2, 1),
    ],
)
def test_a_batch_of_observations_is_told_to_use_vmap(method):
    env = ptq.envs.maze()
    with pytest.raises(TypeError, match=r"takes one flat observation.*use jax\.vmap"):
        method(env)(jnp.zeros((3, env.obs_size)))


def test_a_rollouts_arrays_must_share_their_leading_axes():
    def visits(obs_shape=(4, 2, 3), reward_shape=(4, 2)):
        zeros, flags = jnp.zeros((4, 2)), jnp.zeros((4, 2), bool)
        obs = jnp.zeros(obs_shape)
        outcome = ptq.RolloutOutcome(jnp.zeros(reward_shape), flags, flags, obs, zeros, zeros)
        return ptq.Visits(obs, None, zeros.astype(int), zeros, flags, outcome)

    assert visits().obs.shape == (4, 2, 3)
    with pytest.raises(ValueError, match="`obs` has shape"):
        visits(obs_shape=(2, 4, 3))
    with pytest.raises(ValueError, match="`reward` has shape"):
        visits(reward_shape=(4,))


def test_the_closed_forms_check_their_arguments():
    assert ptq.theory.exact_values([[1.0]], [1.0], gamma=0).tolist() == [1.0]
    with pytest.raises(TypeCheckError, match="gamma"):
        ptq.theory.exact_values([[1.0]], [1.0], gamma="0.5")
