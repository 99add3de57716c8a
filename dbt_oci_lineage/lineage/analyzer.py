"""What each model read, down to columns, from its compiled SQL."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property, partial

from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.dbt.model import CHANGES_SESSION, Invocation, Manifest, Node, NodeResult, Outcome, ResourceType
from dbt_oci_lineage.lineage.jobs import JobRun
from dbt_oci_lineage.lineage.naming import DatasetNamer, Table
from dbt_oci_lineage.lineage.schemas import ColumnsOf
from dbt_oci_lineage.lineage.sql.analysis import (
    DIRECT,
    TRANSFORMATION,
    Analysis,
    AnalysisRequest,
    Origin,
    OutputColumn,
    Rename,
    TableName,
)
from dbt_oci_lineage.lineage.sql.pool import AnalysisPool
from dbt_oci_lineage.warehouses.dialect import DialectRules

_SIMPLE_TESTS = ("not_null", "unique", "accepted_values")  # whose SQL names only their parent
_RELATION_CALL = re.compile(r"\{\{\s*(this|(?:ref|source)\([^()]*\))\s*\}\}")


class Model(Struct, frozen=True):
    """A model, seed or snapshot that ran, or one table that a hook or an operation wrote."""

    node: Node
    result: NodeResult
    table: Table
    inputs: tuple[Table, ...]
    analysis: Analysis | None = None
    named: tuple[Table, ...] = ()  # the analysis's tables
    unknown: tuple[Table, ...] = ()  # of those, the ones that it was not told of


class ModelAnalyzer:
    def __init__(self, manifest: Manifest, namer: DatasetNamer, pool: AnalysisPool, invocation: Invocation) -> None:
        self.namer, self._manifest, self._pool = namer, manifest, pool
        self._is_clone, self._defers = invocation.command == "clone", invocation.defers

    def declared(self, result: NodeResult) -> Model:
        """With the inputs that dbt's graph gives it."""
        node = self._manifest.nodes[result.unique_id]
        code = result.code or node.code or ""
        inputs = [self.namer.read_by(code, parent) for parent in self._manifest.ancestors(node)]
        if self._is_clone:
            inputs = [self.namer.deferred(node)] if node.deferred else []
        return Model(node, result, self.namer.of(node), tuple(dict.fromkeys(inputs)))

    def analysed(self, models: Sequence[Model], columns_of: ColumnsOf) -> list[Model]:
        """Each model's SQL is read against the columns of its inputs so far."""
        requests = [self._request(model, columns_of) for model in models]
        analyses = iter(self._pool.analyse(list(filter(None, requests))))
        return [self._with(m, next(analyses)) if request else m for m, request in zip(models, requests, strict=True)]

    def tables_checked(self, run: JobRun) -> list[Table]:
        """The table that the job is named after, then all others that its tests read."""
        node, namer = run.job.node, self.namer
        code = "\n".join(result.code or "" for result in run.results)
        tests = [(self._manifest.nodes[result.unique_id], result) for result in run.results]
        # A unit test reads fixtures, not its model's parents.
        parents = [
            p for test, _ in tests if test.kind is not ResourceType.UNIT_TEST for p in self._manifest.ancestors(test)
        ]
        declared = [namer.read_by(code, parent) for parent in ([node, *parents] if node.is_dataset else parents)]
        requests = [
            self._asking(result.code or test.code or "", namer.of(test))
            for test, result in tests
            if test.kind is ResourceType.TEST and not (test.test_name in _SIMPLE_TESTS and "where" not in test.config)
        ]
        named = (namer.named(name) for analysis in self._pool.analyse(requests) for name in analysis.tables)
        return list(dict.fromkeys([*declared, *named]))

    def written(self, run: JobRun, columns_of: ColumnsOf) -> tuple[list[Model], Analysis]:
        """What a hook's or an operation's statements wrote, and the analysis of them all."""
        (result,), node = run.results, run.job.node
        request = self._of_statements(run)
        (found,) = self._pool.analyse([request])
        names = (name for write in found.writes for name in (write.table, *write.analysis.tables))
        told = _with_columns(request, {name: self.namer.named(name) for name in names}, columns_of)
        if told.known:
            (found,) = self._pool.analyse([told])
        models = []
        for write in found.writes:
            named = tuple(map(self.namer.named, write.analysis.tables))
            own = replace(result, code=";\n".join(result.statements[place].strip("; \n") for place in write.statements))
            models.append(
                Model(node, own, self.namer.named(write.table), tuple(dict.fromkeys(named)), write.analysis, named)
            )
        return sorted(models, key=lambda model: model.table.name), found

    def renames(self, run: JobRun) -> tuple[Rename, ...]:
        return self._pool.analyse([self._of_statements(run)])[0].renames

    def _of_statements(self, run: JobRun) -> AnalysisRequest:
        return replace(self._asking("", self.namer.of(run.job.node)), statements=run.results[0].statements)

    def _request(self, model: Model, columns_of: ColumnsOf) -> AnalysisRequest | None:
        node = model.node
        sql = (model.result.code or node.code) if node.language == "sql" else None
        if self._is_clone:
            sql = f"select * from {node.deferred.rendered}" if node.deferred else None
        if not sql or model.result.outcome is not Outcome.COMPLETE:
            return None
        request = replace(self._asking(sql, model.table), statements=self._preamble(model))
        return _with_columns(request, _names(model), columns_of)

    def _asking(self, sql: str, own: Table) -> AnalysisRequest:
        namer = self.namer
        return AnalysisRequest(
            sql, namer.rules, namer.default_database or own.stored.database or self._database, namer.default_schema
        )

    @cached_property
    def _database(self) -> str:
        """DuckDB's profile need not name its database, but each model does."""
        models = (node for node in self._manifest.nodes.values() if node.kind is ResourceType.MODEL)
        return next((self.namer.of(node).stored.database for node in models), "")

    def _preamble(self, model: Model) -> tuple[str, ...]:
        """What may have changed its session: as dbt sent it, or else as the project has it."""
        written, header = model.node.preamble, model.node.config.get("sql_header")
        pre_hooks = model.result.statements[: len(model.result.statements) - model.result.post_hooks]
        if any(map(CHANGES_SESSION.search, pre_hooks)):
            written = (*pre_hooks, *filter(None, [header]))
        return tuple(_RELATION_CALL.sub(partial(self._rendered, model.node), sql) for sql in written)

    def _rendered(self, node: Node, call: re.Match[str]) -> str:
        names = "." + ".".join(re.findall(r"""['"]([^'"]+)['"]""", call[0]))
        parents = (parent for parent in self._manifest.ancestors(node) if parent.unique_id.endswith(names))
        found = node if call[1] == "this" else next(parents, None)
        return (found and found.relation.rendered) or call[0]

    def _with(self, model: Model, analysis: Analysis) -> Model:
        rules = self.namer.rules
        if model.node.kind is ResourceType.SNAPSHOT and not self._is_clone:
            analysis = _with_snapshot_columns(analysis, model.node, rules)
        told = {name.key(rules): table for name, table in _names(model).items()}
        named = tuple(told.get(name.key(rules)) or self.namer.named(name) for name in analysis.tables)
        unknown = tuple(
            table for name, table in zip(analysis.tables, named, strict=True) if name.key(rules) not in told
        )
        # Under --defer, a parent that the SQL reads from another schema was deferred, though dbt did not say where to.
        moved = {table.stored.name for table in named if table.node is None and self._defers}
        deferrable = [table for table in model.inputs if table.node and table.node.kind is not ResourceType.SOURCE]
        deferred = [table for table in deferrable if table not in named and table.stored.name in moved]
        kept = [table for table in model.inputs if table not in deferred]
        inputs = tuple(dict.fromkeys([*kept, *named]))
        return Model(model.node, model.result, model.table, inputs, analysis, named, unknown)


