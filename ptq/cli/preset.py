"""A named set of defaults."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Override(NamedTuple):
    """Defaults that apply only when some flags have these values."""

    when: Mapping[str, Any]
    values: Mapping[str, Any]


class Preset(dict[str, Any]):
    """The defaults that every agent shares, as a dictionary, and the overrides of some.

    Args:
        summary: One sentence, for `--help`.
        values: The shared defaults.
        agents: By `--agent`, the defaults that differ.
        overrides: Defaults for other choices, such as of `--env`. They apply last, in order.
    """

    def __init__(
        self,
        summary: str,
        values: Mapping[str, Any] | None = None,
        *,
        agents: Mapping[str, Mapping[str, Any]] | None = None,
        overrides: Sequence[Override] = (),
    ) -> None:
        super().__init__(values or {})
        self.summary = summary
        by_agent = [Override({"agent": name}, own) for name, own in (agents or {}).items()]
        self.overrides = (*by_agent, *overrides)

    def overrides_for(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The values of every override whose conditions these settings meet."""
        values = {}
        for override in self.overrides:
            if all(settings.get(name) == value for name, value in override.when.items()):
                values.update(override.values)
        return values
