"""Input normalisation."""

import abc
from collections.abc import Callable, Sequence
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ptq._core.checks import Size, as_rate, as_size, check_shape
from ptq._core.counter import Counter
from ptq._core.errors import ConfigError
from ptq._core.trees import NonTrainable, replace

N = TypeVar("N", bound="AbstractNorm")


class AbstractNorm(eqx.Module):
    """A normalisation that may gather statistics while training."""

    @abc.abstractmethod
    def __call__(self, x: Float[ArrayLike, " size"]) -> Float[Array, " size"]:
        """Normalise one input, for acting."""

    def train(self: N, x: Float[ArrayLike, "batch size"]) -> tuple[N, Float[Array, "batch size"]]:
        """The module with its statistics advanced, and the normalised minibatch."""
        return self, jax.vmap(self)(x)


class NoNorm(AbstractNorm):
    """Leaves the input as it is."""

    def __call__(self, x: Float[ArrayLike, " size"]) -> Float[Array, " size"]:
        return jnp.asarray(x)


class _Moments(NonTrainable):
    """Exponential averages of the minibatches' means and variances, from 0 and 1."""

    mean: Float[Array, " size"]
    variance: Float[Array, " size"]
    momentum: Float[Array, ""]
    calls: Int[Array, ""]

    def __init__(self, size: Size, momentum: ArrayLike) -> None:
        self.mean = jnp.zeros(as_size("size", size), jnp.float32)
        self.variance = jnp.ones_like(self.mean)
        self.momentum = as_rate("momentum", momentum, high=1)
        self.calls = jnp.zeros((), jnp.int32)

    def advance(self, mean: Float[Array, " size"], variance: Float[Array, " size"]) -> "_Moments":
        return replace(
            self,
            mean=self.momentum * self.mean + (1 - self.momentum) * mean,
            variance=self.momentum * self.variance + (1 - self.momentum) * variance,
            calls=jnp.minimum(self.calls, 2**31 - 2) + 1,  # Saturates: only warm-up reads it.
        )


class BatchRenorm(AbstractNorm):
    """Batch renormalisation (Ioffe, 2017), with a learned gain and bias.

    Acting uses the running μ and σ = √(var + ε). Training uses the minibatch's mean μ_B and
    variance v_B, corrected by

        r = clip(√(v_B + ε) / σ, 1/3, 3)      d = clip((μ_B − μ) / σ, ±5)

    which carry no gradient, and are 1 and 0 for the first `warmup` calls. There are two forms:

        purejaxql:  x̂ = (r · (x − μ_B) + d · √v_B) / √(v_B + r² ε)
        ioffe:      x̂ = r · (x − μ_B) / √(v_B + ε) + d

    The first is the one that Anand and Precup (2026) use. An input that is constant in a minibatch
    trains as 0 in it, and as d in the second.

    In small minibatches, training and acting see different inputs. The paper's consolidation adds
    that difference to its targets again and again, which inflates the values in either form.
    `RunningNorm` has no such difference.

    Args:
        size: Length of an input.
        momentum: The share of the running statistics that a minibatch leaves in place.
        eps: ε.
        warmup: Training calls of plain batch normalisation, while the running statistics settle.
        form: `"purejaxql"` or `"ioffe"`.
    """

    gain: Float[Array, " size"]
    bias: Float[Array, " size"]
    moments: _Moments
    eps: float = eqx.field(static=True)
    warmup: int = eqx.field(static=True)
    form: str = eqx.field(static=True, default="ioffe")  # That of a stored run without the field.

    def __init__(
        self,
        size: Size,
        *,
        momentum: ArrayLike = 0.999,
        eps: float = 1e-3,
        warmup: Size = 1000,
        form: str = "purejaxql",
    ) -> None:
        if form not in ("purejaxql", "ioffe"):
            raise ConfigError(f"form must be purejaxql or ioffe, got {form!r}")
        self.moments = _Moments(size, momentum)
        self.gain = jnp.ones(size, jnp.float32)
        self.bias = jnp.zeros(size, jnp.float32)
        self.eps = eps
        self.warmup = as_size("warmup", warmup, low=0)
        self.form = form

    def __call__(self, x: Float[ArrayLike, " size"]) -> Float[Array, " size"]:
        check_shape("x", x, self.gain.shape)
        sigma = jnp.sqrt(self.moments.variance + self.eps)
        normalised = (jnp.asarray(x) - self.moments.mean) / sigma
        return normalised * self.gain + self.bias

    def train(
        self, x: Float[ArrayLike, "batch size"]
    ) -> tuple["BatchRenorm", Float[Array, "batch size"]]:
        x = jnp.asarray(x)
        check_shape("x", x, (len(x), *self.gain.shape))
        batch_mean = x.mean(axis=0)
        batch_variance = x.var(axis=0)
        batch_sigma = jnp.sqrt(batch_variance + self.eps)
        sigma = jnp.sqrt(self.moments.variance + self.eps)

        r = jnp.clip(batch_sigma / sigma, 1 / 3, 3)
        d = jnp.clip((batch_mean - self.moments.mean) / sigma, -5, 5)
        warmed_up = self.moments.calls >= self.warmup
        r = jax.lax.stop_gradient(jnp.where(warmed_up, r, 1.0))
        d = jax.lax.stop_gradient(jnp.where(warmed_up, d, 0.0))
        if self.form == "ioffe":
            normalised = (x - batch_mean) / batch_sigma * r + d
        else:
            shifted = r * (x - batch_mean) + d * jnp.sqrt(batch_variance)
            normalised = shifted / jnp.sqrt(batch_variance + r**2 * self.eps)

        moments = self.moments.advance(mean=batch_mean, variance=batch_variance)
        return replace(self, moments=moments), normalised * self.gain + self.bias


