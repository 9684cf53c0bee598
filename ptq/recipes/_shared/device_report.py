"""What `selfcheck` runs and prints."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax

from ptq._core.branches import on_cpu
from ptq._core.errors import RunError
from ptq.recipes import craftax_benchmark, craftax_online, gymnax_online
from ptq.recipes._shared import device_trials
from ptq.recipes._shared.scripting import parse
from ptq.store import files
from ptq.store.folder import require_writable_file
from ptq.system import caches, machine

if TYPE_CHECKING:
    from ptq.recipes.selfcheck import Config

_NUM_SEEDS = 64
_LARGEST_GAP = 1e-3  # Rounding gives about 1e-6.

# Actions are random and the game counts in whole numbers, so rounding cannot change what happens.
_AGREEMENT = "--env Breakout-MinAtar --num-envs 4 --steps 512 --epsilon-start 1 --epsilon-end 1"
_RESUME = "--preset small --steps 2048"


def check_device(c: Config) -> None:
    """Print each result as it comes, and raise at the end if a check failed."""
    if c.json is not None:
        require_writable_file(c.json)
    machine.add_cpu_devices(_NUM_SEEDS, None)
    caches.use_compilation_cache()
    devices = jax.local_devices()
    device = f"{len(devices)} x {devices[0].device_kind}"
    if on_cpu():
        device = f"a CPU, with {machine.usable_cores()} cores to use"
    results: dict[str, Any] = {"device": device, "jax": jax.__version__}
    _say("Device", f"{device}; JAX {jax.__version__}")

    passed = {}
    if "agreement" in c.only:
        settings = parse(gymnax_online.Config, _AGREEMENT.split())
        gap = device_trials.gap_to_cpu(settings, gymnax_online.build)
        results["gap_to_cpu"] = gap
        passed["agreement"] = gap <= _LARGEST_GAP
        compared = "an accelerator's code, run on this CPU," if on_cpu() else "the device"
        detail = f"{compared} is within {gap:.1e} of a CPU's results; the limit is {_LARGEST_GAP}"
        _say("agreement", f"{_verdict(passed['agreement'])}: {detail}")
    if "resume" in c.only:
        settings = parse(craftax_online.Config, _RESUME.split())
        passed["resume"] = device_trials.resumes_exactly(settings, craftax_online.build)
        condition = "" if on_cpu() else ", with --deterministic-ops"
        _say("resume", f"{_verdict(passed['resume'])}{condition}")

    results["passed"] = passed
    results["steps_per_second"] = _speeds(c)
    if c.json is not None:
        c.json.parent.mkdir(parents=True, exist_ok=True)
        files.write_json(c.json, results)
    failed = [name for name, has_passed in passed.items() if not has_passed]
    if failed:
        raise RunError(f"this device failed the check of {' and '.join(failed)}")


def _speeds(c: Config) -> dict[str, float]:
    preset = c.preset or ("small" if on_cpu() else "paper")
    runs = {
        "online": (craftax_online, f"--preset {preset}"),
        "1024-envs": (craftax_benchmark, f"--preset {preset}"),
        "64-seeds": (craftax_online, f"--preset small --num-seeds {_NUM_SEEDS}"),
    }
    speeds = {}
    for name, (recipe, flags) in runs.items():
        if name not in c.only:
            continue
        settings = parse(recipe.Config, flags.split())
        speeds[name] = device_trials.steps_per_second(settings, recipe.build, c.seconds)
        minutes = settings.steps * settings.num_seeds / speeds[name] / 60
        command = f"{recipe.__name__.rpartition('.')[2]} {flags}"
        _say(name, f"{speeds[name]:,.0f} steps/s, so {minutes:,.0f} minutes for `{command}`")
    return speeds


def _verdict(passed: bool) -> str:
    return "passed" if passed else "FAILED"


def _say(name: str, text: str) -> None:
    print(f"{name:<11}{text}", flush=True)
