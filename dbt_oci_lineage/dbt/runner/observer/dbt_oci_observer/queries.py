"""The queries for columns, except Oracle's. Each takes the adapter and a batch of tables."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from . import column_types
from .answers import Answers, LookupAnswer, TableKey, TypedColumns, WantedRelation

_MAX_RELATIONS = 100  # in one call of a catalog macro, as in dbt
_NOT_A_TABLE = re.compile(r"(?i)[*@$]|information_schema|__tables")  # wildcards, versions and system views

_DUCKDB_COLUMNS = """
select database_name, schema_name, table_name, column_name, data_type from duckdb_columns()
where list_contains(?, lower(table_name)) order by column_index
"""
_PG_ATTRIBUTE = """
select asked, nspname::text, pg_catalog.pg_table_is_visible(c.oid),
       attname::text, pg_catalog.format_type(atttypid, atttypmod)
from unnest(%s::text[]) asked
join pg_catalog.pg_class c on relname = asked::name and relkind not in ('i', 'I', 'c')
join pg_catalog.pg_namespace n on n.oid = relnamespace
left join pg_catalog.pg_attribute on attrelid = c.oid and attnum > 0 and not attisdropped
where nspname = %s::name or pg_catalog.pg_table_is_visible(c.oid)
order by attnum
"""

_PG_DEFINITION = """
select pg_get_viewdef(ev_class), array(
    select distinct array[nspname::text, relname::text] from pg_depend
    join pg_class c on c.oid = refobjid and refclassid = 'pg_class'::regclass
    join pg_namespace n on n.oid = relnamespace
    where classid = 'pg_rewrite'::regclass and objid = r.oid
) from pg_rewrite r where ev_class = to_regclass(%s) and rulename = '_RETURN'
"""


def by_relation(
    adapter: Any,
    batch: list[WantedRelation],
    type_of: Callable[[Any], str] = column_types.plain,
    *,
    knows_absence: bool = False,
) -> Answers:
    # Unless the adapter `knows_absence`, a name with no columns may yet be a synonym or a system view.
    (wanted,) = batch
    if columns := adapter.get_columns_in_relation(wanted.relation):
        yield [LookupAnswer(wanted, wanted.name, [(column.name, type_of(column)) for column in columns])]
    else:
        is_absent = knows_absence and not _NOT_A_TABLE.search(".".join(wanted.name))
        yield [LookupAnswer(wanted, None if is_absent else wanted.name, [])]


def by_catalog_macro(adapter: Any, batch: list[WantedRelation]) -> Answers:
    """Look up the tables of one schema with the adapter's catalog macro."""
    from dbt.adapters.capability import Capability

    if adapter.supports(Capability.SchemaMetadataByRelations):
        for start in range(0, len(batch), _MAX_RELATIONS):
            some = batch[start : start + _MAX_RELATIONS]
            yield _from_catalog(adapter, "get_catalog_relations", some, relations=[each.relation for each in some])
    else:
        yield _from_catalog(adapter, "get_catalog", batch, schemas=[batch[0].relation.schema])


def _from_catalog(adapter: Any, macro: str, batch: list[WantedRelation], **arguments: Any) -> list[LookupAnswer]:
    arguments["information_schema"] = batch[0].relation.information_schema_only()
    result = adapter.execute_macro(macro, kwargs=arguments)
    headings = [heading.lower() for heading in result.column_names]
    rows = (dict(zip(headings, row, strict=True)) for row in result.rows)
    tables: dict[tuple[str, str], TypedColumns] = defaultdict(list)
    for row in sorted(rows, key=lambda row: int(row["column_index"])):
        name = str(row["table_schema"]), str(row["table_name"])
        tables[name].append((str(row["column_name"]), str(row["column_type"] or "")))
    spellings = defaultdict(list)
    for name in tables:
        spellings[_lower(name)].append(name)
    answers = []
    for wanted in batch:
        names = [wanted.name[1:]] if wanted.name[1:] in tables else spellings[_lower(wanted.name[1:])]
        if len(names) == 1:
            answers.append(LookupAnswer(wanted, wanted.name, tables[names[0]]))
    return answers


