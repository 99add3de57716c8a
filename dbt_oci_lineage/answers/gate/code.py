"""A model's compiled SQL, without all that depends on where and when it was compiled."""

import contextlib
import hashlib
import re
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, time, timedelta, timezone

# SQL that may take columns which it does not name.
STAR = re.compile(r"(?i)(?:select|distinct|[,.])\s*\*|\bcolumns\s*\(|\bpivot\b|\bnatural\b")
_PART = r"""(?:"[^"]+"|`[^`]+`|\[[^\]]+\]|[\w$#]+)"""
_NAME = re.compile(rf"""'[^']*'|(?<![\w$#.])({_PART})\.({_PART})(?:\.({_PART}))?""")
_MARKED = rf"(node_\w+\.{_PART}|\w*dbt__cte__\w+)"  # or an ephemeral model
# What dbt puts in a table's place under `--empty`, and for a batch or a sample.
_EMPTY = re.compile(
    rf"(?<!as )\(select (?:top 0 |(?=\* from \S+ where (?:false limit 0|1 ?= ?0)))\* from {_MARKED}[^()]*\)"
    r"(?: _dbt_limit_subq_\w+)?"
)
_BATCH = rf"\(select \* from {_MARKED} where [^\n]+? >= [^\n]+? and [^\n]+? < [^\n']*'[^']+'(?:, '[^']+'\)|\))?\)"
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d\.(?!0{6}|9{6})\d{6}")  # nobody types such a time
_TIME = re.compile(r"(?<!\d)(\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d)?)?|\d{8}(?:_?\d{2,6})?)(?!\d)")


def marker(table_id: str) -> str:
    """Return the name that stands for the table's database and schema."""
    return "node_" + hashlib.sha256(table_id.encode(errors="replace")).hexdigest()[:16]


def normalised(sql: str, tables: Mapping[tuple[str, str], str], places: Collection[str], *, has_batches: bool) -> str:
    # `tables` holds ids by schema and name, and `places` both sides' databases, schemas and targets, in lower case.

    def name(match: re.Match[str]) -> str:
        if not match[1]:
            text = match[0][1:-1]  # a macro may label rows with their table's name
            parts = _NAME.sub(name, text).split(".")
            return "'" + ".".join("?" if part.lower() in places else part for part in parts) + "'"
        parts = [part for part in match.groups() if part]
        plain = [part.strip('"`[]').lower() for part in parts]
        for end in reversed(range(2, len(parts) + 1)):
            if table := tables.get((plain[end - 2], plain[end - 1])):
                return ".".join([marker(table), *parts[end - 1 :]])
        return f"own_schema.{parts[-1]}" if plain[-2] in places and len(parts) == 3 else match[0]

    sql = _NAME.sub(name, sql)
    alias = r"(?: _dbt_et_filter_subq_\w+)"
    batch = re.compile(f"{_BATCH}{alias}?" if has_batches else f"{_BATCH}{alias}")
    for wrapper in (_EMPTY, batch, _EMPTY):
        sql = wrapper.sub(r"\1", sql)
    return sql


def without_run_ids(sql: str, invocation_id: str | None) -> str:
    """Remove `run_started_at` and `invocation_id`. If the events do not give that id, any UUID may be it."""
    sql = _INSTANT.sub("0", sql)
    return sql.replace(invocation_id, "0") if invocation_id else _UUID.sub("0", sql)


def with_old_times(old: str, new: str, old_start: datetime | None, new_start: datetime | None) -> str:
    """Return a file's new SQL with the old SQL's dates, wherever they only moved with the run."""
    olds = _TIME.findall(old)
    if not (old_start and new_start) or len(olds) != len(_TIME.findall(new)):
        return new

    def older(match: re.Match[str]) -> str:
        was = olds.pop(0)
        pairs = zip(_readings(was), _readings(match[0]), strict=False)
        return (
            was
            if any(_moved_with_run(a, b, old_start, new_start, is_short=len(was) <= 10) for a, b in pairs)
            else match[0]
        )

    return _TIME.sub(older, new)


def _readings(literal: str) -> Iterator[datetime]:
    """Read the text as a date and time, and as seconds or milliseconds since 1970."""
    digits = re.sub(r"\D", "", literal)
    if literal == digits and len(digits) in (10, 13):
        yield datetime.fromtimestamp(int(digits[:10]), timezone.utc)
    with contextlib.suppress(ValueError):  # it is only a number
        yield datetime.strptime(digits.ljust(14, "0"), "%Y%m%d%H%M%S").replace(tzinfo=timezone.utc)


def _moved_with_run(old: datetime, new: datetime, old_start: datetime, new_start: datetime, *, is_short: bool) -> bool:
    if is_short and old.time() == new.time() == time():
        is_today = all(abs((at.date() - start.date()).days) <= 1 for at, start in ((old, old_start), (new, new_start)))
        return is_today or new.date() - old.date() == new_start.date() - old_start.date()  # "today" is in any time zone
    is_now = all(abs(at - start) < timedelta(days=1) for at, start in ((old, old_start), (new, new_start)))
    return is_now or abs((new - old) - (new_start - old_start)) < timedelta(minutes=2)
