"""`--fail-on-spread`: the columns into which a change carries tagged values, unmasked."""

from collections.abc import Iterator, Sequence

from dbt_oci_lineage.answers.gate.comparison import NewlyTagged, is_called
from dbt_oci_lineage.answers.gate.matching import Match
from dbt_oci_lineage.answers.graph.model import Graph, has_tag
from dbt_oci_lineage.answers.impact.tags import How, TagHolders, followed, reached, tagged_in, unknown_tag


def newly_tagged(match: Match, graph: Graph, tags: Sequence[str], accept: Sequence[str]) -> Iterator[NewlyTagged]:
    for tag in tags:
        for id, column in _newly_reached(match, graph, tag):
            table = graph.tables[id]
            yield NewlyTagged(tag, table, column, any(is_called(table, column, name) for name in accept))


def _newly_reached(match: Match, graph: Graph, tag: str) -> list[tuple[str, str | None]]:
    """Follow both sides from the tags of both, so that adding or removing a tag neither spreads nor hides anything."""
    before = match.before.shared_graph
    tagged = tagged_in(before, tag)
    for id, columns in tagged_in(match.now.shared_graph, tag).items():
        tagged[id] = tagged.get(id, {}) | columns
    for id in graph.tables:
        spellings = {column.name.lower(): column.name for column in graph.tables[id].columns}
        for name, keys in match.node(id).column_tags.items():
            if has_tag(keys, tag):
                tagged.setdefault(id, {})[spellings.get(name.lower(), name)] = How.TAGGED
    if not tagged:
        raise unknown_tag(graph, tag)
    was_tagged = {(id, name) for id, columns in tagged_in(before, tag).items() for name in columns}
    earlier = {(id, str(name).lower()) for id, name in (*_fed(before, tagged), *was_tagged)}
    # Nothing is known of what a model held if the baseline lacks its events. It is listed as not compared.
    known = [(id, name) for id, name in _fed(graph, tagged) if id not in before.tables or before.tables[id].definition]
    return [(id, name) for id, name in known if (id, str(name).lower()) not in earlier]


def _fed(graph: Graph, tagged: TagHolders) -> list[tuple[str, str | None]]:
    """Find the columns that get tagged values from another."""
    held = followed(graph, {id: columns for id, columns in tagged.items() if id in graph.tables})
    tables = (graph.tables[id] for id in held if any(parent in held for parent in graph.tables[id].parents))
    return [(table.id, name) for table in tables for name, how in reached(table, held).items() if how >= How.VALUE]
