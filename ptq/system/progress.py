"""What a run shows while it works: a bar in a terminal or a notebook, and elsewhere plain lines."""

import math
import sys
import time
from typing import Any

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 30
_SECONDS_BEFORE_ESTIMATE = 5  # The first calls of the loop are too short to time.


def notice(message: str) -> None:
    """Print a line on standard error, above the bar if there is one."""
    tqdm.write(message, file=sys.stderr)
    sys.stderr.flush()


def _in_notebook() -> bool:
    """A notebook's stream is no terminal, but it too lets a line be drawn again."""
    return type(sys.stderr).__module__.startswith("ipykernel")


def in_words(seconds: float) -> str:
    """A duration, in the largest unit of which it has at least two."""
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"


class Progress:
    """Steps done, steps per second, time left, and a recent score."""

    def __init__(self, step: int, total: int, visible: bool) -> None:
        self._first_step = step
        self._total = total
        self._visible = visible
        self._began = time.monotonic()
        self._last_line_at = -math.inf
        self._has_estimated = False
        self._bar = None
        if visible and (sys.stderr.isatty() or _in_notebook()):
            layout = "{percentage:3.0f}%|{bar}| {desc}"
            size: dict[str, Any] = {"ncols": 100} if _in_notebook() else {"dynamic_ncols": True}
            self._bar = tqdm(total=total, initial=step, bar_format=layout, **size)

    def update(self, step: int, name: str, score: float | None) -> None:
        """Show that the run has come to `step`, with a score called `name` if it has one yet."""
        now = time.monotonic()
        rate = (step - self._first_step) / max(now - self._began, 1e-9)
        seconds_left = (self._total - step) / rate
        is_timed = now - self._began >= _SECONDS_BEFORE_ESTIMATE
        if self._visible and is_timed and not self._has_estimated and step < self._total:
            self._has_estimated = True
            notice(f"At this speed the run will take about {in_words(seconds_left)} more")

        left = tqdm.format_interval(seconds_left)
        recent = "-" if score is None else f"{score:.2f}"
        line = f"step {step:,}/{self._total:,}, {rate:,.0f} steps/s, {left} left, {name} {recent}"
        if self._bar is not None:
            self._bar.set_description_str(line, refresh=False)
            self._bar.update(step - self._bar.n)
            return
        line_is_due = now - self._last_line_at >= _SECONDS_BETWEEN_LINES or step == self._total
        if self._visible and line_is_due:
            self._last_line_at = now
            notice(line)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
