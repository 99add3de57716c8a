"""Stands in for python-oracledb's connection, over DuckDB. Run as a script, it is dbt with that driver.

The dictionary views are tables with the columns that Oracle's Database Reference gives them, and a query on them runs
as it was written. Other SQL is translated by sqlglot, and each new table is entered in the dictionary.
"""

import json
import re
import threading
from pathlib import Path

import duckdb
import oracledb
import sqlglot
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

USER = "ANALYTICS"
_DICTIONARY = f"""
create schema sys; create schema {USER};
create table sys.all_tab_columns (
    owner text not null, table_name text not null, column_name text not null, data_type text, data_type_mod text,
    data_type_owner text, data_length int not null, data_precision int, data_scale int, nullable text, column_id int,
    default_length int, data_default text, num_distinct int, low_value blob, high_value blob, density double,
    num_nulls int, num_buckets int, last_analyzed date, sample_size int, character_set_name text,
    char_col_decl_length int, global_stats text, user_stats text, avg_col_len int, char_length int, char_used text,
    v80_fmt_image text, data_upgraded text, histogram text, vector_info text);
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
_TEXT = {"data_type": "VARCHAR2", "data_length": 4000, "char_length": 4000, "char_used": "B"}
_TYPES = {"VARCHAR": _TEXT, "TIMESTAMP": {"data_type": "TIMESTAMP(6)", "data_length": 11, "data_scale": 6}}
# dbt-oracle's forms that sqlglot does not translate, each with its replacement.
_REWRITES = (
    (r"(?is)^declare.*execute immediate '(drop \w+) (.*?)(?: cascade constraints?)?(?: purge)?'.*", r"\1 if exists \2"),
    (r"(?is)^begin\s(.*?);\s*exception\b.*", r"\1"),
    (r"(?i)global temporary|on commit preserve rows", ""),
    (r"(?i)timestamp\(9\)", "timestamp"),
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
            sql = f"insert into sys.all_tab_columns ({', '.join(row)}) values ({', '.join('?' * len(row))})"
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
        is_block = sql.lower().startswith(("begin", "declare"))
        result = self.duckdb.execute(re.sub(r":(\w+)", r"$\1", sql) if binds else _translated(sql), binds or None)
        description, rows = result.description, result.fetchall()
        if sql.lower().startswith(("select", "with")):
            return description, rows, 0
        self._enter_tables()
        return None, [], rows[0][0] if rows and not is_block else 0

    def _enter_tables(self):
        self.duckdb.execute("delete from sys.all_tab_columns where owner = ? and nullable = 'Y'", [USER])
        tables = "select table_name, column_name, column_index, data_type from duckdb_columns() where schema_name = ?"
        for table, column, place, kind in self.duckdb.execute(tables, [USER]).fetchall():
            self.describe(USER, table, **{column: _TYPES.get(kind, NUMBER) | {"column_id": place, "nullable": "Y"}})


def _translated(sql):
    for pattern, replacement in _REWRITES:
        sql = re.sub(pattern, replacement, sql)
    if sql.upper() == "COMMIT":
        return "select 1 where false"
    translated = normalize_identifiers(sqlglot.parse_one(sql, "oracle"), "oracle").sql("duckdb")
    return re.sub(r"\bROWNUM\b", "0", translated)


class Connection:
    def __init__(self, database):
        self.database = database

    def cursor(self):
        return Cursor(self.database)

    def close(self):
        """Nor is there anything to commit or roll back: DuckDB commits each statement."""

    commit = rollback = close


class Cursor:
    def __init__(self, database):
        self.database = database

    def __enter__(self):
        return self

    def __exit__(self, *_):
        return None

    def execute(self, sql, binds=None):
        try:
            with self.database.lock:
                description, self._rows, self.rowcount = self.database.execute(sql, binds)
        except (duckdb.Error, sqlglot.ParseError) as error:
            raise oracledb.DatabaseError(str(error)) from error
        types = {"VARCHAR": oracledb.DB_TYPE_VARCHAR, "TIMESTAMP": oracledb.DB_TYPE_TIMESTAMP}
        self.description = description and [
            (name, types.get(str(kind), oracledb.DB_TYPE_NUMBER), *rest) for name, kind, *rest in description
        ]

    def fetchall(self):
        return self._rows


if __name__ == "__main__":
    from dbt.cli.main import cli

    database = Database("oracle.duckdb")
    oracledb.connect = database.connect
    try:
        cli()
    finally:
        Path("statements.json").write_text(json.dumps(database.log))
