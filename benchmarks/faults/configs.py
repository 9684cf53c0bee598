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
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
import tyro

import ptq
from ptq.recipes import Bounds

_NET = {
    "steps": 64,
    "width": 8,
    "transient_width": 8,
    "num_bins": 8,
    "replay_capacity": 256,
    "consolidate_every": 64,
}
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
# The digits of 2³¹ − 1 and 2⁶². A case with such a count is traced, but would never finish.
ENDLESS = ("2147483647", "4611686018")


class Case(NamedTuple):
    """One call of a recipe."""

    recipe: str
    flags: list[str]
    filed: dict[str, Any]  # The settings of its config file.


class Traced(BaseException):
    """The case got as far as compiling. It is no `Exception`, so that no recipe catches it."""


def edge(hint: Any, rng: random.Random) -> Any:
    """A value of the type, often at an end of its range."""
    kind = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if kind is typing.Literal:
        return rng.choice(arguments)
    if kind is tuple:
        length = rng.randint(1, 3)
        return ",".join(str(edge(arguments[0], rng)) for _ in range(length))
    if kind is typing.Annotated:
        for mark in arguments[1:]:
            if isinstance(mark, Bounds):
                return edge_number(arguments[0], mark, rng)
        return edge(arguments[0], rng)
    if arguments:  # It is `X | None`.
        return edge(arguments[0], rng) if rng.random() < 0.8 else "None"
    if hint is bool:
        return rng.random() < 0.5
    return rng.choice(NAMES)


def edge_number(kind: type, bounds: Bounds, rng: random.Random) -> float:
    choices = [bounds.low]
    choices += [2, 3, 7] if kind is int else [1e-30, 0.5]
    # A huge size is refused at once, but a merely large one, such as 4,096 seeds, would be built.
    if kind is float or bounds.high > 2**30:
        choices.append(bounds.high)
    return rng.choice(choices)


def as_flag(name: str, value: Any) -> str:
    spelt = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{spelt}" if value else f"--no-{spelt}"
    return f"--{spelt}={value}"


def draw(rng: random.Random) -> Case:
    (recipe,) = rng.choices(list(BASES), weights=[weight for _, weight in BASES.values()])
    config = importlib.import_module(f"ptq.recipes.{recipe}").Config
    hints = typing.get_type_hints(config, include_extras=True)
    names = [field.name for field in dataclasses.fields(config) if field.name not in SPARED]
    if "agent" in names:
        hints["agent"] = typing.Literal[tuple(config.agent_specs())]  # pyright: ignore

    base, _ = BASES[recipe]
    values = dict(base)
    if "agent" in names and rng.random() < 0.5:
        values["agent"] = edge(hints["agent"], rng)
    for name in rng.sample(names, rng.randint(1, 4)):
        values[name] = rng.choice(NONSENSE) if rng.random() < 0.2 else edge(hints[name], rng)
    if rng.random() < 0.05:
        misspelt = rng.choice(names)[1:]
        values[misspelt] = 1

    flags = []
    filed = {}
    for name, value in values.items():
        if rng.random() < 0.4:
            filed[name] = value
        else:
            flags.append(as_flag(name, value))
    return Case(recipe=recipe, flags=flags, filed=filed)


def outcome(recipe: str, flags: list[str], run: bool) -> str:
    """What became of a case. Unless `run` is set, it is stopped once its loop has been traced."""
    said = io.StringIO()
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stderr(said))
        stack.enter_context(contextlib.redirect_stdout(said))
        if not run:
            # Of all that a recipe compiles, only its loop is lowered ahead of the call.
            stack.enter_context(mock.patch.object(jax.stages.Traced, "lower", side_effect=Traced))
            stack.enter_context(mock.patch.object(ptq, "sweep", side_effect=Traced))
        try:
            importlib.import_module(f"ptq.recipes.{recipe}").main(flags)
        except Traced:
            return "accepted"
        except SystemExit as stop:
            if not said.getvalue().splitlines()[-1].startswith("error: "):
                raise RuntimeError(f"no one-line error:\n{said.getvalue()}") from stop
            return "refused" if stop.code == 2 else "stopped"
    return "ran"


def try_case(number: int) -> str:
    """The outcome of the case of this number. A traceback is printed."""
    case = draw(random.Random(number))
    toml = "".join(f"{name} = {json.dumps(value)}\n" for name, value in case.filed.items())
    Path("case.toml").write_text(toml)
    flags = ["--config=case.toml", f"--out=run-{number}", *case.flags]
    endless = any(digits in toml + str(case.flags) for digits in ENDLESS)
    try:
        return outcome(case.recipe, flags, run=number % 10 == 0 and not endless)
    except Exception:
        print(f"Case {number}: {case.recipe} {case.flags} {case.filed}")
        print(traceback.format_exc(limit=-4), flush=True)
        return "traceback"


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
        for number in range(first, first + cases):
            counts[try_case(number)] += 1
            if number % 50 == 49:
                jax.clear_caches()  # Every case traces a new program, and memory would fill.
                print(dict(counts), flush=True)
    print(f"{cases} cases: {dict(counts)}")
    raise SystemExit(1 if counts["traceback"] else 0)


if __name__ == "__main__":
    tyro.cli(main)
