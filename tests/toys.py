"""Small environments and agents, and a recipe on them: `python -m tests.toys`."""

import csv
from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ptq
from ptq._core.arrays import named_arrays
from ptq.cli import cli, configured
from ptq.envs import AbstractEnvironment, Layout, OneHot, Outcome
from ptq.recipes import Count, Rate, RunConfig
from ptq.run import loop
from ptq.store.description import describe
from ptq.store.identity import function_paths

RADAM = optax.radam(1.0)  # One object, so that agents share compiled programs.
SGD = optax.sgd(1.0)


def one_hot_layout(states):
    return Layout(extras=(OneHot("state", states),))


class Walk(AbstractEnvironment):
    """A noisy walk on a line. The right end pays and terminates; 12 steps truncate."""

    layout: Layout = eqx.field(static=True, default=one_hot_layout(7))
    num_actions: int = eqx.field(static=True, default=2)

    def reset(self, key):
        position = jax.random.randint(key, (), 0, 3)
        return (position, jnp.int32(0)), jax.nn.one_hot(position, 7)

    def step(self, state, action, key):
        move = jnp.where(jax.random.uniform(key) < 0.2, 0, 2 * action - 1)
        position, time = jnp.clip(state[0] + move, 0, 6), state[1] + 1
        won = position == 6
        obs = jax.nn.one_hot(position, 7)
        return (position, time), Outcome(obs, won - 0.125, won, time >= 12, {"won": won})


class Reversed(Walk):
    """The same walk, with its actions swapped."""

    def step(self, state, action, key):
        return super().step(state, 1 - action, key)


def switching(steps, **options):
    return ptq.envs.TaskSequence([Walk(), Reversed()], steps, **options)


class Probe(AbstractEnvironment):
    """A deterministic task from tables [state, action]. It starts in 0; state -1 terminates."""

    successors: jax.Array = eqx.field(converter=jnp.array)
    rewards: jax.Array = eqx.field(converter=jnp.array)
    limit: jax.Array = eqx.field(converter=jnp.int32, default=1000)
    layout: Layout = eqx.field(static=True, default=one_hot_layout(2))
    num_actions: int = eqx.field(static=True, default=2)

    def reset(self, key):
        return (jnp.int32(0), jnp.int32(0)), jax.nn.one_hot(0, 2)

    def step(self, state, action, key):
        place, time = self.successors[state[0], action], state[1] + 1
        reward = self.rewards[state[0], action]
        return (place, time), Outcome(
            jax.nn.one_hot(place, 2), reward, place < 0, time >= self.limit
        )


class Blank(AbstractEnvironment):
    """Any layout, with nothing in it, for tracing an agent that was made for a slow game."""

    layout: Layout = eqx.field(static=True)
    num_actions: int = eqx.field(static=True)

    def reset(self, key):
        return jnp.int32(0), jnp.zeros(self.layout.size)

    def step(self, time, action, key):
        return time + 1, Outcome(jnp.zeros(self.layout.size), jnp.float32(0), time >= 3)


class Aim(AbstractEnvironment):
    """Two steps with a continuous action. The best are 0.5 and then -0.5, and each pays 1."""

    layout: Layout = eqx.field(static=True, default=one_hot_layout(2))
    num_actions: int = eqx.field(static=True, default=1)
    sign: float = 1.0

    @property
    def continuous(self):
        return True

    def reset(self, key):
        return jnp.int32(0), jax.nn.one_hot(0, 2)

    def step(self, place, action, key):
        reward = 1 - jnp.square(self.sign * action[0] - (0.5 - place))
        return place + 1, Outcome(jax.nn.one_hot(place + 1, 2), reward, place == 1)


def play(agent, env, num_envs, rollouts, key):
    return _play(agent, env, num_envs, jnp.asarray(rollouts), key)  # One program for any length.


@eqx.filter_jit
def _play(agent, env, num_envs, rollouts, key):
    arrays, static = eqx.partition(loop.initial_state(agent, env, num_envs, key), eqx.is_array)

    def advance(_, arrays):
        return eqx.filter(loop.rollout(eqx.combine(arrays, static), env)[0], eqx.is_array)

    return eqx.combine(jax.lax.fori_loop(0, rollouts, advance, arrays), static).agent


