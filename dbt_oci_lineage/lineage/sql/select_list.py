"""The columns that a select list makes, with stars expanded."""

import re
from collections.abc import Iterable, Iterator

from sqlglot import exp

from dbt_oci_lineage.lineage.sql import operands, structs
from dbt_oci_lineage.lineage.sql.analysis import TRANSFORMATION
from dbt_oci_lineage.lineage.sql.parsing import columns_call_in, written_name
from dbt_oci_lineage.lineage.sql.rows import UNKNOWN, Field, Item, Rows, Unlisted
from dbt_oci_lineage.lineage.sql.scope import Scope

_NAME_KEEPERS = (exp.Window, exp.Filter, exp.WithinGroup, exp.Bracket, exp.Collate)
# These give one value of their first operand, and no array.
_PICKS_ONE = (
    *(exp.Alias, exp.Paren, exp.AnyValue, exp.First, exp.Last, exp.Min, exp.Max, exp.ArgMin, exp.ArgMax),
    *(exp.FirstValue, exp.LastValue, exp.Lag, exp.Lead, exp.Window, exp.Filter, exp.Order, exp.IgnoreNulls),
)


def select(expressions: Iterable[exp.Expr], scope: Scope) -> tuple[Item, ...]:
    items: list[Item] = []
    for expression in expressions:
        made = list(_items(expression, scope))
        items += made
        if scope.rules.has_lateral_aliases and isinstance(expression, exp.Alias):
            scope.aliases |= {item.key: item for item in reversed(made) if isinstance(item, Field)}
    return tuple(items)


def _items(expression: exp.Expr, scope: Scope) -> Iterable[Item]:
    if isinstance(expression, exp.Star):
        return _star(expression, scope.visible, scope)
    if isinstance(expression, exp.Column) and isinstance(expression.this, exp.Star):
        return _star(expression.this, scope.source(expression.parts[:-1]) or _struct(expression, scope), scope)
    if isinstance(expression, exp.Column):
        return [scope.column(expression)]
    if columns := columns_call_in(expression):
        return _for_each_column(expression, columns, scope)
    if isinstance(expression, exp.Dot) and expression.is_star:
        return _star(expression.expression, _spread(_field(expression.this, scope)), scope)
    if isinstance(expression, exp.Explode) and scope.rules.unnest_spreads_rows and _is_struct(expression.this, scope):
        return _spread(_field(expression.this, scope)).items
    if isinstance(expression, exp.Aliases):
        return [Field(*scope.name(name), scope.trace(expression.this)) for name in expression.expressions]
    return [_field(expression, scope)]


def _field(expression: exp.Expr, scope: Scope) -> Field:
    origins = scope.trace(expression)
    members = structs.members(expression, scope) if scope.has_met_struct else None
    is_struct = members is not None and _is_struct(expression, scope)
    field = Field(None, None, origins, scope.types(expression), members, is_struct)
    if isinstance(expression, exp.Alias):
        return scope.with_step(field.named(*scope.name(expression.args["alias"])), expression.this)
    return scope.with_step(field.named(*_implicit_name(expression, scope)), expression)


def _implicit_name(expression: exp.Expr, scope: Scope) -> tuple[str, str] | tuple[None, None]:
    rules = scope.rules
    transparent: tuple[type[exp.Expr], ...] = (exp.Paren,)
    if rules.cast_keeps_name:
        transparent += (exp.Cast,)
    if rules.function_names_column:
        transparent += _NAME_KEEPERS
    while isinstance(expression, transparent):
        expression = expression.this
    if isinstance(expression, exp.Column) and not expression.is_star and rules.cast_keeps_name:
        return scope.name(expression)
    function = expression.expression if isinstance(expression, exp.Dot) else expression
    if rules.function_names_column and isinstance(function, exp.Func) and (name := written_name(function)):
        return scope.name(exp.Identifier(this=name.strip('"'), quoted=name.startswith('"')))
    return None, None


def _struct(star: exp.Column, scope: Scope) -> Rows:
    parts = [part.copy() for part in reversed(star.parts[:-1])]
    struct = exp.Column(**dict(zip(("this", "table", "db"), parts, strict=False)))
    return _spread(scope.column(struct))


def _is_struct(expression: exp.Expr, scope: Scope) -> bool:
    """Return whether it is certainly a struct, and not an array of them."""
    if isinstance(expression, exp.Column) and not expression.table:
        key = scope.key(expression)
        if field := scope.visible.by_key.get(key):
            return field.is_struct
        return (key,) in scope.sources
    if isinstance(expression, exp.Column):
        return scope.column(expression).is_struct
    if operands.function_name(expression) in operands.ARG_EXTREMES:
        return _is_struct(expression.expressions[0], scope)
    if isinstance(expression, _PICKS_ONE):
        return not expression.args.get("count") and _is_struct(expression.this, scope)
    return isinstance(expression, exp.Struct)


def _spread(struct: Field) -> Rows:
    return (struct.members or Rows((Unlisted(origins=struct.origins),))).through(TRANSFORMATION)


def _star(star: exp.Star, rows: Rows, scope: Scope) -> Iterator[Item]:
    if not any(star.args.values()):
        yield from rows.items
        return
    replaced = {field.key: field for field in (_field(alias, scope) for alias in star.args.get("replace") or ())}
    renamed = {scope.key(alias.this): alias for alias in star.args.get("rename") or ()}
    for item in rows.without(map(scope.key, star.args.get("except_") or ())):
        if isinstance(item, Unlisted):
            yield item
        elif star.args.get("ilike") is None or _is_like(item.name or "", star.args["ilike"].name):
            field = replaced.pop(item.key, item)
            yield field.named(*scope.name(renamed.pop(item.key).args["alias"])) if item.key in renamed else field
    # What is left was among the unlisted columns.
    yield from replaced.values()
    yield from (_field(alias, scope) for alias in renamed.values())


def _is_like(name: str, pattern: str) -> bool:
    return bool(re.fullmatch(re.escape(pattern).replace("%", ".*").replace("_", "."), name, re.I))


def _for_each_column(expression: exp.Expr, columns: exp.Columns, scope: Scope) -> Iterator[Item]:
    if isinstance(columns.this, exp.Star):
        chosen = list(_star(columns.this, scope.visible, scope))
    elif columns.this.is_string:
        pattern = re.compile(columns.this.name)
        chosen = [i for i in scope.visible.items if isinstance(i, Unlisted) or pattern.search(i.name or "")]
    else:
        chosen = [UNKNOWN]
    for item in chosen:
        if expression is columns:
            yield item
        elif isinstance(item, Unlisted) or columns.args.get("unpack"):
            yield UNKNOWN
        else:
            scope.each_column = item
            yield Field(origins=scope.trace(expression))
            scope.each_column = None
