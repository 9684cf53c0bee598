"""Naming runs, so that those of one method share a label."""

import json
import warnings
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from ptq.analysis.method import is_extended_ptq
from ptq.store import migrations
from ptq.store.format import ADJUSTABLE
from ptq.store.identity import effective_parts, function_paths

_NOT_THE_METHOD = (
    *ADJUSTABLE,
    "seed",
    "num_seeds",
    "key",
    "reset_pool",
    "env.reset_pool",
    "log_plasticity",
    "only_task",
)
_NAMED_FIRST = ("agent", "env", "recipe", "preset")


@dataclass
class _Method:
    """Runs that differ only in seed, length and flags without effect."""

    label: str
    settings: dict[str, str]  # Flags and parts.
    unused: set[str]
    knows_functions: bool
    runs: list[int] = field(default_factory=list)

    def matches(self, other: "_Method") -> bool:
        if self.label != other.label:
            return False
        # The parts are always compared, so a flag that changes them counts even if "unused".
        differing = {name for name, _ in self.settings.items() ^ other.settings.items()}
        if not (self.knows_functions or other.knows_functions):
            # One of two old runs may have been resumed, and has described its functions since.
            differing -= function_paths(self.settings) ^ function_paths(other.settings)
        return differing <= self.unused | other.unused


def labels(configs: list[dict[str, Any]]) -> list[str]:
    """Each run's own label or its agent, plus settings that tell it from its namesakes."""
    configs = _upgraded(configs)
    methods: list[_Method] = []
    for index, stored in enumerate(configs):
        own = _method(stored)
        method = next((known for known in methods if known.matches(own)), own)
        if method is own:
            methods.append(own)
        method.runs.append(index)

    flags = dict.fromkeys(_NAMED_FIRST)
    for stored in configs:
        flags |= dict.fromkeys(stored["config"])
    parts = dict.fromkeys(name for method in methods for name in method.settings)
    for name in flags:
        _tell_apart(methods, name, only_if_used=True)
    for name in flags | parts:
        _tell_apart(methods, name, only_if_used=False)

    named = {}
    for method in methods:
        _warn_of_unknown_optimizers(method.label, [configs[index] for index in method.runs])
        named |= dict.fromkeys(method.runs, method.label)
    return [named[index] for index in range(len(configs))]


def _upgraded(configs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each run with the defaults of the flags and fields that only later runs have."""
    configs = [stored | {"unused": migrations.unused_of(stored)} for stored in configs]
    known: dict[str, list[Any]] = defaultdict(list)
    for stored in configs:
        of_recipe = known[str(stored["config"].get("recipe"))]
        if "defaults" in stored and stored["defaults"] not in of_recipe:
            of_recipe.append(stored["defaults"])
    return [
        migrations.with_defaults(stored, known[str(stored["config"].get("recipe"))])
        for stored in configs
    ]


def _method(stored: dict[str, Any]) -> _Method:
    left_out = set(_NOT_THE_METHOD)
    if migrations.flags_decide_functions(stored):
        left_out |= function_paths(stored["parts"])
    settings = {
        name: _text(value)
        for name, value in (effective_parts(stored["parts"]) | stored["config"]).items()
        if name not in left_out
    }
    # A correction changes what an agent learns, though no setting shows it.
    settings["uncorrected"] = "; ".join(migrations.corrections(stored)) or "nothing"
    return _Method(
        label=label_of(stored),
        settings=settings,
        unused=set(stored["unused"]),
        knows_functions=migrations.knows_functions(stored),
    )


def label_of(stored: dict[str, Any]) -> str:
    """A run's own label, or else its agent's name, which says if it goes beyond the paper."""
    if stored["config"].get("label"):
        return str(stored["config"]["label"])
    name = str(stored["config"].get("agent") or stored["parts"].get("agent", "run"))
    return f"{name} extended" if is_extended_ptq(stored["parts"]) else name


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True).strip('"')


def _tell_apart(methods: list[_Method], name: str, only_if_used: bool) -> None:
    """Add a setting to the labels of those namesakes that differ in it."""
    namesakes: dict[str, list[_Method]] = defaultdict(list)
    for method in methods:
        namesakes[method.label].append(method)
    for group in namesakes.values():
        if only_if_used and any(name in method.unused for method in group):
            continue
        if len({method.settings.get(name) for method in group}) > 1:
            for method in group:
                method.label += f", {name}={method.settings.get(name) or 'unset'}"


def _warn_of_unknown_optimizers(label: str, configs: list[dict[str, Any]]) -> None:
    unchecked = [
        stored
        for stored in configs
        if not (migrations.knows_functions(stored) or migrations.flags_decide_functions(stored))
        and "Optimizer" in stored["parts"].values()
    ]
    if len(unchecked) > 1:
        warnings.warn(
            f"the runs of {label} are from a version that did not store what is inside an optax "
            "transformation, so they are taken to have had the same optimiser",
            stacklevel=2,
        )
