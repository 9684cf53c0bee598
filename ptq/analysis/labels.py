"""Naming runs, so that those of one method share a label."""

import json
from collections import Counter
from typing import Any

from ptq._format import ADJUSTABLE

_NOT_THE_METHOD = (*ADJUSTABLE, "seed", "num_seeds", "key", "reset_pool", "env.reset_pool")
_NAMED_FIRST = ("agent", "env", "recipe", "preset")


def labels(configs: list[dict[str, Any]]) -> list[str]:
    """Each run's own label or its agent, plus settings that tell it from its namesakes."""
    methods = [
        {
            name: json.dumps(value).strip('"')
            for name, value in (stored["parts"] | stored["config"]).items()
            if name not in _NOT_THE_METHOD
        }
        for stored in configs
    ]
    labels = [
        str(stored["config"].get("label") or method.get("agent", "run"))
        for stored, method in zip(configs, methods, strict=True)
    ]
    names = [*_NAMED_FIRST, *(name for stored in configs for name in stored["config"])]
    for name in dict.fromkeys([*names, *(name for method in methods for name in method)]):
        values = [method.get(name) for method in methods]
        variety = Counter(label for label, value in set(zip(labels, values, strict=True)))
        labels = [
            f"{label}, {name}={value or 'unset'}" if variety[label] > 1 else label
            for label, value in zip(labels, values, strict=True)
        ]
    return labels
