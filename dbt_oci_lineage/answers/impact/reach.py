"""Everything downstream of a table or a column."""

from collections import defaultdict, deque
from collections.abc import Collection

from msgspec import Struct

from dbt_oci_lineage.answers.graph.model import Graph, Making, Table
from dbt_oci_lineage.answers.impact.subject import subject
from dbt_oci_lineage.events.facet_fields import Exposure
from dbt_oci_lineage.util.enums import StrEnum


class Whole(StrEnum):
    ROWS = "rows"  # the table joins, filters, groups or sorts by what changed
    UNKNOWN = "unknown"  # it has no column lineage to rule that out
    SQL = "sql"  # its SQL names a column that is gone, though nothing that it returns comes from that


ROWS, UNKNOWN, SQL = Whole


class Use(Struct, frozen=True):
    table: Table
    columns: tuple[str, ...]
    whole: Whole | None


class Step(Struct, frozen=True):
    """How one table or column is made."""

    table: Table
    column: str | None
    origins: tuple[str, ...]
    making: Making = Making()


class Impact(Struct, frozen=True):
    table: Table
    column: str | None
    uses: tuple[Use, ...] = ()  # nearest first
    exposures: tuple[Exposure, ...] = ()
    metrics: tuple[Exposure, ...] = ()  # with semantic models and saved queries
    upstream: tuple[Use, ...] | None = None  # under `+NAME`, and of an exposure
    steps: tuple[Step, ...] = ()  # under `+NAME`, nearest first
    other_readers: tuple[Exposure, ...] = ()  # in a comparison: tests, hooks and functions that would fail

    @property
    def is_breaking(self) -> bool:
        return bool(self.uses or self.exposures or self.metrics or self.other_readers)


def reach(
    graph: Graph, table: Table, column: str | None, named_by: Collection[str] = (), spared: Collection[str] = ()
) -> Impact:
    # `named_by` holds the children whose SQL names the column, and `spared` those that do without it.
    columns: dict[str, set[str]] = defaultdict(set)
    columns[table.id] = {name.lower() for name in ([column] if column else (c.name for c in table.columns))}
    whole: dict[str, Whole] = {} if column else {table.id: ROWS}
    order = {table.id: None}
    pending = deque([table.id])

    def is_changed(id: str, name: str) -> bool:
        return name.lower() in columns[id]

    while pending:
        parent = pending.popleft()
        # A table may read itself, as through `{{ this }}`.
        for child in map(graph.tables.__getitem__, (parent, *graph.children[parent])):
            if child.id in spared or (child.id == table.id and not column):
                continue
            before = len(columns[child.id]), whole.get(child.id)
            origins = child.lineage.by_column.items()
            columns[child.id] |= {
                name.lower() for name, edges in origins for e in edges if is_changed(e.table, e.column)
            }
            influences = (edge for edge in child.lineage.influences if edge.table != child.id)
            is_below = child.id not in (parent, table.id)
            if is_below and (whole.get(parent) is ROWS or any(is_changed(e.table, e.column) for e in influences)):
                whole[child.id] = ROWS
            elif is_below and (whole.get(parent) is UNKNOWN or not child.has_column_lineage):
                whole.setdefault(child.id, UNKNOWN)
            if (len(columns[child.id]), whole.get(child.id)) != before:
                order[child.id] = None
                pending.append(child.id)
    reached = [graph.tables[id] for id in order]
    uses = [Use(t, tuple(c.name for c in t.columns if is_changed(t.id, c.name)), whole.get(t.id)) for t in reached[1:]]
    if column and (
        own := tuple(c.name for c in table.columns if c.name.lower() in columns[table.id] - {column.lower()})
    ):
        uses.insert(0, Use(table, own, None))
    uses = [*(Use(graph.tables[id], (), SQL) for id in named_by if id not in order), *uses]
    readers = {
        reader.unique_id or reader: reader
        for t in reached
        for reader in t.exposures
        if reader.columns is None or t.id in whole or columns[t.id].intersection(reader.columns)
    }
    return Impact(table, column, tuple(uses), *split(readers.values()))


def split(readers: Collection[Exposure]) -> tuple[tuple[Exposure, ...], tuple[Exposure, ...]]:
    """Split readers into exposures and metrics."""
    return tuple(r for r in readers if not r.is_metric), tuple(r for r in readers if r.is_metric)


def of_name(graph: Graph, name: str) -> Impact:
    asked = subject(graph, name)
    if asked.reader:
        return Impact(asked.table, None, upstream=tuple(Use(table, (), None) for table in asked.tables_above()))
    return reach(asked.graph, asked.table, asked.column)
