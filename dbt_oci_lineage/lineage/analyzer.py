"""What each model read, down to columns, from its compiled SQL."""

import logging
import re
from collections.abc import Mapping, Sequence
from functools import cached_property, partial

from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.dbt.model import CHANGES_SESSION, Invocation, Manifest, Node, NodeResult, Outcome
from dbt_oci_lineage.events.facts import JobType
from dbt_oci_lineage.events.ids import ResourceType
from dbt_oci_lineage.lineage.jobs import JobRun
from dbt_oci_lineage.lineage.naming import DatasetNamer, NamedTable
from dbt_oci_lineage.lineage.schemas import ColumnsOf
from dbt_oci_lineage.lineage.sql.analysis import (
    TRANSFORMATION,
    Analysis,
    AnalysisRequest,
    Origin,
    OutputColumn,
    Rename,
    TableName,
)
from dbt_oci_lineage.lineage.sql.pool import AnalysisPool
from dbt_oci_lineage.lineage.sql.rows import stronger
from dbt_oci_lineage.lineage.work_tables import WorkTables
from dbt_oci_lineage.warehouses.dialect import DialectRules

log = logging.getLogger(__name__)

_SIMPLE_TESTS = ("not_null", "unique", "accepted_values")  # whose SQL names only their parent
_RELATION_CALL = re.compile(r"\{\{\s*(this|(?:ref|source)\([^()]*\))\s*\}\}")


class Model(Struct, frozen=True):
    """A model, seed or snapshot that ran, or one table that a hook or an operation wrote."""

    node: Node
    result: NodeResult
    table: NamedTable
    inputs: tuple[NamedTable, ...]
    analysis: Analysis | None = None
    named: tuple[NamedTable, ...] = ()  # the analysis's tables
    unknown: tuple[NamedTable, ...] = ()  # of those, the ones that it was not told of
    other_batches: "tuple[Model, ...]" = ()  # of a microbatch model, where their SQL differs
    writes_elsewhere: bool = False  # its materialization wrote other tables, and not its own

    def keeps_rows(self, invocation: Invocation) -> bool:
        """Return whether its table may still hold rows that an earlier build wrote."""
        is_refreshed = self.node.config.get("full_refresh", invocation.full_refresh)
        is_incremental = self.node.materialized == "incremental" and not is_refreshed
        may_keep = is_incremental or self.node.kind is ResourceType.SNAPSHOT or self.result.materializing
        return bool(may_keep) and not self.result.made_table and invocation.command != "clone"


