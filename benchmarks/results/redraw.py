"""Redraw the generated parts of the docs, such as tables and plots from the studies' CSV files.

    python benchmarks/results/redraw.py

A page marks each with a comment that holds a TOML table, and `<!-- end -->` after it:

    <!-- table: study = "gem/gem_minatar", columns = {final_return = "Final return"} -->
    <!-- plot: study = "gem/gem_minatar", file = "figures/gem.png", title = "Return" -->

`study` is a path under `recipes/studies/`. Either may also have `methods`, a list of the labels to
show, and `statistic`, which is `iqm` or `mean`. A table may have `digits`, and a `reference`
method, whose paired difference in the first column's figure it then adds.

`<!-- gaps: studies = {Pendulum = "suite/pendulum"}, methods = [LOW, AGENT, HIGH] -->` has a row of
mean lifetime returns for each study, with the share of the gap from LOW to HIGH that AGENT closes.
`<!-- leads: studies = {...}, columns = {Title = [AGENT, RIVAL]} -->` has their paired differences.
`<!-- records: methods = [LOW, AGENT], studies = {Title = [STUDY, FIGURE, PUBLISHED]} -->` has the
means of each study's own figure, beside a published value.

`<!-- include: file = "recipes/examples/paper.py" -->` copies a file in, and `<!-- names: -->`
lists the names that a page of the reference documents.
"""

import hashlib
import inspect
import pkgutil
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from PIL import Image

import ptq

ROOT = Path(__file__).parents[2]
PAGES = ("README.md", "docs/**/*.md")

_BLOCK = re.compile(
    r"(<!-- (table|gaps|leads|records|plot|include|names):(.*?) -->\n).*?(<!-- end -->)", re.DOTALL
)
_DRAWN_FROM = "Drawn from"  # The entry of a PNG's text that holds the digest of its data.


class Plot(NamedTuple):
    """A plot that a page shows."""

    path: Path
    options: dict[str, Any]

    @property
    def digest(self) -> str:
        curves = _read(self.options, "curves").to_csv(lineterminator="\n")
        return hashlib.sha256(f"{self.options}{curves}".encode()).hexdigest()

    @property
    def is_current(self) -> bool:
        if not self.path.exists():
            return False
        with Image.open(self.path) as image:
            return image.info.get(_DRAWN_FROM) == self.digest


def pages() -> list[Path]:
    return [page for pattern in PAGES for page in sorted(ROOT.glob(pattern))]


def redrawn(page: Path) -> str:
    """The page's text, with its tables as the data give them."""

    def block(match: re.Match[str]) -> str:
        options = _options(match[3])
        if match[2] == "table":
            body = _table(options)
        elif match[2] == "gaps":
            body = _gaps(options)
        elif match[2] == "leads":
            body = _leads(options)
        elif match[2] == "records":
            body = _records(options)
        elif match[2] == "include":
            body = _listing(options["file"])
        elif match[2] == "names":
            body = _names(page)
        else:
            body = f"![{options['title']}]({options['file']})"
        return f"{match[1]}\n{body}\n\n{match[4]}"

    return _BLOCK.sub(block, page.read_text(encoding="utf-8"))


def plots(page: Path) -> Iterator[Plot]:
    for _, kind, text, _ in _BLOCK.findall(page.read_text(encoding="utf-8")):
        if kind == "plot":
            options = _options(text)
            yield Plot(page.parent / options["file"], options)


