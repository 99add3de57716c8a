"""Everything downstream of a table or a column."""

from collections import defaultdict, deque
from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.graph.model import Exposure, Graph, Table, label_of
from dbt_oci_lineage.impact.selectors import plain_name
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


class Impact(Struct, frozen=True):
    table: Table
    column: str | None
    uses: tuple[Use, ...] = ()  # nearest first
    exposures: tuple[Exposure, ...] = ()
    metrics: tuple[Exposure, ...] = ()  # with semantic models and saved queries
    upstream: tuple[Table, ...] = ()  # of an exposure, which has nothing downstream
    other_readers: tuple[Exposure, ...] = ()  # in a comparison: tests, hooks and functions that would fail

    @property
    def is_breaking(self) -> bool:
        return bool(self.uses or self.exposures or self.metrics or self.other_readers)


def reach(graph: Graph, table: Table, column: str | None, named_by: Collection[str] = ()) -> Impact:
    """`named_by` holds the children whose SQL names the column."""
    columns: dict[str, set[str]] = defaultdict(set)
    columns[table.id] = {name.lower() for name in ([column] if column else (c.name for c in table.columns))}
    whole: dict[str, Whole] = {} if column else {table.id: ROWS}
    order = {table.id: None}
    pending = deque([table.id])

    def is_changed(id: str, name: str) -> bool:
        return name.lower() in columns[id]

    while pending:
        parent = pending.popleft()
        for child in (graph.tables[id] for id in graph.children[parent] if id != table.id):
            before = len(columns[child.id]), whole.get(child.id)
            changed = (c for c in child.columns if any(is_changed(edge.table, edge.column) for edge in c.origins))
            columns[child.id] |= {c.name.lower() for c in changed}
            if whole.get(parent) is ROWS or any(is_changed(edge.table, edge.column) for edge in child.influences):
                whole[child.id] = ROWS
            elif whole.get(parent) is UNKNOWN or not child.has_column_lineage:
                whole.setdefault(child.id, UNKNOWN)
            if (len(columns[child.id]), whole.get(child.id)) != before:
                order[child.id] = None
                pending.append(child.id)
    reached = [graph.tables[id] for id in order]
    uses = [Use(t, tuple(c.name for c in t.columns if is_changed(t.id, c.name)), whole.get(t.id)) for t in reached[1:]]
    uses = [*(Use(graph.tables[id], (), SQL) for id in named_by if id not in order), *uses]
    readers = {
        reader.unique_id or reader: reader
        for t in reached
        for reader in t.exposures
        if reader.columns is None or t.id in whole or columns[t.id].intersection(reader.columns)
    }
    return Impact(table, column, tuple(uses), *split(readers.values()))


def split(readers: Collection[Exposure]) -> tuple[tuple[Exposure, ...], tuple[Exposure, ...]]:
    """Into exposures and metrics."""
    metrics = tuple(r for r in readers if r.columns is not None and not (r.unique_id or "").startswith("exposure."))
    return tuple(reader for reader in readers if reader not in metrics), metrics


def of_name(graph: Graph, name: str) -> Impact:
    """A table or a column; or else an ephemeral model, an exposure or a metric, which are no tables."""
    name = plain_name(graph, name)
    if not any(table.is_called(name) for table in graph.tables.values()) and (
        found := _of_ephemeral(graph, name) or _of_reader(graph, name)
    ):
        return found
    return reach(graph, *graph.find(name))


def _of_ephemeral(graph: Graph, name: str) -> Impact | None:
    for project in reversed(graph.projects):
        for unique_id in filter(project.is_ephemeral, project.nodes):
            itself = Table(unique_id, label_of(unique_id), label_of(unique_id), "ephemeral", "", unique_id)
            if itself.is_called(name):
                tables = {
                    id: replace(t, parents=(*t.parents, unique_id)) if unique_id in project.upstream(t.node) else t
                    for id, t in graph.tables.items()
                }
                return reach(Graph(tables | {unique_id: itself}), itself, None)
    return None


def _of_reader(graph: Graph, name: str) -> Impact | None:
    wanted = name.lower().rpartition(":")[2]
    read = {
        table.id: reader
        for table in graph.tables.values()
        for reader in table.exposures
        if wanted in (reader.name.lower(), (reader.unique_id or "").lower())
    }
    if not (reader := next(iter(read.values()), None)):
        return None
    itself = Table(reader.name, reader.name, reader.name, reader.type or "exposure", "", reader.unique_id)
    upstream = sorted(map(graph.tables.__getitem__, graph.upstream(read)), key=lambda t: (t.id not in read, t.label))
    return Impact(itself, None, upstream=tuple(upstream))
