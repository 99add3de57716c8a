"""The graph as CSV, with one row for each column."""

import csv
import io
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache

from dbt_oci_lineage.answers.graph.edges import Edge
from dbt_oci_lineage.answers.graph.model import Column, ColumnId, Graph, Table, is_owner_tag
from dbt_oci_lineage.answers.graph.states import state_of

HEADER = (
    *("table", "column", "type", "description", "tags", "inherited_tags"),
    *("owners", "origins", "used_by", "node", "state"),
)
_UNKNOWN = "not known"
_FORMULA_STARTS = ("=", "+", "-", "@")
_LONGEST_CELL = 32_000  # Excel breaks the row at 32,767 characters


def spreadsheet(graph: Graph, ids: Collection[str]) -> str:
    """Return the CSV of these tables. Origins and uses come from the whole graph."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(HEADER)
    sheet = _Sheet(graph)
    as_text = cache(_as_text)  # most cells repeat
    for table in sorted(map(graph.tables.__getitem__, ids), key=lambda table: (table.name, table.id)):
        writer.writerows(map(as_text, row) for row in sheet.rows(table))
    for reader, tables in graph.readers.values():  # an exposure has no columns, so only a tag gives it a row
        if (tags := graph.tags_of(reader)) and any(id in ids for id in tables):
            cells = {"table": reader.name, "type": reader.type or "", "tags": _joined(tags), "node": reader.key}
            cells |= {"owners": _joined(graph.owners_of(reader))}
            writer.writerow(as_text(cells.get(name, "")) for name in HEADER)
    return "\ufeff" + text.getvalue()  # without that mark, Excel does not read the file as UTF-8


def _as_text(cell: str) -> str:
    if len(cell) > _LONGEST_CELL:
        cell = cell[:_LONGEST_CELL] + " [cut]"
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell


class _Sheet:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._uses: dict[ColumnId, list[str]] = defaultdict(list)
        self._inherited: dict[ColumnId, set[str]] = {}
        self._held: dict[ColumnId, set[str]] = {}  # a column's own tags, its table's, and the inherited ones
        tables = [graph.tables[id] for id in graph.parents_first()]
        for table in tables:
            self._note_uses(table)
        pending = dict.fromkeys(table.id for table in tables if _has_tags(table))
        while pending:  # a table may feed itself, or one above it
            del pending[id := next(iter(pending))]
            if self._inherit(graph.tables[id]):
                pending |= dict.fromkeys((id, *graph.children[id]))

    def rows(self, table: Table) -> Iterator[tuple[str, ...]]:
        state = state_of(self._graph, table) or _UNKNOWN
        children = map(self._graph.tables.__getitem__, self._graph.children[table.id])
        untraced = [f"{child.name} (perhaps)" for child in children if not child.has_column_lineage]
        owners, tags, origins = _joined(table.owners), _tags(table, Column("")), table.lineage.by_column
        no_origins = _UNKNOWN if table.parents and not table.has_column_lineage else ""
        # A table whose columns are not known still has a row.
        for column in table.columns or [Column("")]:
            id, uses = (table.id, column.name), untraced
            if table.exposures:
                readers = (r for r in table.exposures if r.columns is None or column.name.lower() in r.columns)
                uses = [*uses, *(f"{reader.name} ({reader.type or 'exposure'})" for reader in readers)]
            yield (
                table.name,
                column.name,
                column.type or "",
                column.description or "",
                _joined([*column.tags, *tags]),
                _joined(sorted(self._inherited[id])) if id in self._inherited else "",
                owners,
                self._named(edges) if (edges := origins.get(column.name)) else no_origins,
                _joined(self._uses.get(id, []) + uses),
                table.node or "",
                state,
            )

    def _note_uses(self, table: Table) -> None:
        lineage = table.lineage
        for edge in lineage.influences:
            self._uses[edge.table, edge.column].append(f"{table.name} (its rows)")
        for column in table.columns:
            name = f"{table.name}.{column.name}"
            for edge in lineage.by_column.get(column.name, ()):
                self._uses[edge.table, edge.column].append(name)

    def _inherit(self, table: Table) -> bool:
        """Return whether any of its columns now holds more tags."""
        unsure, has_more = set() if table.has_column_lineage else self._perhaps_held_by(table), False
        for column in table.columns or [Column("")]:
            inherited = set(unsure)
            for edge in table.origins(column.name):
                if edge.is_direct and not edge.is_masked:
                    inherited.update(self._held.get((edge.table, edge.column), ()))
            held = inherited.union(_tags(table, column))
            has_more |= held != self._held.get((table.id, column.name), set())
            self._inherited[table.id, column.name], self._held[table.id, column.name] = inherited, held
        return has_more

    def _perhaps_held_by(self, table: Table) -> set[str]:
        # With no column lineage, any of its columns may hold any value of its parents.
        columns = [(id, c.name) for id in table.parents for c in self._graph.tables[id].columns or [Column("")]]
        tags = {tag for column in columns for tag in self._held.get(column, ())}
        return {tag.removesuffix(" (perhaps)") + " (perhaps)" for tag in tags}

    def _named(self, origins: Sequence[Edge]) -> str:
        tables = self._graph.tables
        return _joined([f"{tables[edge.table].name}.{edge.column}" for edge in origins if edge.table in tables])


def _tags(table: Table, column: Column) -> list[str]:
    return [*column.tags, *(tag for tag in table.tags if not is_owner_tag(tag))]


def _has_tags(table: Table) -> bool:
    return any(column.tags for column in table.columns) or not all(map(is_owner_tag, table.tags))


def _joined(texts: Sequence[str]) -> str:
    return "; ".join(dict.fromkeys(texts) if len(texts) > 1 else texts)
