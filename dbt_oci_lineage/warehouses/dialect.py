"""How a warehouse reads SQL. The analysis workers import this, so it stays light."""

from typing import Literal

from msgspec import Struct


class DialectRules(Struct, frozen=True):
    dialect: str | None = None  # sqlglot's name for it
    fold: Literal["upper", "lower"] | None = None  # what happens to a name that is not quoted
    ignores_case: bool = True
    has_lateral_aliases: bool = False  # `select 1 as a, a + 1`
    has_databases: bool = True
    reads_files: bool = False  # `from 'orders.csv'`
    using_comes_first: bool = True  # in `select *`, the columns of a join's USING
    unnest_spreads_structs: bool = False  # into columns of their own
    unnest_spreads_rows: bool = False  # in the select list, `unnest(t)` of a whole row is `t.*`
    pivot_keeps_quotes: bool = False  # of a value, in its column's name; sqlglot does not know that
    temporaries_are_in_schemas: bool = False  # so `main.x` means a temporary `x` too
    has_bare_structs: bool = True  # `a.b` may be a field of the column `a`; otherwise it is a package's function
    has_bare_date_parts: bool = True  # `dateadd(day, 1, a)`
    chains_functions: bool = False  # `a.abs()`
    reads_arrays_in_from: bool = False  # `from orders o, o.lines`
    needs_recursive: bool = True  # without that word, a CTE's own name inside it is a table's
    cast_keeps_name: bool = False  # of its column, when there is no alias
    function_names_column: bool = False  # when there is no alias
    calls_without_brackets: bool = False  # what looks like a column may be a call of a user's function
    has_plsql: bool = False  # Oracle's blocks, and its sessions' current schema
    lambda_functions: str = ".*"  # a pattern for those that take `x -> x + 1`. In any other, the arrow reads JSON.
    has_own_operators: bool = False  # any run of symbols may be one
    views_search_own_schema: bool = False  # first, for a table that their SQL names alone
    max_name_bytes: int | None = None  # a longer name is cut, wherever it is written

    def spell(self, name: str, *, is_quoted: bool) -> str:
        """Return a name as the warehouse stores it."""
        if not is_quoted and self.fold:
            name = name.upper() if self.fold == "upper" else name.lower()
        return self.cut(name) if self.max_name_bytes else name

    def key(self, stored_name: str) -> str:
        """Return a key that is equal for two names that the warehouse takes to be the same."""
        name = stored_name.lower() if self.ignores_case else stored_name
        return self.cut(name) if self.max_name_bytes else name

    def cut(self, name: str) -> str:
        return name.encode(errors="replace")[: self.max_name_bytes].decode(errors="ignore")


_ROWS = (
    DialectRules("athena", "lower"),
    DialectRules("bigquery", unnest_spreads_structs=True, reads_arrays_in_from=True),
    DialectRules("clickhouse", ignores_case=False, has_lateral_aliases=True, has_databases=False),
    DialectRules("databricks", has_lateral_aliases=True, cast_keeps_name=True),
    DialectRules("dremio"),
    DialectRules(
        "duckdb",
        has_lateral_aliases=True,
        reads_files=True,
        using_comes_first=False,
        has_bare_date_parts=False,
        chains_functions=True,
        unnest_spreads_rows=True,
        lambda_functions=r"(?:list_|array_)?(?:transform|apply|filter|reduce)|columns",
        views_search_own_schema=True,
    ),
    DialectRules("fabric", ignores_case=False, needs_recursive=False),
    DialectRules("mysql", has_databases=False, temporaries_are_in_schemas=True, lambda_functions=""),
    DialectRules(
        "oracle",
        "upper",
        ignores_case=False,
        has_databases=False,
        pivot_keeps_quotes=True,
        temporaries_are_in_schemas=True,
        has_bare_structs=False,
        has_bare_date_parts=False,
        needs_recursive=False,
        calls_without_brackets=True,
        has_plsql=True,
    ),
    DialectRules(
        "postgres",
        "lower",
        ignores_case=False,
        has_bare_date_parts=False,
        cast_keeps_name=True,
        function_names_column=True,
        calls_without_brackets=True,
        lambda_functions="",
        has_own_operators=True,
        max_name_bytes=63,
    ),
    DialectRules("presto", "lower"),
    DialectRules(
        "redshift",
        "lower",
        has_lateral_aliases=True,
        reads_arrays_in_from=True,
        cast_keeps_name=True,
        function_names_column=True,
        max_name_bytes=127,
    ),
    DialectRules(
        "snowflake",
        "upper",
        ignores_case=False,
        has_lateral_aliases=True,
        temporaries_are_in_schemas=True,
        needs_recursive=False,
    ),
    DialectRules("spark", has_lateral_aliases=True, has_databases=False, cast_keeps_name=True),
    DialectRules("trino", "lower"),
    DialectRules("tsql", needs_recursive=False),
)
RULES = {rules.dialect: rules for rules in _ROWS}

NAMED_BY_ALIAS = "?"  # the one column is named after the alias, or else the function
# By dialect and name: the columns of each table function that always has the same.
TABLE_FUNCTIONS = {
    ("duckdb", "generate_series"): "generate_series",
    ("duckdb", "range"): "range",
    ("postgres", "generate_series"): NAMED_BY_ALIAS,
    ("postgres", "generate_subscripts"): NAMED_BY_ALIAS,
    ("postgres", "regexp_split_to_table"): NAMED_BY_ALIAS,
    ("postgres", "string_to_table"): NAMED_BY_ALIAS,
    **{("postgres", f"{json}_each{text}"): "key value" for json in ("json", "jsonb") for text in ("", "_text")},
    **{("postgres", f"{json}_array_elements{text}"): "value" for json in ("json", "jsonb") for text in ("", "_text")},
    ("snowflake", "flatten"): "seq key path index value this",
    ("snowflake", "split_to_table"): "seq index value",
    ("snowflake", "strtok_split_to_table"): "seq index value",
}
