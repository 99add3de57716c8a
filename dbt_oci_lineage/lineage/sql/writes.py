"""What one statement puts in each table: an INSERT, MERGE, UPDATE or CREATE ... AS, or a rename, swap or exchange."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from msgspec.structs import replace
from sqlglot import exp

from dbt_oci_lineage.lineage.sql.analysis import CONDITIONAL, IDENTITY, Subtype
from dbt_oci_lineage.lineage.sql.operands import has_aggregate
from dbt_oci_lineage.lineage.sql.reader import QueryReader, filter_by
from dbt_oci_lineage.lineage.sql.rows import UNKNOWN, Field, Rows, through
from dbt_oci_lineage.lineage.sql.scope import Scope
from dbt_oci_lineage.lineage.sql.select_list import select
from dbt_oci_lineage.lineage.sql.tables import Tables
from dbt_oci_lineage.lineage.sql.tokens import NAME, TokenizedStatement

_ALTER = rf"alter (?:materialized )?(?:table|view) (?:if exists )?(?P<table>{NAME})"
_ALTER_RENAME = re.compile(rf"{_ALTER}rename to (?P<other>{NAME})$")
_RENAME = re.compile(rf"(?:^rename (?:table )?|, )(?P<table>{NAME})to (?P<other>{NAME})")
_SWAP = re.compile(rf"{_ALTER}swap with (?P<other>{NAME})$")
_EXCHANGE = re.compile(rf"{_ALTER}exchange (?:sub)?partition .*?with table (?P<other>{NAME})")
_SPARE = "swap in progress"


class WrittenRows(NamedTuple):
    table: exp.Table
    rows: Rows  # with the table's names for the columns
    is_new: bool = False
    is_temporary: bool = False  # the statement says so


class WriteReader:
    def __init__(self, tables: Tables, reader: QueryReader) -> None:
        self._tables, self._reader = tables, reader

    def read(self, statement: exp.Expr) -> Iterator[WrittenRows]:
        for cte in statement.args["with_"].expressions if statement.args.get("with_") else ():
            if isinstance(cte.this, exp.Insert | exp.Update | exp.Merge):
                raise NotImplementedError
        if isinstance(statement, exp.Query):
            if into := next((each for each in statement.find_all(exp.Into) if each.this), None):
                rows = self._reader.read(statement, self._reader.root)
                yield WrittenRows(into.this, rows, is_new=True, is_temporary=bool(into.args.get("temporary")))
            return
        scope = self._reader.scope_of(statement, self._reader.root)
        if isinstance(statement, exp.Create | exp.Cache):
            yield self._create(statement, scope)
        elif isinstance(statement, exp.Insert):
            yield self._insert(statement, scope)
        elif isinstance(statement, exp.MultitableInserts):
            yield from self._insert_all(statement, scope)
        elif isinstance(statement, exp.Merge):
            yield self._merge(statement, scope)
        elif isinstance(statement, exp.Update):
            yield self._update(statement, scope)
        else:
            raise NotImplementedError

    def _create(self, create: exp.Expr, scope: Scope) -> WrittenRows:
        table, listed = _target(create.this)
        names = [scope.name(column) for column in listed if isinstance(column, exp.Identifier | exp.ColumnDef)]
        if clone := create.args.get("clone"):
            rows = self._tables.read(clone.this)
        elif create.expression:
            rows = self._reader.read(create.expression, scope).renamed(names)
            if _is_empty_copy(create):
                self._tables.take_read()
                rows = Rows(tuple(Field(i.name, i.key) if isinstance(i, Field) else UNKNOWN for i in rows.items))
        elif like := create.find(exp.LikeProperty):
            rows = Rows(tuple(Field(*name) for name in self._columns(like.this)) or (UNKNOWN,))
        else:
            rows = Rows(tuple(Field(*name) for name in names))
        is_temporary = isinstance(create, exp.Cache) or create.find(exp.TemporaryProperty, exp.VolatileProperty)
        return WrittenRows(table, rows, is_new=True, is_temporary=bool(is_temporary))

    def _insert(self, insert: exp.Insert, scope: Scope) -> WrittenRows:
        table, listed = _target(insert.this)
        source = insert.expression or insert.args.get("source")
        rows = self._reader.read(source, scope) if source else Rows()
        if not insert.args.get("by_name"):
            rows = self._placed(rows, table, listed, scope)
        if (conflict := insert.args.get("conflict")) and conflict.expressions:
            self._add_target(table, scope)
            scope.sources[scope.key(exp.to_identifier("excluded")),] = rows
            rows = rows.union_by_name(_assigned(conflict.expressions, scope))
        return WrittenRows(table, rows)

    def _insert_all(self, statement: exp.MultitableInserts, scope: Scope) -> Iterator[WrittenRows]:
        source = self._reader.read(statement.args["source"], scope)
        scope.visible = source
        own = earlier = source.influences
        for branch in statement.expressions:
            if branch.expression:  # an INTO with no WHEN of its own is under the last one
                own = source.influences | scope.trace(branch.expression, Subtype.FILTER)
                earlier |= own
            table, listed = _target(branch.this.this)
            values = branch.this.expression
            rows = Rows(select(values.expressions[0].expressions, scope)) if values else source
            own = earlier if branch.args.get("else_") or statement.args["kind"].upper() == "FIRST" else own
            yield WrittenRows(table, self._placed(Rows(rows.items, own), table, listed, scope))

    def _merge(self, merge: exp.Merge, scope: Scope) -> WrittenRows:
        table, _ = _target(merge.this)
        self._reader.sources.add(merge.args["using"], scope)
        source = scope.visible
        inserting = replace(scope, sources=dict(scope.sources))  # a new row has no values in the target to read
        self._add_target(table, scope)
        scope.influence(Subtype.JOIN, [merge.args.get("on")])
        for name in merge.args.get("using_cond") or ():
            scope.influences |= through(Subtype.JOIN, (source.find(*scope.name(name)) or UNKNOWN).origins)
        each = [Rows()]
        for when in merge.args["whens"].expressions:
            action = when.args["then"]
            seen = inserting if isinstance(action, exp.Insert) else scope
            seen.influence(Subtype.FILTER, [when.args.get("condition"), action.args.get("where")])
            if isinstance(action, exp.Insert) and action.expression:
                values = Rows(select(action.expression.expressions, seen))
                each.append(self._placed(values, table, action.this.expressions if action.this else [], seen))
            elif isinstance(action, exp.Update) and action.find(exp.EQ):
                each.append(_assigned(action.expressions, seen))
            elif isinstance(action, exp.Insert | exp.Update):  # the whole row
                each.append(self._whole_row(source, table, action, scope))
        rows = reduce(Rows.union_by_name, each)
        return WrittenRows(table, Rows(rows.items, frozenset(scope.influences | inserting.influences)))

    def _whole_row(self, source: Rows, table: exp.Table, action: exp.Expr, scope: Scope) -> Rows:
        # `*` is by name on Spark, and DuckDB can say BY NAME. Otherwise it is by place.
        is_by_name = action.find(exp.Alias) or scope.rules.dialect in ("spark", "databricks")
        return source if is_by_name else self._placed(source, table, [], scope)

    def _update(self, update: exp.Update, scope: Scope) -> WrittenRows:
        table, _ = _target(update.this)
        if from_ := update.args.get("from_"):
            self._reader.sources.add(from_.this, scope)
        # On SQL Server, the target may be the alias of a table in FROM.
        aliased = (t for t in (from_.find_all(exp.Table) if from_ else ()) if t.alias.lower() == table.name.lower())
        if not table.db and not table.alias and (real := next(aliased, None)):
            table = real
        else:
            self._add_target(table, scope)
        self._reader.sources.add_joins(update.this, scope)
        filter_by(update.args.get("where"), scope)
        return WrittenRows(table, Rows(_assigned(update.expressions, scope).items, frozenset(scope.influences)))

    def _add_target(self, table: exp.Table, scope: Scope) -> None:
        # Its columns can be named, but that alone does not make it an input.
        rows = self._tables.contents(table).rows
        self._reader.sources.name(table, rows, scope)
        scope.visible = Rows(scope.visible.items + rows.items)

    def _placed(self, rows: Rows, table: exp.Table, listed: Sequence[exp.Expr], scope: Scope) -> Rows:
        """Give the rows the names of the columns that they go into, by place."""
        partition = table.args.get("partition")
        fixed = {scope.key(part.this) for part in (partition.expressions if partition else ()) if part.expression}
        names = list(map(scope.name, listed)) or [name for name in self._columns(table) if name[1] not in fixed]
        if not names:
            return Rows((UNKNOWN,) if rows.origins else (), rows.influences)
        names = names if rows.unlisted else names[: len(rows.items)]
        return Rows(rows.renamed(names).items[: len(names)], rows.influences)

    def _columns(self, table: exp.Table) -> list[tuple[str, str]]:
        rows = self._tables.contents(table).rows
        names = [(f.name, f.key) for f in rows.items if isinstance(f, Field) and f.name and f.key]
        return names if len(names) == len(rows.items) else []


def _is_empty_copy(create: exp.Expr) -> bool:
    """Return whether it takes only its query's columns, by `where 1 = 0`, `limit 0` or `with no data`."""
    query = create.expression.unnest()
    where, limit, data = query.args.get("where"), query.args.get("limit"), create.find(exp.WithDataProperty)
    conditions = where.this.flatten() if where and isinstance(where.this, exp.And) else [where and where.this.unnest()]
    is_one_total = isinstance(query, exp.Select) and any(map(has_aggregate, query.expressions))
    has_no_rows = (limit and limit.text("expression") == "0") or (data and data.args.get("no"))
    return bool(has_no_rows) or (any(map(_is_false, conditions)) and not is_one_total)


