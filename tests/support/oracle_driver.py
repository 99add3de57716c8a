"""Stands in for python-oracledb's connection, over DuckDB. Run as a script, it is dbt with that driver.

The dictionary views are tables with the columns that Oracle's Database Reference gives them, and a query on them runs
as it was written. Other SQL must pass `oracle_rules`, and is then translated by sqlglot. A new table's Oracle
types are kept in the comments of its columns, so that they follow it through a rename.
"""

import functools
import json
import os
import re
import sys
import threading
from pathlib import Path

import duckdb
import oracledb
import sqlglot

sys.path.append(str(Path(__file__).parents[1]))  # for when it runs as a script

from support import oracle_rules as rules


def _comment(kind):
    return f"{kind}|{json.dumps(rules.dictionary_row(kind))}"


USER = "ANALYTICS"
_SIZES = ("data_length", "data_precision", "data_scale", "char_length")
_ROW = json.dumps({"data_type": "VARCHAR", "char_used": "VARCHAR"} | dict.fromkeys(_SIZES, "INTEGER"))
_DICTIONARY = f"""
create schema sys; create schema {USER};
create macro default_row(kind) as
    case when kind = 'VARCHAR' then '{_comment("VARCHAR2(4000)")}'
        when kind like 'TIMESTAMP%' then '{_comment("TIMESTAMP(6)")}' else '{_comment("NUMBER")}' end;
create macro empty_clob() as ''; create macro empty_blob() as ''; create macro to_nclob(value) as value::text;
create table sys.described (
    owner text not null, table_name text not null, column_name text not null, data_type text, data_type_mod text,
    data_type_owner text, data_length int not null, data_precision int, data_scale int, nullable text, column_id int,
    default_length int, data_default text, num_distinct int, low_value blob, high_value blob, density double,
    num_nulls int, num_buckets int, last_analyzed date, sample_size int, character_set_name text,
    char_col_decl_length int, global_stats text, user_stats text, avg_col_len int, char_length int, char_used text,
    v80_fmt_image text, data_upgraded text, histogram text, vector_info text);
create view sys.all_tab_columns as from sys.described union all by name
    select schema_name as owner, table_name, column_name, column_index as column_id, 'Y' as nullable,
        unnest(json_transform(split_part(coalesce(comment, default_row(data_type)), '|', 2), '{_ROW}'))
    from duckdb_columns() where comment is not null or schema_name = '{USER}';
create table sys.all_editioning_views (owner text, view_name text, table_name text);
create table sys.all_editioning_view_cols (
    owner text, view_name text, view_column_id int, view_column_name text, table_column_id int, table_column_name text);
create table sys.all_synonyms (owner text, synonym_name text, table_owner text, table_name text, db_link text);
create table sys.all_objects (owner text, object_name text, object_type text);
create table sys.all_mviews (owner text, mview_name text);
create view sys.all_users as select distinct upper(schema_name) as username from duckdb_schemas();
create view sys.all_views as select schema_name as owner, view_name from duckdb_views();
create view sys.all_tables as
    select schema_name as owner, table_name, null::text as iot_type, 'N' as "temporary" from duckdb_tables();
create table dual as select 'X' as dummy;
create macro to_char(value) as value::text;
create macro sys_extract_utc(value) as value::timestamp;
create macro standard_hash(value, method) as sha256(value);
create macro sys_context(namespace, parameter) as if(lower(parameter) = 'db_name', 'ORCL', '{USER}');
"""
NUMBER = {"data_type": "NUMBER", "data_length": 22}
# dbt-oracle's forms that sqlglot does not translate, each with its replacement.
_REWRITES = (
    (r"(?is)^declare.*execute immediate '(drop \w+) (.*?)(?: cascade constraints?)?(?: purge)?'.*", r"\1 if exists \2"),
    (r"(?is)^begin\s(.*?);\s*exception\b.*", r"\1"),
    (r"(?i)global temporary|on commit preserve rows", ""),
    (r"(?is)^create user (\w+).*", r"create schema \1"),
    (r"(?is)^drop user (\w+).*", r"drop schema \1 cascade"),
)


