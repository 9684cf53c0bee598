"""A tiny agent of any row of the table, for tests that every agent must pass."""

import dataclasses

import jax

from ptq.recipes import AgentConfig, build_agent, gem_continuous, gem_discrete, gem_tabular

CONFIGS = {
    "discrete": AgentConfig,
    "gem_tabular": gem_tabular.Config,
    "gem_discrete": gem_discrete.Config,
    "gem_continuous": gem_continuous.Config,
}
SPECS = [spec for config in CONFIGS.values() for spec in config.agent_specs().values()]
TINY = {
    "period": 4,
    "minibatches": 2,
    "width": 4,
    "depth": 1,
    "input_norm": "none",
    "transient_width": 4,
    "transient_depth": 1,
    "transient_lr": 0.1,
    "band_length": 2,
    "num_bins": 4,
    "num_slots": 2,
    "replay_capacity": 16,
    "batch_size": 2,
    "target_every": 8,
    "consolidate_every": 8,
    "learn_after": 0,
    "nec_entries": 4,
    "nec_neighbours": 2,
}


def spec_id(spec):
    return f"{spec.family}/{spec.name}"


def tiny_config(spec, **settings):
    cls = CONFIGS[spec.family]
    names = {field.name for field in dataclasses.fields(cls)}
    tiny = {name: value for name, value in TINY.items() if name in names}
    if cls is gem_continuous.Config:
        tiny["width"] = (TINY["width"],)
    chosen = {"agent": spec.name} | tiny | settings
    config = cls(**cls.defaults(chosen) | chosen)
    config.check()
    return config


def tiny_agent(spec, env, key=None, **settings):
    """`gem_tabular` needs one-hot observations, and `gem_continuous` continuous actions."""
    key = jax.random.key(0) if key is None else key
    return build_agent(tiny_config(spec, **settings), env, key)
