"""The Python side of a Gymnasium environment, which the compiled loop calls.

What runs at every step is marked `no_type_check`, since the checks would cost more than the work.
"""

import contextlib
import copy
import math
import warnings
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, no_type_check

import numpy as np
from jaxtyping import UInt32

from ptq._core.errors import ConfigError
from ptq.envs.gymnasium_layers import other_normalizers, statistics, time_limits
from ptq.envs.gymnasium_values import Reply, action_in, read_reset, read_step
from ptq.envs.spaces import are_whole_numbers, is_whole, named_leaves

_TRIAL_STEPS = 100


class _Request(NamedTuple):
    """What the compiled loop sends: an episode so far, and the seed of the one to follow it."""

    checksum: Any
    seed: np.ndarray
    next_seed: np.ndarray
    actions: np.ndarray


class Host:
    """The Python objects, each filed under the episode and the step that it has reached.

    They share one set of normalisation statistics, since any of them may serve any episode.
    """

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        self.first = make()
        for name in ("observation_space", "action_space"):
            if getattr(self.first, name, None) is None:
                raise ConfigError(f"{type(self.first).__name__} has no {name}")
        self._idle = [self.first]
        self._busy: dict[tuple[bytes, int, int], Any] = {}
        self._limits_lifted = False
        self._frozen = False
        self._whole_grid: int | None = None
        self._observation_space = self.first.observation_space
        self._action_space = self.first.action_space
        actions = [leaf for _, leaf in named_leaves(self._action_space)]
        self.words = sum(math.prod(leaf.shape) for leaf in actions)
        self.wire = np.int32 if all(map(is_whole, actions)) else np.float32
        self.sizes = [math.prod(leaf.shape) for _, leaf in named_leaves(self._observation_space)]

    def lift_time_limits(self) -> None:
        """Let episodes run past the limits of the environment's wrappers."""
        self._limits_lifted = True
        self._adopt(self.first)

    def shows_whole_numbers(self, place: int) -> bool:
        """Whether this part of the observation holds only whole numbers in some random play."""
        env = self._make()  # A spare one, so that the run's objects keep no trace of the trial.
        space = self._observation_space
        actions = copy.deepcopy(self._action_space)
        actions.seed(0)
        try:
            seen = [read_reset(space, env.reset(seed=0)).obs[place]]
            for step in range(_TRIAL_STEPS):
                reply = read_step(space, env.step(actions.sample()))
                seen.append(reply.obs[place])
                if reply.terminated or reply.truncated:
                    seen.append(read_reset(space, env.reset(seed=step + 1)).obs[place])
        except Exception:  # The run, or `check`, meets the same fault and reports it.
            return False
        finally:
            if env is not self.first and hasattr(env, "close"):
                env.close()
        whole = are_whole_numbers(np.stack(seen))
        self._whole_grid = place if whole else None
        return whole

    @contextlib.contextmanager
    def untouched(self) -> Iterator[None]:
        """Afterwards, put the normalisation statistics back as they were."""
        shared = [getattr(wrapper, name) for wrapper, name in statistics(self.first)]
        saved = [copy.deepcopy(vars(moments)) for moments in shared]
        try:
            yield
        finally:
            for moments, values in zip(shared, saved, strict=True):
                vars(moments).update(values)

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Hold the normalisation statistics as training left them, or warn that there are none."""
        blank = any(getattr(wrapper, name).count < 1 for wrapper, name in statistics(self.first))
        if blank or other_normalizers(self.first):
            warnings.warn(
                f"the normalisation statistics of {self._normalizers()} are not those of training, "
                "so the agent sees other values than it learned on. Only a wrapper like "
                "Gymnasium's own keeps them, in the very environment object that was trained in",
                stacklevel=1,
            )
        if any(name == "return_rms" for _, name in statistics(self.first)):
            warnings.warn("the returns are sums of normalised rewards", stacklevel=1)
        self._frozen = not blank
        in_training = self._busy
        self._busy = {}
        try:
            with self.untouched():
                yield
        finally:
            self._frozen = False
            self._idle.extend(self._busy.values())  # Their episodes will never go on.
            self._busy = in_training

    def reset(self, message: Any) -> UInt32[np.ndarray, " reply"]:
        """Free the object of the episode that ended, and start the next episode."""
        request = self._unpack(message)
        old = self._busy.pop(_episode_key(request.seed, request.actions), None)
        if old is not None:
            self._idle.append(old)
        env, reply = self._begin(request.next_seed)
        no_actions = request.actions[:0]
        self._busy[_episode_key(request.next_seed, no_actions)] = env
        return _pack(reply)

    @no_type_check
    def step(self, message: Any) -> UInt32[np.ndarray, " reply"]:
        """Take the episode's last action, in the object that has taken those before it."""
        request = self._unpack(message)
        earlier_actions = request.actions[:-1]
        env = self._busy.pop(_episode_key(request.seed, earlier_actions), None)
        if env is None:  # As after a resume.
            env, reply = self._replay(request.seed, earlier_actions)
            checksum = _pack(reply)[0]
            if reply.terminated or reply.truncated or checksum != request.checksum:
                warnings.warn(
                    "replaying the episode from its seed gave another observation, so it is "
                    "truncated: this environment does not resume exactly",
                    stacklevel=1,
                )
                self._idle.append(env)
                return _pack(Reply(reply.obs, truncated=True))
        reply = self._advance(env, request.actions[-1])
        self._busy[_episode_key(request.seed, request.actions)] = env
        return _pack(reply)

    def _replay(self, seed: np.ndarray, actions: np.ndarray) -> tuple[Any, Reply]:
        if self._normalizers():
            warnings.warn(
                f"a checkpoint does not hold the normalisation statistics of "
                f"{self._normalizers()}, so a resume does not restore them",
                stacklevel=1,
            )
        env, reply = self._begin(seed)
        for words in actions:
            reply = self._advance(env, words)
            if reply.terminated or reply.truncated:
                break
        return env, reply

    def _begin(self, seed: np.ndarray) -> tuple[Any, Reply]:
        try:
            env = self._idle.pop()
        except IndexError:  # Not tested for beforehand, since each device calls from a thread.
            env = self._adopt(self._make())
        with self._held(env) if self._frozen else contextlib.nullcontext():
            result = env.reset(seed=int(seed[0]))
        return env, read_reset(self._observation_space, result)

    @no_type_check
    def _advance(self, env: Any, words: np.ndarray) -> Reply:
        action = action_in(self._action_space, words.view(self.wire))
        with self._held(env) if self._frozen else contextlib.nullcontext():
            result = env.step(action)
        reply = read_step(self._observation_space, result)
        place = self._whole_grid
        if place is not None and (reply.obs[place] % 1).any():
            self._whole_grid = None
            warnings.warn(
                "the grid held only whole numbers at first, so its tokens round the fractions that "
                "it holds now: give pixels as a Box from 0 to 255",
                stacklevel=1,
            )
        return reply

    @contextlib.contextmanager
    def _held(self, env: Any) -> Iterator[None]:
        """Stop this object's wrappers from updating their statistics."""
        owners = [wrapper for wrapper, _ in statistics(env)]
        updating = [x for x in owners if getattr(x, "update_running_mean", False)]
        for wrapper in updating:
            wrapper.update_running_mean = False
        try:
            yield
        finally:
            for wrapper in updating:
                wrapper.update_running_mean = True

    def _adopt(self, env: Any) -> Any:
        """Give a new object the time limits and the statistics that all share."""
        if self._limits_lifted:
            for wrapper in time_limits(env):
                wrapper._max_episode_steps = math.inf
        pairs = zip(statistics(env), statistics(self.first), strict=False)
        for (wrapper, name), (owner, _) in pairs:
            setattr(wrapper, name, getattr(owner, name))
        return env

    def _normalizers(self) -> str:
        names = [type(wrapper).__name__ for wrapper, _ in statistics(self.first)]
        return " and ".join(names + other_normalizers(self.first))

    @no_type_check
    def _unpack(self, message: Any) -> _Request:
        words = np.asarray(message)
        time = words[0]
        actions = words[6:].reshape(-1, self.words)[:time]
        return _Request(checksum=words[1], seed=words[2:4], next_seed=words[4:6], actions=actions)


@no_type_check
def _pack(reply: Reply) -> UInt32[np.ndarray, " reply"]:
    """The observation's checksum, and then the bits of the reply's numbers as floats."""
    obs = np.concatenate(reply.obs)
    checksum = np.uint32(zlib.crc32(obs.data))
    head = np.array([reply.reward, reply.terminated, reply.truncated], np.float32)
    return np.append(checksum, np.concatenate([head, obs]).view(np.uint32))


@no_type_check
def _episode_key(seed: np.ndarray, actions: np.ndarray) -> tuple[bytes, int, int]:
    """Stands for an episode, and the step that it has reached."""
    return seed.tobytes(), len(actions), zlib.crc32(actions.data)
