"""A slot memory whose step size and decay answer to surprise, in a Craftax whose rules change.

python benchmarks/levers/surprised.py --agent ptq-memory --scenario controls
"""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

import ptq
from ptq.recipes import craftax_continual

RECENT = 1 / 300  # The step size of the mean TD error.
USUAL = 1 / 10_000  # And of its mean size.
FULL = 0.25  # Surprise is 1 when the first is this share of the second.


class Surprised(ptq.AbstractOnlineTransient):
    """From no surprise to full, the step grows from α/2 to 3α, and the decay triples.

    Surprise is a run of TD errors of one sign, which noise does not give and a switch does.
    """

    memory: ptq.AbstractTransient
    recent: Float[Array, ""]
    usual: Float[Array, ""]

    @property
    def surprise(self) -> Float[Array, ""]:
        return jnp.minimum(jnp.abs(self.recent) / (FULL * self.usual), 1)

    def address(self, obs: ArrayLike) -> Any:
        return self.memory.address(obs)

    def get(self, address: Any) -> Float[Array, " actions"]:
        return self.memory.get(address)

    def put_batch(self, addresses: Any, mask: Bool[ArrayLike, " envs"]) -> "Surprised":
        return ptq.replace(self, memory=self.memory.put_batch(addresses, mask))

    def learn(self, carry: None, step: ptq.TDStep) -> tuple["Surprised", None]:
        amounts = step.lr * (0.5 + 2.5 * self.surprise) * step.error
        learned = ptq.replace(
            self,
            memory=self.memory.update_batch(step.address, step.transition.action, amounts),
            recent=self.recent + RECENT * (step.error.mean() - self.recent),
            usual=self.usual + USUAL * (jnp.abs(step.error).mean() - self.usual),
        )
        return learned, None

    def decay(self, factor: ArrayLike) -> "Surprised":
        return ptq.replace(self, memory=self.memory.decay(factor ** (1 + 2 * self.surprise)))

    def report(self) -> tuple["Surprised", dict[str, Float[Array, ""]]]:
        memory, metrics = self.memory.report()
        return ptq.replace(self, memory=memory), metrics | {"surprise": self.surprise}


def with_surprise(agent: Any) -> Any:
    """The agent, with the transient of its innermost learner wrapped."""
    if not isinstance(agent, ptq.PTQ):
        return ptq.replace(agent, agent=with_surprise(agent.agent))
    transient = Surprised(agent.transient, recent=jnp.float32(0), usual=jnp.float32(0.1))
    return ptq.replace(agent, transient=transient)


def build(
    c: craftax_continual.Config, key: PRNGKeyArray
) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    agent, env = craftax_continual.build(c, key)
    return with_surprise(agent), env


if __name__ == "__main__":
    ptq.recipes.launch("surprised", craftax_continual.Config, build)
