"""Proximal policy optimisation, a baseline."""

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
from ptq.permanent.base import AbstractPermanent
from ptq.rules.exploration import Softmax
from ptq.rules.targets import Backup, taken

_Record = tuple[Array, Transition]
_LOGIT_SCALE = 0.1  # So that a new network's policy is close to uniform.


class PPO(AbstractAgent):
    """The clipped policy gradient of Schulman et al. (2017), with one network for π and V.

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
        self.permanent = permanent
        self.optimizer = as_optimizer(optimizer).init(permanent)
        self.exploration, self.steps = Softmax(1.0), Counter()
        self.gamma = as_rate("gamma", gamma, high=1)
        self.lambda_ = as_rate("lambda_", lambda_, high=1)
        self.clip, self.entropy = as_rate("clip", clip, high=1), as_rate("entropy", entropy)
        self.period = as_size("period", period)
        self.minibatches = as_size("minibatches", minibatches)
        self.epochs = as_size("epochs", epochs)

    def values(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        outputs = self.permanent.values(obs)
        return jnp.full_like(outputs[:-1], outputs[-1])

    def preferences(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " actions"]:
        return _LOGIT_SCALE * self.permanent.values(obs)[:-1]

    def start(self, obs: Shaped[ArrayLike, "envs ..."]) -> tuple["PPO", Shaped[Array, "envs ..."]]:
        return self, jnp.asarray(obs)

    def act(self, view: Shaped[Array, "envs ..."], key: PRNGKeyArray) -> Int[Array, " envs"]:
        return self.exploration.each(jax.vmap(self.preferences)(view), self.steps.to_float(), key)

    def learn(
        self, view: Shaped[Array, "envs ..."], transition: Transition
    ) -> tuple["PPO", Shaped[Array, "envs ..."], _Record]:
        check_shape("transition.next_obs", transition.next_obs, view.shape)
        agent = replace(self, steps=self.steps.add(len(view)))
        return agent, transition.next_obs, (view, transition)

    def end_rollout(
        self, view: Shaped[Array, "envs ..."], records: _Record, key: PRNGKeyArray
    ) -> tuple["PPO", Shaped[Array, "envs ..."], dict[str, Float[Array, ""]]]:
        obs, t = records
        outputs, reached = map(jax.vmap(jax.vmap(self.permanent.values)), (obs, t.reached_obs))
        ends = t.terminated, t.done
        returns = Backup(self.gamma).returns(t.reward, *ends, reached[..., -1], 0.0, self.lambda_)
        log_chances = taken(jax.nn.log_softmax(_LOGIT_SCALE * outputs[..., :-1]), t.action)
        examples = obs, t.action, log_chances, returns, returns - outputs[..., -1]
        minibatches = shuffled_minibatches(examples, self.minibatches, key, self.epochs)
        # Not in the loss, which EWC calls on single examples: each would become 0.
        minibatches = (*minibatches[:-1], _standardised(minibatches[-1]))
        optimizer, permanent, metrics = self.optimizer.fit(
            self.permanent, self._loss, minibatches, self.steps.to_float(), t.boundary.any()
        )
        agent = replace(self, permanent=permanent, optimizer=optimizer)
        return agent, view, metrics | permanent.report()

    def _loss(
        self, permanent: AbstractPermanent, minibatch: tuple[Array, ...]
    ) -> tuple[Float[Array, ""], tuple[AbstractPermanent, dict[str, Float[Array, ""]]]]:
        obs, actions, log_chances, returns, advantages = minibatch
        outputs = jax.vmap(permanent.values)(obs)
        permanent, _ = permanent.training_values(obs)  # For its running statistics.
        log_policy = jax.nn.log_softmax(_LOGIT_SCALE * outputs[:, :-1])
        ratios = jnp.exp(taken(log_policy, actions) - log_chances)
        clipped = jnp.clip(ratios, 1 - self.clip, 1 + self.clip)
        gain = jnp.minimum(ratios * advantages, clipped * advantages).mean()
        entropy = -(jnp.exp(log_policy) * log_policy).sum(axis=-1).mean()
        errors = outputs[:, -1] - returns
        loss = 0.5 * jnp.square(errors).mean() - gain - self.entropy * entropy
        metrics = {"loss": loss, "td_error": jnp.abs(errors).mean(), "entropy": entropy}
        return loss, (permanent, metrics)


def _standardised(advantages: Float[Array, "minibatches size"]) -> Float[Array, "minibatches size"]:
    if advantages.shape[1] == 1:
        raise ConfigError(
            "PPO standardises advantages within a minibatch, so it cannot learn from minibatches "
            "of one step: lower minibatches"
        )
    return jax.lax.map(lambda row: (row - row.mean()) / (row.std() + 1e-8), advantages)