class RunningNorm(AbstractNorm):
    """Running normalisation, (x − μ) / √(σ² + ε), which is the same for acting and training.

    Args:
        size: Length of an input.
        momentum: The share of the running statistics that a minibatch leaves in place.
        eps: ε.
        affine: Follow it with a learned gain and bias, as `BatchRenorm` does.
    """

    moments: _Moments
    eps: float = eqx.field(static=True)
    gain: Float[Array, " size"] | None = None
    bias: Float[Array, " size"] | None = None

    def __init__(
        self, size: Size, *, momentum: ArrayLike = 0.999, eps: float = 1e-2, affine: bool = False
    ) -> None:
        self.moments = _Moments(size, momentum)
        self.eps = eps
        self.gain = jnp.ones(size, jnp.float32) if affine else None
        self.bias = jnp.zeros(size, jnp.float32) if affine else None

    def __call__(self, x: Float[ArrayLike, " size"]) -> Float[Array, " size"]:
        check_shape("x", x, self.moments.mean.shape)
        sigma = jnp.sqrt(self.moments.variance + self.eps)
        normalised = (jnp.asarray(x) - self.moments.mean) / sigma
        if self.gain is None or self.bias is None:
            return normalised
        return normalised * self.gain + self.bias

    def train(
        self, x: Float[ArrayLike, "batch size"]
    ) -> tuple["RunningNorm", Float[Array, "batch size"]]:
        x = jnp.asarray(x)
        normalised = jax.vmap(self)(x)
        # About the running mean, because a minibatch of similar states has little spread itself.
        variance = jnp.square(x - self.moments.mean).mean(axis=0)
        moments = self.moments.advance(mean=x.mean(axis=0), variance=variance)
        return replace(self, moments=moments), normalised


class CumulativeNorm(AbstractNorm, NonTrainable):
    """Standardises by the mean and variance of all inputs so far, and clips the result.

    Unlike `RunningNorm`, it is right from the first minibatch and for inputs of any scale.

    Args:
        size: Length of an input.
        clip: The most standard deviations that an output may be from 0.
        kept: Indices of values to leave as they are, such as categories and action masks.
    """

    mean: Float[Array, " size"]
    variance: Float[Array, " size"]
    count: Counter
    clip: float = eqx.field(static=True)
    kept: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, size: Size, clip: float = 10.0, kept: Sequence[Size] = ()) -> None:
        self.mean = jnp.zeros(as_size("size", size), jnp.float32)
        self.variance = jnp.ones_like(self.mean)
        self.count = Counter()
        self.clip = clip
        self.kept = tuple(as_size("kept", index, low=0, high=size - 1) for index in kept)

    def __call__(self, x: Float[ArrayLike, " size"]) -> Float[Array, " size"]:
        check_shape("x", x, self.mean.shape)
        normalised = (jnp.asarray(x) - self.mean) * jax.lax.rsqrt(self.variance + 1e-8)
        is_kept = np.isin(np.arange(len(self.mean)), self.kept)
        return jnp.where(is_kept, x, jnp.clip(normalised, -self.clip, self.clip))

    def train(
        self, x: Float[ArrayLike, "batch size"]
    ) -> tuple["CumulativeNorm", Float[Array, "batch size"]]:
        x = jnp.asarray(x)
        count = self.count.add(len(x))
        share = len(x) / count.to_float()
        shift = x.mean(axis=0) - self.mean
        within = (1 - share) * self.variance + share * x.var(axis=0)
        between = share * (1 - share) * jnp.square(shift)
        norm = replace(self, mean=self.mean + share * shift, variance=within + between, count=count)
        return norm, jax.vmap(norm)(x)


_NORMS: dict[str, Callable[[int], AbstractNorm]] = {
    "batch-renorm": BatchRenorm,
    "running": RunningNorm,
    "running-affine": lambda size: RunningNorm(size, affine=True),
    "none": lambda size: NoNorm(),
}


def as_norm(norm: str | AbstractNorm, size: int) -> AbstractNorm:
    """A normalisation as it is, or by name."""
    if not isinstance(norm, str):
        return norm
    if norm not in _NORMS:
        raise ConfigError(f"input_norm {norm!r} is not one of {', '.join(_NORMS)}")
    return _NORMS[norm](size)
