"""Models whose database, schema or alias has changed, and whatever still reads their old names."""

from msgspec.structs import replace

from dbt_oci_lineage.answers.gate.matching import Match
from dbt_oci_lineage.answers.graph.listing import ProjectListing
from dbt_oci_lineage.answers.graph.model import Graph, Table
from dbt_oci_lineage.answers.impact.reach import SQL, Impact, Use
from dbt_oci_lineage.events.project import ProjectNode


def moved_tables(match: Match) -> list[str]:
    """Find the tables that moved by their configuration, since CI's own schema says nothing of production's."""
    tables = {id: table for id, table in match.before.tables.items() if id not in match.gone}
    return [id for id, table in tables.items() if has_moved(table, match.node(id), match.earlier)]


def has_moved(table: Table, node: ProjectNode, earlier: ProjectListing | None) -> bool:
    if not (node.node_id.is_buildable and table.definition):
        return False
    was = earlier.nodes.get(node.unique_id) if earlier and earlier.is_detailed else None
    return _place(node) != _place(was) if was else _contradicts(node, table)


def readers_of_old_name(match: Match, graph: Graph, id: str) -> Impact:
    # A `ref` follows the model. A source, SQL that spells the name out, and another producer's job do not.
    table, old_place = match.before.tables[id], match.before.tables[id].dataset_id.lower_place
    projects = [*match.before.graph.projects, *filter(None, [match.project])]
    latest = {project.name: project for project in projects}.values()
    sources = {
        n.unique_id for p in latest for n in p.nodes.values() if tuple(map(str.lower, n.relation or ())) == old_place
    }
    uses = []
    for child in (graph.tables[child] for child in graph.children[id]):
        reads = {node for project in latest for node in project.upstream(child.node)}
        if table.node not in reads or sources & reads:
            uses.append(Use(child, (), SQL))
    exposures = {each: None for project in latest for source in sources for each in project.exposures.get(source, ())}
    return Impact(replace(table, id=id), None, tuple(uses), tuple(exposures))


def _place(node: ProjectNode) -> dict[str, str]:
    # An alias that only repeats the model's name moves nothing.
    name = node.node_id.default_alias.lower()
    return {key: value.lower() for key, value in node.place.items() if (key, value.lower()) != ("alias", name)}


def _contradicts(node: ProjectNode, table: Table) -> bool:
    """Compare the config with the table's name, for a baseline that does not say how the node was configured."""
    schema, name = table.dataset_id.lower_place
    place = {key: value for key, value in _place(node).items() if "{" not in value}
    return place.get("alias", name) != name or not schema.endswith(place.get("schema", ""))
