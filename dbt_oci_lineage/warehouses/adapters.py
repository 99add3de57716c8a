"""A row for each of dbt's adapters. The namespaces are those of dbt-ol 1.54, where it has one."""

import re
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from dbt_oci_lineage.warehouses import oracle
from dbt_oci_lineage.warehouses.dialect import RULES, DialectRules

Connection = Mapping[str, Any]
Reader = Callable[[Connection], str]


def _first(*keys: str, default: str = "") -> Reader:
    return lambda connection: str(next(filter(None, map(connection.get, keys)), default))


_SCHEMA = _first("schema", "dataset")
_DATABASE = _first("database", "dbname", "catalog", "project")
_HOST = _first("host", "server", "hostname", "software_host", "cloud_host", "account", "url")


def _server(scheme: str, default_port: int | None = None) -> Reader:
    def namespace(connection: Connection) -> str:
        port = connection.get("port") or default_port
        host = _HOST(connection) or "localhost"
        return f"{scheme}://{host}:{port}" if port else f"{scheme}://{host}"

    return namespace


def _duckdb(connection: Connection) -> str:
    return f"duckdb://{_first('path', default=':memory:')(connection).partition('?')[0]}"  # a token may follow


def _duckdb_attachments(connection: Connection) -> Mapping[str, tuple[str, str]]:
    places = {}
    for attached in connection.get("attach") or ():
        path = str(attached.get("path"))
        if attached.get("type") == "postgres" or path.startswith(("postgres:", "postgresql:")):
            place = _attached_postgres(path)
        elif attached.get("type") in (None, "duckdb") and not re.match(r"\w\w+:(?!//)", path):
            place = _duckdb({"path": path}), PurePath(path.partition("?")[0]).name.partition(".")[0]
        else:
            place = None  # it keeps the name that it has here
        if place:
            places[str(attached.get("alias") or place[1])] = place
    return places


def _attached_postgres(path: str) -> tuple[str, str] | None:
    """Find the host and port in a URL, or in pairs such as `host=db dbname=shop`."""
    url = urlsplit(path if "://" in path else "")
    keys = dict(re.findall(r"(\w+)='?([^\s'&]+)", path))
    host = url.hostname or keys.get("host")
    database = url.path[1:] or keys.get("dbname")
    if not (host and database):
        return None
    return _server("postgres", 5432)({"host": host, "port": url.port or keys.get("port")}), database


def _snowflake(connection: Connection) -> str:
    from openlineage.common.provider.snowflake import fix_account_name  # slow to import, and questions do without it

    return f"snowflake://{fix_account_name(_first('account')(connection))}"


def _spark(connection: Connection) -> str:
    ports = {"http": 443, "odbc": 443, "thrift": 10001}
    return _server("spark", ports.get(str(connection.get("method"))))(connection)


def _sql_server(connection: Connection) -> str:
    """The adapter ignores the port of a named instance."""
    host = _HOST(connection)
    return f"mssql://{host}" if "\\" in host else _server("mssql", 1433)(connection)


def _aws_account(arn: object) -> str:
    parts = str(arn).split(":")
    return parts[4] if len(parts) > 4 else ""


def _glue(connection: Connection) -> str:
    account = connection.get("account_id") or _aws_account(connection.get("role_arn"))
    return f"arn:aws:glue:{connection.get('region')}:{account}"


def _athena_glue(connection: Connection) -> str:
    account = _aws_account(connection.get("assume_role_arn"))
    return account and f"arn:aws:glue:{connection.get('region_name')}:{account}"


def _oracle_schema(connection: Connection) -> str:
    """Return the user's own schema, or the owner's for a proxy user written as `proxy[owner]`.

    A wallet login has no user.
    """
    return re.sub(r".*\[(.*)\]", r"\1", _first("user", "username", "schema")(connection))


def _postgres_schema(connection: Connection) -> str:
    return _first("search_path", default="public")(connection).split(",")[0].strip()


