"""Transient learners that see whole transitions, and keep a state for each environment."""

import abc
from typing import Any, ClassVar, TypeVar

import equinox as eqx
from jaxtyping import Array, ArrayLike, Float, Int, Real, Shaped

from ptq._core.errors import ConfigError
from ptq.transient.base import AbstractTransient

T = TypeVar("T", bound="AbstractOnlineTransient")


class TDStep(eqx.Module):
    """One step of every environment, and what the agent made of it.

    Attributes:
        transition: The `ptq.envs.Transition`, with the task's own rewards.
        obs: s.
        address: That of s.
        reached_address: That of s′, which is `transition.reached_obs`.
        values: Q(s, ·), of both parts together. An illegal action's is −∞.
        reached_values: Q(s′, ·). It means nothing where the episode terminated.
        error: δ, with any bonus or action-gap penalty of the agent's.
        lr: α.
        gamma: The discount.
    """

    transition: Any
    obs: Shaped[Array, "envs ..."]
    address: Any
    reached_address: Any
    values: Float[Array, "envs actions"]
    reached_values: Float[Array, "envs actions"]
    error: Float[Array, " envs"]
    lr: Float[Array, ""]
    gamma: Float[Array, ""]


class AbstractOnlineTransient(AbstractTransient):
    """A transient with a learning rule of its own. `PTQ` calls `learn` in place of `update`.

    A subclass writes `address`, `get`, `decay` and `learn`. What all environments share belongs in
    its fields. What belongs to one environment's episode is its *carry*: any pytree of arrays,
    which the agent keeps, puts in checkpoints, and starts afresh with each episode.

    Attributes:
        learned_addresses: Set it if learning changes `address`. The agent then addresses its
            observations again after each step and around each consolidation, which costs time.
    """

    learned_addresses: ClassVar[bool] = False

    def initial_carry(self) -> Any:
        """One environment's carry at the start of an episode. By default there is none."""
        return None

    def initial_carry_like(self, address: Any) -> Any:
        """`initial_carry`, for a carry that holds addresses and so needs one for their shapes."""
        return self.initial_carry()

    @abc.abstractmethod
    def learn(self: T, carry: Any, step: TDStep) -> tuple[T, Any]:
        """The transient and the carry after one step. The carry has a row for each environment."""

    def update(self: T, address: Any, action: Int[ArrayLike, ""], step: Real[ArrayLike, ""]) -> T:
        raise ConfigError(f"{type(self).__name__} learns from whole transitions, through `learn`")
