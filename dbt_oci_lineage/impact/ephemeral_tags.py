"""The tags of an ephemeral model. It has no table, so they go on the columns that get its values unmasked."""

import re
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from dbt_oci_lineage.events.project import ProjectNode
from dbt_oci_lineage.graph.model import Graph, Table, is_owner_tag
from dbt_oci_lineage.warehouses.adapters import warehouse_for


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

    definition, alias = reader.definition, node.tables[0][1].rpartition(".")[2] if node.tables else model.label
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
