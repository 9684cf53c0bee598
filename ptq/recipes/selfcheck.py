"""Check that a machine runs ptq correctly, and say how fast."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from ptq._core.deferred import jax
from ptq._core.errors import RunError
from ptq.cli import cli
from ptq.cli.flags import read_flags
from ptq.cli.launch import parse
from ptq.cli.numbers import Count
from ptq.recipes import craftax_benchmark, craftax_online, gymnax_online
from ptq.store import files
from ptq.store.folder import require_writable_file
from ptq.system import caches, machine

__all__ = ["Config", "main"]

Part = Literal[
    "agreement",
    "resume",
    "large-replay",
    "saving",
    "online",
    "1024-envs",
    "deterministic",
    "64-seeds",
]

_NUM_SEEDS = 64
_SAVED_BYTES = 250_000_000
_INT32_LIMIT = 2**31
_LARGEST_GAP = 1e-3  # Rounding gives about 1e-6.

# Actions are random and the game counts in whole numbers, so rounding cannot change what happens.
_AGREEMENT = "--env Breakout-MinAtar --num-envs 4 --steps 512 --epsilon-start 1 --epsilon-end 1"
_RESUME = "--preset small --steps 2048"


@dataclass(frozen=True, kw_only=True)
class Config:
    """Check this machine's default device: that it learns what a CPU does, and resumes exactly.
    Then time saving, and PTQ-Memory on Craftax-Classic. The exit status is 1 if a check fails."""

    only: tuple[Part, ...] = get_args(Part)
    """The parts to run."""
    preset: Literal["paper", "small"] | None = None
    """The size of the online and 1024-environment runs: a 4x1024 network, or 2x256. By default the
    paper's on an accelerator. The 64 seeds are always small."""
    seconds: Count = 5
    """The least time for which each speed is measured."""
    json: Path | None = None
    """Write the results to this file."""


def check_device(c: Config) -> None:
    """Print each result as it comes, and raise at the end if a check failed."""
    from ptq.cli import device_checks  # Slow to import.

    if c.json is not None:
        require_writable_file(c.json)
    machine.add_cpu_devices(_NUM_SEEDS, None)
    caches.use_compilation_cache()
    devices = jax.local_devices()
    on_cpu = devices[0].platform == "cpu"
    device = f"{len(devices)} x {devices[0].device_kind}"
    if on_cpu:
        device = f"a CPU, with {machine.usable_cores()} cores to use"
    results: dict[str, Any] = {"device": device, "jax": jax.__version__}
    _say("Device", f"{device}; JAX {jax.__version__}")

    passed = {}
    if "agreement" in c.only:
        settings = parse(gymnax_online.Config, _AGREEMENT.split())
        gap = device_checks.gap_to_cpu(settings, gymnax_online.build)
        results["gap_to_cpu"] = gap
        passed["agreement"] = gap <= _LARGEST_GAP
        compared = "an accelerator's code, run on this CPU," if on_cpu else "the device"
        detail = f"{compared} is within {gap:.1e} of a CPU's results; the limit is {_LARGEST_GAP}"
        _say("agreement", f"{_verdict(passed['agreement'])}: {detail}")
    if "resume" in c.only:
        settings = parse(craftax_online.Config, _RESUME.split())
        passed["resume"] = device_checks.resumes_exactly(settings, craftax_online.build)
        condition = "" if on_cpu else ", with --deterministic-ops"
        _say("resume", f"{_verdict(passed['resume'])}{condition}")
    if "large-replay" in c.only:
        passed["large-replay"] = device_checks.replay_is_sound_past(_INT32_LIMIT)
        _say("large-replay", _verdict(passed["large-replay"]))
    if "saving" in c.only:
        timed = device_checks.seconds_to_save(_SAVED_BYTES)
        copying, writing = (seconds * 1e9 / _SAVED_BYTES for seconds in timed)
        results["seconds_to_save_a_gb"] = {"copying": copying, "writing": writing}
        _say("saving", f"a GB takes {copying:.1f} s to copy, and {writing:.1f} s to write")

    results["passed"] = passed
    results["steps_per_second"] = _speeds(c, on_cpu)
    if c.json is not None:
        c.json.parent.mkdir(parents=True, exist_ok=True)
        files.write_json(c.json, results)
    failed = [name for name, has_passed in passed.items() if not has_passed]
    if failed:
        raise RunError(f"this device failed the check of {' and '.join(failed)}")


def _speeds(c: Config, on_cpu: bool) -> dict[str, float]:
    from ptq.cli import device_checks  # Slow to import.

    preset = c.preset or ("small" if on_cpu else "paper")
    runs = {
        "online": (craftax_online, f"--preset {preset}"),
        "1024-envs": (craftax_benchmark, f"--preset {preset}"),
        "64-seeds": (craftax_online, f"--preset small --num-seeds {_NUM_SEEDS}"),
    }
    if not on_cpu:
        runs["deterministic"] = (craftax_benchmark, f"--preset {preset} --deterministic-ops")
    elif "deterministic" in c.only:
        _say("deterministic", "not timed, since a CPU always repeats")
    speeds = {}
    for name, (recipe, flags) in runs.items():
        if name not in c.only:
            continue
        settings = parse(recipe.Config, flags.split())
        speeds[name] = device_checks.steps_per_second(settings, recipe.build, c.seconds)
        minutes = settings.steps * settings.num_seeds / speeds[name] / 60
        command = f"{recipe.__name__.rpartition('.')[2]} {flags}"
        _say(name, f"{speeds[name]:,.0f} steps/s, so {minutes:,.0f} minutes for `{command}`")
    return speeds


def _verdict(passed: bool) -> str:
    return "passed" if passed else "FAILED"


def _say(name: str, text: str) -> None:
    print(f"{name:<15}{text}", flush=True)


def main(args: Sequence[str] | None = None) -> None:
    """Run the recipe with these flags, or with the command line's."""
    with cli.exit_on_error(args):
        machine.tune_xla()
        flags, _ = read_flags(Config, "selfcheck", args)
        check_device(Config(**flags))


if __name__ == "__main__":
    main()
