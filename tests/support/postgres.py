"""A database of its own on the PostgreSQL that `.ci/run` starts."""

import contextlib
import os
import uuid

import psycopg2
import pytest

PORT = os.getenv("TEST_POSTGRES_PORT")
needs_postgres = pytest.mark.skipif(
    not PORT, reason="PostgreSQL is not tested: set TEST_POSTGRES_PORT, as .ci/run does"
)


def execute(database, user, statement):
    with contextlib.closing(psycopg2.connect(host="127.0.0.1", port=PORT, user=user, dbname=database)) as connection:
        connection.autocommit = True
        (cursor := connection.cursor()).execute(statement)
        return cursor.fetchall() if cursor.description else None


class Database:
    def __init__(self):
        self.name = f"shop_{uuid.uuid4().hex[:8]}"
        execute("postgres", "postgres", f"create database {self.name}")

    def sql(self, statement):
        return execute(self.name, "postgres", statement)

    def profile(self, password="x"):
        login = f"type: postgres, host: 127.0.0.1, port: {PORT}, user: postgres, password: {password}"
        targets = (f"{name}: {{{login}, dbname: {self.name}, schema: {name}, threads: 2}}" for name in ("prod", "ci"))
        return f"shop: {{target: prod, outputs: {{{', '.join(targets)}}}}}"
