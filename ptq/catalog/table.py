"""The table of agents: every `--agent` of every recipe."""

from collections.abc import Iterator

from ptq.catalog import discrete, gem
from ptq.catalog.spec import AgentSpec


def all_agents(family: str | None = None) -> Iterator[AgentSpec]:
    """The rows of one family, or of all. A name is unique only within its family."""
    for spec in (*discrete.AGENTS, *gem.AGENTS):
        if family in (None, spec.family):
            yield spec


def markdown_table(family: str = "discrete") -> str:
    """The manual's table of a family. It has no column that all its rows leave empty."""
    specs = list(all_agents(family))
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