class Warehouse(Struct, frozen=True):
    rules: DialectRules
    namespace: Reader
    default_schema: Reader = _SCHEMA  # of a table that the SQL names alone
    default_database: Reader = _DATABASE
    needs_connection: bool = True  # to give its namespace
    symlink_namespace: Reader | None = None  # of another catalog that knows the same tables
    # By alias: the namespace and the name that each attached database has when it is used directly.
    attachments: Callable[[Connection], Mapping[str, tuple[str, str]]] = lambda _: {}
    counts_rows: Callable[[str | None, str], bool] = lambda *_: True  # of a materialization in a language
    service: Reader | None = None  # stands for the database in names, which are then spelled as stored
    quotes_seed_column: Callable[[str], bool] = lambda _: True  # by its header, unless `quote_columns` is set
    drops_views: bool = False  # dbt replaces a table or a view with `drop ... cascade`
    quotes_sources: bool = True  # unless a source says otherwise
    contract_types: Mapping[str, str] = {}  # what the adapter puts in place of a contract's type, in upper case
    type_names: tuple[tuple[str, str], ...] = ()  # patterns for a type as people write it, and as it is reported

    def type_name(self, written: str) -> str:
        text = written.strip().replace(", ", ",")
        for pattern, name in self.type_names:
            if match := re.fullmatch(pattern, text, re.I):
                text = match.expand(name)
                break
        return self.rules.spell(text, is_quoted=False)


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
_MYSQL = Warehouse(RULES["mysql"], _server("mysql", 3306))
_PRESTO = Warehouse(RULES["presto"], _server("presto", 8080))

WAREHOUSES = {
    "athena": Warehouse(
        RULES["athena"],
        lambda c: f"awsathena://athena.{c.get('region_name')}.amazonaws.com",
        symlink_namespace=_athena_glue,
    ),
    "bigquery": Warehouse(RULES["bigquery"], lambda _: "bigquery", needs_connection=False),
    "clickhouse": Warehouse(RULES["clickhouse"], _server("clickhouse", 8123)),
    "databricks": Warehouse(RULES["databricks"], lambda c: f"databricks://{_HOST(c)}"),
    "db2": Warehouse(DialectRules(), _server("db2", 50000)),
    "dremio": Warehouse(RULES["dremio"], _server("dremio")),
    "duckdb": Warehouse(
        RULES["duckdb"],
        _duckdb,
        lambda _: "main",
        attachments=_duckdb_attachments,
        type_names=_DUCKDB_TYPES,
    ),
    "fabric": Warehouse(RULES["fabric"], _server("fabric-warehouse"), lambda _: "dbo"),
    "glue": Warehouse(RULES["spark"], _glue),
    "mariadb": _MYSQL,
    "mysql": _MYSQL,
    "mysql5": _MYSQL,
    "oracle": Warehouse(
        RULES["oracle"],
        lambda c: f"oracle://{oracle.locate(c).addresses}",
        _oracle_schema,
        counts_rows=oracle.counts_rows,
        service=lambda c: oracle.locate(c).service,
        quotes_seed_column=oracle.needs_quotes,
        quotes_sources=False,
        contract_types={"STRING": "VARCHAR2(4000)", "FLOAT": "NUMBER"},
        type_names=_ORACLE_TYPES,
    ),
    "postgres": Warehouse(
        RULES["postgres"],
        _server("postgres", 5432),
        _postgres_schema,
        type_names=_POSTGRES_TYPES,
        drops_views=True,
    ),
    "presto": _PRESTO,
    "redshift": Warehouse(
        RULES["redshift"],
        _server("redshift", 5439),
        _postgres_schema,
        drops_views=True,
    ),
    "snowflake": Warehouse(
        RULES["snowflake"],
        _snowflake,
        quotes_seed_column=lambda _: False,
        quotes_sources=False,
    ),
    "spark": Warehouse(RULES["spark"], _spark),
    "sqlserver": Warehouse(RULES["tsql"], _sql_server, lambda _: "dbo"),
    "synapse": Warehouse(RULES["tsql"], _server("sqlserver", 1433), lambda _: "dbo"),
    "teradata": Warehouse(DialectRules("teradata", has_databases=False), _server("teradata", 1025)),
    "trino": Warehouse(RULES["trino"], _server("trino", 8080)),
    "watsonx_presto": _PRESTO,
}


def warehouse_for(adapter: str) -> Warehouse:
    scheme = re.sub(r"[^a-z0-9]+", "-", adapter.lower()) or "dbt"
    return WAREHOUSES.get(adapter) or Warehouse(DialectRules(), lambda c: _server(scheme)(c) if _HOST(c) else scheme)
