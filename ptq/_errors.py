"""The errors that ptq raises on purpose. Each message is one line that names the cause."""


class ConfigError(ValueError):
    """A setting or a run folder cannot be used. Recipes exit with status 2."""


class RunError(RuntimeError):
    """A run that had started cannot go on. Recipes exit with status 1."""
