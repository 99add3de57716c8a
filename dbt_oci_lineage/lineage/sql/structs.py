"""The fields of a struct or a whole row that a query packs, so that each keeps its own origins."""

from functools import reduce

from sqlglot import exp

from dbt_oci_lineage.lineage.sql import operands
from dbt_oci_lineage.lineage.sql.analysis import CONDITIONAL, DIRECT, TRANSFORMATION
from dbt_oci_lineage.lineage.sql.rows import Field, Item, Rows, through
from dbt_oci_lineage.lineage.sql.scope import ACCESSES, Scope

# These return one of their operands, or an array of them, so the fields come through unmixed.
_CARRIERS = (
    *(exp.Alias, exp.Paren, exp.Case, exp.If, exp.Coalesce, exp.Bracket, exp.Array, exp.Explode, exp.ArrayAgg),
    *(exp.AnyValue, exp.First, exp.Last, exp.Min, exp.Max, exp.ArgMin, exp.ArgMax, exp.FirstValue, exp.LastValue),
    *(exp.Lag, exp.Lead, exp.Window, exp.Filter, exp.Order, exp.Limit, exp.Distinct, exp.IgnoreNulls, exp.WithinGroup),
    exp.HavingMax,
)


def member(access: exp.Expr, scope: Scope) -> Field | None:
    """Return what `s.f`, `s['f']` and the like take, if `s` was packed here."""
    if not isinstance(access, ACCESSES):
        return None
    steps = [access.expression] if access.expression else access.expressions
    if len(steps) == 1 and isinstance(steps[0], exp.JSONPath):
        steps = steps[0].expressions[1:]
    is_named = all(step.is_string or isinstance(step, exp.Identifier | exp.JSONPathKey) for step in steps)
    if not steps or not is_named or not (packed := members(access.this, scope)):
        return None
    field = Field(origins=packed.origins, members=packed)
    for step in steps:
        field = field.member(*_name(step, scope))
    return field


def members(node: exp.Expr, scope: Scope) -> Rows | None:
    if isinstance(node, exp.Column):
        return scope.source(node.parts[:-1]) if node.is_star else scope.column(node).members
    if operands.traits_of(node).packs:
        return _packed(node, scope)
    if field := member(node, scope):
        return field.members
    if isinstance(node, exp.Query):
        return _of_subquery(node.unnest(), scope)
    is_carrier = isinstance(node, _CARRIERS) or operands.function_name(node) in operands.ARG_EXTREMES
    return _carried(node, scope) if is_carrier else None


def _name(key: exp.Expr, scope: Scope) -> tuple[str, str]:
    return scope.name(key if isinstance(key, exp.Identifier) or key.is_string else exp.Literal.string(key.name))


def _packed(struct: exp.Expr, scope: Scope) -> Rows | None:
    parts = struct.expressions
    if isinstance(struct, exp.Anonymous):
        parts = [(key, value) for key, value in zip(parts[::2], parts[1::2], strict=False)]
    items: list[Item] = []
    for part in parts:
        if isinstance(part, tuple):
            key, value = part
        elif isinstance(part, exp.PropertyEQ | exp.JSONKeyValue):
            key, value = part.this, part.expression
        elif isinstance(part, exp.Alias | exp.Column) and not part.is_star:
            key, value = part.args.get("alias") or part.this, part
        elif part.is_star:
            items += (members(part, scope) or scope.visible).items
            continue
        else:
            return None
        if not key.is_string and not isinstance(key, exp.Identifier):
            return None
        items.append(Field(*_name(key, scope), scope.trace(value), members=members(value, scope)))
    return Rows(tuple(items))


def _of_subquery(query: exp.Expr, scope: Scope) -> Rows | None:
    if not isinstance(query, exp.Select):
        return None
    is_struct = query.args.get("kind") == "STRUCT"  # BigQuery's SELECT AS STRUCT
    if not is_struct and not any(expression.find(exp.Struct) for expression in query.expressions):
        return None
    rows = scope.read_subquery(query, scope)
    packed: Rows | None = rows
    if not is_struct:
        first = rows.items[0]
        packed = first.members if isinstance(first, Field) else None
    return packed and Rows(packed.items).through(TRANSFORMATION, through(CONDITIONAL, rows.influences))


def _carried(node: exp.Expr, scope: Scope) -> Rows | None:
    uses = list(operands.traits_of(node).uses(node))
    packed = {id(operand): rows for operand, use in uses if use in DIRECT and (rows := members(operand, scope))}
    if not packed:
        return None
    others = frozenset(o for operand, use in uses if id(operand) not in packed for o in scope.trace(operand, use))
    each = [
        packed[id(operand)].through(use, others) for operand, use in uses if use in DIRECT and id(operand) in packed
    ]
    return reduce(Rows.union_by_name, each)
