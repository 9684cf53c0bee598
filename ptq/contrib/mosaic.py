"""An image as a small grid of patches, each described apart from its lighting."""

import math

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

from ptq._core.checks import Size, as_size, check_shape
from ptq._core.errors import ConfigError
from ptq.features.layout import Layout, Scalar, image_layout, with_bytes
from ptq.features.perception import AbstractSameActions

SPREAD = 6  # A cell holds ½ + z / SPREAD, so that a byte covers z from −3 to 3.
_FEWEST_PATCHES = 8  # Along the shorter side, by default.
_FAINT = 0.02  # Contrast below this is not amplified, and nor is colour below `_DARK`.
_DARK = 0.05
_TINT_SCALE = 3  # A patch has few tints beside its many pixels, and they must count as much.


class Mosaic(AbstractSameActions):
    """A preprocessor that divides an image into square patches, each a cell of a grid.

    With g the mean of a pixel's channels, and b the mean of g over the patch, a cell holds:

    - Its pattern: (g − b) / (0.02 + the standard deviation of g), for each pixel.
    - Its tint: 3 · (the channel's mean − b) / (0.05 + b), for each channel.

    Neither changes much with the light, and a colour image shrinks to a third. Each value z is
    given as ½ + z / 6, to the nearest 1/255 in [0, 1]. Each patch's b follows the grid. The frames
    of a stack count as channels, so their differences within a patch are lost.

    Args:
        layout: That of an image, whose values lie in [0, 1].
        num_actions: The environment's.
        side: Of a patch, in pixels. The last row and column of pixels are repeated to fill the last
            patches. By default it gives 8 to 16 patches along the shorter side, with the fewest
            pixels repeated. That is 7 for a 63×63 image, and 10 for one of 130×110.

    Example:
        ```python
        env = ptq.envs.make("craftax-classic-pixels")
        mosaic = ptq.Mosaic(env.layout, env.num_actions)
        assert mosaic.layout.grid_shape == (9, 9, 7 * 7 + 3)
        ```
    """

    shape: tuple[int, int, int] = eqx.field(static=True)
    num_actions: int = eqx.field(static=True)
    side: int = eqx.field(static=True)

    def __init__(self, layout: Layout, num_actions: Size, side: Size | None = None) -> None:
        if layout.extras or not layout.cell:
            raise ConfigError("a Mosaic needs the layout of an image")
        self.shape = layout.grid_shape
        self.num_actions = as_size("num_actions", num_actions)
        if side is None:
            side = _fitting_side(layout.rows, layout.columns)
        self.side = as_size("side", side, high=min(layout.rows, layout.columns))

    @staticmethod
    def suits(layout: Layout) -> bool:
        """Whether the layout is that of an image of bytes, and large enough to cut up."""
        of_bytes = all(isinstance(field, Scalar) and field.is_byte for field in layout.cell)
        is_large = min(layout.rows, layout.columns) >= 2 * _FEWEST_PATCHES
        return of_bytes and is_large and not layout.extras

    @property
    def layout(self) -> Layout:
        rows, columns = self._patches
        cells = image_layout(rows=rows, columns=columns, channels=self.side**2 + self.shape[2])
        return with_bytes(cells, "brightness", rows * columns)

    def __call__(self, obs: Shaped[ArrayLike, " obs"], memory: None) -> Float[Array, " features"]:
        check_shape("obs", obs, (math.prod(self.shape),))
        pixels = self._cut(jnp.asarray(obs, jnp.float32).reshape(self.shape))
        grey = pixels.mean(axis=2)
        brightness = grey.mean(axis=1, keepdims=True)
        pattern = (grey - brightness) / (_FAINT + grey.std(axis=1, keepdims=True))
        tint = _TINT_SCALE * (pixels.mean(axis=1) - brightness) / (_DARK + brightness)
        cells = 0.5 + jnp.concatenate([pattern, tint], axis=1) / SPREAD
        features = jnp.concatenate([cells.ravel(), brightness.ravel()])
        # Multiples of 1/255 lose nothing in a replay that stores bytes.
        return jnp.round(jnp.clip(features, 0, 1) * 255) / 255

    @property
    def _patches(self) -> tuple[int, int]:
        """How many there are down the image, and across it."""
        height, width, _ = self.shape
        return math.ceil(height / self.side), math.ceil(width / self.side)

    def _cut(
        self, image: Float[Array, "height width channels"]
    ) -> Float[Array, "patches pixels channels"]:
        height, width, channels = self.shape
        rows, columns = self._patches
        padding = ((0, -height % self.side), (0, -width % self.side), (0, 0))
        padded = jnp.pad(image, padding, mode="edge")
        blocks = padded.reshape(rows, self.side, columns, self.side, channels).swapaxes(1, 2)
        return blocks.reshape(rows * columns, self.side**2, channels)


def _fitting_side(height: int, width: int) -> int:
    def padding(side: int) -> int:
        return -height % side + -width % side

    largest = max(min(height, width) // _FEWEST_PATCHES, 1)
    return min(range(largest, largest // 2, -1), key=padding)  # Of equals, the first and largest.
