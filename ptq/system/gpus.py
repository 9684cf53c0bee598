"""Sharing a machine's NVIDIA GPUs among processes.

Left alone, every JAX process takes all the GPUs, and reserves three quarters of each one's memory.
"""

import os
import shutil
import subprocess

_RESERVED = 0.75  # JAX's own share of a GPU's memory.
_MEMORY_SETTINGS = (
    "XLA_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_PREALLOCATE",
)


def share_gpus(count: int) -> list[dict[str, str]]:
    """The environment variables that give each of `count` processes its share of the GPUs.

    With enough GPUs each has its own. Otherwise those on one GPU divide its memory, unless the user
    has said how much to take.
    """
    gpus = _visible_gpus() if count > 1 else []
    if not gpus:
        return [{} for _ in range(count)]
    if len(gpus) >= count:
        return [{"CUDA_VISIBLE_DEVICES": ",".join(gpus[index::count])} for index in range(count)]

    assigned = [gpus[index % len(gpus)] for index in range(count)]
    shares = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in assigned]
    if not any(name in os.environ for name in _MEMORY_SETTINGS):
        for share, gpu in zip(shares, assigned, strict=True):
            share["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{_RESERVED / assigned.count(gpu):.3f}"
    return shares


def _visible_gpus() -> list[str]:
    """Their names for CUDA. JAX is not asked, since this process must take no GPU itself."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")  # A cluster sets it for each job.
    if chosen is not None:
        return [name.strip() for name in chosen.split(",") if name.strip()]
    if shutil.which("nvidia-smi") is None:
        return []
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False)
    return listing.stdout.split() if listing.returncode == 0 else []
