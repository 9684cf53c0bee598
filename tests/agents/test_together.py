"""Parts crossed with each other. Each pair has its stated effect, or is refused by name."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import ptq
from ptq.agents.evaluated import for_evaluation
from ptq.run import loop
from tests.toys import SGD, Probe, Walk, play, switching

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
ADAM = optax.adam(1.0)
RANDOM = ptq.EpsilonGreedy(1.0)
ROLLOUTS = 6  # Of 8 steps in 2 environments, with 2 gradient steps after each.

REGULARIZERS = {
    "ewc": lambda: ptq.EWC(0.1, tau=0.5),
    "continual-backprop": lambda: ptq.ContinualBackprop(0.1, 2, key=KEY),
    "reset": lambda: ptq.Reset(key=KEY),
}
WRAPPERS = {
    "time-limit": lambda env: ptq.envs.TimeLimit(env, 3),
    "sticky": lambda env: ptq.envs.StickyActions(env, 0.5),
    "frames": lambda env: ptq.envs.FrameStack(env, 2),
}
LEARNERS = ["pqn", "ppo", "dqn", "gem", "consolidation", "returns"]


def network(env, outputs=2, seed=0, norm="none"):
    return ptq.PermanentMLP(env.obs_size, outputs, 4, 1, input_norm=norm, key=jax.random.key(seed))


def linear(env):
    features = ptq.ColumnFeatures(range(env.obs_size))
    return ptq.LinearPermanent(features, 2), ptq.LinearTransient(features, 2)


def learner(kind, env, optimizer, seed=0):
    own = network(env, seed=seed)
    replay = ptq.Replay(env.obs_size, 64, 2)
    sizes = {"period": 8, "minibatches": 2}
    if kind == "pqn":
        return ptq.PQN(own, optimizer, **sizes, exploration=RANDOM)
    if kind == "ppo":
        return ptq.PPO(network(env, 3, seed), optimizer, **sizes, epochs=1, entropy=0.0)
    if kind == "dqn":
        return ptq.DQN(own, optimizer, replay, **sizes, batch_size=8, exploration=RANDOM)
    if kind == "gem":
        twins = [own, network(env, seed=seed + 1)]
        return ptq.DiscreteGEM(twins, optimizer, replay, **sizes, batch_size=8, exploration=RANDOM)
    if kind == "consolidation":
        rule = ptq.Consolidation(optimizer, **sizes)
    else:
        rule = ptq.ReturnConsolidation(optimizer, **sizes, rehearsal=ptq.Rehearsal(replay, 2, 4))
    return ptq.PTQ(own, linear(env)[1], rule, 0.5, exploration=RANDOM)


def optimizers(agent):
    nodes = jax.tree.leaves(agent, is_leaf=lambda node: isinstance(node, ptq.Optimizer))
    return [node for node in nodes if isinstance(node, ptq.Optimizer)]


def triples():
    """Every pair of a learner, a regulariser and a wrapper, each once, in a seeded Latin square."""
    wrappers = np.random.default_rng(0).permutation(list(WRAPPERS)).tolist()
    for row, kind in enumerate(LEARNERS):
        for column, regularizer in enumerate(REGULARIZERS):
            yield kind, regularizer, wrappers[(row + column) % len(wrappers)]


@pytest.mark.parametrize(("kind", "regularizer", "wrapper"), list(triples()))
def test_a_regularizer_acts_under_every_learner_and_wrapper(kind, regularizer, wrapper):
    env = WRAPPERS[wrapper](switching(36, announced=True))
    built = learner(kind, env, ptq.Optimizer(ADAM, 0.01, None, REGULARIZERS[regularizer]()))
    trained = play(built, env, 2, ROLLOUTS, KEY)
    for before, after in zip(optimizers(built), optimizers(trained), strict=True):
        rule = after.regularizer
        if regularizer == "ewc":
            assert (rule.importance[-1] > 0).all()  # The bias of every output.
            assert (rule.anchor[-1] != before.regularizer.anchor[-1]).all()
        elif regularizer == "continual-backprop":
            assert rule.ages[0].min() < 2 * ROLLOUTS == after.state[0].count
        else:  # The task changed in the fifth rollout, so only the sixth's steps are counted.
            assert after.state[0].count == 2


@pytest.mark.parametrize("regularizer", REGULARIZERS)
def test_a_regularizer_that_a_part_would_ignore_is_refused(regularizer):
    env = Walk()
    optimizer = ptq.Optimizer(ADAM, 0.01, None, REGULARIZERS[regularizer]())
    dqn = learner("dqn", env, ADAM)
    refusals = {
        "NEC": lambda: ptq.NEC(network(env), ptq.NeighbourTable(4, 4, 2), optimizer),
        "PTDQN": lambda: ptq.PTDQN(network(env), optimizer, dqn, 32),
        "NetworkTransient": lambda: ptq.NetworkTransient(network(env), optimizer),
        "ActorCritic": lambda: ptq.ActorCritic(network(env), [network(env, 1)] * 2, optimizer),
    }
    for name, make in refusals.items():
        with pytest.raises(ptq.ConfigError, match=f"{name}.* no regularizer"):
            make()


@pytest.mark.parametrize("kind", [kind for kind in LEARNERS if kind != "gem"])
def test_a_new_permanent_leaves_no_trace_of_the_old(kind):
    def built(seed):
        return learner(kind, Walk(), ptq.Optimizer(ADAM, 0.01, None, ptq.EWC()), seed)

    obs = jnp.eye(2, 7)
    changed = built(0).with_permanent(built(1).permanent)
    assert eqx.tree_equal(changed.start(obs), built(1).start(obs))


def test_init_from_anchors_ewc_at_the_loaded_weights(tmp_path):
    def train(seed, **options):
        agent = learner("pqn", Walk(), ptq.Optimizer(SGD, 0.0, None, ptq.EWC()), seed)
        return ptq.train(agent, Walk(), steps=8, out=tmp_path / str(seed), **options).agent

    source = train(0)
    anchor = train(1, init_from=tmp_path / "0").optimizer.regularizer.anchor
    np.testing.assert_array_equal(anchor[0], source.permanent.layers[0].weight)


class AtBoundaries(ptq.AbstractConsolidation):
    """A user's rule, whose `decay` waits for a boundary, and which also changes the permanent."""

    decay: float = 0.5
    period: int = 1

    def init(self, permanent, transient):
        return self

    def __call__(self, permanent, transient, rollout, steps, key):
        permanent = jax.tree.map(lambda x: x + 1, permanent)
        factor = jnp.where(rollout.task_ended.any(), self.decay, 1.0)
        return self, permanent, transient.decay(factor), {}


