"""An agent of your own, which acts on what its view remembers.

    python recipes/examples/custom_act.py

`ptq.evaluate` plays it through its own `act`. From `preferences`, which see one observation, it
could only guess.
"""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

import ptq

CUE = 2  # MemoryChain shows −1 or 1 here at the start of an episode, and 0 afterwards.


class KeepsTheCue(ptq.AbstractAgent):
    """Its view is the last cue that each environment showed. It learns nothing."""

    period: ClassVar[int] = 16

    def values(self, obs: ArrayLike) -> Float[Array, " actions"]:
        return jnp.zeros(2)

    def observe_first(self, obs: ArrayLike) -> Float[Array, " envs"]:
        return jnp.asarray(obs)[:, CUE]

    def observe(self, view: Array, transition: ptq.envs.Transition) -> Float[Array, " envs"]:
        shown = transition.next_obs[:, CUE]
        return jnp.where(shown == 0, view, shown)

    def act(self, view: Array, key: PRNGKeyArray) -> Int[Array, " envs"]:
        return jnp.where(view > 0, 1, 0)

    def start(self, obs: ArrayLike) -> tuple["KeepsTheCue", Array]:
        return self, self.observe_first(obs)

    def learn(
        self, view: Array, transition: ptq.envs.Transition
    ) -> tuple["KeepsTheCue", Array, None]:
        return self, self.observe(view, transition), None

    def end_rollout(
        self, view: Array, records: None, key: PRNGKeyArray
    ) -> tuple["KeepsTheCue", Array, dict[str, Array]]:
        return self, view, {}


if __name__ == "__main__":
    env = ptq.envs.make("MemoryChain-bsuite")
    for act in ("own", "preferences"):
        result = ptq.evaluate(KeepsTheCue(), env, episodes=200, act=act)
        print(f"Return with act={act}:", result.summary["mean_return"])
