"""`craftax_online` with the two parts in which the paper's code differs most from ptq's.

python -m ptq.recipes.study benchmarks/original/study.toml --jobs 2

Both are written from a reading of NishanthVAnand/pt_representations_crl and mttga/purejaxql.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Shaped, UInt32

import ptq
from ptq.recipes import craftax_online, launch

ROWS = 7
COLUMNS = 9
BLOCKS = 17
MOBS = 4
KEPT_COLUMNS = np.arange(1, 8)  # The central 7x7.


class LateEpsRenorm(ptq.BatchRenorm):
    """purejaxql's BatchRenorm, in which the minibatch's σ_B has no ε until after the correction.

        x̂ = (r · (x − μ_B) + d · σ_B) / √(σ_B² + r² ε)

    So a value that is constant in a minibatch becomes 0, where Ioffe's gives d.
    """

    def __init__(self, size: int) -> None:
        super().__init__(size)  # Without this, pyright expects an argument for each field.

    def train(
        self, x: Float[ArrayLike, "batch size"]
    ) -> tuple["LateEpsRenorm", Float[Array, "batch size"]]:
        x = jnp.asarray(x)
        mean = x.mean(axis=0)
        variance = x.var(axis=0)
        sigma = jnp.sqrt(self.moments.variance + self.eps)

        warmed_up = self.moments.calls >= self.warmup
        r = jnp.where(warmed_up, jnp.clip(jnp.sqrt(variance + self.eps) / sigma, 1 / 3, 3), 1.0)
        d = jnp.where(warmed_up, jnp.clip((mean - self.moments.mean) / sigma, -5, 5), 0.0)
        shifted = r * (x - mean) + d * jnp.sqrt(variance)
        normalised = shifted / jnp.sqrt(variance + r**2 * self.eps)

        moments = self.moments.advance(mean=mean, variance=variance)
        return ptq.replace(self, moments=moments), normalised * self.gain + self.bias


class FoldedTokens(ptq.AbstractTokenizer):
    """Tokens that are equal where the authors' are.

    The grid is read as all blocks and then all mobs, though Craftax interleaves them. A cell's
    token is the XOR of one code each for its row, column, class and grid, so it ignores their
    order. The inventory, the needs and the light together make one token.
    """

    def __call__(
        self, obs: Shaped[ArrayLike, " obs"]
    ) -> tuple[UInt32[Array, " tokens"], Bool[Array, " tokens"]]:
        obs = jnp.asarray(obs, jnp.float32)
        sizes = [ROWS * COLUMNS * BLOCKS, ROWS * COLUMNS * MOBS, 16, 4, 1]
        blocks, mobs, held, direction, light, asleep = jnp.split(obs, np.cumsum(sizes))
        block_tokens, has_block = _cell_tokens(blocks, first_class=0, grid_number=0)
        mob_tokens, has_mob = _cell_tokens(mobs, first_class=1, grid_number=1)

        levels = jnp.round(10 * jnp.concatenate([held, light]).clip(0, 1)).astype(jnp.uint32)
        multipliers = jax.random.bits(jax.random.key(0), levels.shape, jnp.uint32)
        # Cells use the low 17 bits, so a higher one keeps each of these apart from them.
        others = jnp.stack(
            [
                direction.argmax().astype(jnp.uint32) | 2**20,
                asleep[0].astype(jnp.uint32) | 2**21,
                (levels * multipliers).sum(dtype=jnp.uint32) | 2**22,
            ]
        )
        # Cells may share a token. MinHash takes minima, and so is not troubled by repeats.
        tokens = jnp.concatenate([block_tokens, mob_tokens, others])
        return tokens, jnp.concatenate([has_block, has_mob, jnp.ones(len(others), bool)])


def _cell_tokens(
    values: Float[Array, " values"], first_class: int, grid_number: int
) -> tuple[UInt32[Array, " cells"], Bool[Array, " cells"]]:
    grid = values.reshape(ROWS, COLUMNS, -1)[:, KEPT_COLUMNS]
    classes = grid.argmax(axis=-1) + first_class
    places = (1 << np.arange(ROWS)[:, None]) ^ (1 << KEPT_COLUMNS) ^ (1 << grid_number)
    tokens = (1 << classes) ^ places
    return tokens.ravel().astype(jnp.uint32), grid.any(axis=-1).ravel()


@dataclass(frozen=True, kw_only=True)
class Config(craftax_online.Config):
    """For ptq-memory and pqn on Craftax-Classic, with the paper's crop."""

    their_norm: bool = False
    """Use purejaxql's BatchRenorm."""
    their_tokens: bool = False
    """Use the authors' tokens."""

    def check(self) -> None:
        super().check()
        if self.their_tokens and self.agent != "ptq-memory":
            raise ptq.ConfigError("--their-tokens needs --agent ptq-memory")
        if self.env != "craftax-classic" or self.view != "grid" or self.crop != len(KEPT_COLUMNS):
            raise ptq.ConfigError("this script has only the paper's --env, --view and --crop")


def build(c: Config, key: PRNGKeyArray) -> tuple[ptq.AbstractAgent, ptq.envs.AbstractEnvironment]:
    built: tuple[Any, Any] = craftax_online.build(c, key)
    agent, env = built
    if c.their_norm:
        norm = LateEpsRenorm(agent.permanent.obs_size)
        agent = agent.with_permanent(ptq.replace(agent.permanent, input_norm=norm))
    if c.their_tokens:
        memory = ptq.replace(agent.transient, tokenizer=FoldedTokens())
        agent = ptq.replace(agent, transient=memory)
    return agent, env


if __name__ == "__main__":
    launch("original", Config, build)
