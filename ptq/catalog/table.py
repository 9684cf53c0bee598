"""The table of agents: the values of `--agent`, apart from those that a recipe builds itself."""

from collections.abc import Collection, Iterator

from ptq.catalog import baselines, gem_continuous, gem_discrete, gem_tabular, permanent_transient
from ptq.catalog.spec import AgentSpec


def all_agents(family: str | None = None) -> Iterator[AgentSpec]:
    """The rows of one family, or of all. A name is unique only within its family."""
    for module in (permanent_transient, baselines, gem_tabular, gem_discrete, gem_continuous):
        yield from (spec for spec in module.AGENTS if family in (None, spec.family))


def markdown_table(specs: Collection[AgentSpec]) -> str:
    """The manual's table of these agents. It has no column that all its rows leave empty."""
    columns = {
        "`--agent`": [f"`{spec.name}`" for spec in specs],
        "Method": [spec.summary for spec in specs],
        "Permanent": [spec.permanent for spec in specs],
        "Transient": [spec.transient for spec in specs],
    }
    titles = [title for title, cells in columns.items() if any(cells)]
    lines = [_line(titles), "|" + "---|" * len(titles)]
    for index in range(len(specs)):
        lines.append(_line([columns[title][index] or "None" for title in titles]))
    return "\n".join(lines)


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"
