"""Asking the warehouse for the columns of a query, without reading a row."""

from __future__ import annotations

import re
from typing import Any

from .answers import TypedColumns
from .oracle import DataType

_PG_NUMERIC = (1700, 1231)  # the type's oid, and its array's
_PG_SIZED = (1042, 1043, 1014, 1015)  # char and varchar
_PG_NO_SIZE = 65535
_ORACLE_NAMES = {
    "VARCHAR": "VARCHAR2",
    "NVARCHAR": "NVARCHAR2",
    "LONG_RAW": "LONG RAW",
    "TIMESTAMP": "TIMESTAMP({scale})",
    "TIMESTAMP_TZ": "TIMESTAMP({scale}) WITH TIME ZONE",
    "TIMESTAMP_LTZ": "TIMESTAMP({scale}) WITH LOCAL TIME ZONE",
    "INTERVAL_DS": "INTERVAL DAY({precision}) TO SECOND({scale})",
    "INTERVAL_YM": "INTERVAL YEAR({precision}) TO MONTH",
}
# Oracle casts to no LOB, and to no text without a length, which is the type of a bare null in a view.
_ORACLE_VALUES = {
    "CLOB": "empty_clob()",
    "NCLOB": "to_nclob(null)",
    "VARCHAR2": "null",
    "CHAR": "null",
    "BLOB": "empty_blob()",
}
_ORACLE_FLOATING = -127  # the scale of a NUMBER or a FLOAT that has none


def stand_in(adapter: Any, columns: TypedColumns, rows: list[list[str]]) -> str:
    """Write a query with these columns, and these rows of literals if any. The names are as SQL spells them."""
    is_oracle = adapter.type() == "oracle"

    def selected(row: list[str]) -> str:
        typed = (_typed(*each, _ORACLE_VALUES if is_oracle else {}) for each in zip(row, columns, strict=True))
        return f"select {', '.join(typed)}{' from dual' * is_oracle}"

    if rows:
        return " union all ".join(map(selected, rows))
    # dbt's macro warns of a plain `numeric`, which --warn-error raises, and dbt-oracle's casts to NCLOB.
    if adapter.type() in ("duckdb", "oracle", "postgres") or not all(kind for _, kind in columns):
        return selected(["null"] * len(columns)) + (" where 1 = 0" if is_oracle else " limit 0")
    declared = {name: {"name": name, "data_type": kind} for name, kind in columns}
    return _without_rows(adapter, adapter.execute_macro("get_empty_schema_sql", kwargs={"columns": declared}))


def describe(adapter: Any, sql: str) -> TypedColumns:
    return _DESCRIBERS.get(adapter.type(), _by_adapter)(adapter, sql)


def adapters_column(adapter: Any, name: str, kind: str) -> Any:
    """Make the `Column` that `get_columns_in_relation` would give."""
    if adapter.type() == "oracle":
        return _oracle_column(adapter.Column, name, kind)
    sized = re.fullmatch(r"([\w ]+)\((\d+)(?:,(\d+))?\)", kind)
    if not sized or adapter.type() == "duckdb":
        return adapter.Column(name, kind)
    if sized[3]:
        return adapter.Column.from_description(name, kind)
    if "char" not in sized[1].lower():
        return adapter.Column(name, kind)
    return adapter.Column.from_description(name, kind)


def _oracle_column(column: Any, name: str, kind: str) -> Any:
    """Give it the fields of ALL_TAB_COLUMNS, as dbt-oracle does."""
    base, first, second, unit = re.findall(r"^(\w*)(?:\(([\d*]+)(?:,(-?\d+))?( CHAR)? ?\))?", kind)[0]
    size, scale = (int(each) if each.lstrip("-").isdecimal() else None for each in (first, second))
    if base in ("CHAR", "VARCHAR2", "NCHAR", "NVARCHAR2"):
        return column(name, base, size or 0, None, None, "C" if unit or base.startswith("N") else "B")
    if base in ("NUMBER", "FLOAT"):
        return column(name, base, 0, size, scale)
    return column(
        name, "RAW" if base == "RAW" else kind.rpartition(".")[2], 0, None, size if base == "TIMESTAMP" else None
    )


def _typed(literal: str, column: tuple[str, str], values: dict[str, str]) -> str:
    name, kind = column
    if not kind:  # the warehouse has refused its type
        return f"null as {name}"
    return f"{values.get(kind) or f'cast({literal} as {kind})'} as {name}"


def _without_rows(adapter: Any, sql: str) -> str:
    return str(adapter.execute_macro("get_empty_subquery_sql", kwargs={"select_sql": sql}))


def _cursor(adapter: Any, sql: str) -> Any:
    return adapter.connections.add_select_query(sql)[1]


def _by_adapter(adapter: Any, sql: str) -> TypedColumns:
    return [(each.name, each.dtype) for each in adapter.get_column_schema_from_query(_without_rows(adapter, sql))]


def _duckdb(adapter: Any, sql: str) -> TypedColumns:
    rows = _cursor(adapter, f"describe select * from ({sql}\n)").fetchall()
    return [(name, kind.replace('"NULL"', "INTEGER")) for name, kind, *_ in rows]  # as a table stores a bare null


def _postgres(adapter: Any, sql: str) -> TypedColumns:
    columns = _cursor(adapter, f"select * from ({sql}\n) as described where false limit 0").description
    types = ", ".join(f"pg_catalog.format_type({each.type_code}, {_pg_modifier(each)})" for each in columns)
    names = _cursor(adapter, f"select array[{types}]::text[]").fetchone()[0]
    return [(column.name, name) for column, name in zip(columns, names, strict=True)]


def _pg_modifier(column: Any) -> int:
    """Put together again the `atttypmod` that psycopg2 has taken apart."""
    if column.type_code in _PG_NUMERIC and column.precision not in (None, _PG_NO_SIZE):
        return int(column.precision << 16 | column.scale) + 4
    is_sized = column.type_code in (*_PG_NUMERIC, *_PG_SIZED) and column.internal_size > 0
    return column.internal_size + 4 if is_sized else -1


def _oracle(adapter: Any, sql: str) -> TypedColumns:
    description = _cursor(adapter, _without_rows(adapter, sql)).description
    return [(column[0], _oracle_type(*column[1:6])) for column in description]


def _oracle_type(code: Any, characters: int | None, size: int | None, precision: int | None, scale: int | None) -> str:
    """Spell it as the data dictionary does. A description does not say whether a length counts bytes or characters."""
    name = code.name.removeprefix("DB_TYPE_")
    if name == "NUMBER" and scale == _ORACLE_FLOATING:
        name, scale = "FLOAT" if precision else name, None
    elif name == "NUMBER" and not precision:  # a computed number
        scale = None
    name = _ORACLE_NAMES.get(name, name).format(precision=precision or 0, scale=scale or 0)  # two zeros come as None
    return DataType(name, None, None, size or 0, precision or None, scale, characters, "B").ddl


_DESCRIBERS = {"duckdb": _duckdb, "oracle": _oracle, "postgres": _postgres}
