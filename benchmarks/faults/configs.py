"""Give the recipes generated flags and config files, and count the tracebacks.

    python benchmarks/faults/configs.py

A case changes one to four settings of a small run to edge values or nonsense. One that is accepted
is built and its whole loop is traced; every tenth of those is also compiled and run. Flags that
reach other hosts or download data are left alone.
"""

import collections
import contextlib
import dataclasses
import importlib
import io
import json
import os
import random
import tempfile
import traceback
import typing
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import tyro

import ptq
from ptq.cli.config import Bounds, flag
from ptq.run.program import Program

_NET = {"steps": 64, "width": 8, "transient_width": 8, "num_bins": 8, "replay_capacity": 256}
_NET |= {"consolidate_every": 64}
_GEM = {"steps": 64, "width": 8, "period": 8, "minibatches": 2, "replay_capacity": 64}
_LINEAR = {"num_seeds": 2, "tuning_seeds": 1, "episodes": 4, "episodes_per_task": 2}
# Each recipe's small run, and how often it is drawn.
BASES: dict[str, tuple[dict[str, Any], int]] = {
    "gymnax_online": (_NET, 8),
    "image_mdp": (_NET | {"data": "images.npz", "pool": 4, "tokenizer": "pixels"}, 3),
    "continual_minatar": (_NET | {"preset": "quick"}, 1),
    "craftax_online": (_NET | {"preset": "quick"}, 1),
    "gem_tabular": ({"steps": 64}, 2),
    "gem_discrete": (_GEM | {"env": "CartPole-v1"}, 2),
    "gem_continuous": (_GEM, 2),
    "linear_prediction": (_LINEAR, 1),
    "linear_control": (_LINEAR, 1),
    "fixed_point": ({"num_seeds": 2, "draws": 4}, 1),
}
SPARED = {"coordinator", "distributed", "num_processes", "process_id", "loggers", "data", "out"}
NONSENSE = ["", " ", "nan", "-inf", "-1", "0", "0.5", "1e99", "1,2", "0x10", "None", "é\n", "[1]"]
NAMES = ["CartPole-v1", "Pendulum-v1", "maze", "chain", "gymnasium/Acrobot-v1", "images.npz", "."]


class Traced(BaseException):
    """The case got as far as compiling."""


def edge(hint: Any, rng: random.Random) -> Any:
    """A value of the type, often at an end of its range."""
    options = typing.get_args(hint)
    if typing.get_origin(hint) is typing.Literal:
        return rng.choice(options)
    if typing.get_origin(hint) is tuple:
        return ",".join(str(edge(options[0], rng)) for _ in range(rng.randint(1, 3)))
    if options and isinstance(bounds := options[1], Bounds):
        middle = [2, 3, 7] if options[0] is int else [1e-30, 0.5]
        high = [bounds.high] if options[0] is float or bounds.high > 2**30 else []
        return rng.choice([bounds.low, *middle, *high])
    if options:
        return edge(options[0], rng) if rng.random() < 0.8 else "None"
    return rng.random() < 0.5 if hint is bool else rng.choice(NAMES)


def draw(rng: random.Random) -> tuple[str, list[str], dict[str, Any]]:
    """A recipe, its flags, and the settings for its config file."""
    (name,) = rng.choices(list(BASES), [weight for _, weight in BASES.values()])
    config = importlib.import_module(f"ptq.recipes.{name}").Config
    hints, values = typing.get_type_hints(config, include_extras=True), dict(BASES[name][0])
    names = [field.name for field in dataclasses.fields(config) if field.name not in SPARED]
    if "agent" in names and rng.random() < 0.5:
        values["agent"] = edge(hints["agent"], rng)
    for key in rng.sample(names, rng.randint(1, 4)):
        values[key] = rng.choice(NONSENSE) if rng.random() < 0.2 else edge(hints[key], rng)
    if rng.random() < 0.05:
        values[rng.choice(names)[1:]] = 1
    filed = {key: values.pop(key) for key in list(values) if rng.random() < 0.4}
    flags = [
        flag(key if value else f"no_{key}") if isinstance(value, bool) else f"{flag(key)}={value}"
        for key, value in values.items()
    ]
    return name, flags, filed


def outcome(name: str, flags: list[str], run: bool) -> str:
    said = io.StringIO()
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stderr(said))
        stack.enter_context(contextlib.redirect_stdout(said))
        if not run:
            stack.enter_context(mock.patch.object(Program, "compile", side_effect=Traced))
            stack.enter_context(mock.patch.object(ptq, "sweep", side_effect=Traced))
        try:
            importlib.import_module(f"ptq.recipes.{name}").main(flags)
        except Traced:
            return "accepted"
        except SystemExit as stop:
            if not said.getvalue().splitlines()[-1].startswith("error: "):
                raise RuntimeError(f"no one-line error:\n{said.getvalue()}") from stop
            return "refused" if stop.code == 2 else "stopped"
    return "ran"


def main(cases: int = 1000, first: int = 0) -> None:
    """Measure.

    Args:
        cases: How many.
        first: The first one's number, which is also its seed.
    """
    counts = collections.Counter[str]()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["XDG_CACHE_HOME"] = folder
        pictures = np.random.default_rng(0).integers(0, 256, (200, 8, 8), np.uint8)
        np.savez("images.npz", images=pictures, labels=np.arange(200) % 10)
        for case in range(first, first + cases):
            name, flags, filed = draw(random.Random(case))
            toml = "".join(f"{key} = {json.dumps(value)}\n" for key, value in filed.items())
            Path("case.toml").write_text(toml)
            endless = any(word in toml + str(flags) for word in ("2147483647", "4611686018"))
            try:
                words = ["--config=case.toml", f"--out=run-{case}", *flags]
                counts[outcome(name, words, run=case % 10 == 0 and not endless)] += 1
            except Exception:
                counts["traceback"] += 1
                print(
                    f"Case {case}: {name} {flags} {filed}\n{traceback.format_exc(-4)}", flush=True
                )
            if case % 50 == 49:
                jax.clear_caches()
                print(dict(counts), flush=True)
    print(f"{cases} cases: {dict(counts)}")
    raise SystemExit(counts["traceback"] > 0)


if __name__ == "__main__":
    tyro.cli(main)
