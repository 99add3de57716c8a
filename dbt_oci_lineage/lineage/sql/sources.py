"""What a FROM clause brings into scope: tables, files, CTEs, subqueries, table functions and pivots, joined."""

import re
from itertools import cycle

from sqlglot import exp

from dbt_oci_lineage.lineage.sql import operands
from dbt_oci_lineage.lineage.sql.analysis import Origin, Subtype
from dbt_oci_lineage.lineage.sql.parsing import written_name
from dbt_oci_lineage.lineage.sql.pivots import matched, pivoted
from dbt_oci_lineage.lineage.sql.rows import ITS_ROWS, UNKNOWN, Field, Item, Rows, Unlisted, through
from dbt_oci_lineage.lineage.sql.scope import Scope
from dbt_oci_lineage.lineage.sql.tables import Tables
from dbt_oci_lineage.warehouses.dialect import NAMED_BY_ALIAS, TABLE_FUNCTIONS

_FILE_READER = re.compile(r"READ_(CSV|PARQUET|(ND)?JSON|XLSX)(_AUTO)?|(PARQUET|DELTA|ICEBERG)_SCAN")
_WRAPPERS = (exp.Table, exp.Lateral, exp.TableFromRows, exp.Subquery)


class Sources:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def add(self, source: exp.Expr, scope: Scope, join: exp.Join | None = None) -> None:
        rows = self.read(source, scope)
        scope.influences |= rows.influences
        scope.distinct_by |= rows.distinct_by
        left = scope.visible
        scope.visible = _joined(left, rows, join, scope) if join else Rows(left.items + rows.items)
        if join:
            scope.influence(Subtype.JOIN, [join.args.get("on"), join.args.get("match_condition")])
            if join.kind in ("SEMI", "ANTI"):
                scope.visible = left
        self.add_joins(source, scope)

    def add_joins(self, owner: exp.Expr, scope: Scope) -> None:
        for join in owner.args.get("joins") or ():
            self.add(join.this, scope, join)
        for lateral in owner.args.get("laterals") or ():
            self.add(lateral, scope)

    def read(self, source: exp.Expr, scope: Scope) -> Rows:
        """Read the source, and make it known to the scope by its name."""
        if isinstance(source, exp.Final | exp.Stream):
            return self.read(source.this, scope)
        rows = self._rows_of(source, source.args.get("alias"), scope)
        self.name(source, rows, scope)
        for pivot in source.args.get("pivots") or ():
            rows = pivoted(rows, pivot, scope)
            if pivot.alias and (names := pivot.args["alias"].columns):
                rows = rows.renamed(list(map(scope.name, names)))
            self.name(pivot if pivot.alias else source, rows, scope)
        return rows

    def name(self, source: exp.Expr, rows: Rows, scope: Scope) -> None:
        if source.alias:
            scope.sources[scope.key(source.args["alias"].this),] = rows
        elif isinstance(source, exp.Table) and _is_named(source):
            keys = tuple(map(scope.key, source.parts))
            if link := next((place + 1 for place, key in enumerate(keys) if "@" in key), None):
                keys = tuple(filter(None, (*keys[: link - 1], keys[link - 1].partition("@")[0])))
            scope.sources |= {keys[start:]: rows for start in range(len(keys))}

    def _rows_of(self, source: exp.Expr, alias: exp.TableAlias | None, scope: Scope) -> Rows:
        body = (source.this if isinstance(source, _WRAPPERS) else None) or source
        if isinstance(source, exp.Subquery) and isinstance(body, exp.Table | exp.Subquery | exp.Values):
            inner = scope.nested()  # a join in brackets
            self.add(body, inner)
            scope.sources |= inner.sources
            rows = Rows(inner.visible.items, frozenset(inner.influences))
        elif isinstance(source, exp.MatchRecognize):  # older versions of sqlglot make it a clause of the SELECT
            rows = matched(self.read(source.this, scope.nested()), source, scope)
        elif isinstance(body, exp.Query | exp.Pivot):
            rows = scope.read_subquery(body, scope if isinstance(source, exp.Lateral) else scope.beside())
        elif isinstance(source, exp.Table) and _is_named(source):
            rows = self._named_table(source, scope)
        elif isinstance(body, exp.DynamicIdentifier | exp.Literal):  # `identifier('t')` and `table('t')`
            text = body if isinstance(body, exp.Literal) else body.this
            rows = Rows((UNKNOWN,))
            if isinstance(text, exp.Literal):
                rows = self._named_table(exp.to_table(text.name, scope.rules.dialect), scope)
        elif _FILE_READER.fullmatch(operands.function_name(body)):
            rows = self._files(body)
        elif isinstance(source, exp.Table) and (relation := self._tables.called(source)):
            scope.influence(Subtype.FILTER, body.expressions)
            rows = self._tables.read(relation)
        else:
            return function_rows(body, alias, scope)
        return rows.renamed(list(map(scope.name, alias.columns))) if alias and alias.columns else rows

    def _named_table(self, table: exp.Table, scope: Scope) -> Rows:
        if len(table.parts) == 1 and (key := scope.key(table.this)) in scope.ctes:
            return scope.ctes[key]
        if scope.rules.reads_arrays_in_from and len(table.parts) > 1 and scope.source(table.parts[:1]) is not None:
            array = scope.column(exp.Column(table=table.parts[0].copy(), this=table.parts[1].copy()))
            items = Unlisted(origins=through(Subtype.TRANSFORMATION, array.origins))
            return Rows((items,), through(Subtype.JOIN, array.origins))
        rows = self._tables.read(table)
        if scope.steps is not None:
            its_rows = {Origin(place, ITS_ROWS) for place in self._tables.contents(table).tables}
            rows = Rows(rows.items, rows.influences | its_rows)
        return rows

    def _files(self, reader: exp.Expr) -> Rows:
        first = next(reader.iter_expressions(), None)
        given = first.expressions if isinstance(first, exp.Array) else [first]
        paths = [path.name for path in given if path and path.is_string]
        each = [self._tables.read_file(path) for path in paths]
        return Rows(tuple(item for rows in each for item in rows.items) or (UNKNOWN,))


