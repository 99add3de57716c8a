"""Where the values of tagged tables and columns go.

An ephemeral model has no table, so its tags go on the columns that get its values unmasked.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from enum import IntEnum
from functools import cache
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.answers.graph.edges import Edge
from dbt_oci_lineage.answers.graph.model import ColumnId, Graph, Table, has_tag, is_owner_tag
from dbt_oci_lineage.answers.impact.reach import split
from dbt_oci_lineage.events.facet_fields import Exposure
from dbt_oci_lineage.events.project import ProjectNode
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.reach import closure
from dbt_oci_lineage.util.text import nearest
from dbt_oci_lineage.warehouses.adapters import warehouse_for


class How(IntEnum):
    """How a column holds a tag. A path is as weak as its weakest step, and the strongest path counts."""

    MASKED = 1
    CONDITION = 2
    UNKNOWN = 3
    VALUE = 4
    TAGGED = 5


TagHolders = dict[str, dict[str | None, How]]  # by table, then by column


class Holder(Struct, frozen=True):
    table: Table
    column: str | None  # None: any of them
    how: How


class Spread(Struct, frozen=True):
    tag: str
    holders: tuple[Holder, ...]  # nearest first
    exposures: tuple[Exposure, ...]
    metrics: tuple[Exposure, ...]
    lost: tuple[tuple[Table, str], ...] = ()  # columns that YAML tags, and their tables lack
    same_values: tuple[tuple[Table, str], ...] = ()  # untagged copies of what a tagged column is a copy of

    @property
    def is_breaking(self) -> bool:
        return bool(self.exposures or self.metrics) or any(holder.how is not How.TAGGED for holder in self.holders)


def spread(graph: Graph, tag: str) -> Spread:
    tagged, lost = tagged_in(graph, tag), tuple(lost_columns(graph, tag))
    tagged_readers = [reader for reader, _ in graph.readers.values() if has_tag(graph.tags_of(reader), tag)]
    if not (tagged or lost or tagged_readers):
        raise unknown_tag(graph, tag)
    held = followed(graph, tagged)
    holders = [Holder(graph.tables[id], name, how) for id, columns in held.items() for name, how in columns.items()]
    readers = {
        reader.unique_id or reader: reader
        for holder in holders
        for reader in holder.table.exposures
        if reader.columns is None or holder.column is None or holder.column.lower() in reader.columns
    }
    readers |= {reader.key: reader for reader in tagged_readers}
    return Spread(tag, tuple(holders), *split(readers.values()), lost, tuple(_same_values(graph, tagged, held)))


def lost_columns(graph: Graph, tag: str) -> Iterator[tuple[Table, str]]:
    """Yield the columns that YAML tags, and that their tables are known to lack."""
    nodes = {unique_id: node for project in graph.projects for unique_id, node in project.nodes.items()}
    for table in graph.tables.values():
        if (node := nodes.get(table.node or "")) and node.column_tags and not table.is_leftover:
            names = {column.name.lower() for column in table.columns}
            for name, tags in node.column_tags.items():
                # A struct's field is listed under its column too.
                if has_tag(tags, tag) and name.strip('"').lower() not in names and name not in node.struct_fields:
                    yield table, name


def _same_values(graph: Graph, tagged: TagHolders, held: TagHolders) -> Iterator[tuple[Table, str]]:
    """Follow each tagged column up to where it was copied from, and down from there to the other copies."""

    def origins(column: ColumnId) -> list[ColumnId]:
        edges = graph.tables[column[0]].origins(column[1]) if column[0] in graph.tables else ()
        return [(edge.table, edge.column) for edge in edges if edge.kind == "IDENTITY"]

    @cache
    def copies_of(id: str) -> dict[ColumnId, list[ColumnId]]:
        copies = defaultdict(list)
        for child in (id, *graph.children[id]) if id in graph.tables else ():
            for name in graph.tables[child].lineage.by_column:
                for origin in origins((child, name)):
                    copies[origin].append((child, name))
        return copies

    above = closure([(id, name) for id, columns in tagged.items() for name in columns if name], origins)
    for id, name in sorted(closure(above, lambda column: copies_of(column[0]).get(column, ()))):
        if origins((id, name)) and held.get(id, {}).get(name, 0) < How.VALUE:
            yield graph.tables[id], name


def followed(graph: Graph, tagged: TagHolders) -> TagHolders:
    holding, pending = dict(tagged), deque(tagged)
    while pending:
        id = pending.popleft()
        for child in map(graph.tables.__getitem__, (id, *graph.children[id])):  # a table may read itself
            held = holding.get(child.id, {})
            if stronger := {name: how for name, how in reached(child, holding).items() if how > held.get(name, 0)}:
                holding[child.id] = held | stronger
                pending.append(child.id)
    return holding


def tagged_in(graph: Graph, tag: str) -> TagHolders:
    return {id: columns for id, table in graph.tables.items() if (columns := _tagged(table, tag))}


def unknown_tag(graph: Graph, tag: str) -> UserError:
    near = nearest(
        tag.lower(),
        {_key(key) for t in graph.tables.values() for key in chain(t.tags, *(c.tags for c in t.columns))},
    )
    hint = f" Did you mean tag:{near}?" if near else ""
    return UserError(f"No table, column or exposure has the tag or meta key {tag!r}.{hint}")


def _key(tag: str) -> str:
    return tag.partition(": ")[0].lower()


def _tagged(table: Table, tag: str) -> dict[str | None, How]:
    if has_tag(table.tags, tag):
        return {column.name: How.TAGGED for column in table.columns} or {None: How.TAGGED}
    return {column.name: How.TAGGED for column in table.columns if has_tag(column.tags, tag)}


def reached(table: Table, holding: TagHolders) -> dict[str | None, How]:
    def through(edge: Edge) -> int:
        held = holding.get(edge.table, {})
        step = How.VALUE if edge.is_direct else How.CONDITION
        if edge.is_masked:
            step = How.MASKED
        return min(step, max(held.get(edge.column, 0), held.get(None, 0)))

    strengths: dict[str | None, int] = {
        c.name: max(map(through, table.origins(c.name)), default=0) for c in table.columns
    }
    if not table.has_column_lineage:
        above = (how for parent in table.parents for how in holding.get(parent, {}).values())
        strengths[None] = min(How.UNKNOWN, max(above, default=0))
    return {name: How(strength) for name, strength in strengths.items() if strength}


def with_ephemeral_tags(graph: Graph) -> Graph:
    nodes = {id: node for project in graph.projects for id, node in project.nodes.items() if id in graph.ephemeral}
    tagged = {id for id in nodes if nodes[id].column_tags or not all(map(is_owner_tag, graph.ephemeral[id].tags))}
    tables = dict(graph.tables)
    for id, table in graph.tables.items():
        for unique_id in sorted(tagged.intersection(table.ephemeral_models)):
            tags = list(_tags_from(nodes[unique_id], graph.ephemeral[unique_id], table))
            columns = (
                replace(c, tags=tuple(dict.fromkeys((*c.tags, *(tag for name, tag in tags if name == c.name.lower())))))
                for c in tables[id].columns
            )
            tables[id] = replace(tables[id], columns=tuple(columns))
    return graph.with_tables(tables) if tagged else graph


def _tags_from(node: ProjectNode, model: Table, reader: Table) -> Iterator[tuple[str, str]]:
    """Yield the reader's columns in lower case, each with a tag. Its SQL is read as if the model were a table."""
    from dbt_oci_lineage.lineage.sql.analysis import DIRECT, AnalysisRequest, TableName  # sqlglot is slow to import
    from dbt_oci_lineage.lineage.sql.queries import analyse

    definition, alias = reader.definition, node.tables[0].table if node.tables else model.label
    cte = re.search(rf"(?i)\b(\w*dbt__cte__{re.escape(alias)}_*)(?=\s+as\s*\()", (definition and definition.sql) or "")
    if not (definition and cte and reader.has_column_lineage):
        return
    rules = warehouse_for(definition.adapter or "").rules
    of_model = [tag for tag in model.tags if not is_owner_tag(tag)]
    of_columns: Mapping[str, tuple[str, ...]] = {name.lower(): tags for name, tags in node.column_tags.items()}
    name = TableName("", "", rules.spell(cte[1], is_quoted=False))
    known = () if of_model else ((name, tuple(rules.spell(each, is_quoted=False) for each in node.column_tags)),)
    analysis = analyse(
        AnalysisRequest(f"{cte.string[: cte.start()]}unused_{cte.string[cte.start() :]}", rules, known=known)
    )
    places = {place for place, table in enumerate(analysis.tables) if table.name.lower() == name.name.lower()}
    listed = {(column.name or "").lower(): column.origins for column in analysis.columns}
    for column in (column.name.lower() for column in reader.columns):
        origins = [
            o.column for o in listed.get(column, ()) if o.table in places and o.kind in DIRECT and not o.is_masked
        ]
        if column not in listed and any(each.table in places for each in analysis.unlisted):  # it comes through `*`
            origins = [column]
        yield from ((column, tag) for origin in origins for tag in (*of_model, *of_columns.get(origin.lower(), ())))
