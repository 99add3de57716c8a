"""All that differs by warehouse. The namespaces are dbt-ol's, where it has one."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from openlineage.common.provider.snowflake import fix_account_name

from dbt_oci_lineage.lineage import oracle
from dbt_oci_lineage.lineage.sql.question import Language

Connection = Mapping[str, Any]
Reader = Callable[[Connection], str]


def _first(*keys: str, default: str = "") -> Reader:
    return lambda connection: str(next(filter(None, map(connection.get, keys)), default))


_SCHEMA = _first("schema", "dataset")
_HOST = _first("host", "server", "hostname", "software_host", "cloud_host", "account", "url")


def _server(scheme: str, default_port: int | None = None) -> Reader:
    def namespace(connection: Connection) -> str:
        port = connection.get("port") or default_port
        return f"{scheme}://{_HOST(connection) or 'localhost'}{f':{port}' if port else ''}"

    return namespace


def _duckdb(connection: Connection) -> str:
    return f"duckdb://{_first('path', default=':memory:')(connection).partition('?')[0]}"  # a token may follow


def _spark(connection: Connection) -> str:
    ports = {"http": 443, "odbc": 443, "thrift": 10001}
    return _server("spark", ports.get(str(connection.get("method"))))(connection)


def _glue(connection: Connection) -> str:
    account = connection.get("account_id") or "".join(_first("role_arn")(connection).split(":")[4:5])
    return f"arn:aws:glue:{connection.get('region')}:{account}"


def _oracle_schema(connection: Connection) -> str:
    """The login's, or with `proxy[owner]` the owner's."""
    return re.sub(r".*\[(.*)\]", r"\1", _first("user")(connection))


def _postgres_schema(connection: Connection) -> str:
    return _first("search_path", default="public")(connection).split(",")[0].strip()


@dataclass(frozen=True)
class Warehouse:
    language: Language
    namespace: Reader
    default_schema: Reader = _SCHEMA  # of a table that the SQL names alone
    service: Reader | None = None  # stands for the database in names, which are then spelled as stored
    quotes_seed_columns: bool = True
    needs_quotes: Callable[[str], bool] | None = None  # for a seed's header, whatever the configuration says
    type_names: tuple[tuple[str, str], ...] = ()  # patterns for a type as people write it, and as it is reported

    def type_name(self, written: str) -> str:
        text = written.strip().replace(", ", ",")
        for pattern, name in self.type_names:
            if found := re.fullmatch(pattern, text, re.I):
                return found.expand(name)
        return text.lower() if self.language.fold == "lower" else text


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
_SPARK = Language("spark", has_lateral_aliases=True, has_databases=False)
_MYSQL = Warehouse(Language("mysql", has_databases=False), _server("mysql", 3306))
_PRESTO = Warehouse(Language("presto", "lower"), _server("presto", 8080))

WAREHOUSES = {
    "athena": Warehouse(
        Language("athena", "lower"), lambda c: f"awsathena://athena.{c.get('region_name')}.amazonaws.com"
    ),
    "bigquery": Warehouse(Language("bigquery", unnest_spreads_structs=True), lambda _: "bigquery"),
    "clickhouse": Warehouse(
        Language("clickhouse", ignores_case=False, has_lateral_aliases=True, has_databases=False),
        _server("clickhouse", 8123),
    ),
    "databricks": Warehouse(Language("databricks", has_lateral_aliases=True), lambda c: f"databricks://{_HOST(c)}"),
    "dremio": Warehouse(Language("dremio"), _server("dremio")),
    "duckdb": Warehouse(
        Language("duckdb", has_lateral_aliases=True, reads_files=True, using_comes_first=False),
        _duckdb,
        lambda _: "main",
        type_names=_DUCKDB_TYPES,
    ),
    "fabric": Warehouse(Language("fabric", ignores_case=False), _server("fabric-warehouse"), lambda _: "dbo"),
    "glue": Warehouse(_SPARK, _glue),
    "mariadb": _MYSQL,
    "mysql": _MYSQL,
    "mysql5": _MYSQL,
    "oracle": Warehouse(
        Language("oracle", "upper", ignores_case=False, has_databases=False, pivot_keeps_quotes=True),
        lambda c: f"oracle://{oracle.locate(c).addresses}",
        _oracle_schema,
        service=lambda c: oracle.locate(c).service,
        quotes_seed_columns=False,
        needs_quotes=oracle.needs_quotes,
    ),
    "postgres": Warehouse(
        Language("postgres", "lower", ignores_case=False),
        _server("postgres", 5432),
        _postgres_schema,
        type_names=_POSTGRES_TYPES,
    ),
    "presto": _PRESTO,
    "redshift": Warehouse(
        Language("redshift", "lower", has_lateral_aliases=True), _server("redshift", 5439), _postgres_schema
    ),
    "snowflake": Warehouse(
        Language("snowflake", "upper", ignores_case=False, has_lateral_aliases=True),
        lambda c: f"snowflake://{fix_account_name(_first('account')(c))}",
        quotes_seed_columns=False,
    ),
    "spark": Warehouse(_SPARK, _spark),
    "sqlserver": Warehouse(Language("tsql"), _server("mssql", 1433), lambda _: "dbo"),
    "trino": Warehouse(Language("trino", "lower"), _server("trino", 8080)),
    "watsonx_presto": _PRESTO,
}


def warehouse_for(adapter: str) -> Warehouse:
    scheme = re.sub(r"[^a-z0-9]+", "-", adapter.lower()) or "dbt"
    return WAREHOUSES.get(adapter) or Warehouse(Language(), lambda c: _server(scheme)(c) if _HOST(c) else scheme)


def glue_catalog(adapter: str, connection: Connection) -> str | None:
    """Where other tools know an Athena table."""
    account = "".join(_first("assume_role_arn")(connection).split(":")[4:5]) if adapter == "athena" else ""
    return f"arn:aws:glue:{connection.get('region_name')}:{account}" if account else None
