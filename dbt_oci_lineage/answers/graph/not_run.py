"""Every node of the project, from its own list. Without them, a partial run would look like the whole project."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from dbt_oci_lineage.answers.graph.edges import Edge, TableLineage
from dbt_oci_lineage.answers.graph.listing import ProjectListing
from dbt_oci_lineage.answers.graph.model import Column, Status, Table, built_last
from dbt_oci_lineage.events.ids import DatasetId, NodeId
from dbt_oci_lineage.events.project import LeftoverColumn, ProjectNode, Skipped, tag_text


class Skip(NamedTuple):
    """What an invocation said of a node that has no event of that invocation."""

    entry: Skipped
    table: str | None  # the id that its table has, if it has one
    at: datetime
    reads_all_rows: bool


def with_every_node(tables: dict[str, Table], project: ProjectListing, skips: Mapping[str, Skip]) -> dict[str, Table]:
    """Return the tables, with one that has no namespace for each node that has no events, ephemeral or not."""
    tables = dict(tables)
    ids = table_ids(tables, project)
    ids |= {unique_id: unique_id for unique_id in project.nodes if unique_id not in ids}
    for unique_id, node in project.nodes.items():
        table = tables.setdefault(ids[unique_id], _without_events(node))
        if NodeId.of(unique_id).is_buildable and not table.definition and not table.parents:
            parents = sorted(ids[id] for id in project.upstream(unique_id) if not project.is_ephemeral(id))
            tables[table.id] = replace(table, parents=tuple(parents))
    tables = {id: _as_declared(table, project) for id, table in tables.items()}
    for unique_id, node in project.nodes.items():
        tables[ids[unique_id]] = with_tags(tables[ids[unique_id]], node)
    for unique_id in project.nodes.keys() & skips.keys():
        tables |= {each.id: each for each in _not_built(skips[unique_id], tables, ids[unique_id])}
    # A model that has become ephemeral has left its old table, which counts only while something still reads it.
    read = {parent for table in tables.values() for parent in table.parents}
    return {id: t for id, t in tables.items() if id in read or not (t.namespace and project.is_ephemeral(t.node or ""))}


def table_ids(tables: Mapping[str, Table], project: ProjectListing) -> dict[str, str]:
    """Find each node's table. A source may point at a model's, and another project's seed has the id of a model."""
    ids = {table.node or "": table.id for table in built_last(tables.values())}
    by_place = {table.dataset_id.lower_place: table.id for table in tables.values()}
    for unique_id, node in project.nodes.items():
        is_foreign = node.tables and NodeId.of(unique_id).package != project.name
        place = node.relation or (node.tables[0].lower_place if is_foreign else ("", ""))
        if project.is_ephemeral(unique_id):
            ids.pop(unique_id, None)  # any table is from before it became ephemeral
        elif unique_id not in ids and (id := by_place.get((place[0].lower(), place[1].lower()))):
            ids[unique_id] = id
    return ids


def _not_built(skip: Skip, tables: Mapping[str, Table], latest_id: str) -> Iterator[Table]:
    entry, table = skip.entry, tables.get(skip.table or "") or tables[latest_id]
    if entry.error:
        readers = (each for each in tables.values() if entry.unique_id in each.ephemeral_models)
        if table.kind == "ephemeral" and not any(each.ran_at and each.ran_at > skip.at for each in readers):
            yield replace(table, status=Status.FAILED, error=entry.error, ran_at=skip.at)
    elif table.status is Status.FAILED or (table.namespace and skip.table and table.id != skip.table):
        return  # it has not run since it failed, or this is another tenant's table
    elif entry.dropped_with and table.definition:
        yield replace(table, status=Status.MISSING, skipped_for=entry.dropped_with, error=None)
    elif not entry.is_missing:
        yield replace(table, status=Status.SKIPPED, skipped_for=entry.cause, error=None)
    elif table.definition:
        yield replace(table, status=Status.MISSING, skipped_for=entry.cause, error=None)


