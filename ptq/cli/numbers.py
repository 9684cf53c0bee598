"""The types of numeric flags, which read `16M` and `1e6` and have bounds."""

from typing import Annotated, Any

from tyro.constructors import PrimitiveConstructorSpec

from ptq._core.errors import ConfigError
from ptq._core.integers import read_decimal


class Bounds(PrimitiveConstructorSpec[Any]):
    """The closed range of a numeric setting.

    ```python
    layers: Annotated[int, Bounds(0, 16)] = 2
    momentum: Annotated[float, Bounds(0.0, 1.0)] = 0.9
    ```

    It is also a constructor for a plain `tyro.cli(Config)`. tyro does not tell a constructor the
    field's type, so there two whole limits ask for a whole number: give a `float` float limits.
    """

    low: float
    high: float

    def __init__(self, low: float, high: float) -> None:
        kind = int if isinstance(low, int) and isinstance(high, int) else float
        super().__init__(
            nargs=1,
            metavar=kind.__name__.upper(),
            instance_from_str=lambda words: read_number(kind, self, words[0], "the value"),
            is_instance=lambda value: isinstance(value, (int, float)),
            str_from_instance=lambda value: [str(value)],
        )
        # The base class is frozen.
        object.__setattr__(self, "low", low)
        object.__setattr__(self, "high", high)

    def __repr__(self) -> str:
        return f"Bounds({self.low}, {self.high})"


Count = Annotated[int, Bounds(1, 2**31 - 1)]
"""A whole number of at least 1, such as `64` or `2k`."""
StepCount = Annotated[int, Bounds(1, 2**62)]
"""A number of steps, such as `16M` or `1e6`, which may pass 32 bits."""
Rate = Annotated[float, Bounds(0.0, 3e38)]
"""A finite number of at least 0."""
Fraction = Annotated[float, Bounds(0.0, 1.0)]
"""A number from 0 to 1."""
Real = Annotated[float, Bounds(-3e38, 3e38)]
Index = Annotated[int, Bounds(0, 2**31 - 1)]
Seed = Annotated[int, Bounds(0, 2**32 - 1)]


def read_number(kind: type, bounds: Bounds, value: Any, label: str) -> int | float:
    """The `int` or `float` that a value spells. `label` names the setting in a refusal."""
    text = str(value).strip()
    number = read_decimal(text, with_suffix=kind is int)
    if (
        number is not None
        and bounds.low <= number <= bounds.high
        and (kind is float or number == int(number))
    ):
        return kind(number)

    noun = "a whole number" if kind is int else "a finite number"
    span = f"from {bounds.low:g} to {bounds.high:.10g}"
    # 1,500 could be a fraction, a thousand and a half, or two values.
    advice = "; write one number with no comma, as 0.5 or 1500" if "," in text else ""
    raise ConfigError(f"{label} must be {noun} {span}, got {value!r}{advice}")
