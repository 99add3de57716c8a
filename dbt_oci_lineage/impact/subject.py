"""What a question is about: a table or a column, or else an ephemeral model, an exposure or a metric."""

from collections import deque

from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.graph.model import Exposure, Graph, Table
from dbt_oci_lineage.impact.selectors import plain_name
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import nearest


class Subject(Struct, frozen=True):
    graph: Graph  # it has an ephemeral model as one more table
    table: Table  # for a reader, a stand-in whose parents are the tables that it reads
    column: str | None = None
    reader: Exposure | None = None

    def tables_above(self) -> list[Table]:
        """Return the tables upstream, nearest first."""
        above: dict[str, Table] = {}
        pending = deque([self.table])
        while pending:
            parents = map(self.graph.tables.__getitem__, pending.popleft().parents)
            for parent in sorted(parents, key=lambda table: table.label):
                if parent.id not in above and parent.id != self.table.id:
                    above[parent.id] = parent
                    pending.append(parent)
        return list(above.values())

    def ids_above(self) -> set[str]:
        """Return the ids upstream, with its own if it is a table."""
        return self.graph.upstream(self.table.parents if self.reader else [self.table.id])


def subject(graph: Graph, given: str) -> Subject:
    name = plain_name(graph, given)
    if not graph.has_table_called(name) and (asked := _ephemeral(graph, name) or _reader(graph, name)):
        return asked
    return _table_or_column(graph, name)


def _table_or_column(graph: Graph, given: str) -> Subject:
    name = given.strip().replace('"', "")
    choices = [Subject(graph, table) for table in _called(graph, name)]
    # A table's name has dots too, and so may a column's, so each dot may be the one between them.
    splits = [(name[:dot], name[dot + 1 :]) for dot, letter in enumerate(name) if letter == "."]
    holders = [(table, column) for table_name, column in splits for table in _called(graph, table_name)]
    for table, wanted in holders:
        choices += [Subject(graph, table, c.name) for c in table.columns if c.name.lower() == wanted.lower()]
    for table, wanted in [] if choices else holders:  # a field of a struct goes by its column
        choices += [
            Subject(graph, table, c.name) for c in table.columns if wanted.lower().startswith(f"{c.name.lower()}.")
        ]
    if len(choices) == 1:
        return choices[0]
    if choices:
        names = sorted(map(_full_name, choices))
        raise UserError(f"{given!r} could be any of these. Give one of them:\n  " + "\n  ".join(names))
    if holders:
        table, wanted = holders[-1]
        if not table.has_schema:
            fix = f"Run `dbt-oci sync` to read them from the warehouse, or ask about all of {table.label}."
            raise UserError(f"The events do not list the columns of {table.label}, so {wanted!r} is not known. {fix}")
        known = ", ".join(column.name for column in table.columns)
        raise UserError(f"{table.name} has no column {wanted!r}. Its columns are: {known}.")
    near = nearest(name, (table.label for table in graph.tables.values()))
    hint = f"Did you mean {near}?" if near else "See `dbt-oci graph`."
    raise UserError(f"No table is called {given!r}. {hint}")


def _called(graph: Graph, name: str) -> list[Table]:
    exact = [table for table in graph.tables.values() if name in (table.name, f"{table.namespace}/{table.name}")]
    return exact or [table for table in graph.tables.values() if table.is_called(name)]


def _full_name(choice: Subject) -> str:
    table = choice.table
    is_shared = sum(other.name == table.name for other in choice.graph.tables.values()) > 1
    name = f"{table.namespace}/{table.name}" if is_shared else table.name
    return f"{name}.{choice.column}" if choice.column else name


def _ephemeral(graph: Graph, name: str) -> Subject | None:
    for unique_id, model in graph.ephemeral.items():
        if model.is_called(name):
            return Subject(graph.with_ephemeral([unique_id]), replace(model, has_column_lineage=False))
    return None


def _reader(graph: Graph, name: str) -> Subject | None:
    wanted = name.lower().rpartition(":")[2]
    for reader, tables in graph.readers.values():
        if wanted in (reader.name.lower(), reader.key.lower()):
            kind = reader.type or "exposure"
            itself = Table(reader.key, reader.name, reader.name, kind, "", reader.unique_id, parents=tuple(tables))
            return Subject(graph, itself, reader=reader)
    return None
