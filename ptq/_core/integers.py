"""Rounding upwards in whole numbers, since a count of steps can be too large for a float."""


def ceil_div(number: int, divisor: int) -> int:
    """⌈number / divisor⌉."""
    return (number + divisor - 1) // divisor


def round_up(number: int, multiple: int) -> int:
    """The least multiple of `multiple` that is at least `number`."""
    return ceil_div(number, multiple) * multiple
