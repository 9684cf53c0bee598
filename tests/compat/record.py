"""Stores a tiny run of every agent: `python -m tests.compat.record FOLDER [NAME...]`.

Run it once for each format, with the release that writes that format. Beside each run it keeps the
agent's values on fixed observations, as stored and after a resume to `RESUMED` steps.
"""

import importlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import ptq
from tests.compat.script import SCRIPTS

STEPS = 64
RESUMED = 96

SMALL = "--width 4 --depth 1 --period 16 --minibatches 2"
ONLINE = f"gymnax_online {SMALL} --env CartPole-v1"
MEMORY = "--num-tables 2 --band-length 2 --num-bins 8"
REPLAY = "--replay-capacity 40 --batch-size 4"
FAST = "--transient-width 4 --transient-depth 1"
GEM = f"{SMALL} {REPLAY} --learn-after 16"
COMMANDS = {
    "ptq-memory": f"{ONLINE} {MEMORY} --num-slots 2 --regularizer ewc --input-norm running "
    "--q-lambda 0.5 --stretches 2 --stretch-length 4 --replay-capacity 40 --sticky 0.1",
    "ptq-iht": f"{ONLINE} --agent ptq-iht {MEMORY} --regularizer continual-backprop",
    "tm-only": f"{ONLINE} --agent tm-only {MEMORY} --num-slots 2 --temperature 0.5 --gap 0.5",
    "ptq-neurips": f"{ONLINE} --agent ptq-neurips {FAST} --no-layer-norm",
    "pqn": f"{ONLINE} --agent pqn --input-norm batch-renorm --num-envs 2",
    "dqn": f"{ONLINE} --agent dqn {REPLAY} --duelling 0.5 --weight-decay 0.1 --target-every 32",
    "pt-dqn": f"{ONLINE} --agent pt-dqn {REPLAY} {FAST} --consolidate-every 32",
    "nec": f"{ONLINE} --agent nec --nec-entries 8 --nec-neighbours 2",
    "ppo": f"{ONLINE} --agent ppo",
    "stream-q": f"{ONLINE} --agent stream-q",
    "minatar": f"continual_minatar {SMALL} --agent pqn --games breakout,freeway --filters 4 "
    "--switch-every 24 --regularizer reset-head",
    "gymnasium": f"gymnax_online {SMALL} --agent pqn --env gymnasium/FrozenLake-v1",
    "foragax": f"gymnax_online {SMALL} --agent pqn --env ForagaxNeverEndingRelearning-v1",
    "tabular-gem": "gem_tabular --period 16 --time-limit 10 --num-seeds 2",
    "q-learning": "gem_tabular --period 16 --agent q-learning --epsilon-start 1 --num-envs 2",
    "double-q": "gem_tabular --period 16 --agent double-q --epsilon-start 1 --num-envs 2",
    "discrete-gem": f"gem_discrete {GEM} --env CartPole-v1",
    "double-dqn": f"gem_discrete {GEM} --env CartPole-v1 --agent double-dqn",
    "continuous-gem": f"gem_continuous {GEM}",
    "td3": f"gem_continuous {GEM} --agent td3",
    "n-step-td3": f"gem_continuous {GEM} --agent n-step-td3",
}
NAMES = [*COMMANDS, *SCRIPTS]


def train(name, out, steps):
    """Start the named run in `out`, or continue it."""
    if name in SCRIPTS:
        options = {"resume": True, "keep_checkpoints": 1, "progress": False}
        ptq.train(*SCRIPTS[name](), steps=steps, out=out, **options)
        return
    recipe, *flags = COMMANDS[name].split()
    flags += ["--steps", str(steps), "--out", str(out), "--resume", "--keep-checkpoints", "1"]
    importlib.import_module(f"ptq.recipes.{recipe}").main(flags)


def values(agent, obs_size):
    """The agent's values and preferences on each of some fixed observations, in a row."""
    waves = np.sin(np.arange(8 * obs_size, dtype=np.float32)).reshape(8, obs_size)
    corners = np.eye(np.clip(obs_size, 8, 32), obs_size, dtype=np.float32)
    obs = np.concatenate([np.round(waves / 4, 2), corners])
    both = jax.jit(jax.vmap(lambda obs: (agent.values(obs), agent.preferences(obs))))
    return np.concatenate(both(obs), axis=1)


def obs_size(name, run):
    if name in SCRIPTS:
        return SCRIPTS[name]()[1].obs_size
    settings = json.loads((run / "config.json").read_text())["config"]
    if name == "minatar":
        return ptq.envs.minatar("freeway").obs_size
    return ptq.envs.make(settings.get("env", "maze")).obs_size


def record(name, folder):
    run = folder / name
    if run.exists():
        sys.exit(f"{run} exists, and a stored run is never written anew")
    train(name, run, STEPS)
    for extra in (".lock", "learning_curve.png"):
        (run / extra).unlink(missing_ok=True)
    size = obs_size(name, run)
    expected = {"obs_size": size, "stored": values(ptq.load(run), size).tolist()}
    with tempfile.TemporaryDirectory() as scratch:
        longer = shutil.copytree(run, Path(scratch, name))
        train(name, longer, RESUMED)
        expected["resumed"] = values(ptq.load(longer), size).tolist()
    (folder / f"{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    os.chdir(sys.argv[1])  # So that no run holds a path of this machine.
    for name in sys.argv[2:] or NAMES:
        record(name, Path())