class Table(ptq.AbstractTransient):
    """A user's transient, with a `put`, a Python number and an empty array among its leaves."""

    values: jax.Array
    visits: jax.Array
    nothing: jax.Array
    gain: float = 1.0

    def address(self, obs):
        return jnp.argmax(obs)

    def put(self, address):
        return eqx.tree_at(lambda t: t.visits, self, self.visits.at[address].add(1))

    def get(self, address):
        return self.values[address]

    def update(self, address, action, step):
        values = self.values.at[address, action].add(self.gain * step)
        return eqx.tree_at(lambda t: t.values, self, values)

    def decay(self, factor):
        return eqx.tree_at(lambda t: t.values, self, factor * self.values)


TRANSIENTS = ["slots", "iht", "linear", "custom"]
AGENTS = [*TRANSIENTS, "network", "alone", "pqn", "pqn-lambda", "dqn", "pt-dqn", "nec"]
AGENTS += ["linear+ewc", "pqn+continual-backprop", "linear+reset"]
AGENTS += ["gem-discrete", "gem-tabular", "double-q", "returns"]
CONTINUOUS = ["td3", "td3-n", "gem-continuous"]
REGULARIZERS = {
    "": lambda key: None,
    "ewc": lambda key: ptq.EWC(0.1),
    "continual-backprop": lambda key: ptq.ContinualBackprop(0.01, 4, key=key),
    "reset": lambda key: ptq.Reset(key=key),
}


def make_transient(kind, env, bins=64, rho=0.85):
    if kind == "custom":
        shape = env.obs_size, env.num_actions
        return Table(jnp.zeros(shape), jnp.zeros(env.obs_size, int), jnp.zeros((0, 3)))
    if kind == "network":
        # No hidden layer: a decay of 0.7 would starve one, and leave only the output bias.
        sizes = env.obs_size, env.num_actions, 8, 0
        network = ptq.PermanentMLP(*sizes, input_norm="none", key=jax.random.key(1))
        return ptq.NetworkTransient(network, ptq.Optimizer(SGD, 0.1, max_grad_norm=1))
    if kind == "linear":
        return ptq.LinearTransient(ptq.ColumnFeatures(range(env.obs_size)), env.num_actions)
    if kind == "iht":
        tables = ptq.IndexHashTable(2, bins, env.num_actions)
    else:
        tables = ptq.SlotTables(2, bins, 2, env.num_actions, rho)
    minhash = ptq.MinHash(8, key=jax.random.key(1))
    return ptq.HashedMemory(ptq.GridTokens(env.layout), minhash, tables)


