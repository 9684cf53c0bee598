"""Reading run folders of format 1, in memory. The folder stays as it is.

Format 2 moved fields of `ReturnConsolidation` into its reward chain, and fields of `Rehearsal` into
its sampler and transforms. A resumed run has format 2 but may keep older checkpoints, so the
functions for arrays and blueprints also pass through what is already new.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

_RULE = "ReturnConsolidation"
_REHEARSAL = "Rehearsal"
_OLD_FIELDS = {
    _RULE: ("gain_weight", "cost_weight", "terminal_cost", "novelty", "bonuses"),
    _REHEARSAL: ("priorities", "selectivity", "landmarks", "hindsight", "symmetry"),
}
_SCALARS = {
    "gain_weight": ("GainWeight", "weight"),
    "cost_weight": ("CostWeight", "weight"),
    "terminal_cost": ("TerminalCost", "cost"),
}
_MODULES = {"PrioritySampler": "sampling", "Mirror": "augmentation"}  # Of new ids. Or "rewards".
_CLIPS = "rehearsal.replay.clip_rewards"


class _Changes(NamedTuple):
    """What became of one part. Paths are relative to it.

    Attributes:
        moved: The new path of each old field that was set.
        added: The class of each new part, parents first.
        copied: The field from which each new field takes its value.
    """

    moved: dict[str, str]
    added: dict[str, str]
    copied: dict[str, str]


def upgraded_config(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A `config.json` of format 1, with its `parts` and `defaults` at their present paths."""
    parts = dict(stored["parts"])
    declared = dict(stored.get("defaults", {}).get("parts", {}))
    for owner, name in _owners(parts):
        fields = _fields_under(owner, (path for path, text in parts.items() if text != "None"))
        changes = _changes(name, fields, clips=parts.get(f"{owner}.{_CLIPS}") == "True")
        for field in _OLD_FIELDS[name]:
            if field not in changes.moved:
                parts.pop(f"{owner}.{field}", None)
        parts = {_moved(path, owner, changes): text for path, text in parts.items()}
        parts |= {f"{owner}.{path}": cls for path, cls in changes.added.items()}
        parts |= {f"{owner}.{new}": parts[f"{owner}.{old}"] for new, old in changes.copied.items()}

        declared = {_moved(path, owner, changes): own for path, own in declared.items()}
        if owner in declared:
            kept = declared[owner]["fields"].items()
            fields = {field: text for field, text in kept if field not in _OLD_FIELDS[name]}
            declared[owner] = declared[owner] | {"fields": fields}
    upgraded = dict(stored) | {"parts": parts}
    if declared:
        upgraded["defaults"] = stored["defaults"] | {"parts": declared}
    return upgraded


def present_names(names: Collection[str], parts: Mapping[str, str]) -> dict[str, str]:
    """The present name of each array in a checkpoint, given the run's upgraded `parts`."""
    renamed = {name: name for name in names}
    for owner, name in _owners(parts):
        fields = _fields_under(owner, names)
        if any(cls == "BonusSum" and path.startswith(f"{owner}.") for path, cls in parts.items()):
            fields.add("bonuses")  # They may hold no array.
        changes = _changes(name, fields, clips=parts.get(f"{owner}.{_CLIPS}") == "True")
        renamed = {old: _moved(new, owner, changes) for old, new in renamed.items()}
    return renamed


