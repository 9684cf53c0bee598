"""The flags that choose a game of Craftax and its observation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ptq._core.errors import ConfigError
from ptq.catalog.best import FeatureFlags
from ptq.cli.fields import option
from ptq.cli.numbers import Count

Game = Literal["craftax-classic", "craftax", "craftax-classic-pixels", "craftax-pixels"]


@dataclass(frozen=True, kw_only=True)
class CraftaxFlags(FeatureFlags):
    help_title: ClassVar[str] = "recipe"
    selectors: ClassVar[tuple[str, ...]] = ("env", "view", "regularizer")
    announces_switches: ClassVar[bool] = False

    env: Game = "craftax-classic"
    """The game. Pixels pass through convolutions, the first with a stride of one tile."""
    reset_pool: Count | None = option(None, advanced=True)
    """New worlds generated at a time. By default a CPU generates one, and a GPU a pool."""
    crop: Count = option(7, needs=lambda c: c.view == "grid" and c.has_memory)
    """The side of the central square of the grid that is tokenized. It must be odd."""

    @property
    def task_name(self) -> str:
        return self.env

    @property
    def has_pixels(self) -> bool:
        return self.env.endswith("-pixels")

    @property
    def has_contexts(self) -> bool:
        return self.view != "grid" and not self.has_pixels

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        values = super().defaults(chosen)
        env = chosen.get("env", cls.env)
        if env.endswith("-pixels") and chosen.get("view", values.get("view")) != "journal":
            values |= {"filters": (32, 32), "input_norm": "none", "crop": 3, "band_length": 4}
        elif env == "craftax-pixels":
            values["replay_capacity"] = 65_536  # 1 GB, as the usual 262,144 steps are in Classic.
        return values

    def check(self) -> None:
        if self.has_features and self.has_pixels:
            raise ConfigError(
                "pixels have no hand-made features: use --view grid, as --preset small does"
            )
        super().check()
