"""The columns of a function, or of VALUES, in a FROM clause."""

from itertools import cycle

from sqlglot import exp

from dbt_oci_lineage.lineage.sql import operands
from dbt_oci_lineage.lineage.sql.parsing import written_name
from dbt_oci_lineage.lineage.sql.rows import Field, Item, Rows, Unlisted
from dbt_oci_lineage.lineage.sql.scope import Scope

_ALIAS = "?"  # the one column is named after the alias, or else the function
_FIXED_COLUMNS = {
    ("duckdb", "generate_series"): "generate_series",
    ("duckdb", "range"): "range",
    ("postgres", "generate_series"): _ALIAS,
    ("postgres", "generate_subscripts"): _ALIAS,
    ("postgres", "regexp_split_to_table"): _ALIAS,
    ("postgres", "string_to_table"): _ALIAS,
    **{("postgres", f"{json}_each{text}"): "key value" for json in ("json", "jsonb") for text in ("", "_text")},
    ("snowflake", "flatten"): "seq key path index value this",
    ("snowflake", "split_to_table"): "seq index value",
    ("snowflake", "strtok_split_to_table"): "seq index value",
}


def _fixed_columns(function: exp.Expr, alias: exp.Expr | None, scope: Scope) -> list[exp.Expr]:
    name = (written_name(function) or "").lower() if isinstance(function, exp.Func) else ""
    if not name and isinstance(function, exp.GenerateSeries):
        name = "generate_series"
    columns = _FIXED_COLUMNS.get((scope.rules.dialect or "", name), "")
    return [alias or exp.to_identifier(name) if c == _ALIAS else exp.to_identifier(c) for c in columns.split()]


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
    items: list[Item] = [Field(*scope.name(name), own) for name, own in zip(names, cycle(each))]
    if not names or (is_unnest and scope.rules.unnest_spreads_structs):
        is_collection = operands.function_name(function) in ("TABLE", "XML_TABLE")  # of Oracle's
        items.append(Unlisted(origins=origins, claims=frozenset(["COLUMN_VALUE"] if is_collection else [])))
    if isinstance(offset := function.args.get("offset"), exp.Identifier):
        items.append(Field(*scope.name(offset), origins))
    return Rows(tuple(items))
