"""`sync` and `impact --compile` change nothing in a warehouse, whatever a macro sends."""

import json
import os
import signal
import sys
from types import SimpleNamespace

import pytest
from support import oracle_driver, postgres
from support.events import origins, writers
from support.site import wait_until

from dbt_oci_lineage.dbt.runner.observer.dbt_oci_observer.functions import are_harmless
from dbt_oci_lineage.lineage.guard import Guard, may_write
from dbt_oci_lineage.warehouses.dialect import RULES

GATE = ("impact", "-t", "ci", "--baseline", "prod/openlineage.jsonl", "--compile", "--format=json")


def refusal(sql, dialect="postgres"):
    return Guard(RULES[dialect], lambda _: {}).refusal(sql)


def sending(sql):
    """A model that sends the statement only when it is compiled by one of our commands."""
    return f"{{% if execute and env_var('SENDS', '') %}}{{% do run_query({sql!r}) %}}{{% endif %}} select 1 as id"


@pytest.mark.parametrize(
    "sql",
    [
        "select 1; drop table a",
        "/* tidy */ DELETE FROM a",
        "with gone as (delete from a returning 1) select 1 from gone",
        "with b as (select 1) update a set k = 1",
        "with b as (select 1) insert into a select * from b",
        "select 1 into a",
        "select 1 from a for update",
        "select 1 from a for key share",
        "select 'unclosed; drop table a",
    ],
)
def test_a_statement_that_may_write_is_never_sent(sql):
    assert may_write(sql, "postgres")
    assert refusal(sql)


@pytest.mark.parametrize("sql", ["vacuum a", "select nextval('ids')", "explain analyze select 1", "commit", ""])
def test_a_macro_may_send_only_a_query(sql):
    assert "more than a plain query" in refusal(sql)


def test_words_of_writing_in_a_query():
    assert not refusal("with a as (select 'delete from b' as \"update\") select * from a; -- insert into")


def test_a_warehouse_that_lists_no_functions_gets_only_standard_ones():
    assert not refusal("select max(upper(a)), cast(b as varchar(3)) from t where c in (1) group by 2", "snowflake")
    assert not refusal("show tables in schema raw", "snowflake")
    assert "system$abort_session" in refusal("select system$abort_session(1)", "snowflake")
    assert "util.upper" in refusal("select util.upper(a) from t", "snowflake")


@pytest.mark.parametrize(
    ("sql", "called"),
    [
        ("select max(nvl(id, 0)), sys_context('userenv', 'db_name'), sysdate from orders o where o.id > 0", None),
        ("select orders.id from orders", None),
        ("select log_run from dual", "log_run"),
        ("select id from orders where log_run(id) = 1", "log_run"),
        ("select audit_api.touch from dual", "audit_api"),
        ("select hr.theirs from dual", "theirs"),
        ("select theirs from orders", None),
        ("select shortcut from dual", "shortcut"),
        ("select dbms_lock.request(1) from dual", "dbms_lock.request"),
        ("select touch@erp(1) from dual", "another database"),
    ],
)
def test_on_oracle_a_function_needs_no_brackets(sql, called):
    database = oracle_driver.Database()
    database.duckdb.execute(
        "insert into sys.all_objects values ('ANALYTICS', 'LOG_RUN', 'FUNCTION'),"
        " ('ANALYTICS', 'AUDIT_API', 'PACKAGE'), ('HR', 'THEIRS', 'FUNCTION')"
    )
    database.describe("SALES", "ORDERS", ID=oracle_driver.NUMBER)
    database.synonym("PUBLIC", "ORDERS", "SALES", "ORDERS")
    database.synonym("PUBLIC", "SHORTCUT", "HR", "THEIRS")
    connections = SimpleNamespace(get_thread_connection=lambda: SimpleNamespace(handle=database.connect()))
    adapter = SimpleNamespace(type=lambda: "oracle", connections=connections)
    why = Guard(RULES["oracle"], lambda names: are_harmless(adapter, names)).refusal(sql)
    assert called in why if called else why is None


