"""The graph's tables for a project that was only compiled, and so has no events."""

from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from dbt_oci_lineage.answers.gate.edits import Edits, Findings
from dbt_oci_lineage.answers.graph.descriptions import labels
from dbt_oci_lineage.answers.graph.edges import Edge, TableLineage
from dbt_oci_lineage.answers.graph.listing import ProjectListing
from dbt_oci_lineage.answers.graph.model import Column, Definition, Graph, Status, Table
from dbt_oci_lineage.answers.graph.not_run import with_every_node, with_tags
from dbt_oci_lineage.dbt.model import Node, NodeResult, WarehouseColumn, WarehouseColumns
from dbt_oci_lineage.dbt.sources.parts import RunContext
from dbt_oci_lineage.events.facets import PROJECT_FACET
from dbt_oci_lineage.events.project import ProjectFacet
from dbt_oci_lineage.events.secrets.masking import scrub_facet
from dbt_oci_lineage.lineage.analyzer import Model, ModelAnalyzer
from dbt_oci_lineage.lineage.earlier import ColumnUse
from dbt_oci_lineage.lineage.facets.column_lineage import existing, uses_in
from dbt_oci_lineage.lineage.facets.dataset import model_config
from dbt_oci_lineage.lineage.facets.project import nodes_of, project
from dbt_oci_lineage.lineage.naming import DatasetNamer, NamedTable
from dbt_oci_lineage.lineage.schemas import Columns, SchemaResolver
from dbt_oci_lineage.lineage.sql.pool import AnalysisPool
from dbt_oci_lineage.lineage.work_tables import WorkTables


def declared_graph(context: RunContext, namer: DatasetNamer) -> Graph:
    """Return every node as a table with its name, and with no columns yet."""
    manifest, invocation = context.manifest, context.invocation
    facet = project(manifest, tuple(nodes_of(manifest, namer)), (), {}, ())
    listed = msgspec.convert(scrub_facet(facet or {}, PROJECT_FACET), ProjectFacet)
    listing = ProjectListing.of(listed, invocation.project_name, invocation.target, invocation.started_at)
    tables: dict[str, Table] = {}
    built_at_places: set[tuple[str, str]] = set()
    for node in sorted(listed.nodes, key=lambda node: (node.node_id.is_source, node.unique_id)):
        own, kind = node.tables[0], node.materialized or node.node_id.kind
        if kind != "ephemeral" and not (node.node_id.is_source and own.lower_place in built_at_places):
            table = Table(" ".join(own), own.name, node.node_id.label, kind, own.namespace, node.unique_id)
            tables.setdefault(table.id, table)
            built_at_places |= {own.lower_place} if node.node_id.is_buildable else set()
    tables = {id: table for id, table in with_every_node(tables, listing, {}).items() if table.kind != "ephemeral"}
    named = labels(tables.values())
    return Graph({id: replace(table, label=named[id]) for id, table in tables.items()}, (listing,))


class CompiledTables:
    def __init__(
        self, edits: Edits, findings: Findings, context: RunContext, namer: DatasetNamer, pool: AnalysisPool
    ) -> None:
        self._edits, self._match, self._findings, self._invocation = edits, edits.match, findings, context.invocation
        self._analyzer = ModelAnalyzer(context.manifest, namer, pool, context.invocation, WorkTables(()), {})
        self._schemas = SchemaResolver(namer, context.invocation.project_dir, WarehouseColumns(), {}, {})
        self._compiled: dict[str, Sequence[Column]] = {}  # the columns of the tables so far

    def table(self, id: str) -> tuple[Table, list[Table]]:
        """Return a model with its columns and their origins, and its parents as its SQL names them."""
        node, rules = self._edits.nodes[id], self._edits.rules
        self._compiled[id] = self._findings.queries.get(id, ())
        model = self._analysed(node, self._findings.sql[id])
        if not self._compiled[id]:
            inferred = self._schemas.inferred(node, model.analysis, list(map(self._columns, model.named)))
            self._compiled[id] = [Column(column.name, column.type) for column in inferred or ()]
        is_rebuilt = node.materialized not in ("incremental", "snapshot")
        uses = existing(uses_in(model, self._columns, rules, is_rebuilt=is_rebuilt), self._columns, rules)
        names = self._compiled[id] or list(map(Column, uses.by_column))
        parents = [self._parent(each) for each in model.inputs if self._id(each) != id]
        is_analysed = bool(model.analysis and not model.analysis.error)
        is_constant = is_analysed and bool(self._compiled[id]) and all(each.has_schema for each in parents)
        table = replace(
            self._match.now.tables[id],
            status=Status.BUILT,
            definition=self._definition(id, node),
            columns=tuple(Column(c.name, c.type) for c in names),
            has_schema=bool(self._compiled[id]),
            has_column_lineage=any(uses.all()) or is_constant,
            parents=tuple(dict.fromkeys(parent.id for parent in parents)),
        )
        origins = {column.name: self._edges(uses.by_column.get(column.name, ())) for column in names}
        table = table.with_lineage(TableLineage(origins, self._edges(uses.influences)))
        return with_tags(table, self._match.node(id)), parents

    def _analysed(self, node: Node, sql: str) -> Model:
        result = NodeResult.of_compile(node.unique_id, sql or None, self._invocation.started_at)
        (model,) = self._analyzer.analysed([self._analyzer.declared(result)], self._columns)
        if any(map(self._columns, model.unknown)):  # it names them without `ref`
            (model,) = self._analyzer.analysed([model], self._columns)
        return model

    def _definition(self, id: str, node: Node) -> Definition:
        # The code is masked, as the baseline's is. It has no hash if its macros now list other columns.
        facet, key = ("sql", "query") if node.language == "sql" else ("sourceCode", "sourceCode")
        code, run = scrub_facet({key: self._findings.sql[id]}, facet)[key] or None, self._invocation
        return Definition(
            project=run.project_name,
            target=run.target,
            adapter=run.adapter,
            checksum=node.checksum or None,
            sql=code if facet == "sql" else None,
            python=None if facet == "sql" else code,
            incremental=model_config(node).get("incremental", {}),
            invocation_id=run.id,
            started_at=run.started_at,
            code_hash=None if id in self._findings.relisted else node.code_hash,
            variables_hash=node.variables_hash,
        )

    def _parent(self, named: NamedTable) -> Table:
        id, tables = self._id(named), self._match.now.tables
        table = tables.get(id) or Table(id, named.name, named.stored.name, "table", named.namespace)
        if id not in self._match.built:
            columns = tuple(Column(column.name, column.type) for column in self._columns(named) or ())
            table = tables[id] = with_tags(
                replace(table, columns=columns, has_schema=bool(columns)), self._match.node(id)
            )
        return replace(table, name=named.name)

    def _id(self, named: NamedTable) -> str:
        if named.node:
            return self._edits.ids[named.node.unique_id]
        own = f"{named.namespace} {named.name}"
        return self._match.before.ids.get(own) or self._edits.names.find(named.stored[:3]) or own

    def _columns(self, named: NamedTable) -> Columns | None:
        id, findings = self._id(named), self._findings
        old = self._edits.before.get(id)
        known = findings.queries.get(id) or findings.sources.get(id) or (old.columns if old and old.has_schema else ())
        return tuple(WarehouseColumn(c.name, c.type) for c in self._compiled.get(id, known)) or None

    def _edges(self, uses: Iterable[ColumnUse]) -> tuple[Edge, ...]:
        return tuple(dict.fromkeys(Edge(self._id(use.table), use.column, use.kind, use.is_masked) for use in uses))