def _names(model: Model) -> dict[TableName, Table]:
    """Its inputs, by their own names and by those that its SQL has for them."""
    in_sql = zip(model.analysis.tables, model.named, strict=True) if model.analysis else ()
    return {table.stored: table for table in model.inputs} | dict(in_sql)


def _with_columns(
    request: AnalysisRequest, tables: Mapping[TableName, Table], columns_of: ColumnsOf
) -> AnalysisRequest:
    known = [(name, tuple(c.name for c in columns)) for name, table in tables.items() if (columns := columns_of(table))]
    indirect = {name: table for name, table in tables.items() if name[:3] != table.stored[:3]}
    views = [(name, table.view_columns) for name, table in indirect.items() if table.view_columns]
    return replace(request, known=tuple(known), views=tuple(views))


def _with_snapshot_columns(analysis: Analysis, snapshot: Node, rules: DialectRules) -> Analysis:
    """Add the columns that dbt adds to a snapshot's query."""
    if analysis.error:
        return analysis
    config = snapshot.config
    unique_key = config.get("unique_key") or []
    updated_at = _origins(analysis, [config.get("updated_at") or ""], rules)
    keys = _origins(analysis, unique_key if isinstance(unique_key, list) else [str(unique_key)], rules)
    added = {
        "dbt_scd_id": tuple(origin._replace(is_masked=True) for origin in keys + updated_at),
        "dbt_updated_at": updated_at,
        "dbt_valid_from": updated_at,
        "dbt_valid_to": updated_at,
    }
    if config.get("hard_deletes") == "new_record":
        added["dbt_is_deleted"] = ()
    names = config.get("snapshot_meta_column_names") or {}
    own = [OutputColumn(rules.spell(names.get(name) or name, False), origins) for name, origins in added.items()]
    return replace(analysis, columns=(*analysis.columns, *own))


def _origins(analysis: Analysis, names: list[str], rules: DialectRules) -> tuple[Origin, ...]:
    keys = {rules.key(rules.spell(name.strip('" '), '"' in name)) for name in names}
    return tuple(
        origin._replace(kind=TRANSFORMATION) if origin.kind in DIRECT else origin
        for column in analysis.columns
        if column.name and rules.key(column.name) in keys
        for origin in column.origins
    )
