"""What a question is about, by its name or by one of dbt's selectors: a table, a column, an exposure or a metric."""

import re
from collections import deque
from collections.abc import Mapping
from pathlib import PurePosixPath

from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.answers.graph.model import Graph, Table
from dbt_oci_lineage.events.facet_fields import Exposure
from dbt_oci_lineage.events.ids import NodeId
from dbt_oci_lineage.events.project import ProjectNode
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import nearest, some

_MOST_CHOICES = 10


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
    if all(table.is_leftover for table in _called(graph, name)) and (
        asked := _ephemeral(graph, name) or _reader(graph, name)
    ):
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
        if len(names) > _MOST_CHOICES:
            names[_MOST_CHOICES:] = [f"and {len(names) - _MOST_CHOICES:,} more"]
        raise UserError(f"{given!r} could be any of these. Give one of them:\n  " + "\n  ".join(names))
    if holders:
        table, wanted = holders[-1]
        if not table.has_schema:
            fix = f"Run `dbt-oci sync` to read them from the warehouse, or ask about all of {table.label}."
            raise UserError(f"The events do not list the columns of {table.label}, so {wanted!r} is not known. {fix}")
        known = {column.name.lower(): column.name for column in table.columns}
        near = nearest(wanted.lower(), known)
        hint = f"Did you mean {known[near]}?" if near else f"Its columns are: {some(list(known.values()), 10)}."
        raise UserError(f"{table.name} has no column {wanted!r}. {hint}")
    if left := next((table for table in graph.leftovers.values() if table.is_called(name)), None):
        raise UserError(
            f"No model builds {left.label} any more. `dbt-oci impact +{left.name}` shows what it was made from."
        )
    near = nearest(name, (table.label for table in graph.tables.values()))
    hint = f"Did you mean {near}?" if near else "See `dbt-oci graph`."
    raise UserError(f"No table is called {given!r}. {hint}")


def _called(graph: Graph, name: str) -> list[Table]:
    exact = [table for table in graph.tables.values() if name in (table.name, f"{table.namespace}/{table.name}")]
    called = exact or [table for table in graph.tables.values() if table.is_called(name)]
    return [table for table in called if not table.is_leftover] or called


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


def plain_name(graph: Graph, given: str) -> str:
    """Return a dbt name in place of a selector.

    A final `+` changes nothing, since all that is downstream is always shown.
    """
    name = re.sub(r"\+\d*$", "", given.strip())
    method, _, value = name.replace("\\", "/").rpartition(":")
    nodes = {id: node for project in graph.projects for id, node in project.nodes.items()}
    if method == "source":
        table, _, column = value.rpartition(".")
        selected = _sources(nodes, value) or [f"{id}.{column}" for id in _sources(nodes, table) if "." in table]
        selected = [_through_source(graph, nodes, each) for each in selected]
    elif method in ("path", "file") or (not method and ("/" in value or value.endswith((".sql", ".py", ".csv")))):
        selected = [id for id, node in nodes.items() if not node.relation and _is_in(node.file, value)]
    elif method in ("fqn", "model") or (not method and not graph.has_table_called(name)):
        selected = [id for id, node in nodes.items() if not node.relation and value in _qualified_names(node)]
    else:
        return name
    if len(selected) > 1:
        raise UserError(f"{given!r} selects several nodes. Give one of them:\n  " + "\n  ".join(sorted(selected)))
    if method in ("source", "fqn", "model"):
        return selected[0] if selected else value
    return selected[0] if selected else name


def selector(graph: Graph, project: str, unique_id: str) -> str:
    """Return what `dbt --select` takes for this node alone."""
    listed = graph.project(project)
    nodes, node = listed.nodes if listed else {}, NodeId.of(unique_id)
    if node.is_source:
        return f"source:{node.with_package if len(_sources(nodes, node.label)) > 1 else node.label}"
    if not node.is_test:
        return (unique_id in nodes and nodes[unique_id].selector) or node.label
    names = (name for each in nodes.values() for name in _selectable_names(each))
    return f"{node.name},resource_type:{node.kind}" if node.name in names else node.name


def _selectable_names(node: ProjectNode) -> tuple[str, ...]:
    """Return the bare names that would select the node: its package's, its own, and those of its folders."""
    return node.node_id.package, node.node_id.parent_name, *PurePosixPath(node.file).parts


def _sources(nodes: Mapping[str, ProjectNode], value: str) -> list[str]:
    """Find sources by `source`, `source.table` or `package.source.table`."""
    sources = (each for each in map(NodeId.of, nodes) if each.is_source)
    return [s.text for s in sources if value.removesuffix(".*") in (s.parent_name, s.label, s.with_package)]


def _through_source(graph: Graph, nodes: dict[str, ProjectNode], name: str) -> str:
    # A source that points at a model is that model's table.
    id = name if name in nodes else name.rpartition(".")[0]
    relation = nodes[id].relation
    has_table = any(table.node == id for table in graph.tables.values())
    return name if has_table or not relation else ".".join(relation) + name.removeprefix(id)


def _is_in(file: str, given: str) -> bool:
    path, wanted = PurePosixPath(file), PurePosixPath(given)
    return wanted in (path, *path.parents) or str(wanted).endswith(f"/{path}") or given in (path.name, path.stem)


def _qualified_names(node: ProjectNode) -> list[str]:
    # dbt's fqn has the folders below the first, with or without the package. A version may follow as .v2 or _v2.
    id, folders = node.node_id, PurePosixPath(node.file).parts[1:-1]
    return [".".join([id.package, *folders, id.label]), ".".join([*folders, id.label]), id.default_alias]