def by_duckdb_columns(adapter: Any, batch: list[WantedRelation]) -> Answers:
    tables: dict[tuple[str, ...], tuple[TableKey, TypedColumns]] = {}
    names = [wanted.name[2].lower() for wanted in batch]
    for database, schema, table, column, kind in rows_of(adapter, _DUCKDB_COLUMNS, names):
        stored = database, schema, table
        tables.setdefault(_lower(stored), (stored, []))[1].append((column, kind))
    attached = {name.lower() for (name,) in rows_of(adapter, "select database_name from duckdb_databases()")}
    answers = []
    for wanted in batch:
        places = [wanted.name] if wanted.is_declared else _duckdb_places(*wanted.name)
        if listed := next(filter(None, (tables.get(_lower(place)) for place in places)), None):
            answers.append(LookupAnswer(wanted, wanted.name if wanted.is_declared else listed[0], listed[1]))
        else:  # a database that a hook has detached since may well have the table
            answers.append(LookupAnswer(wanted, None if wanted.name[0].lower() in attached else wanted.name, []))
    yield answers


def _duckdb_places(database: str, schema: str, table: str) -> list[TableKey]:
    """Return where DuckDB looks for a name whose first parts may be our own defaults.

    `public` is an attached PostgreSQL's.
    """
    if schema.lower() == "main":
        others = [("system", "main"), ("system", "pg_catalog"), (database, "public")]
    else:
        others = [("system", schema), (schema, "main"), (schema, "public")]
    return [(*place, table) for place in [(database, schema), *others]]


def by_pg_attribute(adapter: Any, batch: list[WantedRelation]) -> Answers:
    """Look up the tables of one schema in pg_attribute.

    A name that the SQL gave alone may be in any schema of the search path.
    """
    credentials = adapter.config.credentials
    database, schema, _ = batch[0].name
    if database != credentials.database:
        return
    is_default = schema == (credentials.search_path or "public").split(",")[0].strip().lower()
    tables: dict[tuple[str, str], TypedColumns] = {}
    visible = {}
    names = list({wanted.name[2] for wanted in batch})
    for table, found_in, is_visible, column, kind in rows_of(adapter, _PG_ATTRIBUTE, names, schema):
        tables.setdefault((found_in, table), []).extend([(column, kind)] if column else [])
        if is_visible:
            visible[table] = found_in
    answers = []
    for wanted in batch:
        table = wanted.name[2]
        searches = is_default and not wanted.is_declared and (schema, table) not in tables
        place = visible.get(table, schema) if searches else schema, table
        answers.append(LookupAnswer(wanted, (database, *place) if place in tables else None, tables.get(place, [])))
    yield answers


def pg_definition(adapter: Any, view: str) -> list[Any]:
    """Return a row with the view's SQL and the tables that it reads, or no row if the view has gone."""
    rows_of(adapter, "select pg_catalog.set_config('search_path', '', false)")  # so that each name has its schema
    return rows_of(adapter, _PG_DEFINITION, view)


def by_redshift_catalog(adapter: Any, batch: list[WantedRelation]) -> Answers:
    if _is_in_connected_database(adapter, batch[0]):
        yield from by_catalog_macro(adapter, batch)


def by_redshift_relation(adapter: Any, batch: list[WantedRelation]) -> Answers:
    # Without `datasharing`, both of the usual macros read the connected database, whichever the relation is in.
    (wanted,) = batch
    if _is_in_connected_database(adapter, wanted):
        yield from by_relation(adapter, batch, column_types.redshift)
    else:
        shown = adapter.execute_macro("redshift__get_columns_in_relation_show", kwargs={"relation": wanted.relation})
        yield [LookupAnswer(wanted, wanted.name, [(column.name, column_types.redshift(column)) for column in shown])]


def _is_in_connected_database(adapter: Any, wanted: WantedRelation) -> bool:
    return wanted.name[0].lower() in ("", adapter.config.credentials.database.lower())


def rows_of(adapter: Any, sql: str, *bindings: Any) -> list[Any]:
    _, cursor = adapter.connections.add_query(sql, auto_begin=False, bindings=list(bindings) or None)
    return list(cursor.fetchall())


def _lower(name: Iterable[str]) -> tuple[str, ...]:
    return tuple(part.lower() for part in name)
