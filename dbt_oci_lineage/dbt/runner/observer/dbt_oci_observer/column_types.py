"""A column's type as the warehouse writes it, from the adapter's `Column`.

Its `data_type` will not do in general: it makes up a length for text that has none.
"""

from __future__ import annotations

import re
from functools import cache
from importlib import metadata
from typing import Any


def plain(column: Any) -> str:
    return str(column.dtype)


def sized(name: str, *sizes: Any) -> str:
    given = [str(size) for size in sizes if size is not None]
    return f"{name}({','.join(given)})" if given else name


def bigquery(column: Any) -> str:
    # The API says BOOLEAN where SQL says BOOL, and the adapter quotes a struct's fields.
    return re.sub(r"`([^`]*)`|\bBOOLEAN\b", lambda match: match[1] or "BOOL", column.data_type)


def redshift(column: Any) -> str:
    if column.dtype == "numeric":
        return sized(column.dtype, column.numeric_precision, column.numeric_scale)
    return sized(column.dtype, column.char_size if column.dtype in ("character", "character varying") else None)


def snowflake(column: Any) -> str:
    """Join the parts into which the adapter has split the type that DESCRIBE gave."""
    return sized(column.dtype, column.char_size, column.numeric_precision, column.numeric_scale)


def sqlserver(column: Any) -> str:
    # `sys.columns` has a length and a precision for every type, though few are declared with one.
    if column.dtype in ("char", "nchar", "varchar", "nvarchar", "binary", "varbinary"):
        if column.char_size == -1:
            return sized(column.dtype, "max")
        is_doubled = column.dtype.startswith("n") and _counts_bytes()
        return sized(column.dtype, column.char_size // 2 if is_doubled else column.char_size)
    if column.dtype in ("decimal", "numeric"):
        return sized(column.dtype, column.numeric_precision, column.numeric_scale)
    has_fraction = column.dtype in ("time", "datetime2", "datetimeoffset")
    return sized(column.dtype, column.numeric_scale if has_fraction else None)


@cache
def _counts_bytes() -> bool:
    # Up to 1.9.0, dbt-sqlserver gives the length of Unicode text in bytes.
    versions = (package.version for package in metadata.distributions(name="dbt-sqlserver"))
    return any(tuple(map(int, re.findall(r"\d+", version)[:3])) <= (1, 9, 0) for version in versions)
