"""What the gate must know of a warehouse. Each row of `WAREHOUSES` has one `GateRules`."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from msgspec import Struct


class KeptRules(NamedTuple):
    """What an adapter's materialization does to a table that it keeps from one build to the next."""

    fails_on_dropped: bool = False
    fails_on_added: bool = False
    fails_on_retyped: bool = False
    adds: bool = False  # a new column to the table
    syncs: bool = False  # it drops a lost column, and converts a retyped one
    widens_text: bool = True
    widened_text: str = "character varying({})"
    texts_go_by_length: bool = False  # so `char(10)` is `varchar(10)`, though `text` is not `varchar`
    alters_in_place: bool = False  # otherwise a column that is widened or converted ends up last
    default_strategy: str = "merge"
    alters_under_views: bool = True  # it can drop or alter a column that a view reads
    compares_families: bool = True  # text with a number, say
    merges_by_name: bool = False  # so a lost column is null in new rows
    loads_by_position: bool = False
    compares_new_columns: bool = False  # a snapshot reads them from the old table before it adds them
    updates_join_columns: bool = True  # a merge may update a column that its condition names
    applies_new_query: bool = False  # a materialized view follows `on_configuration_change` for its SQL too


# As dbt's own materializations behave, by `on_schema_change` or else by the materialization.
_KEPT_BY_MODE = {
    "ignore": KeptRules(fails_on_dropped=True),  # dbt selects all of the table's columns from the query
    "fail": KeptRules(fails_on_dropped=True, fails_on_added=True, fails_on_retyped=True),
    "append_new_columns": KeptRules(adds=True),
    "sync_all_columns": KeptRules(adds=True, syncs=True),
    "snapshot": KeptRules(adds=True),
    "seed": KeptRules(fails_on_added=True, widens_text=False),
    "materialized_view": KeptRules(widens_text=False),
}


class GateRules(Struct, frozen=True, kw_only=True):
    has_sequences: bool = False  # a table's own select list may have `keys.nextval`, and no subquery may
    table_fault: Callable[..., str | None] | None = None  # why a valid query cannot be a table's or a view's
    is_no_verdict_on: Callable[[str, str], bool] = lambda *_: False  # of an error and the SQL that met it
    text_type: str = "text"  # of the columns that dbt adds to a snapshot
    query_with_true: str | None = None  # if some versions lack the word TRUE, a query that only the others accept
    kept: Mapping[str, Any] = {}  # how its KeptRules differ from dbt's own
    kept_in_mode: Mapping[str, Mapping[str, Any]] = {}  # and how they differ further, by mode
    # Regular expressions, each beside the words that most warehouses use.
    no_verdict: tuple[str, ...] = ()  # errors that say nothing of the SQL
    missing_object: tuple[str, ...] = ()  # errors about something that only production may have
    only_of_real_tables: tuple[str, ...] = ()  # SQL that a stand-in cannot serve
    dictionary: tuple[str, ...] = ()  # the names of its data dictionary's views
    reads_by_function: tuple[str, ...] = ()  # functions that read rows without naming a table

    def kept_rules(self, mode: str) -> KeptRules:
        return _KEPT_BY_MODE[mode]._replace(**self.kept)._replace(**self.kept_in_mode.get(mode, {}))

    def is_no_verdict(self, error: str, sql: str) -> bool:
        return bool(_any_of(*_NO_VERDICT, *self.no_verdict).search(error)) or self.is_no_verdict_on(error, sql)

    def missing_object_in(self, error: str) -> str | None:
        """Return the name of the object that the error misses, or "" if it gives none. None: it misses nothing."""
        match = _any_of(*_MISSING_OBJECT, *self.missing_object).search(error)
        return match and (match["name"] or "")

    def needs_real_tables(self, sql: str) -> bool:
        return bool(_any_of(*_ONLY_OF_REAL_TABLES, *self.only_of_real_tables).search(sql))

    def is_in_dictionary(self, name: str) -> bool:
        return bool(_any_of(*_DICTIONARY, *self.dictionary).fullmatch(name))

    def functions_that_read(self, sql: str) -> list[str]:
        calls = re.findall(r"(\w+)\s*\(", sql)
        return [name for name in calls if _any_of(*self.reads_by_function).fullmatch(name)]


UNTRIED = GateRules()  # for an adapter whose macros nobody has checked against dbt's own

_NO_VERDICT = (
    *("permission denied", "insufficient privileges", "access denied", "read-only transaction"),
    *("timeout", "timed out", "canceling statement", r"connection (?:was |has been |is )?(?:lost|closed|reset)"),
)
_MISSING_OBJECT = (
    r"(?:relation|schema|collation|catalog|object|table|type|function)(?: with name)? (?P<name>\S+?)(?:\(.*\))?"
    r" does not exist",
    *("cross-database", "invalid object name", "TABLE_OR_VIEW_NOT_FOUND", "unknown function"),
)
_ONLY_OF_REAL_TABLES = (r"\b(?:tablesample|rowid|as\s+of)\b", r"\b(?:sample|partition)\s*\(")
_DICTIONARY = (r"(?:.*\.)?(?:information_schema|pg_catalog|sys)\..*",)


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.I)
