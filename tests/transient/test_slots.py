import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import ptq
from tests.toys import assert_close

TABLES, BINS, SLOTS, ACTIONS, ENVS = 2, 2, 3, 2, 5
TAGS = [0, 1, 2, 3, 2**31, 2**32 - 1]


class Model:
    """Each bin is a dictionary from tag to values, oldest first."""

    def __init__(self, rho):
        self.rho, self.bins = rho, collections.defaultdict(dict)
        self.counts = collections.Counter()

    def put(self, bins, tag):
        for place in enumerate(bins):
            slots = self.bins[place]
            self.counts.update(puts=1, hits=int(tag in slots))
            if tag in slots:
                slots[tag] = slots.pop(tag)
                continue
            if len(slots) == SLOTS:
                del slots[next(iter(slots))]
                self.counts.update(evictions=1)
            slots[tag] = sum(slots.values(), np.zeros(ACTIONS)) / max(len(slots), 1)

    def weighted(self, bins, tag):
        for slots in (self.bins[place] for place in enumerate(bins)):
            for other, values in slots.items() if tag in slots else ():
                if len(slots) == 1:
                    yield 1, values
                else:
                    yield self.rho if other == tag else (1 - self.rho) / (len(slots) - 1), values

    def get(self, bins, tag):
        return sum((w * values for w, values in self.weighted(bins, tag)), np.zeros(ACTIONS))

    def update(self, bins, tag, action, step):
        for weight, values in self.weighted(bins, tag):
            values[action] += weight * step / TABLES

    def decay(self, factor):
        for slots in self.bins.values():
            for values in slots.values():
                values *= factor


def batch(addresses):
    bins, tags = zip(*addresses, strict=True)
    return ptq.Address(bins=np.array(bins), tag=np.uint32(tags))


def per_env(strategy):
    return st.lists(strategy, min_size=ENVS, max_size=ENVS)


EVERY = [((a, b), tag) for a in range(BINS) for b in range(BINS) for tag in TAGS]
ROUND = st.tuples(
    per_env(st.sampled_from(EVERY)),
    per_env(st.booleans()),
    per_env(st.integers(0, ACTIONS - 1)),
    per_env(st.integers(-8, 8).map(lambda n: n / 4)),
    st.sampled_from([1.0, 0.95, 0.5, 1e-6, 0.0]),
)


@jax.jit
def in_parallel(tables, addresses, mask, actions, steps, factor):
    return tables.put_batch(addresses, mask).update_batch(addresses, actions, steps).decay(factor)


@jax.jit
def one_by_one(tables, addresses, mask, actions, steps, factor):
    def put(tables, x):
        return jax.lax.cond(x[1], lambda: tables.put(x[0]), lambda: tables), None

    tables, _ = jax.lax.scan(put, tables, (addresses, mask))
    tables, _ = jax.lax.scan(lambda t, x: (t.update(*x), None), tables, (addresses, actions, steps))
    return tables.decay(factor)


get_every = jax.jit(lambda tables: jax.vmap(tables.get)(batch(EVERY)))


@pytest.mark.parametrize("play", [in_parallel, one_by_one])
@settings(max_examples=60)
@given(rounds=st.lists(ROUND, min_size=6, max_size=15), rho=st.sampled_from([0.0, 0.75, 1.0]))
def test_tables_follow_the_python_model(play, rounds, rho):
    tables, model = ptq.SlotTables(TABLES, BINS, SLOTS, ACTIONS, rho), Model(rho)
    for addresses, mask, actions, steps, factor in rounds:
        tables = play(tables, batch(addresses), *map(np.array, (mask, actions, steps, factor)))
        for address, active in zip(addresses, mask, strict=True):
            if active:
                model.put(*address)
        for address, action, step in zip(addresses, actions, steps, strict=True):
            model.update(*address, action, step)
        model.decay(factor)
        expected = [model.get(*address) for address in EVERY]
        np.testing.assert_allclose(get_every(tables), expected, atol=1e-5)

    puts = max(model.counts["puts"], 1)
    assert {name: float(x) for name, x in tables.report()[1].items()} == pytest.approx(
        {
            "hit_rate": model.counts["hits"] / puts,
            "eviction_rate": model.counts["evictions"] / puts,
            "occupancy": sum(map(len, model.bins.values())) / (TABLES * BINS * SLOTS),
        }
    )


