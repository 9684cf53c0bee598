"""A small game of Craftax's kind, for the adapters and the changing rules."""

import equinox as eqx
import jax
import jax.numpy as jnp

from ptq.envs import AbstractEnvironment, Layout, OneHot, Outcome, Scalar

GRASS, TREE, ROCK, TABLE, HOLE = range(5)
CHOP, BUILD, DIG = 5, 6, 7
STEPS = jnp.array([[0, -1], [0, 1], [-1, 0], [1, 0]])
SIDE = 16
LAYOUT = Layout(
    rows=5,
    columns=7,
    cell=(OneHot("block", 5),),
    extras=(Scalar("wood", 10, 0.1), Scalar("stone", 10, 0.1), OneHot("direction", 4)),
)


class Grove(AbstractEnvironment):
    """Chop trees, build tables from the wood, and dig rocks. Each pays 1, once in 60 steps."""

    layout: Layout = eqx.field(static=True, default=LAYOUT)
    num_actions: int = eqx.field(static=True, default=9)

    @property
    def achievements(self):
        return "chop", "build", "dig"

    def reset(self, key):
        blocks = jax.random.choice(key, 3, (SIDE, SIDE), p=jnp.array([0.65, 0.22, 0.13]))
        state = {
            "blocks": blocks.at[0, 0].set(GRASS),
            "place": jnp.zeros(2, int),
            "heading": jnp.int32(0),
            "held": jnp.zeros(2, int),
            "unlocked": jnp.zeros(3, bool),
            "time": jnp.int32(0),
        }
        return state, observe(state)

    def step(self, state, action, key):
        moves = (action >= 1) & (action <= 4)
        heading = jnp.where(moves, action - 1, state["heading"])
        ahead = (state["place"] + STEPS[heading]) % SIDE
        faced = state["blocks"][ahead[0], ahead[1]]
        chops = (action == CHOP) & (faced == TREE)
        builds = (action == BUILD) & (faced == GRASS) & (state["held"][0] > 0)
        digs = (action == DIG) & (faced == ROCK)
        left = jnp.select([chops, builds, digs], [GRASS, TABLE, HOLE], faced)
        gained = jnp.array([chops.astype(int) - builds, digs])
        unlocked = state["unlocked"] | jnp.array([chops, builds, digs])
        after = {
            "blocks": state["blocks"].at[ahead[0], ahead[1]].set(left),
            "place": jnp.where(moves & (faced == GRASS), ahead, state["place"]),
            "heading": heading,
            "held": jnp.minimum(state["held"] + gained, 9),
            "unlocked": unlocked,
            "time": state["time"] + 1,
        }
        reward = unlocked.sum() - state["unlocked"].sum()
        info = dict(zip(self.achievements, unlocked, strict=True))
        return after, Outcome(observe(after), reward, False, after["time"] >= 60, info)


def observe(state):
    row, column = state["place"]
    view = state["blocks"][(row + jnp.arange(-2, 3)) % SIDE][:, (column + jnp.arange(-3, 4)) % SIDE]
    grid = jax.nn.one_hot(view, 5).ravel()
    return jnp.concatenate([grid, state["held"] / 10, jax.nn.one_hot(state["heading"], 4)])
