"""Stores tiny runs of the parts that the first release lacked.

    python -m tests.compat.extensions FOLDER [NAME...]

Each run is one archive, written by the commit that added it, and never again. Beside the run, the
archive holds `expected.json`: the agent's values as stored, and after a resume to `RESUMED` steps.
"""

import importlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

import ptq
from tests.compat.record import FAST, MEMORY, ONLINE, RESUMED, SMALL, STEPS, values

SLOTS = f"{MEMORY} --num-slots 2"
SEQUENCES = "--stretches 2 --stretch-length 4 --replay-capacity 64"
DRIFT = "--drift gravity --drift-range 5,20 --drift-steps 40"
IMAGES = f"image_mdp {SMALL} {SLOTS} --data images.npz --pool 4 --switch-every 24"
CHANGING = f"craftax_continual {SMALL} {SEQUENCES} --shortest-phase 20 --longest-phase 30"
GENERAL = f"--preset general {SMALL} {SLOTS} {SEQUENCES} --windows 2 --landmarks 0.5"
CONTEXTUAL = "continual --preset general --width 4 --replay-capacity 64 --switch-every 24"
COMMANDS = {
    "gru": f"{ONLINE} {SLOTS} --recurrent gru --q-lambda 0.5 --unroll-length 4 {DRIFT}",
    "rtu": f"{ONLINE} --agent replay-q --recurrent rtu {SEQUENCES} {DRIFT} --drift-path ramp",
    "traces": f"{ONLINE} --agent ptq-neurips {FAST} --trace-lambda 0.5 --trace-length 2 "
    f"--regularizer l2-init {DRIFT} --drift-path walk",
    "image-pixels": f"{IMAGES} --tokenizer pixels --eval-every 32 --eval-steps 8 --eval-episodes 2",
    "image-encoder": f"{IMAGES} --tokenizer random-cnn",
    "general-minatar": f"gymnax_online {GENERAL} --env Breakout-MinAtar",
    "foragax-best": f"foragax {SMALL} {SEQUENCES} --aperture 3",
    "craftax-paper": f"craftax_online {SMALL} {SLOTS} --num-envs 1",
    "craftax-controls": f"{CHANGING} --scenario controls",
    "craftax-looks": f"{CHANGING} --scenario looks --agent pqn --stretches 0 --replay-capacity 1 "
    "--epochs 1",
    "craftax-rewards": f"{CHANGING} --scenario rewards --ablate transient",
    "craftax-full": f"craftax_online --preset best --env craftax {SMALL} {SLOTS} {SEQUENCES} "
    "--landmarks 0.5",
    "craftax-mosaic": f"craftax_online {GENERAL} --env craftax-classic-pixels",
    "componet": f"image_mdp {SMALL} --agent componet --data images.npz --pool 4 --switch-every 24",
    "continual-room": f"continual --agent tm-only --period 16 {SLOTS} --env xminigrid/GoalRoom "
    "--env-options size=5 --change goal,actions --values 0,2 --switch-every 24 --told-regime",
    "continual-joint": "continual --env Pendulum-v1 --change joint,offset --switch-every 24 "
    "--agent td3 --width 4 --period 16 --minibatches 2 --batch-size 4 --replay-capacity 64 "
    "--learn-after 16 --env-options time_limit=20",
    "continual-shifted": f"continual {SMALL} --env shifted-cartpole --agent pqn",
    "contextual": f"{CONTEXTUAL} --env CartPole-v1 --change actions --num-regimes 2",
    "contextual-restless": f"{CONTEXTUAL} --env Breakout-MinAtar --change actions --num-regimes 2",
    "contextual-told": f"{CONTEXTUAL} --env Pendulum-v1 --change g --values 10,5 --told-regime "
    "--env-options time_limit=20",
    "predictive": f"{ONLINE} --agent replay-q {SEQUENCES} --auxiliary-weight 0.5",
    "craftax-patches": f"craftax_online --agent tm-only --period 16 {SLOTS} --num-envs 1 "
    "--env craftax-classic-pixels",
}


class WithRecords(ptq.AbstractFeatures):
    """A user's features, which keep some of ptq's records among their fields."""

    inner: ptq.AbstractFeatures
    records: tuple

    @property
    def size(self):
        return self.inner.size

    def __call__(self, obs):
        return self.inner(obs.argmax())


def records():
    env = ptq.envs.maze()
    kept = ptq.NonTrainable(), ptq.Backup(jnp.float32(0.9)), ptq.Address([1, 2], 3)
    features = WithRecords(ptq.OneHotFeatures(env.obs_size), kept)
    permanent = ptq.LinearPermanent(ptq.ColumnFeatures(range(env.obs_size)), 4)
    rule = ptq.Consolidation(optax.sgd(0.1), 16, 2)
    explore = ptq.EpsilonGreedy(1.0)
    transient = ptq.LinearTransient(features, 4)
    shifted = ptq.replace(transient, weights=transient.weights + jnp.arange(4)[:, None] / 4)
    return ptq.PTQ(permanent, shifted, rule, 0.5, exploration=explore), env


