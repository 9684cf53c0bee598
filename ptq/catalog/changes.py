"""How a task changes: the flags of the recipe `continual`, and the builder of its environment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import ptq
from ptq._core.deferred import PRNGKeyArray, jax
from ptq._core.errors import ConfigError
from ptq._core.protocols import BENCHMARK_STEPS
from ptq.catalog.config import SwitchingConfig
from ptq.catalog.environments import DriftFlags, make_environment, with_drift
from ptq.cli.fields import flag, option
from ptq.cli.numbers import Bounds, Count, Fraction, Rate, Real
from ptq.cli.values import spelled

_KINDS = ("actions", "channels", "joint", "offset")


@dataclass(frozen=True, kw_only=True)
class ChangeFlags(DriftFlags, SwitchingConfig):
    help_title: ClassVar[str] = "change"

    change: tuple[str, ...] | None = None
    """What a regime decides. actions: the meaning of each action. channels: which channel of the
    grid shows what. joint: which axis of a continuous action is weak. offset: a shift of the
    observation. Any other word names a parameter of the simulator, such as gravity."""
    values: tuple[Real, ...] | None = option(None, requires="change")
    """The parameter's value in each regime, such as 9.81,5,15."""
    num_regimes: Annotated[int, Bounds(2, 4096)] | None = option(
        4, needs=("change", lambda c: c.values is None)
    )
    """The number of regimes, all different. None gives every phase a new one."""
    kept_actions: tuple[Annotated[int, Bounds(0, 2**20)], ...] | None = option(
        None, needs=lambda c: "actions" in c.kinds
    )
    """Actions, or axes of a continuous action, that keep their meaning, such as 0,1."""
    offset_scale: Rate = option(1.0, needs=lambda c: "offset" in c.kinds)
    """The standard deviation of the observation's offset."""
    joint_strength: Fraction = option(0.3, needs=lambda c: "joint" in c.kinds)
    """The factor by which the weak axis of an action is multiplied."""
    then: tuple[str, ...] | None = option(None, excludes=("change", "drift"))
    """Other environments, which take turns with --env. A switch then starts a new episode."""
    switch_every: Count = option(100_000, needs="has_phases")
    """The length of a phase, in steps summed over environments."""
    switch_jitter: Annotated[float, Bounds(0.0, 0.99)] = option(0.0, needs="change")
    """Each phase's length is drawn from --switch-every, plus or minus this fraction."""
    order: Literal["cycle", "random"] = option("cycle", needs="has_phases")
    """The order of the regimes or environments."""
    told_regime: bool = False
    """The oracle: the observation has the regime's number, or the drifting value."""

    @property
    def kinds(self) -> list[str]:
        return [spelled(word, _KINDS) for word in self.change or ()]

    @property
    def changed_parameters(self) -> list[str]:
        return [word for word in self.kinds if word not in _KINDS]

    @property
    def has_phases(self) -> bool:
        return bool(self.change or self.then)

    @classmethod
    def defaults(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        steps = BENCHMARK_STEPS.get(chosen.get("env", cls.env))
        return super().defaults(chosen) | ({} if steps is None else {"steps": steps})

    def check(self) -> None:
        super().check()
        if self.env in BENCHMARK_STEPS:
            self._check_protocol()
            return
        self._check_parameter()
        if len(set(self.kinds)) < len(self.kinds):
            raise ConfigError(f"--change lists a change twice: {','.join(self.kinds)}")
        if self.needs_boundaries and not self.has_phases:
            raise ConfigError("this agent needs task boundaries: give --change or --then")
        if self.told_regime and not (self.has_phases or self.drift):
            raise ConfigError("--told-regime needs --change, --then or --drift")
        if self.told_regime and self.change and self.num_regimes is None and not self.values:
            raise ConfigError("--told-regime shows one of a fixed set: give --num-regimes a number")

    def _check_protocol(self) -> None:
        for name in ("change", "then", "drift", "env_options", "sticky"):
            if getattr(self, name):
                raise ConfigError(f"{self.env} has a published protocol: drop {flag(name)}")
        if self.num_envs > 1:
            raise ConfigError(f"the protocol of {self.env} has one environment: drop --num-envs")

    def _check_parameter(self) -> None:
        parameters = self.changed_parameters
        if len(parameters) > 1:
            raise ConfigError(
                f"--change takes {', '.join(_KINDS)} and at most one parameter, and got "
                f"{' and '.join(parameters)}: combine several ChangedParameter in Python"
            )
        if parameters and len(set(self.values or ())) < 2:
            raise ConfigError(
                f"--change {parameters[0]} is none of {', '.join(_KINDS)}, so it names a parameter "
                "and needs two or more different --values, such as 9.81,5"
            )
        if self.values and not parameters:
            raise ConfigError("--values are those of a parameter: name it in --change")
        if self.drift in parameters:
            raise ConfigError(
                f"{self.drift} cannot both drift and switch: drop --drift or --change"
            )


def make_changing_environment(
    c: ChangeFlags, action_levels: int | None, key: PRNGKeyArray
) -> ptq.envs.AbstractEnvironment:
    """The key alone decides the regimes and the phases, so they are the same for every agent."""
    told = c.told_regime
    announced = c.needs_boundaries
    if c.env in BENCHMARK_STEPS:
        return ptq.envs.benchmark(c.env, told=told, announced=announced, key=key)

    phase = c.switch_every // c.num_envs
    if c.then:
        tasks = [make_environment(c, action_levels, name) for name in (c.env, *c.then)]
        order = "random" if c.order == "random" else None
        return ptq.envs.TaskSequence(
            tasks, phase, order=order, announced=announced, shown=told, key=key
        )

    drift_key, regime_key = jax.random.split(key)
    env = with_drift(c, make_environment(c, action_levels), drift_key, shown=told)
    if not c.change:
        return env
    jitter = int(c.switch_jitter * phase)
    return ptq.envs.ChangingRules(
        env,
        changes=[_make_change(c, kind, env) for kind in c.kinds],
        num_regimes=len(c.values) if c.values else c.num_regimes,
        phase_steps=(phase - jitter, phase + jitter),
        shown=told,
        cycle=c.order == "cycle",
        distinct=not c.values,
        announced=announced,
        key=regime_key,
    )


def told_values(c: ChangeFlags, layout: ptq.envs.Layout) -> int:
    """How many values `--told-regime` has added to the end of an observation."""
    if not c.told_regime:
        return 0
    num_fields = 2 if c.change and c.drift else 1
    return sum(field.size for field in layout.extras[-num_fields:])


def _make_change(
    c: ChangeFlags, kind: str, env: ptq.envs.AbstractEnvironment
) -> ptq.envs.AbstractChange:
    if kind == "actions":
        return ptq.envs.ShuffledActions(c.kept_actions or ())
    if kind == "joint":
        return ptq.envs.WeakenedJoint(c.joint_strength)
    if kind == "offset":
        return ptq.envs.ObservationOffset(c.offset_scale)
    if kind != "channels":
        return ptq.envs.ChangedParameter(kind, c.values or ())
    for field in env.layout.cell:
        if isinstance(field, ptq.envs.OneHot) and field.levels > 1:
            return ptq.envs.ShuffledChannels(field.name)
    raise ConfigError(
        f"--change channels needs a grid of categories, which {c.env} lacks: declare one with "
        "--env-options grid_values=N, or choose another change"
    )
