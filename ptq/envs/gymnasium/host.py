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

from ptq._core.errors import ArgumentError, ConfigError
from ptq.envs.gymnasium import state as kept_state
from ptq.envs.gymnasium.layers import other_normalizers, statistics, time_limits
from ptq.envs.gymnasium.parameters import Simulators
from ptq.envs.gymnasium.values import Reply, action_in, mask_in, read_mask, read_reset, read_step
from ptq.envs.spaces import Observations, is_discrete, is_whole, named_leaves

_TRIAL_STEPS = 100
_SEED_WORDS = 2
_OTHER_OBSERVATION = "replaying the episode from its seed gave another observation"


class _Request(NamedTuple):
    """What the compiled loop sends: an episode so far, and the seed of the one to follow it."""

    checksum: Any
    seed: np.ndarray
    next_seed: np.ndarray
    actions: np.ndarray


class Host:
    """The Python objects, each filed under the episode and the step that it has reached.

    They share one set of normalisation statistics, since any of them may serve any episode.

    The values of the `parameters` follow an episode's seed and each of its actions, so a replay
    repeats any change of them.
    """

    def __init__(self, make: Callable[[], Any], parameters: tuple[str, ...] = ()) -> None:
        self._make = make
        self._parameters = parameters
        self.first = make()
        for name in ("observation_space", "action_space"):
            if getattr(self.first, name, None) is None:
                raise ConfigError(f"{type(self.first).__name__} has no {name}")
        self._idle = [self.first]
        self._busy: dict[tuple[bytes, int, int], Any] = {}
        self._limits_lifted = False
        self._frozen = False
        self._requires_exact_replay = False
        self._episodes: dict[tuple[bytes, int, int], _Request] = {}  # Of the busy objects.
        self._observations: Observations | None = None  # If the grid must hold whole numbers.
        self._observation_space = self.first.observation_space
        self._action_space = self.first.action_space
        actions = [leaf for _, leaf in named_leaves(self._action_space)]
        self._action_words = sum(math.prod(leaf.shape) for leaf in actions)
        self.words = self._action_words + len(parameters)
        self.seed_words = _SEED_WORDS + len(parameters)
        self._simulators = Simulators(self.first)
        self._mask_size = 0
        self.warns_of_mask = False
        self.wire = np.int32 if all(map(is_whole, actions)) else np.float32
        self.sizes = [math.prod(leaf.shape) for _, leaf in named_leaves(self._observation_space)]

    def lift_time_limits(self) -> None:
        """Let episodes run past the limits of the environment's wrappers."""
        self._limits_lifted = True
        self._adopt(self.first)

    def with_parameters(self, parameters: tuple[str, ...]) -> "Host":
        """A host like this one, with objects of its own, whose parameters the loop sets."""
        host = Host(self._make, parameters)
        host.sizes = self.sizes
        host.warns_of_mask = self.warns_of_mask
        host._mask_size = self._mask_size
        host._observations = self._observations
        if self._limits_lifted:
            host.lift_time_limits()
        return host

    def gives_mask(self) -> bool:
        """Whether its actions are discrete, and an episode starts with an action mask."""
        if not is_discrete(self._action_space):
            return False
        with self._spare() as env:
            result = env.reset(seed=0)
            read_reset(self._observation_space, result)  # For its error, if the result is none.
            return mask_in(env, result) is not None

    def use_mask(self) -> None:
        """End each observation with the action mask."""
        self._mask_size = int(self._action_space.n)
        self.sizes.append(self._mask_size)

    def hold_to(self, observations: Observations) -> None:
        """Refuse any later observation whose grid has values that this reading would misread."""
        if observations.whole_limits is not None:
            self._observations = observations

    def sample(self, place: int) -> np.ndarray | None:
        """This part of the observation in some random play."""
        space = self._observation_space
        actions = copy.deepcopy(self._action_space)
        actions.seed(0)
        try:
            with self._spare() as env:
                seen = [read_reset(space, env.reset(seed=0)).obs[place]]
                for step in range(_TRIAL_STEPS):
                    reply = read_step(space, env.step(actions.sample()))
                    seen.append(reply.obs[place])
                    if reply.terminated or reply.truncated:
                        seen.append(read_reset(space, env.reset(seed=step + 1)).obs[place])
        except Exception:  # The run, or `check`, meets the same fault and reports it.
            return None
        _, leaf = named_leaves(space)[place]
        return np.reshape(seen, (len(seen), *leaf.shape))

    @contextlib.contextmanager
    def _spare(self) -> Iterator[Any]:
        """An object for a trial, so that the run's objects keep no trace of it."""
        env = self._make()
        try:
            yield env
        finally:
            if env is not self.first and hasattr(env, "close"):
                env.close()

    def snapshot(self) -> dict[str, Any]:
        """What a checkpoint needs of the Python objects, as JSON holds it."""
        episodes = []
        for key, request in self._episodes.items():
            episode = {
                "seed": request.seed.tolist(),
                "actions": request.actions.tolist(),
                "checksum": int(request.checksum),
                "wrappers": kept_state.of_wrappers(self._busy[key]),
                "numbers": kept_state.own_numbers(self._busy[key]),
            }
            episodes.append(episode)
        return {"statistics": kept_state.of_statistics(self.first), "episodes": episodes}

    def restore(self, snapshot: dict[str, Any] | None, allow_inexact: bool) -> None:
        """Replay the episodes of a `snapshot`, or with `None` of a checkpoint that has none.

        Raises:
            ConfigError: Some state is lost, and that is not allowed.
        """
        self._requires_exact_replay = snapshot is None and not allow_inexact
        lost = other_normalizers(self.first)
        if snapshot is None:
            lost += [type(wrapper).__name__ for wrapper, _ in statistics(self.first)]
        faults = [f"the statistics of {name} are in no checkpoint" for name in lost]
        if snapshot is not None:
            kept_state.restore_statistics(self.first, snapshot["statistics"])
            for episode in snapshot["episodes"]:
                faults += self._restore_episode(episode, alone=len(snapshot["episodes"]) == 1)
        if faults and not allow_inexact:
            raise _inexact(faults[0])

    def _restore_episode(self, episode: dict[str, Any], alone: bool) -> list[str]:
        """Returns what differs from the episode as it was stored."""
        seed = np.array(episode["seed"], np.uint32)
        actions = np.array(episode["actions"], np.uint32).reshape(-1, self.words)
        if _episode_key(seed, actions) in self._busy:  # This process is the one that saved it.
            return []
        self._frozen = True  # The statistics have counted these steps already.
        try:
            with self.untouched():
                env, reply = self._replay(seed, actions)
        finally:
            self._frozen = False
        # Another object's steps may have moved the statistics since this one's last observation.
        is_comparable = alone or not statistics(env)
        differs = is_comparable and _pack(reply)[0] != episode["checksum"]
        if reply.terminated or reply.truncated or (differs and not episode["wrappers"]):
            self._idle.append(env)  # The next step tries again, and truncates the episode.
            return [_OTHER_OBSERVATION]
        kept_state.restore_wrappers(env, episode["wrappers"])
        self._file(env, seed, actions, episode["checksum"])
        return kept_state.differences(episode["numbers"], kept_state.own_numbers(env))

    def _file(self, env: Any, seed: np.ndarray, actions: np.ndarray, checksum: Any) -> None:
        key = _episode_key(seed, actions)
        self._busy[key] = env
        # Copies, since the message that these come from is lent only for the call.
        self._episodes[key] = _Request(checksum, seed.copy(), seed, actions.copy())

    def _take(self, seed: np.ndarray, actions: np.ndarray) -> Any:
        key = _episode_key(seed, actions)
        self._episodes.pop(key, None)
        return self._busy.pop(key, None)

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
    def evaluating(self, untrained: bool) -> Iterator[None]:
        """Hold the normalisation statistics as training left them, unless it has not begun."""
        blank = any(getattr(wrapper, name).count < 1 for wrapper, name in statistics(self.first))
        if other_normalizers(self.first):
            raise ConfigError(
                f"the statistics of {self._normalizers()} cannot be held as training left them: "
                "keep them in an object with mean, var and count, as Gymnasium's wrappers do"
            )
        if blank and not untrained:
            raise ConfigError(
                f"{self._normalizers()} has no statistics in this environment object, so the agent "
                "would see other values than it learned on: evaluate in the object that was "
                "trained in, or first call ptq.train on this one with resume=True"
            )
        if any(name == "return_rms" for _, name in statistics(self.first)):
            warnings.warn("the returns are sums of normalised rewards", stacklevel=1)
        self._frozen = not blank
        in_training = self._busy, self._episodes
        self._busy = {}
        self._episodes = {}
        try:
            with self.untouched():
                yield
        finally:
            self._frozen = False
            self._idle.extend(self._busy.values())  # Their episodes will never go on.
            self._busy, self._episodes = in_training

    def reset(self, message: Any) -> UInt32[np.ndarray, " reply"]:
        """Free the object of the episode that ended, and start the next episode."""
        request = self._unpack(message)
        old = self._take(request.seed, request.actions)
        if old is not None:
            self._idle.append(old)
        env, reply = self._begin(request.next_seed)
        packed = _pack(reply)
        self._file(env, request.next_seed, actions=request.actions[:0], checksum=packed[0])
        return packed

    @no_type_check
    def step(self, message: Any) -> UInt32[np.ndarray, " reply"]:
        """Take the episode's last action, in the object that has taken those before it."""
        request = self._unpack(message)
        earlier_actions = request.actions[:-1]
        env = self._take(request.seed, earlier_actions)
        if env is None:  # As after a resume.
            env, reply = self._replay(request.seed, earlier_actions)
            checksum = _pack(reply)[0]
            if reply.terminated or reply.truncated or checksum != request.checksum:
                if self._requires_exact_replay:
                    raise _inexact(_OTHER_OBSERVATION)
                warnings.warn(f"{_OTHER_OBSERVATION}, so it is truncated", stacklevel=1)
                self._idle.append(env)
                return _pack(Reply(reply.obs, truncated=True))
        reply = self._advance(env, request.actions[-1])
        packed = _pack(reply)
        self._file(env, request.seed, request.actions, checksum=packed[0])
        return packed

    def _replay(self, seed: np.ndarray, actions: np.ndarray) -> tuple[Any, Reply]:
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
        self._set_parameters(env, seed[_SEED_WORDS:])
        with self._held(env) if self._frozen else contextlib.nullcontext():
            result = env.reset(seed=int(seed[0]))
        reply = self._checked(read_reset(self._observation_space, result))
        if self.warns_of_mask and mask_in(env, result) is not None:
            self.warns_of_mask = False
            message = "the environment gives an action mask, which action_mask=True would use"
            warnings.warn(message, stacklevel=1)
        return env, self._with_mask(reply, env, result)

    @no_type_check
    def _advance(self, env: Any, words: np.ndarray) -> Reply:
        action = action_in(self._action_space, words[: self._action_words].view(self.wire))
        values = self._set_parameters(env, words[self._action_words :])
        with self._held(env) if self._frozen else contextlib.nullcontext():
            result = env.step(action)
        reply = self._checked(read_step(self._observation_space, result))
        if values:
            reply = reply._replace(reward=self._simulators.reward(reply.reward, result[-1], values))
        return self._with_mask(reply, env, result)

    @no_type_check
    def _set_parameters(self, env: Any, words: np.ndarray) -> dict[str, float]:
        if not self._parameters:
            return {}
        values = dict(zip(self._parameters, words.view(np.float32).tolist(), strict=True))
        self._simulators.apply(env, values)
        return values

    @no_type_check
    def _with_mask(self, reply: Reply, env: Any, result: Any) -> Reply:
        if not self._mask_size:
            return reply
        has_ended = reply.terminated and mask_in(env, result) is None
        mask = np.ones(self._mask_size) if has_ended else read_mask(env, result, self._mask_size)
        return reply._replace(obs=[*reply.obs, mask.astype(np.float32)])

    @no_type_check
    def _checked(self, reply: Reply) -> Reply:
        reading = self._observations
        if reading is None:
            return reply
        _, low, _ = reading.leaves[reading.grid]
        cells = reading.cells(reply.obs[reading.grid]) - low
        misfits = (cells % 1 != 0) | (cells < 0) | (cells > reading.whole_limits)
        if misfits.any():
            raise ConfigError(
                f"grid holds {cells[misfits][0] + low:g}, and is read as whole numbers up to "
                f"{reading.whole_limits.max() + low:g}: give pixels as a Box from 0 to 255, or the "
                "number of codes as the option grid_values"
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
        seeds_end = 2 + 2 * self.seed_words
        seed, next_seed = words[2:seeds_end].reshape(2, -1)
        actions = words[seeds_end:].reshape(-1, self.words)[:time]
        return _Request(checksum=words[1], seed=seed, next_seed=next_seed, actions=actions)


def _inexact(cause: str) -> ConfigError:
    return ArgumentError(
        f"resume would not be exact, since {cause}: pass `allow_inexact_resume=True` to go on "
        "all the same",
        allow_inexact_resume="--allow-inexact-resume",
    )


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
