"""Damage a file of the newest checkpoint at random, and resume.

    python benchmarks/faults/corruptions.py

Each resume must say that the checkpoint is damaged, and end as a run that was never harmed.
"""

import collections
import contextlib
import io
import random
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import tyro
from common import SMALL, results

from ptq.recipes import gymnax_online


def flip_a_bit(data: bytes, at: int, rng: random.Random) -> bytes:
    changed = bytearray(data)
    changed[at] ^= 1 << rng.randrange(8)
    return bytes(changed)


def zero_a_block(data: bytes, at: int, rng: random.Random) -> bytes:
    end = min(at + 512, len(data))
    return data[:at] + bytes(end - at) + data[end:]


# Each takes a file's contents and a place in them. It gives new contents, or `None` for no file.
HARMS: dict[str, Callable[[bytes, int, random.Random], bytes | None]] = {
    "flip a bit": flip_a_bit,
    "zero a block": zero_a_block,
    "overwrite": lambda data, at, rng: data[:at] + rng.randbytes(16) + data[at + 16 :],
    "cut short": lambda data, at, rng: data[:at],
    "append": lambda data, at, rng: data + rng.randbytes(8),
    "empty": lambda data, at, rng: b"",
    "delete": lambda data, at, rng: None,
}


def harm_a_file(checkpoint: Path, rng: random.Random) -> str | None:
    """Returns the name of the harm, or `None` if it happened to change nothing."""
    files = [path for path in sorted(checkpoint.rglob("*")) if path.is_file()]
    path = rng.choice([path for path in files if path.stat().st_size > 0])
    name = rng.choice(list(HARMS))
    data = path.read_bytes()
    changed = HARMS[name](data, rng.randrange(len(data)), rng)
    if changed == data:
        return None
    if changed is None:
        path.unlink()
    else:
        path.write_bytes(changed)
    return name


def run(out: Path, steps: int) -> str:
    """Returns what the run said."""
    _, *flags = SMALL.split()  # The first word is the recipe.
    flags += ["--checkpoint-every", "512", "--steps", str(steps), "--resume", "--out", str(out)]
    said = io.StringIO()
    with contextlib.redirect_stderr(said), contextlib.redirect_stdout(said):
        gymnax_online.main(flags)
    return said.getvalue()


def main(trials: int = 100, seed: int = 0) -> None:
    """Measure.

    Args:
        trials: How many corruptions.
        seed: Decides the files, the harms and the places.
    """
    rng = random.Random(seed)
    harms = collections.Counter[str]()
    silent = 0
    differing = 0
    with tempfile.TemporaryDirectory() as folder:
        sound = Path(folder, "sound")
        whole = Path(folder, "whole")
        harmed = Path(folder, "harmed")
        run(sound, 1024)
        run(whole, 1536)
        while harms.total() < trials:
            shutil.rmtree(harmed, ignore_errors=True)
            shutil.copytree(sound, harmed)
            name = harm_a_file(harmed / "checkpoints/1024", rng)
            if name is None:
                continue
            harms[name] += 1
            said = run(harmed, 1536)
            if "Checkpoint 1024 is damaged" not in said:
                silent += 1
            if results(harmed) != results(whole):
                differing += 1
    print(f"{trials} corruptions {dict(harms)}: {silent} loaded silently, {differing} runs differ")
    raise SystemExit(1 if silent or differing else 0)


if __name__ == "__main__":
    tyro.cli(main)
