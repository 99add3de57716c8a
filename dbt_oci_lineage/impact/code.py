"""A model's compiled SQL, less all that depends on where and when it was compiled."""

import hashlib
import re
from collections.abc import Collection, Mapping

_PART = r"""(?:"[^"]+"|`[^`]+`|\[[^\]]+\]|[\w$#]+)"""
_NAME = re.compile(rf"""'[^']*'|(?<![\w$#.])({_PART})\.({_PART})(?:\.({_PART}))?""")
_MARKED = rf"(node_\w+\.{_PART}|\w*dbt__cte__\w+)"  # or an ephemeral model
# What dbt puts in a table's place under `--empty`, and for a batch or a sample.
_EMPTY = re.compile(
    rf"(?<!as )\(select (?:top 0 |(?=\* from \S+ where (?:false limit 0|1 ?= ?0)))\* from {_MARKED}[^()]*\)"
    r"(?: _dbt_limit_subq_\w+)?"
)
_BATCH = rf"\(select \* from {_MARKED} where [^\n]+? >= [^\n]+? and [^\n]+? < [^\n']*'[^']+'(?:, '[^']+'\)|\))?\)"
_TIME_OR_ID = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d\.\d{6}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_DATE = re.compile(r"\d{4}-?\d\d-?\d\d(?:[ T]\d\d:\d\d(?::\d\d)?)?")


def marker(table_id: str) -> str:
    """It stands for the table's database and schema."""
    return "node_" + hashlib.sha256(table_id.encode(errors="replace")).hexdigest()[:16]


def normalised(sql: str, tables: Mapping[tuple[str, str], str], places: Collection[str], has_batches: bool) -> str:
    """`tables` holds ids by schema and name, and `places` both sides' schemas and targets. All in lower case."""

    def name(found: re.Match[str]) -> str:
        if not found[1]:
            return "'?'" if found[0][1:-1].lower() in places else found[0]
        parts = [part for part in found.groups() if part]
        plain = [part.strip('"`[]').lower() for part in parts]
        for end in reversed(range(2, len(parts) + 1)):
            if table := tables.get((plain[end - 2], plain[end - 1])):
                return ".".join([marker(table), *parts[end - 1 :]])
        return f"own_schema.{parts[-1]}" if plain[-2] in places and len(parts) == 3 else found[0]

    sql = _NAME.sub(name, sql)
    alias = r"(?: _dbt_et_filter_subq_\w+)"
    batch = re.compile(f"{_BATCH}{alias}?" if has_batches else f"{_BATCH}{alias}")
    for wrapper in (_EMPTY, batch, _EMPTY):
        sql = wrapper.sub(r"\1", sql)
    return sql


def without_times(sql: str) -> str:
    """For two compilations of one file, in which a date or an id can only be the run's own."""
    return _DATE.sub("0", without_run_ids(sql))


def without_run_ids(sql: str) -> str:
    """`run_started_at` and `invocation_id`."""
    return _TIME_OR_ID.sub("0", sql)