def upgraded_blueprint(class_id: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The blueprints of a stored part's fields, in their present places."""
    module, _, name = class_id.partition(":")
    old_fields = _OLD_FIELDS.get(name, ()) if module.startswith("ptq.rules.") else ()
    if not any(field in fields for field in old_fields):
        return dict(fields)
    is_set = {field for field in old_fields if fields.get(field) not in (None, {"tuple": []})}
    replay = (fields.get("rehearsal") or {}).get("fields", {}).get("replay", {})
    changes = _changes(name, is_set, clips=replay.get("fields", {}).get("clip_rewards", False))

    upgraded = {"fields": {field: fields[field] for field in fields if field not in old_fields}}
    if name == _REHEARSAL:
        upgraded["fields"]["transforms"] = {"tuple": []}
    placed = {path: _blank(cls) for path, cls in changes.added.items()}
    placed |= {path: fields[field] for field, path in changes.moved.items()}
    placed |= {path: fields[field] for path, field in changes.copied.items()}
    for path in sorted(placed):  # A parent comes first, and no tuple here has ten entries.
        _place(upgraded, path.split("."), placed[path])
    return upgraded["fields"]


def _changes(name: str, fields: Collection[str], clips: bool) -> _Changes:
    return _rule_changes(fields, clips) if name == _RULE else _rehearsal_changes(fields)


def _rule_changes(fields: Collection[str], clips: bool) -> _Changes:
    changes = _Changes(moved={}, added={"rewards": "RewardChain"}, copied={})
    places = (f"rewards.transforms.{index}" for index in range(len(_OLD_FIELDS[_RULE])))
    if clips:
        changes.added[next(places)] = "ClipRewards"
    for field, (cls, own_field) in _SCALARS.items():
        if field in fields:
            place = next(places)
            changes.added[place] = cls
            changes.moved[field] = f"{place}.{own_field}"

    place = next(places)
    if "novelty" in fields and "bonuses" in fields:
        changes.added[place] = "BonusSum"
        changes.moved["novelty"] = f"{place}.transforms.0"
        place = f"{place}.transforms.1"
    elif "novelty" in fields:
        changes.moved["novelty"] = place
    if "bonuses" in fields:
        changes.added[place] = "BonusSum"
        changes.moved["bonuses"] = f"{place}.transforms"
    return changes


def _rehearsal_changes(fields: Collection[str]) -> _Changes:
    sampler = "sampler.base" if "landmarks" in fields else "sampler"
    changes = _Changes(
        moved={"priorities": f"{sampler}.priorities", "selectivity": f"{sampler}.exponent"},
        added={sampler: "PrioritySampler"},
        copied={f"{sampler}.block_length": "stretch_length"},
    )
    if "landmarks" in fields:
        changes.moved["landmarks"] = "sampler"
    if "hindsight" in fields:
        changes.moved["hindsight"] = "transforms.0"
    if "symmetry" in fields:
        place = "transforms.1" if "hindsight" in fields else "transforms.0"
        changes.added[place] = "Mirror"
        changes.moved["symmetry"] = f"{place}.symmetry"
    return changes


def _owners(parts: Mapping[str, str]) -> list[tuple[str, str]]:
    """The path and the class of each part whose fields have moved."""
    return [(path, name) for path, name in parts.items() if name in _OLD_FIELDS]


def _fields_under(owner: str, paths: Iterable[str]) -> set[str]:
    inside = (path.removeprefix(f"{owner}.") for path in paths if path.startswith(f"{owner}."))
    return {path.partition(".")[0] for path in inside}


def _moved(path: str, owner: str, changes: _Changes) -> str:
    field, dot, rest = path.removeprefix(f"{owner}.").partition(".")
    if not path.startswith(f"{owner}.") or field not in changes.moved:
        return path
    return f"{owner}.{changes.moved[field]}{dot}{rest}"


def _blank(cls: str) -> dict[str, Any]:
    fields = {"transforms": {"tuple": []}} if cls in ("RewardChain", "BonusSum") else {}
    return {"class": f"ptq.rules.{_MODULES.get(cls, 'rewards')}:{cls}", "fields": fields}


def _place(node: Any, keys: list[str], value: Any) -> None:
    """Put a value into a blueprint. A tuple's entries must come in order."""
    for key in keys[:-1]:
        node = node["tuple"][int(key)] if key.isdecimal() else node["fields"][key]
    if keys[-1].isdecimal():
        node["tuple"].append(value)
    else:
        node["fields"][keys[-1]] = value
