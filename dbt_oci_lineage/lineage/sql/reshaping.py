"""Sources that make new columns: table functions, VALUES, PIVOT and UNPIVOT."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import cycle

from sqlglot import exp

from dbt_oci_lineage.lineage.sql.question import AGGREGATION, CONDITIONAL, GROUP_BY, TRANSFORMATION
from dbt_oci_lineage.lineage.sql.rows import Field, Item, Origins, Rows, Unlisted, through
from dbt_oci_lineage.lineage.sql.scope import Scope
from dbt_oci_lineage.lineage.sql.select_list import select


def function_rows(function: exp.Expr, names: list[exp.Expr], scope: Scope) -> Rows:
    """`names` are the columns that its alias lists."""
    if isinstance(function, exp.Values):
        rows = [row.expressions if isinstance(row, exp.Tuple) else [row] for row in function.expressions]
        each = [_traced(column, scope) for column in zip(*rows, strict=False)]
        return Rows(tuple(Field(origins=origins) for origins in each)).renamed(list(map(scope.name, names)))
    is_unnest = isinstance(function, exp.Unnest)
    arguments = function.expressions if is_unnest else [function]
    origins = _traced(arguments, scope)
    names = names or [d.this for d in function.find_all(exp.JSONColumnDef, exp.ColumnDef, bfs=False) if d.this]
    each = [_traced([argument], scope) for argument in arguments] if len(arguments) == len(names) else [origins]
    items: list[Item] = [Field(*scope.name(name), own) for name, own in zip(names, cycle(each))]
    if not names or (is_unnest and scope.language.unnest_spreads_structs):
        items.append(Unlisted(origins=origins))
    if isinstance(offset := function.args.get("offset"), exp.Identifier):
        items.append(Field(*scope.name(offset), origins))
    return Rows(tuple(items))


def pivoted(rows: Rows, pivot: exp.Pivot, outer: Scope) -> Rows:
    scope = replace(outer.nested(), visible=rows, sources=outer.sources)
    mentioned = [column for part in _parts(pivot) for column in part.find_all(exp.Column, exp.Columns)]
    used = Rows(select([c for c in mentioned if c.find_ancestor(exp.Columns) is None], scope)).by_key
    made = list(_unpivot(pivot, scope) if pivot.unpivot else _pivot(pivot, scope))
    group = pivot.args.get("group")
    kept = Rows(select(group.expressions, scope) if group else rows.without(used))
    grouping = frozenset() if pivot.unpivot else through(GROUP_BY, kept.origins)
    return Rows((*kept.items, *made), rows.influences | grouping)


def _parts(pivot: exp.Pivot) -> list[exp.Expr]:
    return [*pivot.expressions, *pivot.fields, *(pivot.args.get("using") or ())]


def _pivot(pivot: exp.Pivot, scope: Scope) -> Iterable[Item]:
    is_statement = pivot.this is not None  # DuckDB's PIVOT t ON a USING sum(b)
    keys, totals = (
        (pivot.expressions, pivot.args.get("using") or []) if is_statement else (pivot.fields, pivot.expressions)
    )
    choosers = _traced([key.this if isinstance(key, exp.In) else key for key in keys], scope, CONDITIONAL)
    values = [value for key in keys for value in key.expressions]
    names = pivot.args.get("columns") or []
    is_named_by_value = scope.language.pivot_keeps_quotes and not all(isinstance(v, exp.PivotAlias) for v in values)
    if not names or is_named_by_value or any(isinstance(value, exp.Query | exp.PivotAny) for value in values):
        return [Unlisted(origins=choosers | _traced(totals, scope, AGGREGATION))]
    each = [choosers | scope.trace(total, AGGREGATION) for total in totals]
    return [Field(*scope.name(name), origins) for name, origins in zip(names, cycle(each))]


def _unpivot(pivot: exp.Pivot, scope: Scope) -> Iterable[Item]:
    if pivot.this is None:
        label, names, groups = pivot.fields[0].this, _members(pivot.expressions[0]), pivot.fields[0].expressions
    elif into := pivot.args.get("into"):
        label, names, groups = into.this, into.expressions, pivot.expressions
    else:
        label, names, groups = exp.to_identifier("name"), [exp.to_identifier("value")], pivot.expressions
    members = [_members(group.unalias()) for group in groups]
    values = [
        Field(*scope.name(name), Rows(select([m[place] for m in members if place < len(m)], scope)).origins)
        for place, name in enumerate(names)
    ]
    values = [replace(value, origins=through(TRANSFORMATION, value.origins)) for value in values]
    labels = [Field(*scope.name(label))]
    return values + labels if pivot.args.get("value_columns_first") else labels + values


def _members(group: exp.Expr) -> list[exp.Expr]:
    return list(group.expressions) if isinstance(group, exp.Tuple) else [group.unnest()]


def _traced(expressions: Iterable[exp.Expr], scope: Scope, kind: str = TRANSFORMATION) -> Origins:
    return frozenset(origin for expression in expressions for origin in scope.trace(expression, kind))
