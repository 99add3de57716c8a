"""One pass over a statement's syntax tree, from its tables to its output.

Names are resolved on the way. sqlglot's `qualify` is not used, because it lacks lateral aliases and indirect lineage.
"""

from collections.abc import Iterator

from msgspec.structs import replace
from sqlglot import exp

from dbt_oci_lineage.lineage.sql import structs
from dbt_oci_lineage.lineage.sql.analysis import Subtype
from dbt_oci_lineage.lineage.sql.operands import has_aggregate
from dbt_oci_lineage.lineage.sql.parsing import columns_named
from dbt_oci_lineage.lineage.sql.pivots import matched, modelled, pivoted
from dbt_oci_lineage.lineage.sql.rows import LOST, Origins, Rows, lost, through
from dbt_oci_lineage.lineage.sql.scope import Scope
from dbt_oci_lineage.lineage.sql.select_list import select
from dbt_oci_lineage.lineage.sql.sources import Sources
from dbt_oci_lineage.lineage.sql.tables import Tables


class QueryReader:
    def __init__(self, tables: Tables) -> None:
        self.sources, self._tables = Sources(tables), tables
        self.root = Scope(tables.rules, self.read, structs.member)

    def read(self, query: exp.Expr, outer: Scope) -> Rows:
        scope = self.scope_of(query, outer)
        if isinstance(query, exp.Select):
            rows = self._select(query, scope)
        elif isinstance(query, exp.SetOperation):
            rows = self._set_operation(query, scope)
        elif isinstance(query, exp.Subquery):
            rows = self.read(query.this, scope)
        elif isinstance(query, exp.Pivot):
            rows = pivoted(self.sources.read(query.this, scope), query, scope)
        else:
            rows = self.sources.read(query, scope)
        if order := query.args.get("order"):
            scope.visible = Rows((*Rows(rows.without([None])).by_key.values(), *scope.visible.items))
            scope.influences |= _keys(Subtype.SORT, [key.this for key in order.expressions], rows, scope)
        return replace(rows, influences=rows.influences | scope.influences)

    def not_followed(self, statement: exp.Expr) -> Origins:
        """Return the known columns that the statement names, at places which reading it has not come to."""
        followed = self.root.followed
        if not (left := {name for start, name in columns_named(statement).items() if start not in followed}):
            return frozenset()
        known = {name.lower() for name in (*followed.values(), *self._tables.known_columns())}
        return frozenset(origin for name in left if name.lower() in known for origin in lost(name))

    def scope_of(self, statement: exp.Expr, outer: Scope) -> Scope:
        """Return a scope that has the statement's CTEs."""
        scope = outer.nested()
        for cte in statement.args["with_"].expressions if statement.args.get("with_") else ():
            self._define(cte, scope)
        return scope

    def _define(self, cte: exp.CTE, scope: Scope) -> None:
        key = scope.key(cte.args["alias"].this)
        names = list(map(scope.name, cte.args["alias"].columns))

        def read(query: exp.Expr) -> Rows:
            return self.read(query, scope).renamed(names) if names else self.read(query, scope)

        def mentions_itself(query: exp.Expr) -> bool:
            return any(not table.db and table.name.lower() == key.lower() for table in query.find_all(exp.Table))

        anchor = body = cte.this.unnest()
        while isinstance(anchor, exp.SetOperation):
            anchor = anchor.this
        may_recurse = (cte.parent and cte.parent.args.get("recursive")) or not scope.rules.needs_recursive
        is_new_union = anchor is not body and key not in scope.ctes
        is_recursive = may_recurse and is_new_union and mentions_itself(body) and not mentions_itself(anchor)
        if not is_recursive:
            scope.ctes[key] = read(cte.this)
            return
        scope.ctes[key] = read(anchor)
        while (rows := read(body)) != scope.ctes[key]:  # each turn only adds origins, so this ends
            scope.ctes[key] = rows

    def _set_operation(self, operation: exp.SetOperation, scope: Scope) -> Rows:
        steps = [operation]
        while isinstance(first := steps[-1].this, exp.SetOperation) and not first.args.get("with_"):
            steps.append(first)
        rows = self.read(first, scope)
        for step in reversed(steps):
            other = self.read(step.expression, scope)
            if isinstance(step, exp.Except):
                filters = other.influences | through(Subtype.FILTER, other.origins)
                rows = replace(rows, influences=rows.influences | filters)
            else:
                distinct_by = rows.distinct_by | other.distinct_by
                rows = rows.union_by_name(other) if step.args.get("by_name") else rows.union(other)
                rows = replace(rows, distinct_by=distinct_by)
            if step.args.get("distinct") or not isinstance(step, exp.Union):  # it compares whole rows
                rows = replace(rows, distinct_by=_traced(rows))
        return rows

    def _select(self, query: exp.Select, scope: Scope) -> Rows:
        clauses = query.args
        scope.has_hierarchy = bool(clauses.get("connect"))
        scope.windows = {window.name.lower(): window for window in clauses.get("windows") or ()}
        if clauses.get("from_"):
            self.sources.add(clauses["from_"].this, scope)
        self.sources.add_joins(query, scope)
        if match := clauses.get("match"):
            scope.visible = matched(scope.visible, match, scope)
            scope.influences |= scope.visible.influences
            self.sources.name(match, scope.visible, scope)
        model = modelled(clauses.get("qualify"), scope)
        rows = Rows(select(query.expressions, replace(scope, visible=model, sources={}) if model else scope))
        has_old_joins = any(not (j.args.get("on") or j.args.get("using")) for j in clauses.get("joins") or ())
        filter_by(clauses.get("where"), scope, has_old_joins=has_old_joins)
        if connect := clauses.get("connect"):
            scope.influence(Subtype.FILTER, [connect.args.get("start")])
            scope.influence(Subtype.JOIN, [connect.args.get("connect")])
        may_total = clauses.get("group") or scope.distinct_by
        totals = [expression for expression in query.expressions if may_total and has_aggregate(expression)]
        if group := clauses.get("group"):
            aliases = (scope.key(total.args["alias"]) for total in totals if isinstance(total, exp.Alias))
            scope.aliases = Rows(rows.without(aliases)).by_key
            scope.influences |= _keys(Subtype.GROUP_BY, list(group.iter_expressions()), rows, scope)
            if group.args.get("all"):
                scope.influence(Subtype.GROUP_BY, [e for e in query.expressions if not has_aggregate(e)])
        scope.aliases |= rows.by_key
        distinct_on = clauses["distinct"].args.get("on") if clauses.get("distinct") else None
        qualify = None if model else clauses.get("qualify")
        scope.influence(Subtype.FILTER, [clauses.get("having"), qualify, clauses.get("prewhere"), distinct_on])
        scope.influence(Subtype.SORT, [clauses.get("sort"), clauses.get("cluster"), clauses.get("distribute")])
        scope.influence(Subtype.FILTER, [clauses.get("limit"), clauses.get("offset")])
        scope.visible = model or scope.visible
        if totals:
            scope.influences |= through(Subtype.GROUP_BY, scope.distinct_by)
        if clauses.get("distinct") and not distinct_on:
            return replace(rows, distinct_by=_traced(rows))
        return rows if totals or group else replace(rows, distinct_by=scope.distinct_by)