class ModelAnalyzer:
    def __init__(
        self,
        manifest: Manifest,
        namer: DatasetNamer,
        pool: AnalysisPool,
        invocation: Invocation,
        work_tables: WorkTables,
        definitions: Mapping[str, str],
    ) -> None:
        self._work_tables, self._definitions = work_tables, definitions
        self.namer, self._manifest, self._pool = namer, manifest, pool
        self._is_clone = invocation.command == "clone"

    def declared(self, result: NodeResult) -> Model:
        """Return the model with the inputs that dbt's graph gives it."""
        node = self._manifest.nodes[result.unique_id]
        code = result.code or node.code or ""
        inputs = [self.namer.read_by(code, parent) for parent in self._manifest.ancestors(node)]
        if self._is_clone:
            inputs = [self.namer.deferred(node)] if node.deferred else []
        return Model(node, result, self.namer.of(node), tuple(dict.fromkeys(inputs)))

    def analysed(self, models: Sequence[Model], columns_of: ColumnsOf) -> list[Model]:
        """Analyse each model's SQL against the columns that its inputs have so far."""
        read = (self._as_defined(model, columns_of) for model in self._read(models, columns_of))
        return [self._as_materialized(self._with_other_batches(model, columns_of), columns_of) for model in read]

    def _read(self, models: Sequence[Model], columns_of: ColumnsOf) -> list[Model]:
        requests = [self._request(model, columns_of) for model in models]
        analyses = iter(self._pool.analyse(list(filter(None, requests))))
        return [self._with(m, next(analyses)) if request else m for m, request in zip(models, requests, strict=True)]

    def tables_checked(self, run: JobRun) -> list[NamedTable]:
        """Return the table that the job is named after, then all others that its tests read."""
        node, namer = run.job.node, self.namer
        if run.job.kind is JobType.FRESHNESS:
            return [namer.of(node)]
        code = "\n".join(result.code or self._manifest.nodes[result.unique_id].code or "" for result in run.results)
        tests = [(self._manifest.nodes[result.unique_id], result) for result in run.results]
        # A unit test reads fixtures, not its model's parents.
        parents = [
            p for test, _ in tests if test.kind is not ResourceType.UNIT_TEST for p in self._manifest.ancestors(test)
        ]
        # dbt does not record that a simple test calls the project's own `ref`.
        tested = [namer.read_by(code, node, may_be_elsewhere=True)] if node.is_dataset else []
        declared = [*tested, *(namer.read_by(code, parent) for parent in parents if parent is not node)]
        requests = [
            self._asking(result.code or test.code or "", namer.of(test))
            for test, result in tests
            if test.kind is ResourceType.TEST and not (test.test_name in _SIMPLE_TESTS and "where" not in test.config)
        ]
        named = (namer.named(name) for analysis in self._pool.analyse(requests) for name in analysis.tables)
        return list(dict.fromkeys([*declared, *named]))

    def written(self, node: Node, result: NodeResult, columns_of: ColumnsOf) -> tuple[list[Model], Analysis]:
        """Return what the result's statements wrote, and the analysis of them all."""
        request = self._of_statements(node, result)
        (analysed,) = self._pool.analyse([request])
        names = (*analysed.tables, *(write.table for write in analysed.writes))
        told = _with_columns(request, {name: self.namer.named(name) for name in names}, columns_of)
        if told.known:
            (analysed,) = self._pool.analyse([told])
        models = []
        for write in analysed.writes:
            named = tuple(map(self.namer.named, write.analysis.tables))
            own = replace(result, code=";\n".join(result.statements[place].strip("; \n") for place in write.statements))
            models.append(
                Model(node, own, self.namer.named(write.table), tuple(dict.fromkeys(named)), write.analysis, named)
            )
        return sorted(models, key=lambda model: model.table.name), analysed

    def renames(self, run: JobRun) -> tuple[Rename, ...]:
        return self._pool.analyse([self._of_statements(run.job.node, run.results[0])])[0].renames

    def _of_statements(self, node: Node, result: NodeResult) -> AnalysisRequest:
        earlier, later = self._work_tables.around(result, of_hooks=True)
        return replace(
            self._asking("", self.namer.of(node)), statements=result.statements, earlier=earlier, later=later
        )

    def _as_defined(self, model: Model, columns_of: ColumnsOf) -> Model:
        """Return a materialized view with the warehouse's SQL for it, if that has other origins than the model's."""
        if not (sql := self._definitions.get(model.node.unique_id)):
            return model
        stored = Model(model.node, replace(model.result, code=sql), model.table, ())
        (stored,) = self._read(self._read([stored], columns_of), columns_of)  # the first reading finds its inputs
        if not stored.analysis or stored.analysis.error or _uses(stored) == _uses(model):
            return model
        log.warning(
            "The materialized view %s still has its earlier SQL, so its lineage does too. To apply the edit, run it "
            "with --full-refresh.",
            model.node.node_id.label,
        )
        return stored

    def _with_other_batches(self, model: Model, columns_of: ColumnsOf) -> Model:
        if not (model.result.other_batches and model.analysis):
            return model
        results = (replace(model.result, code=code, other_batches=()) for code in model.result.other_batches)
        batches = self.analysed([replace(model, result=result, other_batches=()) for result in results], columns_of)
        inputs = tuple(dict.fromkeys(table for each in (model, *batches) for table in each.inputs))
        return replace(model, inputs=inputs, other_batches=tuple(batches))

    def _as_materialized(self, model: Model, columns_of: ColumnsOf) -> Model:
        # The statements of a custom materialization outrank the model's text, if all of them can be read.
        if not (model.result.materializing and model.analysis) or self._preamble(model):
            return model
        result = replace(model.result, statements=model.result.materializing)
        written, of_all = self.written(model.node, result, columns_of)
        if of_all.unread:
            return model
        if not (own := next((each for each in written if each.table == model.table), None)):
            return replace(model, writes_elsewhere=bool(written))
        inputs = tuple(dict.fromkeys((*model.inputs, *own.inputs)))
        return replace(model, inputs=inputs, analysis=own.analysis, named=own.named, unknown=())

    def _request(self, model: Model, columns_of: ColumnsOf) -> AnalysisRequest | None:
        node = model.node
        sql = (model.result.code or node.code) if node.language == "sql" else None
        if self._is_clone:
            sql = f"select * from {node.deferred.rendered}" if node.deferred else None
        if not sql or model.result.outcome is not Outcome.COMPLETE:
            return None
        earlier, later = self._work_tables.around(model.result, of_hooks=False)
        request = replace(
            self._asking(sql, model.table), statements=self._preamble(model), earlier=earlier, later=later
        )
        return _with_columns(request, _names(model), columns_of)

    def _asking(self, sql: str, own: NamedTable) -> AnalysisRequest:
        namer = self.namer
        return AnalysisRequest(
            sql, namer.rules, namer.default_database or own.stored.database or self._database, namer.default_schema
        )

    @cached_property
    def _database(self) -> str:
        # DuckDB's profile need not name its database, but each model does.
        models = (node for node in self._manifest.nodes.values() if node.kind is ResourceType.MODEL)
        return next((self.namer.of(node).stored.database for node in models), "")

    def _preamble(self, model: Model) -> tuple[str, ...]:
        """Return what may have changed its session: as dbt sent it, or else as the project has it."""
        written, header = model.node.preamble, model.node.config.get("sql_header")
        pre_hooks = model.result.statements[: len(model.result.statements) - model.result.post_hooks]
        if any(map(CHANGES_SESSION.search, pre_hooks)):
            written = (*pre_hooks, *filter(None, [header]))
        return tuple(_RELATION_CALL.sub(partial(self._rendered, model.node), sql) for sql in written)

    def _rendered(self, node: Node, call: re.Match[str]) -> str:
        names = "." + ".".join(re.findall(r"""['"]([^'"]+)['"]""", call[0]))
        parents = (parent for parent in self._manifest.ancestors(node) if parent.unique_id.endswith(names))
        named = node if call[1] == "this" else next(parents, None)
        return (named and named.relation.rendered) or call[0]

    def _with(self, model: Model, analysis: Analysis) -> Model:
        rules = self.namer.rules
        if model.node.kind is ResourceType.SNAPSHOT and not self._is_clone:
            analysis = self._with_snapshot_columns(analysis, model)
        told = {name.key(rules): table for name, table in _names(model).items()}
        view = model.table if model.node.materialized == "view" else None
        named = tuple(
            self.namer.beside(name, view) or told.get(name.key(rules)) or self.namer.named(name)
            for name in analysis.tables
        )
        unknown = tuple(
            table for name, table in zip(analysis.tables, named, strict=True) if told.get(name.key(rules)) != table
        )
        inputs = tuple(dict.fromkeys([*model.inputs, *named]))
        return Model(model.node, model.result, model.table, inputs, analysis, named, unknown)

    def _with_snapshot_columns(self, analysis: Analysis, model: Model) -> Analysis:
        """Add the columns that dbt adds to a snapshot's query."""
        if analysis.error:
            return analysis
        config, rules = model.node.config, self.namer.rules
        unique_key = config.get("unique_key") or []
        updated_at = self._origins_of([config.get("updated_at")], analysis)
        keys = self._origins_of(unique_key if isinstance(unique_key, list) else [unique_key], analysis)
        added = {
            "dbt_scd_id": tuple(replace(origin, is_masked=True) for origin in keys + updated_at),
            "dbt_updated_at": updated_at,
            "dbt_valid_from": updated_at,
            "dbt_valid_to": updated_at,
        }
        own = [
            OutputColumn(name, added.get(meaning, ())) for meaning, name in snapshot_columns(model.node, rules).items()
        ]
        return replace(analysis, columns=(*analysis.columns, *own))

    def _origins_of(self, expressions: Sequence[object], query: Analysis) -> tuple[Origin, ...]:
        """Find the origins of SQL in a config, which dbt selects from the node's query."""
        if not (given := [str(each) for each in expressions if each]):
            return ()
        rules = self.namer.rules
        by_name = {column.name: column for column in query.columns if column.name}
        rows = TableName("", "", rules.spell("dbt_rows", is_quoted=False))
        request = AnalysisRequest(
            f"select {', '.join(given)}\nfrom {rows.name}", rules, known=((rows, tuple(by_name)),)
        )
        (read,) = self._pool.analyse([request])
        uses = [use for column in read.columns for use in column.origins if use.table == 0 and use.column in by_name]
        return tuple(
            replace(
                origin,
                kind=stronger(stronger(TRANSFORMATION, use.kind), origin.kind),
                is_masked=use.is_masked or origin.is_masked,
            )
            for use in uses
            for origin in by_name[use.column].origins
        )


