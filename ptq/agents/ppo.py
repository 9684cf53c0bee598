"""Proximal policy optimisation, a baseline."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

from ptq._core.checks import Size, as_rate, as_size, check_shape
from ptq._core.counter import Counter
from ptq._core.errors import ConfigError
from ptq._core.trees import replace
from ptq.agents.base import AbstractAgent
from ptq.envs.base import Transition
from ptq.optim.optimizer import Optimizer, as_optimizer, shuffled_minibatches
from ptq.permanent.base import AbstractPermanent, refuse_recurrent
from ptq.rules.exploration import Softmax
from ptq.rules.masks import VERY_LOW, MaskAt, only_legal
from ptq.rules.targets import Backup, taken

_Record = tuple[Array, Transition]  # The observations acted on, and what followed.
_LOGIT_SCALE = 0.1  # So that a new network's policy is close to uniform.


class _Examples(NamedTuple):
    """What the loss needs of each step."""

    obs: Shaped[Array, "..."]
    action: Int[Array, "*batch"]
    log_probability: Float[Array, "*batch"]  # Of the action, while acting.
    value_target: Float[Array, "*batch"]  # G.
    advantage: Float[Array, "*batch"]


class PPO(AbstractAgent):
    """Proximal policy optimisation (Schulman et al., 2017), with one network for π and V.

        loss = −min(ρA, clip(ρ, 1 ± clip) · A) + ½ (V − G)² − entropy · H(π)

    G is the rollout's λ-return, A is G − V standardised in each minibatch, and ρ is the action's
    probability over what it was while acting. `values` gives V(s) for every action, and
    `preferences` the logits. The network is trained as it acts, so that ρ starts at 1 under
    `BatchRenorm` too.

    Args:
        permanent: The network, with one output more than there are actions. The last is V.
        optimizer: An optax optimiser or a `ptq.Optimizer`.
        period: Steps per environment in a rollout.
        minibatches: Gradient steps per pass. Must divide `period * num_envs`.
        epochs: Passes over each rollout.
        gamma: The discount.
        lambda_: λ of the returns.
        clip: How far from 1 ρ can go with gain.
        entropy: The weight of the entropy.

    Example:
        ```python
        outputs = env.num_actions + 1
        network = ptq.PermanentMLP(env.obs_size, outputs, 64, 2, key=jax.random.key(0))
        agent = ptq.PPO(network, optax.adam(3e-4), period=128)
        result = ptq.train(agent, env, steps=100_000, num_envs=8)
        ```
    """

    permanent: AbstractPermanent
    optimizer: Optimizer
    exploration: Softmax
    gamma: Float[Array, ""]
    lambda_: Float[Array, ""]
    clip: Float[Array, ""]
    entropy: Float[Array, ""]
    steps: Counter
    period: int = eqx.field(static=True)
    minibatches: int = eqx.field(static=True)
    epochs: int = eqx.field(static=True)
    mask_at: MaskAt = eqx.field(static=True, default=None)

    def __init__(
        self,
        permanent: AbstractPermanent,
        optimizer: Optimizer | optax.GradientTransformation,
        period: Size = 2048,
        minibatches: Size = 8,
        *,
        epochs: Size = 4,
        gamma: ArrayLike = 0.99,
        lambda_: ArrayLike = 0.95,
        clip: ArrayLike = 0.2,
        entropy: ArrayLike = 0.01,
    ) -> None:
        refuse_recurrent(permanent, "PPO")
        self.permanent = permanent
        self.optimizer = as_optimizer(optimizer).init(permanent)
        self.exploration = Softmax(temperature=1.0)
        self.gamma = as_rate("gamma", gamma, high=1)
        self.lambda_ = as_rate("lambda_", lambda_, high=1)
        self.clip = as_rate("clip", clip, high=1)
        self.entropy = as_rate("entropy", entropy)
        self.steps = Counter()
        self.period = as_size("period", period)
        self.minibatches = as_size("minibatches", minibatches)
        self.epochs = as_size("epochs", epochs)

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        outputs = self.permanent.values(obs)
        return jnp.full_like(outputs[:-1], outputs[-1])

    def preferences(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return only_legal(_logits(self.permanent.values(obs)), obs, self.mask_at)

    def observe_first(self, obs: Shaped[ArrayLike, "envs ..."]) -> Shaped[Array, "envs ..."]:
        return jnp.asarray(obs)

    def observe(
        self, view: Shaped[Array, "envs ..."], transition: Transition
    ) -> Shaped[Array, "envs ..."]:
        return transition.next_obs

    def start(self, obs: Shaped[ArrayLike, "envs ..."]) -> tuple["PPO", Shaped[Array, "envs ..."]]:
        return self, self.observe_first(obs)

    def act(self, view: Shaped[Array, "envs ..."], key: PRNGKeyArray) -> Int[Array, " envs"]:
        logits = jax.vmap(self.preferences)(view)
        return self.exploration.each(logits, self.steps.to_float(), key)

    def learn(
        self, view: Shaped[Array, "envs ..."], transition: Transition
    ) -> tuple["PPO", Shaped[Array, "envs ..."], _Record]:
        check_shape("transition.next_obs", transition.next_obs, view.shape)
        agent = replace(self, steps=self.steps.add(len(view)))
        return agent, transition.next_obs, (view, transition)

    def end_rollout(
        self, view: Shaped[Array, "envs ..."], records: _Record, key: PRNGKeyArray
    ) -> tuple["PPO", Shaped[Array, "envs ..."], dict[str, Float[Array, ""]]]:
        obs, transitions = records
        examples = self._examples(obs, transitions)
        minibatches = shuffled_minibatches(examples, self.minibatches, key, epochs=self.epochs)
        # Not in the loss, which EWC calls on single examples: each would become 0.
        minibatches = minibatches._replace(advantage=_standardised(minibatches.advantage))
        optimizer, permanent, metrics = self.optimizer.fit(
            self.permanent,
            self._loss,
            minibatches,
            steps=self.steps.to_float(),
            task_ended=transitions.boundary.any(),
        )
        agent = replace(self, permanent=permanent, optimizer=optimizer)
        return agent, view, metrics | permanent.report()

    def _examples(
        self, obs: Shaped[Array, "period envs ..."], transitions: Transition
    ) -> _Examples:
        # The network stood still during the rollout, so these are the outputs that it acted on.
        rollout_outputs = jax.vmap(jax.vmap(self.permanent.values))
        outputs = rollout_outputs(obs)
        reached_outputs = rollout_outputs(transitions.reached_obs)
        returns = Backup(self.gamma).returns(
            rewards=transitions.reward,
            terminated=transitions.terminated,
            last=transitions.done,
            next_values=_state_value(reached_outputs),
            gap_penalties=0.0,
            lambda_=self.lambda_,
        )
        log_policy = self._log_policy(outputs, obs)
        return _Examples(
            obs=obs,
            action=transitions.action,
            log_probability=taken(log_policy, transitions.action),
            value_target=returns,
            advantage=returns - _state_value(outputs),
        )

    def _log_policy(
        self, outputs: Float[Array, "*batch outputs"], obs: Shaped[Array, "..."]
    ) -> Float[Array, "*batch outputs-1"]:
        return jax.nn.log_softmax(only_legal(_logits(outputs), obs, self.mask_at, fill=VERY_LOW))

    def _loss(
        self, permanent: AbstractPermanent, minibatch: _Examples
    ) -> tuple[Float[Array, ""], tuple[AbstractPermanent, dict[str, Float[Array, ""]]]]:
        outputs = jax.vmap(permanent.values)(minibatch.obs)
        permanent, _ = permanent.training_values(minibatch.obs)  # For its running statistics.

        log_policy = self._log_policy(outputs, minibatch.obs)
        ratios = jnp.exp(taken(log_policy, minibatch.action) - minibatch.log_probability)
        clipped = jnp.clip(ratios, 1 - self.clip, 1 + self.clip)
        surrogate = jnp.minimum(ratios * minibatch.advantage, clipped * minibatch.advantage).mean()
        entropy = -(jnp.exp(log_policy) * log_policy).sum(axis=-1).mean()
        errors = _state_value(outputs) - minibatch.value_target
        value_loss = 0.5 * jnp.square(errors).mean()

        loss = value_loss - surrogate - self.entropy * entropy
        metrics = {"loss": loss, "td_error": jnp.abs(errors).mean(), "entropy": entropy}
        return loss, (permanent, metrics)


def _logits(outputs: Float[Array, "*batch outputs"]) -> Float[Array, "*batch outputs-1"]:
    return _LOGIT_SCALE * outputs[..., :-1]


def _state_value(outputs: Float[Array, "*batch outputs"]) -> Float[Array, "*batch"]:
    return outputs[..., -1]


def _standardised(advantages: Float[Array, "minibatches size"]) -> Float[Array, "minibatches size"]:
    if advantages.shape[1] == 1:
        raise ConfigError(
            "PPO standardises advantages within a minibatch, so it cannot learn from minibatches "
            "of one step: lower minibatches"
        )

    def standardise(row: Float[Array, " size"]) -> Float[Array, " size"]:
        return (row - row.mean()) / (row.std() + 1e-8)

    # Row by row, since XLA may round a sum along one axis of a matrix differently.
    return jax.lax.map(standardise, advantages)
