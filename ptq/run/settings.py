"""The settings that a recipe hands to `train`."""

from collections.abc import Mapping
from typing import Any


class RecipeSettings(dict[str, Any]):
    """A recipe's settings as `train` stores them, with what `config.json` says about them.

    Attributes:
        defaults: For each flag, what a run that did not store it is taken to have had.
        unused: The flags that have no effect with this agent and task.
    """

    def __init__(
        self, settings: Mapping[str, Any], defaults: dict[str, Any], unused: list[str]
    ) -> None:
        super().__init__(settings)
        self.defaults = defaults
        self.unused = unused