def _is_false(condition: exp.Expr | None) -> bool:
    if isinstance(condition, exp.EQ) and condition.left.is_int and condition.right.is_int:
        return condition.left.name != condition.right.name
    return isinstance(condition, exp.Boolean) and not condition.this


def _target(target: exp.Expr) -> tuple[exp.Table, list[exp.Expr]]:
    """Return the table, and the columns that are listed after it."""
    table = target.this if isinstance(target, exp.Schema) else target
    if not isinstance(table, exp.Table) or not isinstance(table.this, exp.Identifier | exp.Dot):
        raise NotImplementedError  # an inline view, a folder or a variable
    if isinstance(target, exp.Schema):
        return table, target.expressions
    alias = table.args.get("alias")
    return table, alias.columns if alias else []


def _assigned(assignments: Iterable[exp.Expr], scope: Scope) -> Rows:
    fields: list[Field] = []
    for assignment in assignments:
        target, value = assignment.this, assignment.expression
        names = list(map(scope.name, target.expressions if isinstance(target, exp.Tuple) else [target.unnest()]))
        if isinstance(target, exp.Tuple) and isinstance(value, exp.Query):
            rows = scope.read_subquery(value, scope)
            rows = rows.through(IDENTITY, through(CONDITIONAL, rows.influences))
        elif value.name.lower() == "default" and not value.args.get("table"):
            rows = Rows((Field(),))
        else:
            rows = Rows(select(value.expressions if isinstance(value, exp.Tuple) else [value], scope))
        fields += [item for item in rows.renamed(names).items if isinstance(item, Field)]
    return Rows(tuple(fields))


