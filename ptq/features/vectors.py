"""Observations as feature vectors, for linear learners."""

import abc
from collections.abc import Iterable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Real, Shaped

from ptq._core.checks import Size, as_size, check_shape, one_observation
from ptq._core.trees import NonTrainable


class AbstractFeatures(NonTrainable):
    """A fixed map from one observation to `size` numbers. No learner trains it."""

    size: eqx.AbstractVar[int]

    @abc.abstractmethod
    def __call__(self, obs: Shaped[ArrayLike, "..."]) -> Float[Array, " features"]:
        """φ(obs)."""


class FourierFeatures(AbstractFeatures):
    """The Fourier basis (Konidaris et al., 2011): cos(π c·x) for each c in {0, ..., order}^dim.

    x lies in [0, 1]^dim. The vectors c are in lexicographic order, so the first feature is the
    constant 1.

    Example:
        ```python
        features = ptq.FourierFeatures(dim=2, order=3)
        phi = features(jnp.array([0.25, 0.5]))  # 16 values.
        ```
    """

    dim: int = eqx.field(static=True)
    order: int = eqx.field(static=True)

    def __init__(self, dim: Size, order: Size) -> None:
        self.dim = as_size("dim", dim)
        self.order = as_size("order", order, low=0)

    @property
    def size(self) -> int:
        return (self.order + 1) ** self.dim

    @one_observation
    def __call__(self, obs: Real[ArrayLike, " obs"]) -> Float[Array, " features"]:
        check_shape("obs", obs, (self.dim,))
        # The digits of a feature's index, in base order + 1, are its vector c.
        base = self.order + 1
        digit_values = base ** np.arange(self.dim)[::-1]
        digits = np.arange(self.size)[:, None] // digit_values % base
        products = digits.astype(np.float32) * jnp.asarray(obs, jnp.float32)
        return jnp.cos(jnp.pi * products.sum(axis=1))


class OneHotFeatures(AbstractFeatures):
    """A table: the observation is a state's number, alone or in a vector of length 1."""

    size: int = eqx.field(static=True)

    def __init__(self, size: Size) -> None:
        self.size = as_size("size", size)

    def __call__(self, obs: Real[ArrayLike, "..."]) -> Float[Array, " features"]:
        if jnp.shape(obs) != ():
            check_shape("obs", obs, (1,))
        state = jnp.round(jnp.reshape(obs, ())).astype(jnp.int32)
        return jax.nn.one_hot(state, self.size)


class ColumnFeatures(AbstractFeatures):
    """Some entries of the observation or, with `of`, of other features. There may be none."""

    columns: tuple[int, ...] = eqx.field(static=True)
    of: AbstractFeatures | None

    def __init__(self, columns: Iterable[Size], of: AbstractFeatures | None = None) -> None:
        self.columns = tuple(as_size("a column", column, low=0) for column in columns)
        self.of = of

    @property
    def size(self) -> int:
        return len(self.columns)

    def __call__(self, obs: Real[ArrayLike, "..."]) -> Float[Array, " features"]:
        source = jnp.asarray(obs, jnp.float32) if self.of is None else self.of(obs)
        needed = max(self.columns, default=-1) + 1
        if source.ndim != 1 or len(source) < needed:
            raise ValueError(f"`obs` gives shape {source.shape}, expected at least ({needed},)")
        start = needed - self.size
        if self.columns == tuple(range(start, needed)):
            return source[start:needed]  # A slice is faster than a gather.
        return source[np.array(self.columns)]


def squashed_rewards(rewards: Float[Array, " count"]) -> Float[Array, " 2*count"]:
    """|r| / (1 + |r|) to the nearest 1/255: for the gains, and then for the losses."""
    sizes = jnp.maximum(jnp.append(rewards, -rewards), 0)
    return jnp.round(255 * sizes / (1 + sizes)) / 255
