"""Everything downstream of a table or a column."""

from collections import defaultdict, deque
from dataclasses import dataclass

from dbt_oci_lineage.report.graph import Exposure, Graph, Table

ROWS, UNKNOWN = "rows", "unknown"


@dataclass(frozen=True)
class Use:
    table: Table
    columns: tuple[str, ...]
    # ROWS: it joins, filters, groups or sorts by what changed. UNKNOWN: it has no column lineage to rule that out.
    whole: str | None


@dataclass(frozen=True)
class Impact:
    table: Table
    column: str | None
    uses: tuple[Use, ...]  # nearest first
    exposures: tuple[Exposure, ...]

    @property
    def is_breaking(self) -> bool:
        return bool(self.uses or self.exposures)


def reach(graph: Graph, table: Table, column: str | None) -> Impact:
    columns: dict[str, set[str]] = defaultdict(set, {table.id: {column} if column else {c.name for c in table.columns}})
    whole: dict[str, str] = {} if column else {table.id: ROWS}
    order = {table.id: None}
    pending = deque([table.id])

    def is_changed(id: str, name: str) -> bool:
        return name in columns[id]

    while pending:
        parent = pending.popleft()
        for child in (graph.tables[id] for id in graph.children[parent] if id != table.id):
            before = len(columns[child.id]), whole.get(child.id)
            columns[child.id] |= {
                c.name for c in child.columns if any(is_changed(e.table, e.column) for e in c.origins)
            }
            if whole.get(parent) == ROWS or any(is_changed(edge.table, edge.column) for edge in child.influences):
                whole[child.id] = ROWS
            elif parent in whole or not child.has_column_lineage:
                whole.setdefault(child.id, UNKNOWN)
            if (len(columns[child.id]), whole.get(child.id)) != before:
                order[child.id] = None
                pending.append(child.id)
    reached = [graph.tables[id] for id in order]
    uses = [Use(t, tuple(c.name for c in t.columns if is_changed(t.id, c.name)), whole.get(t.id)) for t in reached[1:]]
    return Impact(table, column, tuple(uses), tuple(dict.fromkeys(e for t in reached for e in t.exposures)))