@pytest.mark.every_dbt
def test_sync_deletes_no_rows_and_keeps_the_last_builds_lineage(site):
    clears = "{% if is_incremental() %}{% do run_query('delete from ' ~ this) %}{% endif %}"
    site.add_project(
        {
            "models/daily.sql": "{{ config(materialized='incremental') }}" + clears + "select id from raw.bikes",
            "models/counts.sql": sending("select upper('a'), next_id()"),
            "models/shadowed.sql": sending("select ascii('a')"),
            "models/by_view.sql": sending("from counter"),
            "models/saves.sql": sending("from checkpoint()"),
            "models/drops.sql": "{% if execute and env_var('SENDS', '') %}{% do adapter.drop_relation("
            "api.Relation.create('shop', 'raw', 'bikes', type='table')) %}{% endif %} select 1 as id",
            "models/inlined.sql": "{{ config(materialized='ephemeral') }}" + sending("delete from raw.bikes"),
            "models/outer_one.sql": "select * from {{ ref('inlined') }}",
            "models/reads.sql": sending(
                "select max(id), strftime(now(), '%Y'), list_sum([1]) from raw.bikes, range(2)"
            ),
        }
    )
    site.sql(
        "create schema raw; create table raw.bikes as select 1 as id; create sequence ids;"
        "create macro next_id() as nextval('ids'); create macro ascii(x) as nextval('ids');"
        "create view counter as select nextval('ids')"
    )
    assert site.run("run", "--oci-dry-run").code == 0
    synced = site.run("sync", env={"SENDS": "1"})
    assert synced.code == 0
    assert site.sql("select (from daily), (from raw.bikes), nextval('ids')") == [(1, 1, 1)]
    assert set(writers(synced.received)) == {"reads"}
    assert origins(writers(synced.events)["daily"]) == {"id": ["bikes.id"]}
    assert "Skipped model.shop.daily, because its macros try to run more than a plain query" in synced.stderr
    assert "Skipped model.shop.counts, because its macros' query calls next_id" in synced.stderr

    site.write({"dbt": f'#!/bin/sh\nexec {sys.executable} -E -m dbt.cli.main "$@"\n'})
    if not os.getenv("TEST_DBT"):
        unobserved = site.run("sync", "--oci-dbt=./dbt")
        assert (unobserved.code, site.sql("from daily")) == (2, [(1,)])
        assert "did not load dbt-oci's plugin" in unobserved.stderr


@pytest.fixture
def database(site):
    made = postgres.Database()
    site.add_project({"profiles.yml": made.profile(), "models/fleet.sql": "select 1 as id"})
    return made


@pytest.mark.slow
@postgres.needs_postgres
def test_on_postgres_no_function_with_an_effect_is_called_and_the_gate_reads_no_rows(site, database):
    login = f"host=127.0.0.1 port={postgres.PORT} dbname={database.name} user=postgres"
    writes = f"stable language sql as $$ select dblink_exec('{login}', 'insert into audit values (1)') $$"
    database.sql(
        "create extension dblink; create extension citext; create table audit (a int);"
        "create table people as select 1 as id;"
        f"create function log(text) returns text {writes}; create function touch(people) returns text {writes}"
    )
    refused = {
        "overloaded": "select log('started')",
        "without_brackets": "select p.touch from people p",
        "direct": f"select dblink_exec('{login}', 'insert into audit values (1)')",
        "ends": "select pg_terminate_backend(0)",
    }
    plain = {
        "of_rows": "select max(id), extract(year from now()) from people as log(id) tablesample system (50)",
        "behind_a_cte": "with people as (select * from people) select * from people",
        "of_dictionary": "select pg_catalog.format_type(23, -1), count(*) from information_schema.tables, pg_class",
    }
    site.write({f"models/{name}.sql": sending(sql) for name, sql in (refused | plain).items()})
    assert site.run("run", "--target-path=prod", "--oci-dry-run").code == 0
    assert set(writers(site.run("sync", env={"SENDS": "1"}).received)) == {"fleet", *plain}

    site.write({f"models/{name}.sql": sending(sql) + ", 2 as more" for name, sql in (refused | plain).items()})
    answer = json.loads(site.run(*GATE, env={"SENDS": "1"}).stdout)
    reasons = {each["node"].rpartition(".")[2]: each["reason"] for each in answer["not_compared"]}
    assert all("not known to have no effect" in reasons[name] for name in refused)
    assert all("reads people, which has no stand-in" in reasons[name] for name in ("of_rows", "behind_a_cte"))
    assert "its macros' query" not in reasons.get("of_dictionary", "")
    assert database.sql("select count(*) from audit") == [(0,)]


@pytest.mark.slow
@postgres.needs_postgres
@pytest.mark.parametrize(
    ("command", "send", "number"),
    [(GATE, os.killpg, signal.SIGINT), (GATE, os.kill, signal.SIGTERM), (["sync"], os.killpg, signal.SIGTERM)],
)
def test_a_signal_cancels_the_query(site, database, command, send, number):
    def is_running():
        where = f"datname = '{database.name}' and state = 'active' and query ~ 'generate_serie[s]'"
        return bool(database.sql(f"select 1 from pg_stat_activity where {where}"))

    assert site.run("run", "--target-path=prod", "--oci-dry-run").code == 0
    site.write(
        {"models/slow.sql": sending("select count(*) from generate_series(1, 9e4) a, generate_series(1, 9e4) b")}
    )
    process = site.start(*command, env={"SENDS": "1"})
    wait_until(is_running)
    send(process.pid, number)
    assert site.finish(process).code == 128 + number
    wait_until(lambda: not is_running(), 10)
