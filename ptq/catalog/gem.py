"""Generalizable Episodic Memory and its baselines: their parts, their builders and their rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import ptq
from ptq._core.deferred import jax
from ptq._core.errors import ConfigError
from ptq.catalog import groups
from ptq.catalog.parts import fits_bytes, schedule, transformation
from ptq.catalog.spec import AgentSpec, Task

if TYPE_CHECKING:
    from jaxtyping import PRNGKeyArray

    from ptq.catalog.gem_settings import ContinuousConfig, DiscreteConfig, TabularConfig


def make_epsilon_greedy(c: TabularConfig | DiscreteConfig) -> ptq.EpsilonGreedy:
    return ptq.EpsilonGreedy(schedule(c.epsilon_start, c.epsilon_end, c.epsilon_horizon))


def make_tables(c: TabularConfig, task: Task, num_tables: int) -> ptq.QTables:
    return ptq.QTables(
        num_states=task.layout.size,
        num_actions=task.num_actions,
        lr=ptq.PowerSchedule(start=c.lr, horizon=c.lr_horizon, power=c.lr_power),
        num_tables=num_tables,
    )


def build_tabular_gem(c: TabularConfig, task: Task, key: PRNGKeyArray) -> ptq.TabularGEM:
    return ptq.TabularGEM(
        make_tables(c, task, num_tables=2),
        c.planner,
        max_length=c.time_limit,
        num_envs=c.num_envs,
        period=c.period,
        gamma=c.gamma,
        exploration=make_epsilon_greedy(c),
    )


def build_q_learning(c: TabularConfig, task: Task, key: PRNGKeyArray) -> ptq.QLearning:
    tables = make_tables(c, task, num_tables=1)
    return ptq.QLearning(tables, c.period, gamma=c.gamma, exploration=make_epsilon_greedy(c))


def build_double_q(c: TabularConfig, task: Task, key: PRNGKeyArray) -> ptq.QLearning:
    tables = make_tables(c, task, num_tables=2)
    return ptq.QLearning(tables, c.period, gamma=c.gamma, exploration=make_epsilon_greedy(c))


def make_q_network(c: DiscreteConfig, task: Task, key: PRNGKeyArray) -> ptq.AbstractPermanent:
    """Dense layers, after convolutions if the task has a grid."""
    if not task.layout.cell:
        return ptq.PermanentMLP(
            obs_size=task.layout.size,
            num_actions=task.num_actions,
            width=c.width,
            depth=c.depth,
            input_norm="none",
            layer_norm=c.layer_norm,
            key=key,
        )
    return ptq.PermanentConv(
        task.layout,
        num_actions=task.num_actions,
        filters=c.filters,
        width=c.width,
        depth=c.depth,
        kernel=c.kernels or 3,
        stride=c.strides or 1,
        input_norm="none",
        layer_norm=c.layer_norm,
        key=key,
    )


def make_discrete_replay(c: DiscreteConfig, task: Task) -> ptq.Replay:
    return ptq.Replay(
        obs_size=task.layout.size,
        capacity=c.replay_capacity,
        num_envs=c.num_envs,
        as_bytes=fits_bytes(task.layout),
        frames=task.frames,
        clip_rewards=c.clip_rewards,
    )


def build_discrete_gem(c: DiscreteConfig, task: Task, key: PRNGKeyArray) -> ptq.DiscreteGEM:
    return ptq.DiscreteGEM(
        [make_q_network(c, task, twin_key) for twin_key in jax.random.split(key)],
        c.optimizer,
        make_discrete_replay(c, task),
        c.planner,
        period=c.period,
        minibatches=c.minibatches,
        batch_size=c.batch_size,
        tau=c.tau,
        under_weight=c.under_weight,
        learn_after=c.learn_after,
        gamma=c.gamma,
        exploration=make_epsilon_greedy(c),
    )


def build_double_dqn(c: DiscreteConfig, task: Task, key: PRNGKeyArray) -> ptq.DQN:
    return ptq.DQN(
        make_q_network(c, task, key),
        c.optimizer,
        make_discrete_replay(c, task),
        period=c.period,
        minibatches=c.minibatches,
        batch_size=c.batch_size,
        target_every=c.target_every,
        double=True,
        learn_after=c.learn_after,
        gamma=c.gamma,
        exploration=make_epsilon_greedy(c),
    )


def make_actor_critic(
    c: ContinuousConfig, task: Task, key: PRNGKeyArray, num_critics: int
) -> ptq.ActorCritic:
    widths = c.width * c.depth if len(c.width) == 1 else c.width

    def network(key: PRNGKeyArray, *, inputs: int, outputs: int) -> ptq.PermanentMLP:
        return ptq.PermanentMLP(
            obs_size=inputs,
            num_actions=outputs,
            width=widths,
            depth=c.depth,
            input_norm="none",
            layer_norm=c.layer_norm,
            key=key,
        )

    keys = jax.random.split(key, 1 + num_critics)
    actor = network(keys[0], inputs=task.layout.size, outputs=task.num_actions)
    critic_inputs = task.layout.size + task.num_actions
    critics = [network(critic_key, inputs=critic_inputs, outputs=1) for critic_key in keys[1:]]
    actor_optimizer = None
    if c.actor_lr is not None:
        actor_optimizer = ptq.Optimizer(transformation("adam"), c.actor_lr)
    return ptq.ActorCritic(
        actor,
        critics,
        optimizer=c.optimizer,
        actor_optimizer=actor_optimizer,
        policy_delay=c.policy_delay,
        target_noise=c.target_noise,
        noise_clip=c.noise_clip,
    )


def make_continuous_replay(c: ContinuousConfig, task: Task) -> ptq.Replay:
    return ptq.Replay(
        obs_size=task.layout.size,
        capacity=c.replay_capacity,
        num_envs=c.num_envs,
        action_size=task.num_actions,
    )


def make_noise(c: ContinuousConfig) -> ptq.GaussianNoise:
    return ptq.GaussianNoise(scale=c.noise, random_steps=float(c.learn_after))


def build_continuous_gem(c: ContinuousConfig, task: Task, key: PRNGKeyArray) -> ptq.ContinuousGEM:
    return ptq.ContinuousGEM(
        make_actor_critic(c, task, key, num_critics=4),
        make_continuous_replay(c, task),
        c.planner,
        period=c.period,
        minibatches=c.minibatches,
        batch_size=c.batch_size,
        tau=c.tau,
        under_weight=c.under_weight,
        learn_after=c.learn_after,
        gamma=c.gamma,
        exploration=make_noise(c),
    )


def build_td3(c: ContinuousConfig, task: Task, key: PRNGKeyArray) -> ptq.TD3:
    return ptq.TD3(
        make_actor_critic(c, task, key, num_critics=2),
        make_continuous_replay(c, task),
        period=c.period,
        minibatches=c.minibatches,
        batch_size=c.batch_size,
        max_horizon=c.max_horizon or 1,
        tau=c.tau,
        learn_after=c.learn_after,
        gamma=c.gamma,
        exploration=make_noise(c),
    )


def check_n_step_td3(c: ContinuousConfig) -> None:
    if c.max_horizon is None:
        raise ConfigError("n-step-td3 needs a --max-horizon")


_PLANNER = (groups.HorizonSettings, groups.PlannerSettings)
_DEEP_GEM = (*_PLANNER, groups.PolyakSettings, groups.AsymmetricLossSettings)

AGENTS = (
    AgentSpec(
        name="gem",
        family="gem_tabular",
        summary="Twin tables that learn toward returns planned along each episode",
        settings=_PLANNER,
        build=build_tabular_gem,
    ),
    AgentSpec(
        name="q-learning",
        family="gem_tabular",
        summary="Q-learning with one table",
        settings=(),
        build=build_q_learning,
    ),
    AgentSpec(
        name="double-q",
        family="gem_tabular",
        summary="Double Q-learning with two tables",
        settings=(),
        build=build_double_q,
    ),
    AgentSpec(
        name="gem",
        family="gem_discrete",
        summary="Twin networks that learn toward returns planned over the replay",
        settings=_DEEP_GEM,
        build=build_discrete_gem,
    ),
    AgentSpec(
        name="double-dqn",
        family="gem_discrete",
        summary="DQN with double Q-learning's targets",
        settings=(groups.TargetCopySettings,),
        build=build_double_dqn,
    ),
    AgentSpec(
        name="gem",
        family="gem_continuous",
        summary="An actor, and four critics that learn toward returns planned over the replay",
        settings=_DEEP_GEM,
        build=build_continuous_gem,
    ),
    AgentSpec(
        name="td3",
        family="gem_continuous",
        summary="An actor, and twin critics with one-step targets",
        settings=(groups.PolyakSettings,),
        defaults={"tau": 0.005},
        build=build_td3,
    ),
    AgentSpec(
        name="n-step-td3",
        family="gem_continuous",
        summary="TD3 with n-step targets",
        settings=(groups.HorizonSettings, groups.PolyakSettings),
        defaults={"tau": 0.005},
        build=build_td3,
        check=check_n_step_td3,
    ),
)
