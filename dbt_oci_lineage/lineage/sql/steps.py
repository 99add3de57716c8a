"""The expressions that make each column of a query. The analysis that finds its origins notes them on its way."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlglot import exp

from dbt_oci_lineage.lineage.sql.analysis import AnalysisRequest, TableName
from dbt_oci_lineage.lineage.sql.parsing import parse
from dbt_oci_lineage.lineage.sql.rows import ITS_ROWS, STEP, Origins
from dbt_oci_lineage.lineage.sql.scope import NotedStep, is_keyword
from dbt_oci_lineage.lineage.sql.session import Session
from dbt_oci_lineage.lineage.sql.tokens import split


class ColumnSteps(NamedTuple):
    steps: list[NotedStep]  # from the last to the first
    rows_of: list[TableName]  # whose rows it counts or numbers
    reads_columns: bool  # of a table, or one that could not be told

    @property
    def is_constant(self) -> bool:
        nodes = (node for step in self.steps for node in step.expression.walk())
        return bool(self.steps) and not (self.rows_of or self.reads_columns or any(map(_may_vary, nodes)))


class QuerySteps:
    def __init__(self, request: AnalysisRequest) -> None:
        """Analyse the last statement, or raise UnreadableError."""
        session = Session(request)
        self._steps: dict[str, NotedStep] = {}
        self._depths: dict[str, int] = {}
        session.reader.root.steps = self._steps
        *earlier, last = split(request.sql, request.rules.dialect)
        for statement in earlier:
            session.run(statement, 0)
        self._rows = session.reader.read(parse(last, request.rules), session.reader.root)
        self._rules, self._tables = request.rules, session.tables.names
        for key, step in self._steps.items():  # each was noted after those that it reads
            self._depths[key] = 1 + max((self._depths.get(each, 0) for each in _keys(step.origins)), default=0)
        self._places: Mapping[str, int] = {key: place for place, key in enumerate(self._steps)}

    def of(self, name: str, place: int | None) -> ColumnSteps | None:
        """Return None if the query has no such column. `place` finds one that the warehouse has named."""
        rows, key = self._rows, self._rules.key(name)
        field = rows.by_key.get(key) or next(
            (f for f in rows.by_key.values() if (f.name or "").lower() == name.lower()), None
        )
        is_placed = place is not None and place < len(rows.items) and not rows.unlisted
        if not (found := field or (rows.items[place or 0] if is_placed else rows.find(name, key))):
            return None
        keys = sorted(_keys(found.origins), key=lambda each: (-self._depths[each], self._places[each]))
        real = [origin for origin in found.origins if origin.table != STEP]
        counted = sorted({self._tables[origin.table] for origin in real if origin.column == ITS_ROWS})
        return ColumnSteps([self._steps[each] for each in keys], counted, any(o.column != ITS_ROWS for o in real))


def _keys(origins: Origins) -> set[str]:
    return {origin.column for origin in origins if origin.table == STEP}


def _may_vary(node: exp.Expr) -> bool:
    if isinstance(node, exp.Column):
        return is_keyword(node.name) or node.name.lower() in ("nextval", "currval")
    return isinstance(node, exp.Func | exp.Pseudocolumn) and not isinstance(node, exp.Cast)
