"""Environments by name."""

from collections.abc import Callable
from typing import Any

from ptq._core.checks import Size
from ptq._core.errors import ConfigError
from ptq.envs.base import AbstractEnvironment
from ptq.envs.craftax.games import Craftax, CraftaxClassic
from ptq.envs.craftax.pixels import CraftaxPixels
from ptq.envs.gymnasium.adapter import BODIES, Gymnasium
from ptq.envs.gymnasium.atari import atari
from ptq.envs.gymnasium.minigrid import PREFIXES as MINIGRID, minigrid
from ptq.envs.gymnax.adapter import Gymnax
from ptq.envs.gymnax.games import registered, unknown_environment
from ptq.envs.identity import defaults_of
from ptq.envs.small import chain, gridworld, maze
from ptq.envs.xminigrid import GoalRoom, XMiniGrid

_OWN = {
    "craftax-classic": CraftaxClassic,
    "craftax": Craftax,
    "gridworld": gridworld,
    "chain": chain,
    "maze": maze,
    "xminigrid/GoalRoom": GoalRoom,
}
_PIXELS = {"craftax-classic-pixels": "craftax-classic", "craftax-pixels": "craftax"}


def make(name: str, *, action_levels: Size | None = 3, **options: Any) -> AbstractEnvironment:
    """The environment of that name.

    Args:
        name: `craftax-classic` or `craftax`, with `-pixels` for their images; `gridworld`, `chain`
            or `maze`; one of gymnax's or Foragax's; a MuJoCo body such as `Hopper-v5`; `ALE/` and
            an Atari game; a name of MiniGrid's, such as `MiniGrid-Empty-5x5-v0`; `xminigrid/` and
            `GoalRoom` or a name of that package; or `gymnasium/` and any name of Gymnasium's.
        action_levels: Continuous actions are cut into this many values along each axis. With
            `None` they stay continuous.
        **options: For the environment's constructor, or for gymnax's parameters. A grid can be
            declared with `grid_axes` and `grid_values`, as `Gymnasium` describes.

    Example:
        ```python
        env = ptq.envs.make("CartPole-v1", gravity=20.0)
        ```
    """
    if name in _OWN:
        _require_options(name, _OWN[name], options)
        return _OWN[name](**options)
    if name in _PIXELS:
        return CraftaxPixels(make(_PIXELS[name], **options))
    if name.startswith("ALE/"):
        _require_options(name, atari, options)
        return atari(name, **options)
    if name.startswith("xminigrid/"):
        return XMiniGrid(name.removeprefix("xminigrid/"), **options)
    if name.removeprefix("gymnasium/").startswith(MINIGRID):
        return minigrid(name.removeprefix("gymnasium/"), **options)
    if name.startswith("gymnasium/") or name.partition("-v")[0] in BODIES:
        return Gymnasium(name.removeprefix("gymnasium/"), action_levels=action_levels, **options)
    if name.startswith("Foragax") or name in registered():
        return Gymnax(name, action_levels=action_levels, **options)
    bodies = [f"{body}-v5" for body in BODIES]
    raise unknown_environment(name, [*_OWN, *_PIXELS, *registered(), *bodies])


def make_continuous(name: str, **options: Any) -> AbstractEnvironment:
    """As `make`, but continuous actions stay continuous, and any others are refused."""
    if "action_levels" in options:
        raise ConfigError("action_levels is not an option of continuous actions")
    if not name.startswith("ALE/"):
        env = make(name, action_levels=None, **options)
        if env.continuous:
            return env
    raise ConfigError(f"the actions of {name} are not continuous")


def _require_options(name: str, constructor: Callable[..., Any], options: dict[str, Any]) -> None:
    # A class's own signature is that of Equinox's metaclass.
    function = constructor.__init__ if isinstance(constructor, type) else constructor
    known = [option for option in defaults_of(function) if option not in ("self", "game")]
    unknown = sorted(set(options) - set(known))
    if unknown:
        raise ConfigError(f"{name} has no option {unknown[0]}, only {', '.join(known)}")
