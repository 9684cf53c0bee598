"""`RUN@STEP`: a run folder, and perhaps one of its checkpoints."""

import os
from pathlib import Path

from ptq._core.errors import ConfigError
from ptq._core.integers import read_decimal


def split_source(source: str | Path, seed: int | None = None) -> tuple[Path, int | None]:
    """The folder and the step. `{seed}` stands for the seed, as a study needs."""
    text = os.path.expanduser(source)
    if seed is not None:
        text = text.replace("{seed}", str(seed))
    folder, at, step = text.rpartition("@")
    if not at or Path(text).exists() or "/" in step:  # A folder's own name may hold an @.
        return Path(text), None
    number = read_decimal(step, with_suffix=True)
    if number is None or not 0 <= number < 2**63 or number != int(number):
        raise ConfigError(f"{text} is no folder, and {step!r} is not a step such as 50000 or 50k")
    return Path(folder), int(number)
