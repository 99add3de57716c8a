"""Asking the warehouse which of some names are functions, and whether calling them can have an effect."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .queries import rows_of

# The label of a user's own function is not trusted, since one that is STABLE may call one that is not.
_POSTGRES = """
select proname::text, bool_and(
    (nspname in ('pg_catalog', 'information_schema') or extension.objid is not null)
    and (provolatile <> 'v'
        or proname ~ '^(random|gen_random_uuid|uuid_generate_v4|clock_timestamp|timeofday|pg_[a-z_]+_size)$'))
from pg_catalog.pg_proc p
join pg_catalog.pg_namespace n on n.oid = pronamespace
left join pg_catalog.pg_depend extension
    on classid = 'pg_catalog.pg_proc'::regclass and objid = p.oid and deptype = 'e'
where proname = any(%s) and (pg_catalog.pg_function_is_visible(p.oid) or nspname = any(%s))
group by proname
"""
# DuckDB says nothing of the effects of table functions. A plugin's Python function is `internal`, with no description.
_DUCKDB = """
select lower(function_name), bool_and(internal and case
    when function_type in ('table', 'table_macro') then regexp_full_match(
        function_name, 'range|generate_series|unnest|repeat|glob|json_each|json_tree|(duckdb|pragma|read|parquet)_.*')
    else not coalesce(has_side_effects, false) or function_name in ('random', 'uuid', 'gen_random_uuid') end)
from duckdb_functions()
where list_contains(?, lower(function_name)) and function_type <> 'pragma'
    and not (function_type = 'scalar' and description is null and not function_name like '%json%')
group by 1
"""
# A synonym that stands for no local table may stand for a function.
_ORACLE = """
select object_name from sys.all_objects
where object_type in ('FUNCTION', 'PACKAGE', 'OPERATOR', 'TYPE') and object_name in ({names})
    and (owner = sys_context('userenv', 'current_schema') or owner in ({names}))
union
select synonym_name from sys.all_synonyms s
where synonym_name in ({names})
    and (owner in ('PUBLIC', sys_context('userenv', 'current_schema')) or owner in ({names}))
    and (db_link is not null or not exists (
        select 1 from sys.all_tab_columns c where c.owner = s.table_owner and c.table_name = s.table_name))
"""


def are_harmless(adapter: Any, names: list[str]) -> dict[str, bool]:
    """Return whether each name is known to have no effect. One that the warehouse says nothing of is left out."""
    ask = _QUERIES.get(adapter.type())
    return ask(adapter, names) if ask else {}


def _oracle(adapter: Any, names: list[str]) -> dict[str, bool]:
    # Any name that is no user's object is Oracle's own, and none of its SQL functions has an effect.
    binds = {f"name_{place}": name for place, name in enumerate(names)}
    with adapter.connections.get_thread_connection().handle.cursor() as cursor:
        cursor.execute(_ORACLE.format(names=", ".join(f":{each}" for each in binds)), binds)
        of_users = {name for (name,) in cursor.fetchall()}
    return {name: name not in of_users for name in names}


_QUERIES: dict[str, Callable[[Any, list[str]], dict[str, bool]]] = {
    "duckdb": lambda adapter, names: dict(rows_of(adapter, _DUCKDB, names)),
    "oracle": _oracle,
    "postgres": lambda adapter, names: dict(rows_of(adapter, _POSTGRES, names, names)),
}
