"""Inferring the current reward regime."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ptq._core.branches import choose
from ptq._core.checks import Size, as_rate, as_size
from ptq._core.trees import replace
from ptq.adapters.base import AbstractAdapter, Experience
from ptq.adapters.things import Things
from ptq.features.layout import Layout, with_bytes

_SIZES = 6  # Of payoffs: 1, 2 to 3, 4 to 7, and so on. The last has no upper end.
_UNKNOWN = 0.4  # The chance of any one payoff where nothing is known.
_GUESS = 0.1  # How many payoffs a guess is worth.
_ODD = 0.1  # And what one is worth that is not its regime's usual.
_NOISE = 0.01  # The share of payoffs that follow no regime.
_ALIKE = 0.5  # The share of payoffs that a new regime is expected to keep from the last.
_EXPECTED = 0.25  # A payoff with this chance is no surprise.
_SURE = 0.8  # The belief at which a regime is credited with payoffs.
_SURE_OF_NEW = 0.98  # And at which a new one is opened.


class RewardRegimes(AbstractAdapter):
    """An adapter that adds a Bayesian belief over reward regimes to the learner's input.

    A *payoff* is a reward that rounds to a whole number other than 0. Each regime counts the
    payoffs of each action on each object, by their sign and their size to within a factor of 2. A
    filter weighs the regimes by each new payoff, beside one that is unknown, and opens a place for
    that one when it is sure of it. The belief is added to the observation, so the permanent learns
    what to do in each regime, and keeps it.

    A surprising payoff is held back until it is clear whose it was, and an unusual one counts for
    little. A regime would otherwise absorb the signs of another, and two would become one.

    Args:
        layout: Of the observations. The attribute `layout` has the belief too.
        things: Names what each step does.
        num_regimes: Places. When all are taken, the one unused for longest gives way.
        hazard: The chance of a switch between two payoffs.

    Example:
        ```python
        view = ptq.EgocentricView(env.layout, env.num_actions)
        things = ptq.Things(view.layout.size, [view.faced] * env.num_actions)
        adapter = ptq.RewardRegimes(view.layout, things)
        ```
    """

    things: Things
    counts: Float[Array, "actions things kinds regimes"]
    held_back: Float[Array, "actions things kinds"]
    latest: Int[Array, "actions things"]  # The kind of payoff.
    belief: Float[Array, " hypotheses"]  # In each regime, and then in one that is unknown.
    idle: Float[Array, " regimes"]  # Credits since each had one, or −1 while its place is empty.
    hazard: Float[Array, ""]
    layout: Layout = eqx.field(static=True)

    def __init__(
        self, layout: Layout, things: Things, num_regimes: Size = 8, *, hazard: ArrayLike = 0.01
    ) -> None:
        num_regimes = as_size("num_regimes", num_regimes, low=2, high=1024)
        self.things = things
        self.counts = jnp.zeros((*things.shape, 2 * _SIZES, num_regimes), jnp.float32)
        self.held_back = jnp.zeros((*things.shape, 2 * _SIZES), jnp.float32)
        self.latest = jnp.zeros(things.shape, jnp.int32)
        self.belief = jnp.zeros(num_regimes + 1, jnp.float32).at[0].set(1)
        self.idle = jnp.full(num_regimes, -1, jnp.float32).at[0].set(0)
        self.hazard = as_rate("hazard", hazard, high=1)
        self.layout = with_bytes(layout, "regime", num_regimes)

    @property
    def shown_at(self) -> range:
        """The indices of the belief in what the learner is shown."""
        return range(self.layout.size - len(self.idle), self.layout.size)

    def show(self, obs: Float[Array, " obs"]) -> Float[Array, " shown"]:
        return jnp.append(obs, jnp.round(self.belief[:-1] * 255) / 255)

    def learn(self, step: Experience) -> "RewardRegimes":
        is_payoff = jnp.round(step.reward) != 0
        return choose(is_payoff, lambda: self._paid(step), lambda: self)

    def consolidate(self) -> tuple["RewardRegimes", dict[str, Float[Array, ""]]]:
        return self, {"reward_regime": jnp.argmax(self.belief[:-1]).astype(jnp.float32)}

    def _paid(self, step: Experience) -> "RewardRegimes":
        action_id, thing = self.things(step.obs, step.action)
        size = (jnp.abs(jnp.round(step.reward)) >= 2 ** jnp.arange(1, _SIZES)).sum()
        kind = jnp.where(step.reward > 0, _SIZES + size, size)
        chances = self._chances(action_id, thing, kind)
        belief = self._weighed(chances)

        spare = jnp.argmax(jnp.where(self.idle < 0, jnp.inf, self.idle))
        is_new = belief[-1] > _SURE_OF_NEW
        opened = is_new & (jnp.arange(len(self.idle)) == spare)
        belief = jnp.where(is_new, jnp.append(opened, False), belief)

        # A regime's first payoff from an object settles no earlier doubt.
        has_met = self.counts[action_id, thing].any(axis=0)
        fits = jnp.where(has_met, chances >= _EXPECTED, ~self.held_back.any())
        adapter = replace(
            self,
            counts=jnp.where(opened, 0.0, self.counts),
            held_back=self.held_back.at[action_id, thing, kind].add(1),
            latest=self.latest.at[action_id, thing].set(kind),
            belief=belief,
        )
        return adapter._credited(opened | (fits & (belief[:-1] > _SURE)))

    def _chances(
        self, action_id: Int[Array, ""], thing: Int[Array, ""], kind: Int[Array, ""]
    ) -> Float[Array, " regimes"]:
        """What each regime gives this kind of payoff."""
        # For an object that the action has seldom met, its payoffs on the others are half of the
        # guess.
        on_all = self.counts[action_id].sum(axis=0)
        from_others = (on_all[kind] + _UNKNOWN) / (on_all.sum(axis=0) + 1)
        guess = (from_others + _UNKNOWN) / 2
        on_thing = self.counts[action_id, thing]
        chances = (on_thing[kind] + _GUESS * guess) / (on_thing.sum(axis=0) + _GUESS)
        return (1 - _NOISE) * chances + _NOISE * _UNKNOWN

    def _credited(self, chosen: Bool[Array, " regimes"]) -> "RewardRegimes":
        """The adapter with the payoffs that were held back given to a regime, if one is chosen."""
        # Where a regime has had no payoff yet, the latest is taken to be its usual one.
        has_met = self.counts.any(axis=2)
        usual = jnp.where(has_met, jnp.argmax(self.counts, axis=2), self.latest[..., None])
        is_usual = usual[:, :, None] == jnp.arange(2 * _SIZES)[:, None]
        credits = self.held_back[..., None] * jnp.where(is_usual, 1.0, _ODD)
        idle = jnp.where(chosen.any() & (self.idle >= 0), self.idle + 1, self.idle)
        return replace(
            self,
            counts=self.counts + jnp.where(chosen, credits, 0.0),
            held_back=jnp.where(chosen.any(), 0.0, self.held_back),
            idle=jnp.where(chosen, 0.0, idle),
        )

    def _weighed(self, chances: Float[Array, " regimes"]) -> Float[Array, " hypotheses"]:
        """The belief after a payoff to which the regimes gave these chances."""
        unknown = _ALIKE * chances[jnp.argmax(self.idle == 0)] + (1 - _ALIKE) * _UNKNOWN
        is_possible = jnp.append(self.idle >= 0, True)
        after_switch = is_possible / is_possible.sum()
        prior = (1 - self.hazard) * self.belief + self.hazard * after_switch
        belief = prior * jnp.append(chances, unknown)
        return belief / belief.sum()