def _names(model: Model) -> dict[TableName, NamedTable]:
    """Return its inputs, by their own names and by those that its SQL has for them."""
    in_sql = zip(model.analysis.tables, model.named, strict=True) if model.analysis else ()
    return {table.stored: table for table in model.inputs} | dict(in_sql)


def _uses(model: Model) -> tuple[object, ...]:
    """Return the tables and columns that the model reads: for its rows, and for each of its columns."""
    analysis = model.analysis or Analysis()
    lists = (analysis.influences, *(column.origins for column in analysis.columns))
    return set(model.named), *({(model.named[o.table], o.column) for o in origins} for origins in lists)


def _with_columns(
    request: AnalysisRequest, tables: Mapping[TableName, NamedTable], columns_of: ColumnsOf
) -> AnalysisRequest:
    known = [(name, tuple(c.name for c in columns)) for name, table in tables.items() if (columns := columns_of(table))]
    indirect = {name: table for name, table in tables.items() if name[:3] != table.stored[:3]}
    views = [(name, table.view_columns) for name, table in indirect.items() if table.view_columns]
    return replace(request, known=tuple(known), views=tuple(views))


def snapshot_columns(node: Node, rules: DialectRules) -> dict[str, str]:
    """Name the columns that dbt adds to a snapshot, by their default names."""
    defaults = ["dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to"]
    if node.config.get("hard_deletes") == "new_record":
        defaults.append("dbt_is_deleted")
    names = node.config.get("snapshot_meta_column_names") or {}
    return {default: rules.spell(names.get(default) or default, is_quoted=False) for default in defaults}
