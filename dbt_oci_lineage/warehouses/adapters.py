"""A row for each of dbt's adapters. The namespaces are those of dbt-ol 1.54, where it has one."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache

from msgspec import Struct

from dbt_oci_lineage.warehouses import oracle
from dbt_oci_lineage.warehouses.connections import (
    DATABASE,
    HOST,
    SCHEMA,
    ProfileTarget,
    TargetReader,
    athena_glue_catalog,
    duckdb_attachments,
    duckdb_file,
    duckdb_place,
    glue_catalog,
    oracle_schema,
    postgres_schema,
    server,
    snowflake_account,
    spark_server,
    sql_server,
)
from dbt_oci_lineage.warehouses.dialect import RULES, DialectRules
from dbt_oci_lineage.warehouses.gate import UNTRIED, GateRules


class Warehouse(Struct, frozen=True):
    rules: DialectRules
    namespace: TargetReader
    gate: GateRules
    default_schema: TargetReader = SCHEMA  # of a table that the SQL names alone
    default_database: TargetReader = DATABASE
    # The database and the schema of a model, where the profile names neither.
    default_place: Callable[[ProfileTarget], tuple[str | None, str | None]] = lambda _: (None, None)
    user_is_a_schema: bool = False
    needs_connection: bool = True  # to give its namespace
    symlink_namespace: TargetReader | None = None  # of another catalog that knows the same tables
    # By alias: the namespace and the name that each attached database has when it is used directly.
    attachments: Callable[[ProfileTarget], Mapping[str, tuple[str, str]]] = lambda _: {}
    counts_rows: Callable[[str | None, str], bool] = lambda *_: True  # of a materialization in a language
    service: TargetReader | None = None  # stands for the database in names, which are then spelled as stored
    quotes_seed_column: Callable[[str], bool] = lambda _: True  # by its header, unless `quote_columns` is set
    drops_views: bool = False  # dbt replaces a table or a view with `drop ... cascade`
    catalog_lacks_sizes: bool = False  # of some types, in `catalog.json`
    quotes_sources: bool = True  # unless a source says otherwise
    contract_types: Mapping[str, str] = {}  # what the adapter puts in place of a contract's type, in upper case
    type_names: tuple[tuple[str, str], ...] = ()  # patterns for a type as people write it, and as it is reported

    def type_name(self, written: str) -> str:
        return self.rules.spell(_as_reported(written, self.type_names), is_quoted=False)


@lru_cache(maxsize=1024)
def _as_reported(written: str, type_names: tuple[tuple[str, str], ...]) -> str:
    text = written.strip().replace(", ", ",")
    for pattern, name in type_names:
        if match := re.fullmatch(pattern, text, re.I):
            return match.expand(name)
    return text


_DUCKDB_TYPES = (
    (r"(text|string|n?varchar|char)(\(\d+\))?", "VARCHAR"),
    (r"int|int4|integer", "INTEGER"),
    (r"real|float4?", "FLOAT"),
    (r"decimal|numeric", "DECIMAL(18,3)"),
    (r"(?:decimal|numeric)(\(\d+,\d+\))", r"DECIMAL\1"),
    (r"datetime|timestamp", "TIMESTAMP"),
    (r"timestamptz", "TIMESTAMP WITH TIME ZONE"),
    *((name, name) for name in ("BIGINT", "BOOLEAN", "DATE", "DOUBLE")),
)
_POSTGRES_TYPES = (
    (r"varchar(\(\d+\))?", r"character varying\1"),
    (r"int|int4", "integer"),
    (r"decimal(\(.*\))?", r"numeric\1"),
    (r"timestamp", "timestamp without time zone"),
    (r"timestamptz", "timestamp with time zone"),
)
_ORACLE_TYPES = (
    (r"integer|int|smallint|decimal|dec|numeric", "NUMBER(*,0)"),
    (r"(?:number|decimal|dec|numeric) ?\((\d+)\)", r"NUMBER(\1,0)"),
    (r"(?:number|decimal|dec|numeric) ?(\(.*\))", r"NUMBER\1"),
    (r"(?:varchar2?|char(?:acter)? varying) ?\((\d+)(?: byte|( char))?\)", r"VARCHAR2(\1\2)"),
    (r"(n?char)(?:acter)?", r"\1(1)"),
    (r"(n?char)(?:acter)? ?\((\d+)(?: byte)?\)", r"\1(\2)"),
    (r"float|double precision", "FLOAT(126)"),
    (r"real", "FLOAT(63)"),
    (r"timestamp( with (?:local )?time zone)?", r"TIMESTAMP(6)\1"),
)
_STRINGS = GateRules(text_type="string")
_PG_CATALOG = (
    r"pg_(?:attribute|class|constraint|database|description|index|indexes|matviews|namespace|proc|tables|type|views)"
)
_DUCKDB_GATE = GateRules(
    kept={"alters_in_place": True, "default_strategy": "delete+insert", "compares_families": False},
    kept_in_mode={"ignore": {"merges_by_name": True}, "seed": {"fails_on_dropped": True, "loads_by_position": True}},
    no_verdict=("IO Error",),
    dictionary=(r"(?:duckdb|sqlite)_\w+", _PG_CATALOG),
    reads_by_function=(r"read_\w+", r"\w+_scan", "duckdb_table_sample"),
)
_ORACLE_GATE = GateRules(
    text_type="VARCHAR2(4000)",
    query_with_true="select 1 as one from dual where true",
    kept={"widened_text": "VARCHAR2({})", "updates_join_columns": False},
    kept_in_mode={"snapshot": {"compares_new_columns": True}, "materialized_view": {"applies_new_query": True}},
    has_sequences=True,
    table_fault=oracle.table_fault,
    is_no_verdict_on=oracle.may_be_no_column,
    no_verdict=("ORA-(?:01031|41900|00980|04063|06575|03113|03135)", "DPY-(?:4011|1001)"),
    missing_object=("ORA-(?:00942|02019|04043|00902)",),
    only_of_real_tables=(r"\bora_rowscn\b", r"\bsubpartition\b", r"\bversions\s+(?:between|period)\b"),
    # These go by their whole names, since a user's table may be called `user_events`.
    dictionary=(
        r"(?:all|dba|user)_(?:tables|views|mviews|objects|constraints|indexes|synonyms|sequences)",
        *(r"(?:all|dba|user)_(?:tab|col|cons|ind|part|mview)_\w+", r"(?:all|dba)_users", r"nls_\w+", r"v\$\w+"),
    ),
)
_POSTGRES_GATE = GateRules(
    kept={
        "default_strategy": "delete+insert",
        "compares_families": False,
        "alters_under_views": False,
        "texts_go_by_length": True,
    },
    only_of_real_tables=(r"\b(?:ctid|xmin)\b",),
    dictionary=(_PG_CATALOG,),
    reads_by_function=(r"\w+_to_xml\w*",),
)
_REDSHIFT_GATE = GateRules(
    kept={"default_strategy": "delete+insert", "alters_under_views": False}, dictionary=(r"svv_\w+", _PG_CATALOG)
)

_MYSQL = Warehouse(RULES["mysql"], server("mysql", 3306), UNTRIED)
_PRESTO = Warehouse(RULES["presto"], server("presto", 8080), UNTRIED)

WAREHOUSES = {
    "athena": Warehouse(
        RULES["athena"],
        lambda c: f"awsathena://athena.{c.get('region_name')}.amazonaws.com",
        UNTRIED,
        symlink_namespace=athena_glue_catalog,
    ),
    "bigquery": Warehouse(
        RULES["bigquery"],
        lambda _: "bigquery",
        GateRules(text_type="string", missing_object=("not found: (?:table|dataset)",)),
        needs_connection=False,
    ),
    "clickhouse": Warehouse(RULES["clickhouse"], server("clickhouse", 8123), UNTRIED),
    "databricks": Warehouse(RULES["databricks"], lambda c: f"databricks://{HOST(c)}", _STRINGS),
    "db2": Warehouse(DialectRules(), server("db2", 50000), UNTRIED),
    "dremio": Warehouse(RULES["dremio"], server("dremio"), UNTRIED),
    "duckdb": Warehouse(
        RULES["duckdb"],
        duckdb_file,
        _DUCKDB_GATE,
        lambda _: "main",
        default_place=duckdb_place,
        attachments=duckdb_attachments,
        type_names=_DUCKDB_TYPES,
    ),
    "fabric": Warehouse(RULES["fabric"], server("fabric-warehouse"), UNTRIED, lambda _: "dbo"),
    "glue": Warehouse(RULES["spark"], glue_catalog, UNTRIED),
    "mariadb": _MYSQL,
    "mysql": _MYSQL,
    "mysql5": _MYSQL,
    "oracle": Warehouse(
        RULES["oracle"],
        lambda c: f"oracle://{oracle.locate(c).addresses}",
        _ORACLE_GATE,
        oracle_schema,
        user_is_a_schema=True,
        counts_rows=oracle.counts_rows,
        service=lambda c: oracle.locate(c).service,
        quotes_seed_column=oracle.needs_quotes,
        quotes_sources=False,
        catalog_lacks_sizes=True,
        contract_types={"STRING": "VARCHAR2(4000)", "FLOAT": "NUMBER"},
        type_names=_ORACLE_TYPES,
    ),
    "postgres": Warehouse(
        RULES["postgres"],
        server("postgres", 5432),
        _POSTGRES_GATE,
        postgres_schema,
        type_names=_POSTGRES_TYPES,
        drops_views=True,
    ),
    "presto": _PRESTO,
    "redshift": Warehouse(
        RULES["redshift"],
        server("redshift", 5439),
        _REDSHIFT_GATE,
        postgres_schema,
        drops_views=True,
    ),
    "snowflake": Warehouse(
        RULES["snowflake"],
        snowflake_account,
        GateRules(kept={"alters_in_place": True}),
        quotes_seed_column=lambda _: False,
        catalog_lacks_sizes=True,
        quotes_sources=False,
    ),
    "spark": Warehouse(RULES["spark"], spark_server, _STRINGS),
    "sqlserver": Warehouse(RULES["tsql"], sql_server, UNTRIED, lambda _: "dbo"),
    "synapse": Warehouse(RULES["tsql"], server("sqlserver", 1433), UNTRIED, lambda _: "dbo"),
    "teradata": Warehouse(DialectRules("teradata", has_databases=False), server("teradata", 1025), UNTRIED),
    "trino": Warehouse(RULES["trino"], server("trino", 8080), UNTRIED),
    "watsonx_presto": _PRESTO,
}


def warehouse_for(adapter: str) -> Warehouse:
    scheme = re.sub(r"[^a-z0-9]+", "-", adapter.lower()) or "dbt"
    return WAREHOUSES.get(adapter) or Warehouse(
        DialectRules(), lambda c: server(scheme)(c) if HOST(c) else scheme, UNTRIED
    )