def test_worked_example():
    a, b, c = (ptq.Address(bins=[0], tag=tag) for tag in (0, 1, 2))
    tables = ptq.SlotTables(num_tables=1, num_bins=1, num_slots=2, num_actions=1, rho=0.75)
    tables = tables.put(a).update(a, 0, 1).put(b)
    assert tables.get(b) == 1
    tables = tables.update(b, 0, 2.0)
    assert (tables.get(a), tables.get(b)) == (1.75, 2.25)
    tables = tables.put(c)
    assert (tables.get(a), tables.get(c)) == (0, 2.5)


def test_ages_are_bounded_so_no_number_of_puts_can_overflow_them():
    def put(tables, tag):
        return tables.put(ptq.Address(bins=[0], tag=tag)), None

    start = ptq.SlotTables(1, 1, 3, 1, 1.0)
    tables, _ = jax.lax.scan(put, start, jnp.arange(10_000))
    by_age = dict(zip(tables.ages.ravel().tolist(), tables.tags.ravel().tolist(), strict=True))
    assert by_age == {0: 9999, 1: 9998, 2: 9997}


def test_long_decay_keeps_its_precision():
    address = ptq.Address(bins=[0], tag=7)
    start = ptq.SlotTables(1, 1, 2, 1, 0.85).put(address)
    tables = jax.lax.fori_loop(0, 5000, lambda _, t: t.update(address, 0, 1.0).decay(0.9), start)
    assert tables.get(address) == pytest.approx(9, rel=1e-5)


def test_rho_can_be_swept_with_vmap():
    a, b = ptq.Address(bins=[0], tag=0), ptq.Address(bins=[0], tag=1)

    def value(rho):
        return ptq.SlotTables(1, 1, 2, 1, rho).put(a).put(b).update(a, 0, 1.0).get(a)[0]

    np.testing.assert_allclose(jax.vmap(value)(jnp.array([0.5, 0.75, 1])), [0.5, 0.625, 1])


@pytest.mark.parametrize(
    "bad", [{"rho": 1.5}, {"rho": float("nan")}, {"rho": -0.1}, {"num_bins": 0}, {"num_slots": -1}]
)
def test_bad_settings_are_named(bad):
    good = {"num_tables": 1, "num_bins": 1, "num_slots": 1, "num_actions": 1, "rho": 1}
    with pytest.raises(ptq.ConfigError, match=next(iter(bad))):
        ptq.SlotTables(**good | bad)


def test_an_address_for_other_tables_is_refused():
    with pytest.raises(ValueError, match=r"`address.bins` has shape \(1,\), expected \(2,\)"):
        ptq.SlotTables(2, 4, 2, 1, 1).get(ptq.Address(bins=[0], tag=0))


@pytest.mark.parametrize("tags", [np.full(1024, 7), np.arange(1024), np.arange(1024) ** 2 % 41])
def test_1024_addresses_in_one_bin_give_the_sequential_result(tags):
    start = ptq.SlotTables(2, 4, 32, 3, 0.85)
    old = ptq.Address(bins=[1, 2], tag=5000)
    start = start.put(old).update(old, 0, 1.0)
    addresses = ptq.Address(bins=np.tile([1, 2], (1024, 1)), tag=tags)
    rng = np.random.default_rng(0)
    rest = np.ones(1024, bool), rng.integers(3, size=1024), np.float32(rng.normal(size=1024)), 1.0
    assert_close(in_parallel(start, addresses, *rest), one_by_one(start, addresses, *rest), 1e-4)


@pytest.mark.parametrize("tables", [ptq.SlotTables(1, 1, 1, 2, 0.5), ptq.IndexHashTable(1, 1, 2)])
def test_true_values_include_the_decays(tables):
    address = ptq.Address([0], 7)
    tables = tables.put(address).update(address, 1, 8.0).decay(0.25).update(address, 0, 1.0)
    assert tables.true_values.ravel().tolist() == tables.get(address).tolist() == [1, 2]
