"""What every context offers."""

import abc
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from ptq.rules.replay import Replay, ReplayBatch

C = TypeVar("C", bound="AbstractContext")


class AbstractContext(eqx.Module):
    """The transient of a `ContextualAgent`: a short vector that describes how the task is now.

    Its *state* is any pytree of arrays with a row for each environment. The agent keeps it in its
    view, across episodes. A subclass writes `size`, `current` and `recall`, and the rest if it has
    a state or learns.
    """

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """Length of a context."""

    def init(self: C, replay: Replay) -> C:
        """The context with room for whatever it keeps about the steps of this replay."""
        return self

    def start(self, num_envs: int) -> Any:
        """The state in which a run or an evaluation starts."""
        return None

    @abc.abstractmethod
    def current(self, state: Any, obs: Shaped[Array, "envs obs"]) -> Float[Array, "envs size"]:
        """The context in which to act."""

    @abc.abstractmethod
    def recall(self, replay: Replay, places: Int[Array, " batch"]) -> Float[Array, "batch size"]:
        """The context of each of these stored steps."""

    def observe(self, state: Any, steps: ReplayBatch) -> Any:
        """The state after one step of each environment, with nothing learned, for evaluation."""
        return state

    def update(
        self: C, state: Any, replay: Replay, places: Int[Array, "period envs"], key: PRNGKeyArray
    ) -> tuple[C, Any, dict[str, Float[Array, ""]]]:
        """Learn from the rollout stored at `places`. Returns the context, its state and metrics."""
        return self, state, {}

    def with_networks(self: C, read: Callable[[Any, str], Any]) -> C:
        """The context with what it has learned taken from `read(part, its path)`."""
        return self
