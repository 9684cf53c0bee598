"""A network as the transient learner."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, Real, Shaped

from ptq._core.checks import check_actions
from ptq._core.counter import Counter
from ptq._core.errors import ConfigError
from ptq._core.trees import replace, scale_trainable
from ptq.optim.optimizer import Optimizer, as_optimizer
from ptq.permanent.base import refuse_recurrent
from ptq.transient.base import AbstractTransient
from ptq.transient.table import as_batch


class NetworkTransient(AbstractTransient):
    """Q_T is a second network (Anand and Precup, 2023). An observation is its own address.

    An update is one optimiser step up the mean over environments of step · Q_T(s, a). With
    `transient_lr=1` that is the semi-gradient of ½ δ², and the optimiser sets the rate. A decay
    multiplies the network's parameters, and not its values.

    Args:
        network: A module with the methods of a permanent learner, such as `PermanentMLP`.
        optimizer: An optax optimiser or a `ptq.Optimizer`.
    """

    network: Any
    optimizer: Optimizer
    steps: Counter

    def __init__(self, network: Any, optimizer: Optimizer | optax.GradientTransformation) -> None:
        refuse_recurrent(network, "NetworkTransient")
        self.network = network
        self.optimizer = as_optimizer(optimizer).init(network)
        if self.optimizer.regularizer is not None:
            raise ConfigError("a NetworkTransient takes no regularizer: give it to the permanent")
        self.steps = Counter()

    def address(self, obs: Shaped[ArrayLike, "..."]) -> Shaped[Array, "..."]:
        return jnp.asarray(obs)

    def get(self, address: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return self.network.values(address)

    def update(
        self,
        address: Shaped[ArrayLike, "..."],
        action: Int[ArrayLike, ""],
        step: Real[ArrayLike, ""],
    ) -> "NetworkTransient":
        return self.update_batch(
            addresses=as_batch(address), actions=as_batch(action), steps=as_batch(step)
        )

    def update_batch(
        self,
        addresses: Shaped[ArrayLike, "envs ..."],
        actions: Int[ArrayLike, " envs"],
        steps: Real[ArrayLike, " envs"],
    ) -> "NetworkTransient":
        def loss(network: Any) -> tuple[Float[Array, ""], tuple[Any, None]]:
            network, values = network.training_values(addresses)
            check_actions(actions, values.shape[1])
            step_by_action = jax.nn.one_hot(actions, values.shape[1]) * jnp.asarray(steps)[:, None]
            objective = (step_by_action * values).sum(axis=1).mean()
            return -objective, (network, None)

        optimizer, network, _ = self.optimizer.step(self.network, loss, self.steps.to_float())
        env_steps = self.steps.add(jnp.size(actions))
        return replace(self, network=network, optimizer=optimizer, steps=env_steps)

    def decay(self, factor: Real[ArrayLike, ""]) -> "NetworkTransient":
        return replace(self, network=scale_trainable(self.network, factor))