def renames(statement: TokenizedStatement) -> list[tuple[exp.Table, exp.Table]]:
    """Return each old name with its new one, in order, for a rename or a swap."""
    if match := _ALTER_RENAME.match(statement.outline):
        old, new = _tables(statement, match)
        for part in ("db", "catalog"):  # it stays in its schema
            new.set(part, new.args.get(part) or (old.args.get(part) and old.args[part].copy()))
        return [(old, new)]
    if match := _SWAP.match(statement.outline):
        one, other = _tables(statement, match)
        spare = exp.table_(_SPARE, quoted=True)
        return [(one, spare), (other, one), (spare, other)]
    if statement.outline.startswith("rename "):
        return [_tables(statement, match) for match in _RENAME.finditer(statement.outline)]
    return []


def exchange_as_insert(statement: TokenizedStatement) -> exp.Insert | None:
    # EXCHANGE PARTITION has the lineage of an INSERT of all the other table's columns.
    if not (match := _EXCHANGE.match(statement.outline)):
        return None
    partitioned, other = _tables(statement, match)
    return exp.Insert(this=partitioned, expression=exp.select("*").from_(other))


def _tables(statement: TokenizedStatement, match: re.Match[str]) -> tuple[exp.Table, exp.Table]:
    return statement.table(statement.span(match, "table")), statement.table(statement.span(match, "other"))
