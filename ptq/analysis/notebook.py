"""How results show themselves in a notebook."""

import base64
import html
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ptq.analysis.curves import learning_curve
from ptq.analysis.summary import format_summary


class ReportText(str):
    """A report's tables as Markdown. A notebook shows them with the main figures."""

    figures: Sequence[Path] = ()

    def _repr_markdown_(self) -> str:
        images = [f"![{path.stem}]({_address(path.read_bytes())})" for path in self.figures]
        return "\n\n".join([self, *images])


def result_html(run: Path, summary: Mapping[str, Any]) -> str:
    """A run's summary and its learning curve."""
    image = io.BytesIO()
    learning_curve(run, summary, title=run.name).savefig(image, format="png", dpi=90)
    text = html.escape(f"{run}\n{format_summary(summary)}")
    return f'<pre>{text}</pre><img alt="Learning curve" src="{_address(image.getvalue())}">'


def _address(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
