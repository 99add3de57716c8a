"""The nodes that have no events, as when a failure kept them from running. They come from the project's own list."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from dbt_oci_lineage.events.project import Node, package
from dbt_oci_lineage.graph.model import NOT_BUILT, Graph, Project, Status, Table, built_last, is_built, label_of
from dbt_oci_lineage.util.reach import closure

Skipped = Mapping[str, str | None]  # nodes, each with the node or test that held it back


def with_what_did_not_run(tables: dict[str, Table], projects: Iterable[Project], skipped: Skipped) -> dict[str, Table]:
    for project in projects:
        tables = _with_held_back(tables, project, skipped)
        tables = {id: _as_declared(table, project) for id, table in tables.items()}
    return tables


def with_every_node(graph: Graph) -> Graph:
    """So that an answer from a part of a project does not look like one about all of it."""
    tables = dict(graph.tables)
    for project in graph.projects:
        ids = {table.node: table.id for table in built_last(tables.values())}
        by_place = {tuple(table.name.lower().split(".")[-2:]): table.id for table in tables.values()}
        for unique_id, node in project.nodes.items():
            if unique_id not in ids and not project.is_ephemeral(unique_id):
                # A source may point at a model's table, and another project's seed has the id of a model.
                place = node.relation or (node.tables[0][1].split(".")[-2:] if _is_foreign(node, project) else ())
                ids[unique_id] = by_place.get(tuple(map(str.lower, place)), unique_id)
                tables.setdefault(ids[unique_id], _as_declared(_without_events(unique_id, project), project))
        for unique_id in project.nodes.keys() & ids.keys():
            table = tables[ids[unique_id]]
            if is_built(unique_id) and not table.definition and not table.parents:
                parents = sorted(ids[parent] for parent in project.upstream(unique_id) if parent in ids)
                tables[table.id] = replace(table, parents=tuple(parents), exposures=project.exposures_of(table))
    return graph.with_tables(tables)


def _is_foreign(node: Node, project: Project) -> bool:
    return bool(node.tables) and package(node.unique_id) != project.name


def _with_held_back(tables: dict[str, Table], project: Project, skipped: Skipped) -> dict[str, Table]:
    ids = {table.node: table.id for table in built_last(tables.values())}
    datasets = {unique_id for unique_id in project.nodes if not project.is_ephemeral(unique_id)}
    parents = {unique_id: sorted(project.upstream(unique_id) & datasets) for unique_id in datasets}
    causes = {table.node for table in tables.values() if table.status in NOT_BUILT or table.recovered_at}
    causes |= project.nodes.keys() & skipped.keys()
    children: dict[str, list[str]] = {}
    for unique_id in datasets:
        for parent in parents[unique_id]:
            children.setdefault(parent, []).append(unique_id)
    held_back = closure(filter(None, causes), lambda unique_id: children.get(unique_id, ())) & datasets
    missing = held_back - ids.keys()
    missing |= {parent for unique_id in missing for parent in parents[unique_id] if parent not in ids}
    ids |= {unique_id: unique_id for unique_id in missing}
    tables = tables | {unique_id: _without_events(unique_id, project) for unique_id in sorted(missing)}
    for unique_id in held_back:
        table = tables[ids[unique_id]]
        edges = table.parents or tuple(ids[parent] for parent in parents[unique_id] if parent in ids)
        table = replace(table, parents=edges)
        if unique_id in skipped:
            table = replace(table, status=Status.SKIPPED, skipped_for=skipped[unique_id], error=None)
        tables[table.id] = table
    return tables


def _as_declared(table: Table, project: Project) -> Table:
    """The manifest is newer than a table's own events."""
    if not (node := project.nodes.get(table.node or "")):
        is_deleted = table.project == project.name and table.node not in project.left_out
        return replace(table, status=None, error=None, recovered_at=None) if is_deleted else table
    return replace(
        table,
        project=table.project or project.name,
        file=table.file or node.file,
        owners=node.owners or table.owners,
        ephemeral_models=tuple(sorted(filter(project.is_ephemeral, project.upstream(node.unique_id)))),
        exposures=project.exposures_of(table),
    )


def _without_events(unique_id: str, project: Project) -> Table:
    """It has no namespace, since no table is known to exist."""
    kind = project.nodes[unique_id].materialized or unique_id.partition(".")[0]
    return Table(unique_id, label_of(unique_id), label_of(unique_id), kind, "", unique_id)
