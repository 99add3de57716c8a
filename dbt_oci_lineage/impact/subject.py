"""What a question is about: a table or a column, or else an ephemeral model, an exposure or a metric."""

from collections import deque

from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.graph.model import Exposure, Graph, Table, label_of
from dbt_oci_lineage.impact.selectors import plain_name


class Subject(Struct, frozen=True):
    graph: Graph  # it has an ephemeral model as one more table
    table: Table  # for a reader, a stand-in whose parents are the tables that it reads
    column: str | None = None
    reader: Exposure | None = None

    def tables_above(self) -> list[Table]:
        """Nearest first."""
        found: dict[str, Table] = {}
        pending = deque([self.table])
        while pending:
            parents = map(self.graph.tables.__getitem__, pending.popleft().parents)
            for parent in sorted(parents, key=lambda table: table.label):
                if parent.id not in found and parent.id != self.table.id:
                    found[parent.id] = parent
                    pending.append(parent)
        return list(found.values())

    def ids_above(self) -> set[str]:
        """With its own, if it is a table."""
        return self.graph.upstream(self.table.parents if self.reader else [self.table.id])


def subject(graph: Graph, given: str) -> Subject:
    name = plain_name(graph, given)
    if not any(table.is_called(name) for table in graph.tables.values()) and (
        found := _ephemeral(graph, name) or _reader(graph, name)
    ):
        return found
    return Subject(graph, *graph.find(name))


def _ephemeral(graph: Graph, name: str) -> Subject | None:
    for project in reversed(graph.projects):
        for unique_id in filter(project.is_ephemeral, project.nodes):
            itself = Table(unique_id, label_of(unique_id), label_of(unique_id), "ephemeral", "", unique_id)
            if itself.is_called(name):
                above = project.upstream(unique_id)
                parents = tuple(id for id, table in graph.tables.items() if table.node in above)
                itself = replace(itself, parents=parents, file=project.nodes[unique_id].file)
                tables = {
                    id: replace(t, parents=(*t.parents, unique_id)) if unique_id in t.ephemeral_models else t
                    for id, t in graph.tables.items()
                }
                return Subject(graph.with_tables(tables | {unique_id: itself}), itself)
    return None


def _reader(graph: Graph, name: str) -> Subject | None:
    wanted = name.lower().rpartition(":")[2]
    for reader, tables in graph.readers.values():
        if wanted in (reader.name.lower(), reader.key.lower()):
            kind = reader.type or "exposure"
            itself = Table(reader.key, reader.name, reader.name, kind, "", reader.unique_id, parents=tuple(tables))
            return Subject(graph, itself, reader=reader)
    return None