def _traced(rows: Rows) -> Origins:
    return frozenset(origin for origin in rows.origins if origin.table != LOST)


def _keys(kind: Subtype, keys: list[exp.Expr], output: Rows, scope: Scope) -> Origins:
    """Read the keys of GROUP BY or ORDER BY, where a number is a place in the output."""
    origins: Origins = frozenset()
    for key in keys:
        if key.is_int:
            up_to = Rows(output.items[: int(key.name)])
            if up_to.items and not up_to.unlisted:
                origins |= through(kind, up_to.items[-1].origins)
        elif isinstance(key, exp.Var):  # ORDER BY ALL
            origins |= through(kind, output.origins)
        else:
            origins |= scope.trace(key, kind)
    return origins


def filter_by(where: exp.Where | None, scope: Scope, *, has_old_joins: bool = True) -> None:
    for condition in _operands(where.this, exp.And) if where else ():
        is_join = any(_joins(part, scope, has_old_joins=has_old_joins) for part in _operands(condition, exp.Connector))
        scope.influence(Subtype.JOIN if is_join else Subtype.FILTER, [condition])


def _operands(condition: exp.Expr, connector: type[exp.Expr]) -> Iterator[exp.Expr]:
    pending = [condition]
    while pending:
        node = pending.pop()
        if isinstance(node, (connector, exp.Paren)):
            pending += node.iter_expressions()
        else:
            yield node


def _joins(comparison: exp.Expr, scope: Scope, *, has_old_joins: bool) -> bool:
    """Return whether a comparison in WHERE is a join.

    Beside JOIN ... ON, only an equality of two tables' columns is.
    """
    nodes = comparison.walk(prune=lambda node: isinstance(node, exp.Query))
    columns = [node for node in nodes if isinstance(node, exp.Column) and not node.is_star]
    if any(column.args.get("join_mark") for column in columns):
        return True
    is_plain = isinstance(comparison, exp.EQ) and all(column.parent is comparison for column in columns)
    return (has_old_joins or is_plain) and len({scope.owner(column) for column in columns} - {None}) > 1