def _as_declared(table: Table, project: ProjectListing) -> Table:
    # The manifest is newer than a table's own events.
    node = project.nodes.get(table.node or "")
    if not node or (project.is_ephemeral(node.unique_id) and table.namespace):
        is_deleted = table.project == project.name and table.node not in project.left_out
        return replace(table, status=None, error=None, recovered_at=None) if is_deleted else table
    return replace(
        table,
        project=table.project or project.name,
        file=table.file or node.file,
        owners=node.owners or table.owners,
        ephemeral_models=tuple(sorted(filter(project.is_ephemeral, project.upstream(node.unique_id)))),
        exposures=project.exposures_of(table.node, table.exposures),
    )


def with_tags(table: Table, node: ProjectNode) -> Table:
    """Add what YAML has said of it since it was last built."""
    if not (node.tags or node.column_tags or node.struct_fields):
        return table
    by_column = {name.strip('"').lower(): tags for name, tags in node.column_tags.items()}
    columns = (
        replace(
            column,
            tags=_joined(column.tags, by_column.get(column.name.lower(), ())),
            fields=tuple(each for each in node.struct_fields if each.lower().startswith(f"{column.name.lower()}.")),
        )
        for column in (*table.columns, *_only_in_yaml(table, node))
    )
    own = [tag_text(tag.key, tag.value) for tag in node.tags if tag.value != "false"]
    return replace(table, tags=_joined(table.tags, own), columns=tuple(columns))


def _only_in_yaml(table: Table, node: ProjectNode) -> list[Column]:
    """Return the tagged columns of a table whose columns no event lists. It is not known to lack them."""
    known = {column.name.lower() for column in table.columns}
    names = (name.strip('"') for name in node.column_tags if name not in node.struct_fields)
    return [] if table.has_schema else [Column(name) for name in names if name.lower() not in known]


def left_behind(
    tables: Mapping[str, Table], projects: Iterable[ProjectListing], id_of: Callable[[DatasetId], str]
) -> dict[str, Table]:
    """Return the tables that no node builds any more, by id."""
    left = {id_of(each.table): (each, project) for project in projects for each in project.leftovers}
    # A model that has moved is judged by its old table until it has built the new one.
    left = {id: each for id, each in left.items() if not (id in tables and tables[id].status)}
    known = {*tables, *left}

    def origins(given: LeftoverColumn) -> tuple[Edge, ...]:
        edges = (Edge(id_of(each.table), each.column, each.kind, each.is_masked) for each in given.origins)
        return tuple(edge for edge in edges if edge.table in known)

    return {
        id: Table(
            id=id,
            name=each.table.name,
            label=".".join(each.table.parts[-2:]),
            kind="left behind",
            namespace=each.table.namespace,
            node=each.unique_id,
            project=project.name,
            tags=tuple(tag_text(tag.key, tag.value) for tag in each.tags if tag.value != "false"),
            is_leftover=True,
            has_schema=bool(each.columns),
            has_column_lineage=each.has_column_lineage,
            columns=tuple(Column(column.name, column.type, tags=column.tags) for column in each.columns),
            parents=tuple(parent for parent in map(id_of, each.parents) if parent in known),
        ).with_lineage(TableLineage({column.name: origins(column) for column in each.columns}))
        for id, (each, project) in left.items()
    }


def _joined(tags: tuple[str, ...], more: Iterable[str]) -> tuple[str, ...]:
    """Join two lists of tags. A bare key adds nothing to a tag that has it."""
    keys = {tag.partition(": ")[0] for tag in tags}
    return tuple(dict.fromkeys((*tags, *(tag for tag in more if tag not in keys))))


def _without_events(node: ProjectNode) -> Table:
    """Return a table for a node that has no events. It has no namespace, since it is not known to exist."""
    label, kind = node.node_id.label, node.materialized or node.node_id.kind
    # The lineage of an ephemeral model's columns is in that of its readers.
    return Table(node.unique_id, label, label, kind, "", node.unique_id, has_column_lineage=kind == "ephemeral")
