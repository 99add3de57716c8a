"""How a column is made, and why its trace ends where it does. `impact +NAME` and the page only print this."""

import logging
from functools import lru_cache

from sqlglot import exp

from dbt_oci_lineage.answers.graph.model import Ending, Expression, Graph, Making, Table
from dbt_oci_lineage.events.ids import NodeId
from dbt_oci_lineage.lineage.sql.analysis import AnalysisRequest, TableName
from dbt_oci_lineage.lineage.sql.steps import ColumnSteps, QuerySteps
from dbt_oci_lineage.lineage.sql.tokens import generator_of
from dbt_oci_lineage.warehouses.adapters import warehouse_for
from dbt_oci_lineage.warehouses.dialect import DialectRules

log = logging.getLogger(__name__)


class Makings:
    def __init__(self, graph: Graph, queries_kept: int = 64) -> None:
        self._graph = graph
        self._files = {id: node.file for project in graph.projects for id, node in project.nodes.items()}
        self._query = lru_cache(queries_kept)(self._analysed)  # the trees of a whole project would take much memory

    def of(self, table: Table, name: str) -> Making:
        place = next((place for place, column in enumerate(table.columns) if column.name == name), None)
        if place is None and table.has_schema:
            return Making(ending=Ending.NOT_KNOWN, why="its table no longer has this column")
        origins = table.origins(name)
        if not (table.parents or table.node_id.is_buildable) or table.kind == "seed":
            return Making(ending=None if origins else Ending.SOURCE)
        query = self._query(table.id)
        # A snapshot has columns that its query lacks, and an incremental model's may be in another order.
        steps = query.of(name, None if table.kind in ("snapshot", "incremental") else place) if query else None
        expressions = self._expressions(steps, table) if steps else ()
        if origins:
            return Making(expressions)
        if not steps or steps.reads_columns or not steps.steps:
            why = "no event gives its origin" if table.has_column_lineage else "the table has no column lineage"
            return Making(expressions, Ending.NOT_KNOWN, why)
        if steps.rows_of:
            labels = {_name(self._graph.tables[id], _rules(table)).key(_rules(table)): id for id in table.parents}
            ids = (labels.get(each.key(_rules(table))) for each in steps.rows_of)
            named = [
                self._graph.tables[id].label if id else each.name for id, each in zip(ids, steps.rows_of, strict=True)
            ]
            return Making(expressions, Ending.ROWS, f"the rows of {', '.join(named)}")
        return Making(expressions, Ending.CONSTANT if steps.is_constant else Ending.NO_COLUMN)

    def _analysed(self, id: str) -> QuerySteps | None:
        table = self._graph.tables[id]
        if not (table.definition and table.definition.sql):
            return None
        rules = _rules(table)
        own, parents = _name(table, rules), map(self._graph.tables.__getitem__, (id, *table.parents))
        known = tuple((_name(t, rules), tuple(c.name for c in t.columns)) for t in parents if t.has_schema)
        try:
            return QuerySteps(AnalysisRequest(table.definition.sql, rules, own.database, own.schema, known))
        except Exception:  # as in the analysis of a run, its text may quote the SQL
            log.warning("The SQL of %s could not be parsed, so its expressions are not shown.", table.label)
            return None

    def _expressions(self, steps: ColumnSteps, table: Table) -> tuple[Expression, ...]:
        generator = generator_of(_rules(table).dialect)
        return tuple(
            dict.fromkeys(
                Expression(
                    step.name, generator.generate(step.expression, copy=False), self._file(step.expression, table)
                )
                for step in steps.steps
            )
        )

    def _file(self, expression: exp.Expr, table: Table) -> str | None:
        # dbt puts an ephemeral model into its reader, as a CTE named after it.
        cte = expression.find_ancestor(exp.CTE)
        while cte:
            for unique_id in table.ephemeral_models:
                if cte.alias.lower().endswith(f"__cte__{NodeId.of(unique_id).label.lower()}"):
                    return self._files.get(unique_id)
            cte = cte.find_ancestor(exp.CTE)
        return table.file


def _rules(table: Table) -> DialectRules:
    return warehouse_for((table.definition and table.definition.adapter) or "").rules


def _name(table: Table, rules: DialectRules) -> TableName:
    return TableName.of_dataset(table.dataset_id.parts, rules)
