"""The errors that ptq raises on purpose. Each message is one line that names the cause."""


class ConfigError(ValueError):
    """A setting or a run folder cannot be used. Recipes exit with status 2."""


class ArgumentError(ConfigError):
    """A refusal that names arguments, which Python and the command line spell differently.

    Args:
        message: With Python's spellings, each in backticks.
        flags: The command line's spelling of each argument.
    """

    def __init__(self, message: str, **flags: str) -> None:
        super().__init__(message)
        self.flags = flags

    def for_command_line(self) -> str:
        """The message, with flags in place of Python's arguments."""
        message = str(self)
        for name, flag in self.flags.items():
            message = message.replace(f"`{name}=True`", flag)
            message = message.replace(f"`{name}`", flag)
        return message


class RunError(RuntimeError):
    """A run that had started cannot go on. Recipes exit with status 1."""
