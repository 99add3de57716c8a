"""The graph as a Mermaid flowchart, for a pull request."""

import re

from dbt_oci_lineage.graph.model import NOT_BUILT, Graph, Status, Table, Verdict

_MERMAID_EDGES, _MERMAID_CHARACTERS = 500, 50_000  # its defaults, which GitHub keeps
_MERMAID_STYLES = {
    "failed": "stroke:#c62828,stroke-width:2px",
    "stale": "stroke:#9a6200,stroke-width:2px,stroke-dasharray:4",
    "warned": "stroke:#9a6200,stroke-width:2px",
}


def mermaid(graph: Graph) -> str:
    ids = {id: f"t{place}" for place, id in enumerate(graph.tables)}
    readers: dict[tuple[str, str | None], list[Table]] = {}
    for table in graph.tables.values():
        for exposure in table.exposures:
            readers.setdefault((exposure.name, exposure.type), []).append(table)
    lines = []
    for id, table in graph.tables.items():
        words, style = _trouble(table)
        lines.append(f'{ids[id]}["{_escaped(table.label)}{words}"]{style}')
        lines += [f"{ids[parent]} --> {ids[id]}" for parent in table.parents if parent in ids]
    for place, ((name, _), tables) in enumerate(readers.items()):
        is_stale = any(table.stale_after or table.status in NOT_BUILT for table in tables)
        words, style = ("<br>stale", ":::stale") if is_stale else ("", "")
        lines += [f'e{place}(["{_escaped(name)}{words}"]){style}', *(f"{ids[t.id]} -.-> e{place}" for t in tables)]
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


def _trouble(table: Table) -> tuple[str, str]:
    """In words too, since a colour alone says nothing to some readers."""
    if table.is_broken:
        return "<br>failed" if table.status is Status.FAILED else "<br>test failed", ":::failed"
    if table.status in NOT_BUILT or table.stale_after:
        return f"<br>{table.status if table.status in NOT_BUILT else 'stale'}", ":::stale"
    return ("<br>test warned", ":::warned") if any(c.status is Verdict.WARN for c in table.checks) else ("", "")


def _escaped(label: str) -> str:
    return re.sub(r"[^\w .-]", lambda found: f"#{ord(found[0])};", label)
