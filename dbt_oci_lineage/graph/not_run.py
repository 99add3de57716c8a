"""The nodes that have no events, as when a failure kept them from running. They come from the project's own list."""

from collections.abc import Collection

from msgspec.structs import replace

from dbt_oci_lineage.graph.model import NOT_BUILT, Graph, Project, Status, Table, closure, is_built, label_of


def with_what_did_not_run(graph: Graph, skipped: Collection[str]) -> Graph:
    tables = dict(graph.tables)
    for project in graph.projects:
        tables = _with_project(tables, project, skipped)
    children = Graph(tables).children
    pending = [(id, id) for status in NOT_BUILT for id, table in tables.items() if table.status is status][::-1]
    while pending:
        parent, cause = pending.pop()
        for child in (tables[id] for id in children[parent]):
            if not child.stale_after and child.id != cause:
                tables[child.id] = replace(child, stale_after=cause)
                pending.append((child.id, cause))
    return Graph(tables, graph.projects)


def with_every_node(graph: Graph) -> Graph:
    """So that an answer from a part of a project does not look like one about all of it."""
    tables = dict(graph.tables)
    for project in graph.projects:
        ids = {table.node: table.id for table in sorted(tables.values(), key=lambda table: table.status is not None)}
        by_place = {tuple(table.name.lower().split(".")[-2:]): table.id for table in tables.values()}
        for unique_id, node in project.nodes.items():
            if unique_id not in ids and not project.is_ephemeral(unique_id):
                # A source may point at a model's table.
                ids[unique_id] = by_place.get(tuple(map(str.lower, node.relation or ())), unique_id)
                tables.setdefault(ids[unique_id], _without_events(unique_id, project))
        for unique_id in project.nodes.keys() & ids.keys():
            if is_built(unique_id) and not (table := tables[ids[unique_id]]).definition and not table.parents:
                parents = sorted(ids[parent] for parent in project.upstream(unique_id) if parent in ids)
                tables[table.id] = replace(table, parents=tuple(parents), exposures=project.exposures_of(table))
    return Graph(tables, graph.projects, graph.error)


def _with_project(tables: dict[str, Table], project: Project, skipped: Collection[str]) -> dict[str, Table]:
    # Where a node is both built here and read from production, the built one comes last and wins.
    ids = {table.node: table.id for table in sorted(tables.values(), key=lambda table: table.status is not None)}
    datasets = {unique_id for unique_id in project.nodes if not project.is_ephemeral(unique_id)}
    parents = {unique_id: sorted(project.upstream(unique_id) & datasets) for unique_id in datasets}
    causes = {t.node for t in tables.values() if t.status in NOT_BUILT} | (project.nodes.keys() & skipped)
    children: dict[str, list[str]] = {}
    for unique_id in datasets:
        for parent in parents[unique_id]:
            children.setdefault(parent, []).append(unique_id)
    held_back = closure(filter(None, causes), lambda unique_id: children.get(unique_id, ())) & datasets
    missing = {
        *held_back,
        *(parent for unique_id in held_back - ids.keys() for parent in parents[unique_id]),
    } - ids.keys()
    ids |= {unique_id: unique_id for unique_id in missing}
    tables = tables | {unique_id: _without_events(unique_id, project) for unique_id in sorted(missing)}
    for unique_id in held_back:
        table = tables[ids[unique_id]]
        edges = table.parents or tuple(ids[parent] for parent in parents[unique_id] if parent in ids)
        status = Status.SKIPPED if unique_id in skipped else table.status
        tables[table.id] = replace(
            table, parents=edges, status=status, error=table.error if status is table.status else None
        )
    return {
        id: replace(t, exposures=project.exposures_of(t)) if t.node in project.nodes else t for id, t in tables.items()
    }


def _without_events(unique_id: str, project: Project) -> Table:
    """It has no namespace, since no table is known to exist."""
    kind = project.nodes[unique_id].materialized or unique_id.partition(".")[0]
    return Table(unique_id, label_of(unique_id), label_of(unique_id), kind, "", unique_id)
