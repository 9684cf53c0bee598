"""Upgrading a `config.json` in memory, as it is read. The folder stays as it is.

A flag or a field may be added if its default is the old behaviour. Each run stores the `defaults`
that it knew, and a run that lacks an entry is taken to have had its default.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

# Raised when a correction changes what some agent learns. It is no change of format.
REVISION = 3


class Correction(NamedTuple):
    """A change to what the agents that have all of these classes learn."""

    revision: int
    classes: frozenset[str]
    subject: str
    needs: str | None = None  # A setting that must be given too.

    def concerns(self, stored: Mapping[str, Any]) -> bool:
        """Whether it changes what the agent of this `config.json` learns."""
        if not self.classes <= set(stored["parts"].values()):
            return False
        return self.needs is None or bool(stored["config"].get(self.needs))


_CORRECTIONS = (
    Correction(2, frozenset({"Novelty"}), "the transient's share of the novelty bonus"),
    Correction(2, frozenset({"PTDQN"}), "the size of PT-DQN's permanent step"),
    Correction(2, frozenset({"ContinualBackprop"}), "how continual backprop replaces a unit"),
    Correction(2, frozenset({"PPO", "EWC"}), "EWC's importance under PPO"),
    Correction(2, frozenset({"PPO", "BatchRenorm"}), "PPO's ratio under BatchRenorm"),
    Correction(2, frozenset({"EWC"}), "EWC's anchor after init_from", needs="init_from"),
)

# Runs of revision 1 do not list their unused flags. In ptq's recipes of that time, each of these
# flags changes the `parts` wherever it has an effect, so the parts can speak for it.
_FIRST_RECIPES = (
    "continual_minatar",
    "craftax_benchmark",
    "craftax_online",
    "gem_continuous",
    "gem_discrete",
    "gem_tabular",
    "gymnax_online",
    "image_mdp",
)
_TAKE_ENV_OPTIONS = ("gymnax_online", "gem_discrete", "gem_continuous")
_SHOWN_BY_PARTS = (
    "action_levels",
    "band_length",
    "batch_size",
    "consolidate_every",
    "crop",
    "decay",
    "depth",
    "entropy",
    "epsilon_end",
    "epsilon_horizon",
    "epsilon_start",
    "ewc_strength",
    "filters",
    "input_norm",
    "kappa",
    "kernels",
    "layer_norm",
    "lr",
    "lr_end",
    "lr_horizon",
    "lr_power",
    "maturity",
    "max_grad_norm",
    "minibatches",
    "mirror",
    "nec_entries",
    "nec_neighbours",
    "nec_temperature",
    "nec_threshold",
    "num_bins",
    "num_slots",
    "num_tables",
    "pixel_levels",
    "radius",
    "replacement_rate",
    "replay_capacity",
    "rho",
    "selectivity",
    "stretch_length",
    "strides",
    "target_every",
    "tau",
    "temperature",
    "temperature_end",
    "tiles",
    "tilings",
    "tokens",
    "transient_depth",
    "transient_lr",
    "transient_width",
    "under_weight",
    "width",
)


def unused_of(stored: Mapping[str, Any]) -> list[str]:
    """The flags that make no second method, as long as the parts are the same."""
    if "unused" in stored:
        return stored["unused"]
    if stored["config"].get("recipe") in _FIRST_RECIPES:
        return list(_SHOWN_BY_PARTS)
    return []


def with_explicit_options(stored: dict[str, Any]) -> dict[str, Any]:
    """A recipe's `config.json` that spells out the options whose defaults have changed since."""
    config = stored["config"]
    if revision_of(stored) >= 3 or config.get("recipe") not in _TAKE_ENV_OPTIONS:
        return stored
    name = str(config.get("env"))
    options = {}
    if name == "ForagaxNeverEndingRelearning-v1":
        options = {"aperture_size": 5}
    elif name.startswith("gymnasium/"):
        options = _grid_options(stored["parts"])
    given = config.get("env_options") or {}
    if not options or not isinstance(given, dict):
        return stored
    parts = dict(stored["parts"])
    if "aperture_size" in options.keys() - given.keys():
        for path in [f"{path}.options" for path, text in parts.items() if text == "Gymnax"]:
            parts[path] = ", ".join(filter(None, ["aperture_size=5", parts.get(path)]))
    config = config | {"env_options": dict(sorted((options | given).items()))}
    return stored | {"config": config, "parts": parts}


def _grid_options(parts: Mapping[str, str]) -> dict[str, str]:
    """A box had its channels last and was scaled by its bounds. With four axes it was no grid."""
    found = {path.partition("observations.")[2]: text for path, text in parts.items()}
    if found.get("grid", "None") != "None":
        return {"grid_axes": "HWC", "grid_values": "scaled"}
    return {"grid_axes": "none"} if "layout.extras.255" in found else {}


def knows_functions(stored: Mapping[str, Any]) -> bool:
    """Whether a run has described its functions, such as its optimiser, from its first step."""
    return revision_of(stored) >= 3


def flags_decide_functions(stored: Mapping[str, Any]) -> bool:
    return stored["config"].get("recipe") in (*_FIRST_RECIPES, "craftax_continual", "foragax")


def revision_of(stored: Mapping[str, Any]) -> int:
    """The revision with which a run was started."""
    return stored.get("revision", 1)


def corrections(stored: Mapping[str, Any]) -> list[str]:
    """What was corrected in this run's agent after the run was started."""
    started_with = revision_of(stored)
    return [
        correction.subject
        for correction in _CORRECTIONS
        if started_with < correction.revision and correction.concerns(stored)
    ]


def with_defaults(stored: Mapping[str, Any], known: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """A `config.json` with the flags and fields that it lacks, from `defaults` sections."""
    config = dict(stored["config"])
    parts = dict(stored["parts"])
    declared_by_run = stored.get("defaults", {}).get("parts", {})
    for defaults in known:
        for name, value in defaults.get("config", {}).items():
            config.setdefault(name, value)
        for path, declared in defaults.get("parts", {}).items():
            if parts.get(path) != declared["class"]:
                continue
            known_to_run = declared_by_run.get(path, {}).get("fields", {})
            for field, described in declared["fields"].items():
                # A run that knew the field and does not describe it held a function there.
                if field not in known_to_run:
                    _fill(parts, f"{path}.{field}", described)
    return dict(stored) | {"config": config, "parts": parts}


def binding_parts(stored: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, str]:
    """The parts that a resume may not change."""
    parts = with_defaults(stored, [defaults])["parts"]
    if revision_of(stored) > 1:
        return parts
    # The first adapters did not record their options, and called every grid in [0, 1] binary.
    # Neither changes an observation.
    free_prefixes = []
    options = set()
    for path, name in parts.items():
        if name in ("Gymnax", "Gymnasium"):
            free_prefixes.append(f"{path}.options")
            free_prefixes.append(f"{path}.observations.layout.cell.")
            options.add(f"{path}.options")
    recorded_options = options & stored["parts"].keys()
    return {
        path: text
        for path, text in parts.items()
        if path in recorded_options or not path.startswith(tuple(free_prefixes))
    }


def _fill(parts: dict[str, str], path: str, described: Mapping[str, str]) -> None:
    """Put a field's description under `path`, unless something is described there already."""
    if path in parts or any(name.startswith(f"{path}.") for name in parts):
        return
    for suffix, text in described.items():
        parts[path + suffix] = text
