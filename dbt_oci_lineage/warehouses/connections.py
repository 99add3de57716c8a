"""Reading a namespace, a schema or a database from a target of `profiles.yml`."""

import re
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

ProfileTarget = Mapping[str, Any]
TargetReader = Callable[[ProfileTarget], str]


def first_of(*keys: str, default: str = "") -> TargetReader:
    return lambda connection: str(next(filter(None, map(connection.get, keys)), default))


SCHEMA = first_of("schema", "dataset")
DATABASE = first_of("database", "dbname", "catalog", "project")
HOST = first_of("host", "server", "hostname", "software_host", "cloud_host", "account", "url")


def server(scheme: str, default_port: int | None = None) -> TargetReader:
    def namespace(connection: ProfileTarget) -> str:
        port = connection.get("port") or default_port
        host = HOST(connection) or "localhost"
        return f"{scheme}://{host}:{port}" if port else f"{scheme}://{host}"

    return namespace


def duckdb_file(connection: ProfileTarget) -> str:
    return f"duckdb://{first_of('path', default=':memory:')(connection).partition('?')[0]}"  # a token may follow


def duckdb_attachments(connection: ProfileTarget) -> Mapping[str, tuple[str, str]]:
    places = {}
    for attached in connection.get("attach") or ():
        path = str(attached.get("path"))
        if attached.get("type") == "postgres" or path.startswith(("postgres:", "postgresql:")):
            place = _attached_postgres(path)
        elif attached.get("type") in (None, "duckdb") and not re.match(r"\w\w+:(?!//)", path):
            place = duckdb_file({"path": path}), PurePath(path.partition("?")[0]).name.partition(".")[0]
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
    return server("postgres", 5432)({"host": host, "port": url.port or keys.get("port")}), database


def snowflake_account(connection: ProfileTarget) -> str:
    from openlineage.common.provider.snowflake import fix_account_name  # slow to import, and questions do without it

    return f"snowflake://{fix_account_name(first_of('account')(connection))}"


def spark_server(connection: ProfileTarget) -> str:
    ports = {"http": 443, "odbc": 443, "thrift": 10001}
    return server("spark", ports.get(str(connection.get("method"))))(connection)


def sql_server(connection: ProfileTarget) -> str:
    # The adapter ignores the port of a named instance.
    host = HOST(connection)
    return f"mssql://{host}" if "\\" in host else server("mssql", 1433)(connection)


def _aws_account(arn: object) -> str:
    parts = str(arn).split(":")
    return parts[4] if len(parts) > 4 else ""


def glue_catalog(connection: ProfileTarget) -> str:
    account = connection.get("account_id") or _aws_account(connection.get("role_arn"))
    return f"arn:aws:glue:{connection.get('region')}:{account}"


def athena_glue_catalog(connection: ProfileTarget) -> str:
    account = _aws_account(connection.get("assume_role_arn"))
    return account and f"arn:aws:glue:{connection.get('region_name')}:{account}"


def oracle_schema(connection: ProfileTarget) -> str:
    """Return the user's own schema, or the owner's for a proxy user written as `proxy[owner]`.

    A wallet login has no user.
    """
    return re.sub(r".*\[(.*)\]", r"\1", first_of("user", "username", "schema")(connection))


def postgres_schema(connection: ProfileTarget) -> str:
    return first_of("search_path", default="public")(connection).split(",")[0].strip()


def duckdb_place(connection: ProfileTarget) -> tuple[str | None, str | None]:
    """Return the database and the schema of a profile that may name neither."""
    path = str(connection.get("path"))
    file = re.fullmatch(r"(\w+)\.(duck)?db", PurePath(path).name) if "{" not in path else None
    return file and file[1], "main"
