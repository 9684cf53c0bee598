"""Atari 2600 games, through the Arcade Learning Environment."""

import weakref
from typing import Any

import numpy as np

from ptq._core.checks import as_rate
from ptq._core.extras import require_extra
from ptq._core.trees import replace
from ptq.envs.gymnasium.adapter import Gymnasium
from ptq.envs.gymnax.games import unknown_environment
from ptq.envs.wrappers import FrameStack

V5_STICKY = 0.25
_MAX_FRAMES = 108_000
_FRAME_SKIP = 4
_SCREEN_SIDE = 84


def atari(game: str, sticky: float | int | None = None) -> FrameStack:
    """A game with the standard preprocessing. It needs the `atari` extra.

    A step repeats its action for 4 frames, and sees the maximum of the last two in 84×84 grey. An
    observation stacks 4 steps. An episode starts with up to 30 idle frames, goes on when a life is
    lost, and is cut at 108,000 frames. Actions are the game's own few, and rewards are not clipped.

    Args:
        game: Such as `pong`, `SpaceInvaders` or `ALE/MsPacman-v5`.
        sticky: The chance, on each frame, that the last action is repeated. By default 0.25 for
            a name that ends in `-v5`, as in ALE, and otherwise 0.
    """
    require_extra(game, "atari")
    from ale_py import roms

    known = {rom.replace("_", ""): rom for rom in roms.get_all_rom_ids()}
    name = game.removeprefix("ALE/").removesuffix("-v5").replace("_", "").replace("-", "").lower()
    if name not in known:
        raise unknown_environment(name, list(known))
    if sticky is None:
        sticky = V5_STICKY if game.endswith("-v5") else 0.0
    as_rate("sticky", sticky, high=1)
    time_limit = _MAX_FRAMES // _FRAME_SKIP
    env = Gymnasium(
        _Game, time_limit=time_limit, grid_values="scaled", rom=known[name], sticky=float(sticky)
    )
    # The name holds both options.
    env = replace(env, name=f"ALE/{name}, sticky {sticky:g}", options="")
    return FrameStack(env, frames=4)


class _Game:
    """ALE's vector environment does the preprocessing. This is one row of it, as Gymnasium's."""

    spec = None

    def __init__(self, rom: str, sticky: float) -> None:
        from ale_py import ALEInterface, AtariVectorEnv, LoggerMode
        from gymnasium.spaces import Box

        ALEInterface.setLoggerMode(LoggerMode.Error)
        self._games: Any = AtariVectorEnv(
            rom,
            num_envs=1,
            num_threads=1,
            max_num_frames_per_episode=_MAX_FRAMES,
            repeat_action_probability=sticky,
            frameskip=_FRAME_SKIP,
            stack_num=1,
            reward_clipping=False,
            use_fire_reset=False,
        )
        # JAX's caches outlive the interpreter, and ALE would list its emulator as leaked at exit.
        weakref.finalize(self, vars(self._games).clear)
        self.observation_space = Box(0, 255, shape=(_SCREEN_SIDE, _SCREEN_SIDE), dtype=np.uint8)
        self.action_space = self._games.single_action_space
        self.unwrapped = self

    def reset(self, seed: int) -> tuple[np.ndarray, dict[str, Any]]:
        obs, _ = self._games.reset(seed=seed % 2**31)  # ALE's seed is a signed 32-bit integer.
        return obs[0, 0], {}

    def step(self, action: int) -> tuple[Any, ...]:
        obs, reward, terminated, truncated, _ = self._games.step(np.array([action], np.int32))
        return obs[0, 0], reward[0], terminated[0], truncated[0], {}