# Each rule, and how many times it decays in 24 steps that hold one boundary.
RULES = {
    "consolidation": (lambda: ptq.Consolidation(SGD, 8, 2, 0.5), 3),
    "returns": (lambda: ptq.ReturnConsolidation(SGD, 8, 2, 0.5), 3),
    "decay-only": (lambda: ptq.DecayOnly(8, 0.5), 3),
    "boundary": (lambda: ptq.BoundaryConsolidation(0.1, 0.5), 1),
    "a user's": (AtBoundaries, 1),
}


@pytest.mark.parametrize("rule", RULES)
def test_each_mode_treats_each_rules_transient_as_it_says(rule):
    env = switching(20, announced=True)
    make, decays = RULES[rule]
    permanent, transient = linear(env)
    transient = eqx.tree_at(lambda t: t.weights, transient, jnp.ones((2, 7)))
    agent = ptq.PTQ(permanent, transient, make(), 0.0)

    played = for_evaluation(agent, "transient", None)
    played = play(played, env, 3, 24 // played.period, KEY)
    assert (played.permanent.weights == 0).all()
    assert (played.transient.weights == 0.5**decays).all()
    obs = jnp.eye(7)[0]
    assert for_evaluation(agent, "frozen", None).values(obs).tolist() == [1, 1]
    assert for_evaluation(agent, "cleared", None).values(obs).tolist() == [0, 0]


@pytest.mark.parametrize("mode", ["cleared", "transient"])
@pytest.mark.parametrize("kind", ["pqn", "ppo", "dqn", "gem"])
def test_a_mode_that_needs_a_transient_is_refused_without_one(kind, mode):
    agent = learner(kind, Walk(), ADAM)
    with pytest.raises(ptq.ConfigError, match=f"mode {mode} .* {type(agent).__name__}"):
        ptq.evaluate(agent, Walk(), mode=mode)


@pytest.mark.parametrize("mode", [None, "transient"])
def test_the_transient_learns_from_the_rewards_that_the_permanent_is_taught(mode):
    env = Probe([[0, 1], [0, 1]], [[0.0, 5.0], [0.0, 0.0]])
    novelty = ptq.Novelty(ptq.ChosenTokens(2, [0, 1]), 0.25)
    rehearsal = ptq.Rehearsal(ptq.Replay(2, 16, 3, clip_rewards=True), 1, 2)
    rule = ptq.ReturnConsolidation(SGD, 2, 1, rehearsal=rehearsal, novelty=novelty)
    agent = ptq.PTQ(*linear(env), rule, 1.0)
    agent = agent if mode is None else for_evaluation(agent, mode, None)

    # Staying, moving to an unvisited context, and moving there but terminating.
    agent, view = agent.start(jnp.eye(2)[jnp.array([0, 0, 0])])
    reached = jnp.eye(2)[jnp.array([0, 1, 1])]
    ended = jnp.array([False, False, True])
    rewards = jnp.array([0.0, 5.0, 5.0])
    step = ptq.envs.Transition(
        jnp.array([0, 1, 1]), rewards, ended, ended & False, reached, reached
    )
    _, _, (visits, errors) = eqx.filter_jit(agent.learn)(view, step)
    assert errors.tolist() == [0, 1.25, 1]
    assert visits.aftermath.reward.tolist() == [0, 5, 5]  # The rule adds its own bonus to these.


@pytest.mark.parametrize("norm", ["batch-renorm", "running"])
def test_ppos_first_ratio_is_one_under_every_normalisation(norm):
    env = Walk()
    agent = ptq.PPO(network(env, 3, norm=norm), ptq.Optimizer(SGD, 0.0), 8, 1, epochs=1)
    obs = jnp.eye(7)[jnp.array([0, 0, 1, 5])]
    actions = jnp.array([0, 1, 1, 0])
    log_chances = jax.nn.log_softmax(jax.vmap(agent.preferences)(obs))[jnp.arange(4), actions]
    returns = jax.vmap(agent.values)(obs)[:, 0]
    advantages = jnp.array([1.0, 0.0, 0.0, 0.0])
    minibatch = ptq.agents.ppo._Examples(obs, actions, log_chances, returns, advantages)
    loss, (advanced, metrics) = eqx.filter_jit(agent._loss)(agent.permanent, minibatch)
    assert loss + agent.entropy * metrics["entropy"] == pytest.approx(-0.25, abs=1e-6)
    assert advanced.input_norm.moments.calls == 1


def test_ppo_refuses_minibatches_in_which_every_advantage_is_zero():
    agent = ptq.PPO(network(Walk(), 3), SGD, 8, 8)
    with pytest.raises(ptq.ConfigError, match="minibatches of one step"):
        eqx.filter_eval_shape(loop.rollout, loop.initial_state(agent, Walk(), 1, KEY), Walk())


@pytest.mark.parametrize("name", ["sgd", "adam", "radam", "rmsprop", "lion"])
def test_weight_decay_is_a_share_of_the_whole_rate_or_is_refused(name):
    model = network(Walk())
    make = getattr(optax, name)
    for own_rate in (1e-3, optax.linear_schedule(1e-3, 0, 10)):
        with pytest.raises(ptq.ConfigError, match="has a rate of its own"):
            ptq.Optimizer(make(own_rate), weight_decay=0.1).init(model)
    ptq.Optimizer(make(1e-3), weight_decay=0.0).init(model)
    ptq.Optimizer(make(1.0), 1e-3, weight_decay=0.1).init(model)


def test_pt_dqns_permanent_descends_the_whole_squared_error():
    env = Probe([[0, 0], [0, 0]], [[0.0, 0.0], [0.0, 0.0]])
    fast = ptq.LinearPermanent(ptq.ColumnFeatures([0]), 2)
    ones = eqx.tree_at(lambda network: network.weights, fast, jnp.array([[1.0], [0.0]]))
    greedy = ptq.EpsilonGreedy(0.0)
    options = {"batch_size": 4, "learn_after": 100, "exploration": greedy}
    dqn = ptq.DQN(ones, SGD, ptq.Replay(2, 16), 4, **options)
    agent = play(ptq.PTDQN(fast, ptq.Optimizer(SGD, 0.1), dqn, 4), env, 1, 1, KEY)
    # One step on (Q_P − 1)², whose slope at 0 is −2.
    np.testing.assert_allclose(agent.permanent.weights, [[0.2], [0.0]], 1e-6)