def fourier_chain():
    features = ptq.ColumnFeatures([0, 1])
    network = ptq.PermanentMLP(2, 1, 4, 1, key=jax.random.key(0))
    rule = ptq.Consolidation(optax.sgd(0.1), 16, 2)
    agent = ptq.PTQ(network, ptq.LinearTransient(features), rule, 0.1)
    return agent, ptq.envs.FourierChain(episodes_per_task=2, num_states=5)


def shaped():
    """Every keyword that builds a reward transform or a sampler, and the mirror."""
    env = ptq.envs.maze()
    size = env.obs_size
    rehearsal = ptq.Rehearsal(
        ptq.Replay(size, 40, clip_rewards=True),
        stretches=4,
        stretch_length=4,
        selectivity=1.0,
        symmetry=ptq.Symmetry(tuple(range(size))[::-1], (1, 0, 3, 2)),
        landmarks=ptq.Landmarks(range(size), stretches=2, kept=2),
    )
    rule = ptq.ReturnConsolidation(
        optax.sgd(0.5),
        period=16,
        minibatches=2,
        rehearsal=rehearsal,
        gain_weight=0.5,
        cost_weight=0.25,
        terminal_cost=0.125,
        novelty=ptq.Novelty(ptq.ChosenTokens(size, range(size)), 0.5, num_bins=16),
        bonuses=[ptq.Stockpile([1, 2], 0.5), ptq.Rarity(range(size), 0.25)],
    )
    features = ptq.ColumnFeatures(range(size))
    parts = ptq.LinearPermanent(features, 4), ptq.LinearTransient(features, 4)
    return ptq.PTQ(*parts, rule, 0.1, exploration=ptq.EpsilonGreedy(1.0)), env


SCRIPTS = {
    "script-records": records,
    "script-fourier-chain": fourier_chain,
    "script-shaped": shaped,
}
NAMES = [*COMMANDS, *SCRIPTS]


def write_images():
    """Five classes in the working folder: noise, with a bright row that tells them apart."""
    labels = np.arange(20) % 5
    images = np.abs(np.sin(np.arange(20 * 64))).reshape(20, 8, 8) / 2
    images[np.arange(20), labels] = 1
    np.savez("images.npz", images=images, labels=labels)


def start(name, out):
    options = {"out": out, "resume": True, "keep_checkpoints": 1, "progress": False}
    if name not in COMMANDS:
        agent, env = SCRIPTS[name]()
        ptq.train(agent, env, steps=STEPS, **options)
        return env.obs_size
    recipe, *flags = COMMANDS[name].split()
    module = importlib.import_module(f"ptq.recipes.{recipe}")
    module.main([*flags, "--steps", str(STEPS), "--out", str(out), "--keep-checkpoints", "1"])
    _, env, _ = ptq.recipes.start(ptq.recipes.parse(module.Config, flags), module.build)
    return env.obs_size


def resume(name, out):
    """Continue a run with its stored settings, as a user would."""
    if name not in COMMANDS:
        ptq.train(*SCRIPTS[name](), steps=RESUMED, out=out, resume=True, progress=False)
        return
    recipe = COMMANDS[name].split()[0]
    main = importlib.import_module(f"ptq.recipes.{recipe}").main
    main(["--out", str(out), "--resume", "--steps", str(RESUMED)])


def record(name, folder):
    archive = folder / f"{name}.tar.xz"
    if archive.exists():
        sys.exit(f"{archive} exists, and a stored run is never written anew")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # So that no run holds a path of this machine.
        write_images()
        run = Path("packed", "run")
        size = start(name, run)
        for extra in (".lock", "learning_curve.png"):
            (run / extra).unlink(missing_ok=True)
        expected = {"obs_size": size, "stored": values(ptq.load(run), size).tolist()}
        longer = shutil.copytree(run, Path("longer"))
        resume(name, longer)
        expected["resumed"] = values(ptq.load(longer), size).tolist()
        Path("packed", "expected.json").write_text(json.dumps(expected) + "\n")
        shutil.copy("images.npz", "packed")
        shutil.make_archive(str(folder / name), "xztar", "packed")
        os.chdir(folder)
    jax.clear_caches()


if __name__ == "__main__":
    from tests.compat import extensions  # So that its class is stored under an importable name.

    target = Path(sys.argv[1]).absolute()
    for name in sys.argv[2:] or NAMES:
        extensions.record(name, target)
