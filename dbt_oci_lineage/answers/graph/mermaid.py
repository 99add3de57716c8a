"""The graph as a Mermaid flowchart, for a pull request."""

import re

from dbt_oci_lineage.answers.graph.model import Graph, Problem, TableState, Verdict

_MERMAID_EDGES, _MERMAID_CHARACTERS = 500, 50_000  # its defaults, which GitHub keeps
_MERMAID_STYLES = {
    "failed": "stroke:#c62828,stroke-width:2px",
    "stale": "stroke:#9a6200,stroke-width:2px,stroke-dasharray:4",
    "warned": "stroke:#9a6200,stroke-width:2px",
}


def mermaid(graph: Graph) -> str:
    ids = {id: f"t{place}" for place, id in enumerate(graph.tables)}
    lines = []
    for id, table in graph.tables.items():
        words, style = _label_and_style(
            graph.problems.get(id), has_warning=any(check.status is Verdict.WARN for check in table.checks)
        )
        if table.is_leftover:
            words = "<br>left behind"
        elif table.node_id.is_buildable and table.kind != "ephemeral" and not (words or table.built_at):
            words = "<br>no recorded build"
        lines.append(f'{ids[id]}["{_escaped(table.label)}{words}"]{style}')
        lines += [f"{ids[parent]} --> {ids[id]}" for parent in table.parents if parent in ids]
    for place, (reader, tables) in enumerate(graph.readers.values()):
        words, style = _label_and_style(graph.problems.get(reader.key), has_warning=False)
        lines.append(f'e{place}(["{_escaped(reader.name)}{words}"]){style}')
        lines += [f"{ids[id]} -.-> e{place}" for id in tables]
    lines += [f"classDef {name} {style}" for name, style in _MERMAID_STYLES.items()]
    return "flowchart LR\n" + "".join(f"  {line}\n" for line in lines)


def mermaid_warning(chart: str) -> str | None:
    edges = chart.count(" --> ") + chart.count(" -.-> ")
    if edges <= _MERMAID_EDGES and len(chart) <= _MERMAID_CHARACTERS:
        return None
    return (
        f"This chart is too large for Mermaid's default limits: it has {edges:,} edges of {_MERMAID_EDGES}, and "
        f"{len(chart):,} characters of {_MERMAID_CHARACTERS:,}. Use --around, or the HTML page."
    )


def _label_and_style(problem: Problem | None, *, has_warning: bool) -> tuple[str, str]:
    """Return words as well as a style, since a colour alone says nothing to some readers."""
    if not problem:
        return ("<br>test warned", ":::warned") if has_warning else ("", "")
    words = "test failed" if problem.state is TableState.FAILING else problem.state
    return f"<br>{words}", ":::failed" if problem.state in (
        TableState.FAILED,
        TableState.FAILING,
        TableState.LATE,
        TableState.MISSING,
    ) else ":::stale"


def _escaped(label: str) -> str:
    return re.sub(r"[^\w .-]", lambda match: f"#{ord(match[0])};", label)
