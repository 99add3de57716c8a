"""Asking the warehouse for columns: which queries each adapter gets, in what order, and what an error costs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from . import column_types, oracle, queries
from .answers import Answers, LookupAnswer, TableKey, TypedColumns, WantedRelation

CONNECTION_NAME = "dbt_oci"
_MAX_REPEATS = 10  # of one message in one schema: an error that does not vary is not one relation's


def together(wanted: list[WantedRelation]) -> list[list[WantedRelation]]:
    return [wanted] if wanted else []


def by_schema(wanted: list[WantedRelation]) -> list[list[WantedRelation]]:
    schemas = defaultdict(list)
    for each in wanted:
        schemas[each.name[:2]].append(each)
    return list(schemas.values())


def singly(wanted: list[WantedRelation]) -> list[list[WantedRelation]]:
    return [[each] for each in wanted]


class Query(NamedTuple):
    ask: Callable[[Any, list[WantedRelation]], Answers]
    batches: Callable[[list[WantedRelation]], list[list[WantedRelation]]]


class LookupPlan(NamedTuple):
    queries: tuple[Query, ...]  # each is asked about what those before it left unanswered
    fold: Callable[[str], str] = str  # what happens to a name that is not quoted, where case matters


def _each(**options: Any) -> Query:
    return Query(partial(queries.by_relation, **options), singly)


_CATALOG = Query(queries.by_catalog_macro, by_schema)
ANY_ADAPTER = LookupPlan((_CATALOG, _each()))
PLANS = {
    # Its catalog macro is billed, and knows neither external tables nor wildcards.
    "bigquery": LookupPlan((_each(type_of=column_types.bigquery, knows_absence=True),)),
    # Its catalog macro omits hive_metastore.
    "databricks": LookupPlan((_CATALOG, _each(knows_absence=True))),
    # Its catalog macros take seconds over many tables.
    "duckdb": LookupPlan((Query(queries.by_duckdb_columns, together), _each())),
    # Its macros ignore case, synonyms and some sizes.
    "oracle": LookupPlan((Query(oracle.by_dictionary, together), Query(oracle.by_dictionary, singly)), str.upper),
    # Its macros know neither the search path nor the difference between two cases.
    "postgres": LookupPlan((Query(queries.by_pg_attribute, by_schema), _CATALOG, _each()), str.lower),
    # Its catalog macro omits Spectrum's tables.
    "redshift": LookupPlan(
        (Query(queries.by_redshift_catalog, by_schema), Query(queries.by_redshift_relation, singly))
    ),
    # Its information schema takes up to a minute, and drops sizes.
    "snowflake": LookupPlan((_each(type_of=column_types.snowflake, knows_absence=True),), str.upper),
    # It has no catalog macro.
    "spark": LookupPlan((_each(knows_absence=True),)),
    # Its catalog macro drops sizes.
    "sqlserver": LookupPlan((_each(type_of=column_types.sqlserver),)),
}


class ColumnLookup:
    """Asks the warehouse for tables' columns, and writes them as `columns` records.

    A name that stands for another table, or for none, gets a `resolved` record.
    """

    def __init__(self, adapter: Any, write: Callable[..., None]) -> None:
        self._adapter, self._write = adapter, write
        self._plan = PLANS.get(adapter.type(), ANY_ADAPTER)
        self._asked: set[TableKey] = set()

    def look_up(self, relations: list[Any], *, are_declared: bool) -> None:
        named = (self._wanted(relation, is_declared=are_declared) for relation in relations)
        wanted = [each for each in dict.fromkeys(named) if each.name not in self._asked]
        self._asked |= {each.name for each in wanted}
        errors: dict[TableKey, str] = {}
        unknown = set(wanted)
        for answers in self._answers(wanted, errors):
            self._record(answers)
            unknown -= {answer.wanted for answer in answers if answer.columns or answer.table is None}
        self._write("columns", rows=[], error=_summary(errors), is_partial=any(each.is_declared for each in unknown))

    def columns_of(self, relations: list[Any]) -> tuple[list[TypedColumns], str | None]:
        """Return each one's columns, which are empty if it is not there, and any error. Nothing is recorded."""
        wanted = [self._wanted(relation, is_declared=True) for relation in relations]
        errors: dict[TableKey, str] = {}
        replies = self._answers(list(dict.fromkeys(wanted)), errors)
        columns = {answer.wanted: answer.columns for answers in replies for answer in answers}
        return [columns.get(each, []) for each in wanted], _summary(errors)

    def dropped(self, relations: list[Any]) -> list[Any]:
        """Return the relations that the adapter does not list, and that have no columns either.

        Its list is not enough: dbt-oracle's matches nothing unless the profile's `database` is the DB_NAME.
        """
        unlisted, errors = [], {}
        for each in (self._wanted(relation, is_declared=True) for relation in relations):
            try:
                path = each.relation.database, each.relation.schema, each.relation.identifier
                if self._adapter.get_relation(*path) is None:
                    unlisted.append(each)
                self._record([])
            except Exception as error:
                errors[each.name] = self._recover_from(error)
        gone = set()
        for answers in self._answers(unlisted, errors):
            self._record([])
            gone |= {answer.wanted for answer in answers if answer.columns}
        self._write("columns", rows=[], error=_summary(errors))
        return [each.relation for each in unlisted if each not in gone and each.name not in errors]

    def _wanted(self, relation: Any, *, is_declared: bool) -> WantedRelation:
        def stored(part: str) -> str:
            text = getattr(relation, part) or ""
            is_quoted = getattr(relation.quote_policy, part) or text.startswith('"')
            return text.strip('"') if is_quoted else self._plan.fold(text)

        return WantedRelation((stored("database"), stored("schema"), stored("identifier")), relation, is_declared)

    def _answers(self, wanted: list[WantedRelation], errors: dict[TableKey, str]) -> Iterator[list[LookupAnswer]]:
        # `errors` gets the tables for which the last query failed.
        if wanted:
            self._log_in()
        for query in self._plan.queries:
            answered: set[WantedRelation] = set()
            failed: dict[WantedRelation, str] = {}
            repeats: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
            for batch in query.batches(wanted):
                seen = repeats[batch[0].name[:2]]
                if hopeless := next((message for message in seen if seen[message] >= _MAX_REPEATS), None):
                    failed |= dict.fromkeys(batch, hopeless)
                    continue
                try:
                    for answers in query.ask(self._adapter, batch):
                        answered |= {answer.wanted for answer in answers}
                        yield answers
                    seen.clear()
                except Exception as error:
                    message = self._recover_from(error)
                    seen[message] += 1
                    failed |= dict.fromkeys(batch, message)
            wanted = [each for each in wanted if each not in answered]
        errors |= {each.name: failed[each] for each in wanted if each in failed}

    def _record(self, answers: list[LookupAnswer]) -> None:
        rows = []
        for wanted, table, columns, view_columns in answers:
            if table != wanted.name and (table or not wanted.is_declared):
                self._write("resolved", name=wanted.name, to=table, view_columns=view_columns)
            if table:
                rows += [(*table, name, place, kind) for place, (name, kind) in enumerate(columns)]
        self._write("columns", rows=rows, error=None)

    def _recover_from(self, error: Exception) -> str:
        # After an error PostgreSQL refuses all else in the transaction, and dbt-oracle has closed the connection.
        message = str(error).strip() or type(error).__name__
        self._write("columns", rows=[], error=None, caught=message)
        self._adapter.release_connection()
        self._adapter.acquire_connection(CONNECTION_NAME)
        self._log_in()
        return message

    def _log_in(self) -> Any:
        # dbt would do so within a query. A refusal must end the lookup, as repeated tries can lock an account.
        return self._adapter.connections.get_thread_connection().handle


def _summary(errors: dict[TableKey, str]) -> str | None:
    if not errors:
        return None
    (name, message), *others = errors.items()
    tables = ".".join(name[1:])
    if others:
        tables += f" and {len(others)} more"
    return f"{tables}: {message}"
