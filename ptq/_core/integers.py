"""Reading and rounding counts of steps, which can be too large for a float."""

import decimal

_SUFFIXES = {"k": 10**3, "K": 10**3, "M": 10**6, "B": 10**9, "G": 10**9}


def ceil_div(number: int, divisor: int) -> int:
    """⌈number / divisor⌉."""
    return (number + divisor - 1) // divisor


def round_up(number: int, multiple: int) -> int:
    """The least multiple of `multiple` that is at least `number`."""
    return ceil_div(number, multiple) * multiple


def read_decimal(text: str, with_suffix: bool) -> decimal.Decimal | None:
    """The finite number that a text such as `1e6` or `16M` spells. Decimals keep 0.001B whole."""
    scale = 1
    if with_suffix and text[-1:] in _SUFFIXES:
        scale = _SUFFIXES[text[-1]]
        text = text[:-1]
    try:
        number = decimal.Decimal(text) * scale
    except decimal.DecimalException:
        return None
    return number if number.is_finite() else None
