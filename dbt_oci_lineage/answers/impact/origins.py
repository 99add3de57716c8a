"""`impact +NAME`: where a table or a column comes from, and the expressions that make it, which are only shown."""

from collections import defaultdict, deque

from dbt_oci_lineage.answers.graph.edges import Edge
from dbt_oci_lineage.answers.graph.model import Graph, Making, Table
from dbt_oci_lineage.answers.impact.making import Makings
from dbt_oci_lineage.answers.impact.reach import UNKNOWN, Impact, Step, Use
from dbt_oci_lineage.answers.impact.subject import Subject


def origins_of(asked: Subject, *, with_expressions: bool) -> Impact:
    if asked.column:
        return _of_column(asked.graph, asked.table, asked.column, Makings(asked.graph) if with_expressions else None)
    tables = asked.graph.tables
    above = asked.tables_above()
    read: dict[str, set[str]] = defaultdict(set)
    untraced: set[str] = set()
    for table in (asked.table, *above):
        for edge in table.lineage.edges():
            read[edge.table].add(edge.column)
        if not table.has_column_lineage:
            untraced.update(table.parents)
    uses = [_use(table, read[table.id], is_unknown=table.id in untraced) for table in above]
    steps = [Step(table, None, tuple(tables[id].label for id in table.parents)) for table in (asked.table, *above)]
    return Impact(asked.table, None, upstream=tuple(uses), steps=tuple(steps))


def _of_column(graph: Graph, start: Table, column: str, makings: Makings | None) -> Impact:
    # A table with no column lineage may take the value from any column above it.
    seen: dict[tuple[str, str | None], None] = {(start.id, column): None}  # None stands for any column
    pending = deque(seen)
    steps = []
    while pending:
        id, name = pending.popleft()
        table = graph.tables[id]
        edges = table.origins(name)
        origins: dict[tuple[str, str | None], str] = {
            (edge.table, edge.column): _described(graph, edge) for edge in edges if edge.table in graph.tables
        }
        if name is None or not (table.has_column_lineage or edges):
            origins = {(id, None): f"{graph.tables[id].label} (perhaps any column)" for id in table.parents}
        making = makings.of(table, name) if makings and name else Making()
        steps.append(Step(table, name, tuple(origins.values()), making))
        pending += [origin for origin in origins if origin not in seen]
        seen |= dict.fromkeys(origins)
    names: dict[str, set[str | None]] = defaultdict(set)
    for id, name in list(seen)[1:]:
        names[id].add(name)
    uses = [_use(graph.tables[id], set(filter(None, held)), is_unknown=None in held) for id, held in names.items()]
    return Impact(start, column, upstream=tuple(uses), steps=tuple(steps))


def _described(graph: Graph, edge: Edge) -> str:
    name = f"{graph.tables[edge.table].label}.{edge.column}"
    return name if edge.is_direct else f"{name} (in a condition)"


def _use(table: Table, names: set[str], *, is_unknown: bool) -> Use:
    columns = tuple(column.name for column in table.columns if column.name in names)
    return Use(table, columns, UNKNOWN if is_unknown else None)
