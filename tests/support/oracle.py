"""Schemas of their own on an Oracle database: the server that TEST_ORACLE_* name, or else the stand-in."""

import contextlib
import json
import os
import sys
import uuid

import oracledb

from support import oracle_driver

SERVER = {key: os.getenv(f"TEST_ORACLE_{key.upper()}") for key in ("host", "port", "service", "user", "password")}
IS_REAL = bool(SERVER["host"])
STAND_IN_DBT = f"#!{sys.executable}\nimport runpy\nrunpy.run_path({oracle_driver.__file__!r}, run_name='__main__')"
_RIGHTS = "create session, create table, create view, create sequence, create procedure, unlimited tablespace"


class Oracle:
    """Creates a user for each role on entry, and drops them with all their objects on exit."""

    def __init__(self, site, roles=("app", "prod", "ci"), *, is_real=IS_REAL):
        self._site, self._is_real, self._password = site, is_real, f"P{uuid.uuid4().hex[:20]}"
        suffix = f"_{uuid.uuid4().hex[:8]}" if is_real else ""
        self.schemas = {role: f"{role}{suffix}".upper() for role in roles}
        self._address = {"host": "localhost", "port": 1521, "service": "orcl"}
        if is_real:
            self._address = {"host": SERVER["host"], "port": int(SERVER["port"] or 1521), "service": SERVER["service"]}

    def __enter__(self):
        if not self._is_real:
            self._site.write({"oracle-dbt": STAND_IN_DBT})
            self._site.env["DBT_OCI_DBT"] = str(self._site.project / "oracle-dbt")
        for schema in self.schemas.values():
            self.sql(f'create user {schema} identified by "{self._password}"', f"grant {_RIGHTS} to {schema}")
        return self

    def __exit__(self, *_):
        self.sql(*(f"drop user {schema} cascade" for schema in self.schemas.values()))

    def profile(self):
        ((database,),) = self.sql("select sys_context('userenv', 'db_name') from dual")
        login = self._address | {"type": "oracle", "password": self._password, "database": database, "threads": 1}
        outputs = {role: login | {"user": schema, "schema": schema} for role, schema in self.schemas.items()}
        return json.dumps({"shop": {"target": "ci", "outputs": outputs}})

    @contextlib.contextmanager
    def cursor(self):
        with contextlib.ExitStack() as stack:
            if self._is_real:
                dsn = "{host}:{port}/{service}".format_map(self._address)
                connection = oracledb.connect(user=SERVER["user"], password=SERVER["password"], dsn=dsn)
            else:  # DuckDB lets one process at a time open its file
                database = oracle_driver.Database(self._site.project / "oracle.duckdb")
                stack.callback(database.duckdb.close)
                connection = database.connect()
            stack.callback(connection.close)
            yield connection.cursor()
            connection.commit()

    def sql(self, *statements):
        """Run them as the administrator, and return the last one's rows. `{app}` is that role's schema."""
        with self.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement.format_map(self.schemas))
            return cursor.fetchall() if cursor.description else None
