"""One node's result, as a row of `run_results.json`, of `sources.json` or of the observer's journal."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from dbt_oci_lineage.dbt.model import NodeResult, Outcome, WarehouseColumn
from dbt_oci_lineage.events.event import in_utc
from dbt_oci_lineage.util.text import one_line

_OUTCOMES = {
    **dict.fromkeys(("success", "pass", "warn"), Outcome.COMPLETE),
    **dict.fromkeys(("error", "fail", "runtime error", "partial success"), Outcome.FAIL),
}


class _Timing(Struct):
    name: str = ""
    started_at: datetime | None = None
    completed_at: datetime | None = None


class _RawResult(Struct):
    unique_id: str
    status: str
    timing: list[_Timing] | None = None
    message: str | int | None = None
    error: str | None = None
    failures: float | None = None
    compiled_code: str | None = None
    adapter_response: dict[str, Any] | None = None
    max_loaded_at_time_ago_in_s: float | None = None
    other_batches: tuple[str, ...] = ()
    made_table: bool = False


def parse_all(rows: Iterable[msgspec.Raw], default_time: datetime) -> tuple[tuple[NodeResult, ...], tuple[str, ...]]:
    """Return the results, and why any were left out."""
    results, faults = [], []
    for row in rows:
        try:
            results.append(_result(msgspec.json.decode(row, type=_RawResult, strict=False), default_time))
        except (msgspec.MsgspecError, OverflowError, ValueError) as error:
            faults.append(f"Skipped one of dbt's results, because it could not be parsed ({one_line(error)}).")
    return tuple(results), tuple(faults)


def _result(row: _RawResult, default_time: datetime) -> NodeResult:
    timing = [step for step in row.timing or () if step.name == "execute"] or row.timing or [_Timing()]
    response = row.adapter_response or {}
    message = row.error or (None if row.message is None else str(row.message))
    # `clone` reports success for a relation that it left alone, and so does a materialized view.
    status = "no-op" if message == "No-op" or response.get("code") == "skip" else row.status.lower()
    return NodeResult(
        unique_id=row.unique_id,
        status=status,
        outcome=_OUTCOMES.get(status),
        started_at=in_utc(timing[0].started_at or default_time),
        ended_at=in_utc(timing[-1].completed_at or default_time),
        message=message,
        code=row.compiled_code,
        failures=None if row.failures is None else int(row.failures),
        rows=_rows(response),
        query_id=_query_id(response),
        age_seconds=row.max_loaded_at_time_ago_in_s,
        other_batches=row.other_batches,
        made_table=row.made_table,
    )


def group_columns(
    rows: Iterable[tuple[str, str, str, str, int, str]],
) -> dict[tuple[str, str, str], tuple[WarehouseColumn, ...]]:
    """Group rows of database, schema, table, column, position and type by their tables."""
    tables: dict[tuple[str, str, str], list[WarehouseColumn]] = defaultdict(list)
    for database, schema, table, name, _, kind in sorted(rows, key=lambda row: row[4]):
        tables[database, schema, table].append(WarehouseColumn(name, kind or None))
    return {table: _top_level(columns) for table, columns in tables.items()}


def _top_level(columns: list[WarehouseColumn]) -> tuple[WarehouseColumn, ...]:
    # BigQuery lists a struct's fields beside it, as `parent.child`.
    if not any("." in column.name for column in columns):
        return tuple(columns)
    structs = tuple(f"{column.name}." for column in columns if re.search(r"STRUCT|^RECORD$", column.type or "", re.I))
    return tuple(column for column in columns if not column.name.startswith(structs))


def _rows(response: Mapping[str, Any]) -> int | None:
    rows = response.get("rows_affected")
    if not isinstance(rows, int | float) or rows < 0:
        return None
    # Snowflake answers DDL with one row of status text.
    return None if response.get("code") == "SUCCESS" and rows == 1 else int(rows)


def _query_id(response: Mapping[str, Any]) -> str | None:
    if all(response.get(key) for key in ("project_id", "location", "job_id")):
        return "{project_id}:{location}.{job_id}".format_map(response)
    query_id = response.get("query_id") or response.get("job_id")
    return str(query_id) if query_id and query_id != "N/A" else None