def _is_named(table: exp.Table) -> bool:
    return isinstance(table.this, exp.Identifier | exp.Dot) and not table.this.find(exp.Func)


def _joined(left: Rows, right: Rows, join: exp.Join, scope: Scope) -> Rows:
    names = [scope.name(name) for name in join.args.get("using") or ()]
    if join.method == "NATURAL":
        names = [
            (f.name, f.key) for f in left.items if isinstance(f, Field) and f.name and f.key and f.key in right.by_key
        ]
    shared: dict[str | None, Field] = {}
    for name, key in names:
        mine, theirs = (rows.find(name, key) or UNKNOWN.field(name, key) for rows in (left, right))
        scope.influences |= through(Subtype.JOIN, mine.origins | theirs.origins)
        shared[key] = {"RIGHT": theirs, "FULL": mine.merged(theirs)}.get(join.side, mine)
    if not scope.rules.using_comes_first:
        in_place = [shared.get(item.key, item) if isinstance(item, Field) else item for item in left.items]
        return Rows((*in_place, *(f for key, f in shared.items() if key not in left.by_key), *right.without(shared)))
    return Rows((*shared.values(), *left.without(shared), *right.without(shared)))


def _fixed_columns(function: exp.Expr, alias: exp.Expr | None, scope: Scope) -> list[exp.Expr]:
    name = (written_name(function) or "").lower() if isinstance(function, exp.Func) else ""
    if not name and isinstance(function, exp.GenerateSeries):
        name = "generate_series"
    columns = TABLE_FUNCTIONS.get((scope.rules.dialect or "", name), "")
    return [alias or exp.to_identifier(name) if c == NAMED_BY_ALIAS else exp.to_identifier(c) for c in columns.split()]


def function_rows(function: exp.Expr, alias: exp.TableAlias | None, scope: Scope) -> Rows:
    names = alias.columns if alias else []
    if isinstance(function, exp.Values):
        rows = [row.expressions if isinstance(row, exp.Tuple) else [row] for row in function.expressions]
        each = [scope.trace_all(column) for column in zip(*rows, strict=False)]
        return Rows(tuple(Field(origins=origins) for origins in each)).renamed(list(map(scope.name, names)))
    is_unnest = isinstance(function, exp.Unnest)
    arguments = function.expressions if is_unnest else function.args.get("rows_from") or [function]
    names = [*names, *_fixed_columns(function, alias and alias.this, scope)[len(names) :]]
    origins = scope.trace_all(arguments)
    names = names or [d.this for d in function.find_all(exp.JSONColumnDef, exp.ColumnDef, bfs=False) if d.this]
    each = [scope.trace_all([argument]) for argument in arguments] if len(arguments) == len(names) else [origins]
    fields = (Field(*scope.name(name), own) for name, own in zip(names, cycle(each)))
    items: list[Item] = [scope.with_step(field, function) for field in fields]
    if not names or (is_unnest and scope.rules.unnest_spreads_structs):
        is_collection = operands.function_name(function) in ("TABLE", "XML_TABLE")  # of Oracle's
        items.append(Unlisted(origins=origins, claims=frozenset(["COLUMN_VALUE"] if is_collection else [])))
    if isinstance(offset := function.args.get("offset"), exp.Identifier):
        items.append(Field(*scope.name(offset), origins))
    return Rows(tuple(items), through(Subtype.JOIN, origins))  # they decide how many rows there are