def draw(plot: Plot) -> None:
    curves = _read(plot.options, "curves")
    methods = dict(list(curves.groupby("label", sort=False)))
    windows = [name.split() for name in curves.columns[2:]]
    x = [int(centre) for _, centre in windows]
    statistic = plot.options.get("statistic", "iqm")

    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    for label, runs in methods.items():
        values = runs.iloc[:, 2:].to_numpy(float)
        if statistic == "iqm":
            interval = ptq.analysis.iqm_interval(values)
        else:
            interval = ptq.analysis.mean_interval(values, confidence=0.95)
        (line,) = axes.plot(x, interval.mean, label=label)
        axes.fill_between(x, interval.low, interval.high, color=line.get_color(), alpha=0.2, lw=0)
    figure.legend(loc="outside right upper", frameon=False)
    axes.set(xlabel=f"{windows[0][0].capitalize()}s", ylabel=plot.options["title"], xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    figure.savefig(plot.path, metadata={_DRAWN_FROM: plot.digest})


def _options(text: str) -> dict[str, Any]:
    return tomllib.loads(f"options = {{{' '.join(text.split())}}}")["options"]


def _read(options: dict[str, Any], kind: str) -> Any:
    table: Any = pd.read_csv(ROOT / "recipes" / "studies" / f"{options['study']}.{kind}.csv")
    if "methods" not in options:
        return table
    return pd.concat([table[table["label"] == label] for label in options["methods"]])


def _listing(file: str) -> str:
    language = "python" if file.endswith(".py") else "toml"
    return f"`{file}`:\n\n```{language}\n{(ROOT / file).read_text(encoding='utf-8')}```"


def _names(page: Path) -> str:
    lines = ["| Name | Summary | Source |", "| --- | --- | --- |"]
    for name in re.findall(r"^::: (\S+)", page.read_text(encoding="utf-8"), re.MULTILINE):
        value = pkgutil.resolve_name(name)
        if inspect.isclass(value) or inspect.isroutine(value):
            summary = (inspect.getdoc(value) or "").partition("\n")[0].replace("|", "\\|")
            source = f"`{value.__module__.replace('.', '/')}.py`"
            lines.append(f"| `{name}` | {summary} | {source} |")
    return "\n".join(lines)


def _table(options: dict[str, Any]) -> str:
    methods = dict(list(_read(options, "seeds").groupby("label", sort=False)))
    columns = options["columns"]
    statistic = options.get("statistic", "iqm")
    digits = options.get("digits", 2)
    reference = options.get("reference")

    header = ["Method", *columns.values()]
    if reference:
        header.insert(2, f"Its difference from {reference}")
    lines = [header, ["---"] * len(header)]
    for label, runs in methods.items():
        cells = [label]
        for name in columns:
            interval = ptq.analysis.aggregate_interval(runs[name], statistic)
            cells.append(_cell(interval, digits, name))
        if reference and label != reference:
            name = next(iter(columns))
            paired = runs.merge(methods[reference], on="seed", suffixes=("", " of reference"))
            difference = ptq.analysis.difference_interval(
                paired[name], paired[f"{name} of reference"], statistic, paired=True
            )
            cells.insert(2, _cell(difference, digits, name=""))
        elif reference:
            cells.insert(2, "")
        lines.append(cells)
    return _markdown(lines)


def _gaps(options: dict[str, Any]) -> str:
    methods = options["methods"]
    header = ["Task", *methods, "Gain, paired by seed", "Gap closed"]
    lines = [header, ["---"] * len(header)]
    for task, study in options["studies"].items():
        returns, digits = _by_seed(study, "lifetime_return")
        low, agent, high = (returns[method] for method in methods)
        gap = (high - low).mean()
        share = f"{(agent - low).mean() / gap:.0%}" if gap > 0 else "no gap"
        lines.append([task, *_means_and_gain(returns, methods, digits), share])
    return _markdown(lines)


def _leads(options: dict[str, Any]) -> str:
    header = ["Task", *options["columns"]]
    lines = [header, ["---"] * len(header)]
    for task, study in options["studies"].items():
        returns, digits = _by_seed(study, "lifetime_return")
        cells = [task]
        for agent, rival in options["columns"].values():
            if rival not in returns:
                cells.append("not run")
                continue
            lead = ptq.analysis.difference_interval(
                returns[agent], returns[rival], "mean", paired=True
            )
            cells.append(_cell(lead, digits, ""))
        lines.append(cells)
    return _markdown(lines)


def _records(options: dict[str, Any]) -> str:
    methods = options["methods"]
    header = ["Benchmark", "Best published", *methods, "Gain, paired by seed"]
    lines = [header, ["---"] * len(header)]
    for benchmark, (study, figure, published) in options["studies"].items():
        scores, digits = _by_seed(study, figure)
        lines.append([benchmark, published, *_means_and_gain(scores, methods, digits)])
    return _markdown(lines)


def _means_and_gain(scores: Any, methods: list[str], digits: int) -> list[str]:
    """A cell for each method's mean, and one for the second's paired gain over the first."""
    runs = [scores[method] for method in methods]
    means = [ptq.analysis.aggregate_interval(each, "mean") for each in runs]
    gain = ptq.analysis.difference_interval(runs[1], runs[0], "mean", paired=True)
    return [_cell(each, digits, "") for each in (*means, gain)]


def _by_seed(study: str, figure: str) -> tuple[Any, int]:
    """A row for each seed and a column for each method, and the decimals that suit them."""
    seeds = _read({"study": study}, "seeds")
    size = seeds[figure].abs().mean()
    values = seeds.pivot(index="seed", columns="label", values=figure)
    return values, int(np.clip(2 - int(np.log10(size)), 0, 3))


def _markdown(lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cell(interval: ptq.analysis.Interval, digits: int, name: str) -> str:
    counts_steps = name.startswith("steps")

    def number(value: Any) -> str:
        text = f"{max(value, 0):,.0f}" if counts_steps else f"{value:z,.{digits}f}"
        return text.replace("-", "−")

    if not np.isfinite(interval.mean):
        return "not reached" if interval.mean > 0 else "unknown"
    if np.isnan(interval.low):
        return number(interval.mean)
    return f"{number(interval.mean)} ({number(interval.low)} to {number(interval.high)})"


def main() -> None:
    for page in pages():
        page.write_text(redrawn(page), encoding="utf-8")
        for plot in plots(page):
            if not plot.is_current:
                draw(plot)
                print(plot.path.resolve().relative_to(ROOT.resolve()))


if __name__ == "__main__":
    main()