def make_agent(kind, env, *, lr=0.01, alpha=0.5, epsilon=0.5, width=16, norm="batch-renorm", **kw):
    key, num_envs = kw.pop("key", jax.random.key(0)), kw.pop("num_envs", 2)
    kind, _, regularizer = kind.partition("+")

    def make_network(key, inputs=env.obs_size, outputs=env.num_actions):
        return ptq.PermanentMLP(inputs, outputs, width, 1, input_norm=norm, key=key)

    network = make_network(key)
    optimizer = ptq.Optimizer(RADAM, lr, 1, REGULARIZERS[regularizer](key))
    common = {"gamma": 0.5, "exploration": ptq.EpsilonGreedy(epsilon)}
    if kind == "ppo":
        network = make_network(key, outputs=env.num_actions + 1)
        return ptq.PPO(network, optimizer, 8, 2, epochs=2, gamma=0.5)
    if kind.startswith("pqn"):
        lambda_ = None if kind == "pqn" else kw.get("lambda_", 0.5)
        return ptq.PQN(network, optimizer, period=8, minibatches=2, lambda_=lambda_, **common)
    if kind in ("gem-tabular", "double-q"):
        tables = ptq.QTables(env.obs_size, env.num_actions, alpha)
        if kind == "double-q":
            return ptq.QLearning(tables, 8, **common)
        return ptq.TabularGEM(tables, None, 5, num_envs, 8, **common)
    action_size = env.num_actions if env.continuous else None
    replay = ptq.Replay(env.obs_size, 100, num_envs, action_size=action_size, as_bytes=True)
    sizes = {"period": 8, "minibatches": 2, "batch_size": 8}
    if kind.endswith("dqn"):
        fast = make_transient("network", env).network if kind == "pt-dqn" else network
        double = kind == "double-dqn"
        dqn = ptq.DQN(fast, optimizer, replay, target_every=40, double=double, **sizes, **common)
        slow = ptq.Optimizer(SGD, 3e-3)  # Plain SGD, as published. With RAdam, Q wanders.
        return ptq.PTDQN(network, slow, dqn, 64, 0.9) if kind == "pt-dqn" else dqn
    sizes["learn_after"] = kw.get("learn_after", 20)
    if kind == "returns":
        outputs = env.obs_size, env.num_actions + 1
        network = ptq.Duelling(ptq.PermanentMLP(*outputs, width, 1, input_norm="none", key=key))
        rehearsal = ptq.Rehearsal(replay, 4, 4, selectivity=1)
        novelty = ptq.Novelty(ptq.GridTokens(env.layout), 0.01, 16)
        parts = {"lambda_": 0, "rehearsal": rehearsal, "novelty": novelty}
        rule = ptq.ReturnConsolidation(optimizer, 8, 2, **parts)
        return ptq.PTQ(network, make_transient("linear", env), rule, alpha, **common)
    if kind == "gem-discrete":
        twins = map(make_network, jax.random.split(key))
        return ptq.DiscreteGEM([*twins], optimizer, replay, **sizes, **common)
    if kind in CONTINUOUS:
        keys = jax.random.split(key, 2 if kind.startswith("td3") else 4)
        critics = [make_network(key, env.obs_size + env.num_actions, 1) for key in keys]
        networks = ptq.ActorCritic(network, critics, optimizer, target_noise=0.1)
        common["exploration"] = ptq.GaussianNoise(0.3, sizes["learn_after"])
        if kind == "gem-continuous":
            return ptq.ContinuousGEM(networks, replay, ptq.Planner(3), **sizes, **common)
        horizon = 3 if kind == "td3-n" else 1
        return ptq.TD3(networks, replay, max_horizon=horizon, tau=0.1, **sizes, **common)
    if kind == "nec":
        options = {"neighbours": 2, "temperature": 0.02, "threshold": 0.95, "lr": alpha}
        table = ptq.NeighbourTable(4, width, env.num_actions, **options)
        return ptq.NEC(network, table, ptq.Optimizer(SGD, 1e-3), 8, 2, **common)
    if kind == "alone":
        memory, zero = make_transient("slots", env, **kw), ptq.ZeroPermanent(env.num_actions)
        return ptq.PTQ(zero, memory, ptq.DecayOnly(period=8, decay=1), alpha, **common)
    consolidation = ptq.Consolidation(optimizer, period=8, minibatches=2, decay=0.7)
    return ptq.PTQ(network, make_transient(kind, env, **kw), consolidation, alpha, **common)


def sampled(cases, usual):
    """Parameters, of which those not among the `usual` run only with --exhaustive."""
    assert set(usual) <= set(cases)
    extra = pytest.mark.exhaustive
    return [case if case in usual else pytest.param(case, marks=extra) for case in cases]


def rows(path):
    with path.open() as file:
        return [{k: float(v) for k, v in row.items()} for row in csv.DictReader(file)]


def refusal(main, line, capsys):
    """The one line with which a recipe refuses a command."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    assert stop.value.code == 2
    (message,) = capsys.readouterr().err.splitlines()
    return message


def assert_close(actual, expected, tolerance=1e-5):
    actual, expected = named_arrays(actual), named_arrays(expected)
    assert actual.keys() == expected.keys()
    for name in actual:
        np.testing.assert_allclose(
            actual[name], expected[name], rtol=tolerance, atol=tolerance, err_msg=name
        )


def contents(folder):
    """Every file's bytes, to show that nothing was changed."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path.relative_to(folder): path.read_bytes() for path in files}


@dataclass(frozen=True, kw_only=True)
class Config(RunConfig):
    num_envs: Count = 2
    width: Count = 16
    alpha: Rate = 0.5


def build(config, key):
    agent = make_agent("slots", Walk(), width=config.width, alpha=config.alpha, bins=2, key=key)
    return agent, Walk()


def main(args=None):
    with cli.exit_on_error(args):
        return configured.run(cli.parse(Config, "toy", args), "toy", build)


if __name__ == "__main__":
    main()


def without_functions(part):
    """A part's description, less what a blueprint cannot bring back."""
    described = describe("", part)
    return {path: described[path] for path in described.keys() - function_paths(described)}
