"""A transient that tunes its own step size."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, Real, Shaped

import ptq
from ptq import replace


class SelfTuned(ptq.AbstractTransient):
    """Descends δ² in log α, in the manner of Autostep (Mahmood et al., 2012). Its steps are δ.

    Q_T is nearly proportional to α, so the slope is δ · Q_T(s, a): α grows while the errors agree
    with what the memory has already learned. The slope is divided by its running size.
    """

    memory: ptq.AbstractTransient
    log_alpha: Float[Array, ""]
    mean_square: Float[Array, ""]
    meta_lr: Float[Array, ""]

    def __init__(self, memory: ptq.AbstractTransient, alpha: float, meta_lr: float) -> None:
        self.memory = memory
        self.log_alpha = jnp.log(jnp.float32(alpha))
        self.mean_square = jnp.float32(1e-4)
        self.meta_lr = jnp.float32(meta_lr)

    def address(self, obs: Shaped[ArrayLike, "..."]) -> Any:
        return self.memory.address(obs)

    def get(self, address: Any) -> Float[Array, " actions"]:
        return self.memory.get(address)

    def put_batch(self, addresses: Any, mask: Any) -> "SelfTuned":
        return replace(self, memory=self.memory.put_batch(addresses, mask))

    def update(
        self, address: Any, action: Int[ArrayLike, ""], step: Real[ArrayLike, ""]
    ) -> "SelfTuned":
        slope = jnp.asarray(step, jnp.float32) * self.get(address)[action]
        mean_square = 0.999 * self.mean_square + 0.001 * slope**2
        change = self.meta_lr * slope / jnp.sqrt(mean_square + 1e-20)
        log_alpha = jnp.clip(self.log_alpha + change, -9, 0)
        memory = self.memory.update(address, action, jnp.exp(log_alpha) * step)
        return replace(self, memory=memory, log_alpha=log_alpha, mean_square=mean_square)

    def decay(self, factor: Real[ArrayLike, ""]) -> "SelfTuned":
        return replace(self, memory=self.memory.decay(factor))

    def report(self) -> tuple["SelfTuned", dict[str, Float[Array, ""]]]:
        memory, metrics = self.memory.report()
        return replace(self, memory=memory), metrics | {"alpha": jnp.exp(self.log_alpha)}