class Database:
    def __init__(self, path=":memory:"):
        self.duckdb, self.lock = duckdb.connect(path), threading.Lock()
        self.log = []  # each login, and each statement
        if not self.duckdb.execute("from duckdb_schemas() where schema_name = 'sys'").fetchall():
            self.duckdb.execute(_DICTIONARY)
        self.duckdb.execute(f"set search_path = '{USER},main'")

    def describe(self, owner, table, **columns):
        """Enter a table in the dictionary alone."""
        for place, (name, about) in enumerate(columns.items(), 1):
            row = {"owner": owner, "table_name": table, "column_name": name, "column_id": place, "char_length": 0}
            row |= about
            sql = f"insert into sys.described ({', '.join(row)}) values ({', '.join('?' * len(row))})"
            self.duckdb.execute(sql, list(row.values()))

    def synonym(self, owner, name, table_owner, table, link=None):
        self.duckdb.execute(
            "insert into sys.all_synonyms values (?, ?, ?, ?, ?)", [owner, name, table_owner, table, link]
        )

    def editioning_view(self, owner, view, table, **columns):
        """`columns` gives the table's name for each of the view's."""
        self.describe(owner, view, **dict.fromkeys(columns, NUMBER))
        self.duckdb.execute("insert into sys.all_editioning_views values (?, ?, ?)", [owner, view, table])
        rows = [[owner, view, place, name, place, columns[name]] for place, name in enumerate(columns, 1)]
        self.duckdb.executemany("insert into sys.all_editioning_view_cols values (?, ?, ?, ?, ?, ?)", rows)

    def connect(self, **_):
        self.log.append("login")
        return Connection(self)

    def execute(self, sql, binds):
        """The description, the rows and the row count."""
        sql = re.sub(r"(?s)/\*.*?\*/|--[^\n]*", "", sql).strip()
        self.log.append(sql)
        if any(items.count(",") >= 1000 for items in re.findall(r"(?i)\bin \(([^()]*)\)", sql)):
            raise oracledb.DatabaseError("ORA-01795: maximum number of expressions in a list is 1000")
        if schema := re.fullmatch(r"alter session set current_schema = (\w+)", sql):
            self.duckdb.execute(f"set search_path = '{schema[1]},main'")
            return None, [], 0
        if sql.startswith("insert all"):
            into = re.search(r"(?s)into (.*?\)) values", sql)[1]
            width = into.count(",") + 1
            rows = [binds[start : start + width] for start in range(0, len(binds), width)]
            self.duckdb.executemany(f"insert into {into} values ({', '.join('?' * width)})", rows)
            return None, [], len(rows)
        if binds:  # only our own queries of the dictionary have any
            result = self.duckdb.execute(re.sub(r":(\w+)", r"$\1", sql), binds)
            return [rules.description(column[0], "NUMBER") for column in result.description], result.fetchall(), 0
        if sql.lower().startswith(("commit", "grant")):
            return None, [], 0
        is_block = sql.lower().startswith(("begin", "declare"))
        for pattern, replacement in _REWRITES:
            sql = re.sub(pattern, replacement, sql)
        description, rows = self._run(rules.Statement(sql))
        if sql.lower().startswith(("select", "with")):
            return description, rows, 0
        return None, [], rows[0][0] if rows and not is_block else 0

    def _run(self, statement):
        kinds = statement.column_types(functools.cache(self._types))
        if statement.creates == "TABLE" and rules.NO_LENGTH in kinds:
            rules.refuse("ORA-01723: zero-length columns are not allowed")  # OHDSI/Achilles#309
        result = self.duckdb.execute(statement.in_duckdb)
        columns, rows = result.description, result.fetchall()
        is_new = statement.creates in ("TABLE", "VIEW")
        if is_new:
            columns = self.duckdb.execute(f"from {statement.target} limit 0").description
        kinds = kinds if len(kinds) == len(columns or ()) else [None] * len(columns or ())
        typed = [
            (column[0], kind or _default_type(str(column[1])))
            for column, kind in zip(columns or (), kinds, strict=True)
        ]
        for name, kind in typed if is_new else ():
            self.duckdb.execute(f"comment on column {statement.target}.\"{name}\" is '{_comment(kind)}'")
        if os.getenv("ORACLE_STAND_IN_LOSES_SIZES"):
            typed = [(name, "VARCHAR2(4000)" if "CHAR" in kind else kind) for name, kind in typed]
        return [rules.description(*each) for each in typed], rows

    def _types(self, schema, table):
        query = """select column_name, comment, data_type from duckdb_columns()
            where upper(schema_name) = coalesce(?, upper(current_schema())) and upper(table_name) = upper(?)"""
        rows = self.duckdb.execute(query, [schema or None, table]).fetchall()
        return {name: (comment or _default_type(kind)).partition("|")[0] for name, comment, kind in rows}


def _default_type(kind):
    """Return a type for an expression that the rules do not know, from DuckDB's."""
    return "VARCHAR2(4000)" if kind == "VARCHAR" else "TIMESTAMP(6)" if kind.startswith("TIMESTAMP") else "NUMBER"


class Connection:
    def __init__(self, database):
        self.database, self.is_closed = database, False

    def cursor(self):
        self.check()
        return Cursor(self)

    def check(self):
        if self.is_closed:  # as the driver does
            raise oracledb.InterfaceError("DPY-1001: not connected to database")

    def close(self):
        self.is_closed = True

    commit = rollback = check  # DuckDB commits each statement


class Cursor:
    def __init__(self, connection):
        self._connection = connection

    def __enter__(self):
        return self

    def __exit__(self, *_):
        return None

    def execute(self, sql, binds=None):
        self._connection.check()
        try:
            with self._connection.database.lock:
                self.description, self._rows, self.rowcount = self._connection.database.execute(sql, binds)
        except (duckdb.Error, sqlglot.ParseError) as error:
            raise rules.as_oracle_error(error) from error

    def fetchall(self):
        return self._rows

    def fetchone(self):
        return next(iter(self._rows), None)


if __name__ == "__main__":
    from dbt.cli.main import cli

    database = Database("oracle.duckdb")
    oracledb.connect = database.connect
    try:
        cli()
    finally:
        Path("statements.json").write_text(json.dumps(database.log))
