"""A project that makes dbt do something other than what its manifest declares: built, built again, then synced."""

import json

import pytest
from support.events import assert_valid, assertions, inputs, of_job, origins, writers
from support.site import Site

BIKES = "{{ source('raw', 'bikes') }}"
FILES = {
    "macros/ref.sql": """
        {% macro ref(name) %}
          {% set found = builtins.ref(name) %}
          {{ return(found.replace_path(schema='live') if execute and name == 'fleet' else found) }}
        {% endmacro %}
        """,
    "macros/kinds.sql": """
        {% materialization script, default %}
          {% call statement('main') %}{{ sql }}{% endcall %}
          {% do adapter.commit() %}{{ return({'relations': []}) }}
        {% endmaterialization %}
        {% materialization audited, default %}
          {% call statement('main') %}create table main.scratch as {{ sql }}{% endcall %}
          {% do run_query('create or replace table ' ~ this ~ ' as select *, price * 2 as twice from main.scratch') %}
          {% do run_query('insert into raw.audit select id from main.scratch') %}
          {% do run_query('drop table main.scratch') %}
          {% do adapter.commit() %}{{ return({'relations': [this.incorporate(type='table')]}) }}
        {% endmaterialization %}
        """,
    "models/fleet.sql": f"{{{{ config(alias='all_bikes') }}}} select id, price from {BIKES}",
    "models/worth.sql": "select sum(price) as total from {{ ref('fleet') }}",
    "models/load.sql": f"{{{{ config(materialized='script') }}}} insert into raw.ledger select id, price from {BIKES}",
    "models/after_load.sql": "-- {{ ref('load') }}\nselect amount from raw.ledger",
    "models/priced.sql": f"{{{{ config(materialized='audited') }}}} select id, price from {BIKES}",
    "models/log.sql": f"""
        {{{{ config(materialized='incremental') }}}}
        {{% if is_incremental() %}} select nullif(id, 2) as id, md5(colour) as note from {BIKES}
        {{% else %}} select nullif(id, 2) as id, colour as note from {BIKES}
        union all select id, keeper from {{{{ source('raw', 'archive') }}}} {{% endif %}}
        """,
    "models/batched.sql": f"""
        {{{{ config(materialized='incremental', incremental_strategy='microbatch', event_time='seen',
                    batch_size='day', begin='2026-01-01') }}}}
        select seen, {{{{ 'id' if model.batch and model.batch.id == '20260101' else 'price' }}}} as n from {BIKES}
        """,
    "models/tally.sql": f"""
        {{{{ config(materialized='table') }}}}
        select id {{% if flags.WHICH != 'compile' %}}, case when colour = 'red' then price end as red {{% endif %}}
        from {BIKES}
        """,
    "models/copied.sql": "{{ config(materialized='table') }} select * from raw.wheels",
    "models/best.sql": f"select best.* from (select arg_max(b, b.seen) as best from {BIKES} b group by b.colour)",
    "snapshots/past.sql": f"""
        {{% snapshot past %}}
        {{{{ config(unique_key="id || '-' || colour", strategy='timestamp', updated_at='seen') }}}}
        {{{{ config(target_schema='main') }}}}
        select * from {BIKES}
        {{% endsnapshot %}}
        """,
    "models/all.yml": """
        sources:
          - name: raw
            tables:
              - {name: bikes, config: {event_time: seen}, columns: [{name: colour, config: {tags: [shade]}}]}
              - {name: archive, columns: [{name: keeper, config: {tags: [pii]}}]}
        models:
          - {name: fleet, columns: [{name: id, data_tests: [unique]}]}
          - {name: log, columns: [{name: id, data_tests: [{not_null: {config: {severity: warn}}}]}]}
        """,
}
DAYS = ("--event-time-start", "2026-01-01", "--event-time-end", "2026-01-03")

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("really_ran")]


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("ran")) as site:
        site.add_project(FILES)
        site.sql(
            "create schema raw; create schema live; create table raw.ledger (bike int, amount int);"
            "create table raw.audit (who int); create table raw.wheels as select 1 as id, 26 as size;"
            "create table raw.archive as select 0 as id, 'ann@example.com' as keeper;"
            "create table raw.bikes as from (values (1, 'red', 5, timestamp '2026-01-01'),"
            " (2, 'blue', 7, timestamp '2026-01-02')) rows (id, colour, price, seen);"
            "create table live.all_bikes as select id, price from raw.bikes"
        )
        site.first = site.run("build", "--exclude", "fleet", "test_name:unique", *DAYS)
        assert site.first.code == 0, site.first.stdout
        site.second = site.run("build", "--empty", "--select", "log")
        site.holders = {tag: holders(site, tag) for tag in ("pii", "shade")}
        site.tested = site.run("test", "--select", "test_name:unique")
        site.sql("alter table raw.wheels drop column size; alter table raw.wheels add column passport text")
        site.synced = site.run("sync", "--all")
        site.refreshed = site.run("run", "--full-refresh", "--select", "log", "--vars", "{}")
        yield site


def holders(site, tag):
    answer = json.loads(site.call("impact", f"tag:{tag}", "--format=json").stdout)
    return {(each["table"]["name"], each["column"], each["how"]) for each in answer["columns"]}


def test_a_parent_is_the_table_that_the_projects_own_ref_gave(ran):
    assert_valid(ran.first.received)
    assert "shop.main.all_bikes" not in ran.columns()
    worth = writers(ran.first.received)["worth"]
    assert (inputs(worth), origins(worth)) == (["shop.live.all_bikes"], {"total": ["all_bikes.price"]})
    assert [inputs(event) for event in of_job(ran.tested.received, ".test")] == [["shop.live.all_bikes"]]


def test_every_table_that_is_named_exists(ran):
    events = ran.first.received + ran.second.received + ran.synced.received
    assert {table["name"] for event in events for table in event["inputs"] + event["outputs"]} <= set(ran.columns())
    assert "No column lineage" not in ran.first.stderr


def test_a_custom_materializations_statements_tell_what_it_wrote(ran):
    written = {name: origins(event) for name, event in writers(ran.first.received).items()}
    assert written["ledger"] == {"bike": ["bikes.id"], "amount": ["bikes.price"]}
    assert written["audit"] == {"who": ["bikes.id"]}
    assert written["priced"] == {"id": ["bikes.id"], "price": ["bikes.price"], "twice": ["bikes.price"]}


def test_a_table_that_keeps_its_rows_keeps_their_origins(ran):
    assert ran.sql("select count(*) from log where note in ('ann@example.com', 'red')") == [(2,)]
    assert_valid(ran.second.received)
    for run in (ran.second, ran.synced):
        assert origins(writers(run.received)["log"])["note"] == ["archive.keeper", "bikes.colour"]
    assert ("shop.main.log", "note", "value") in ran.holders["pii"] & ran.holders["shade"]
    assert "earlier run" not in json.dumps(ran.refreshed.received)


def test_each_batch_counts(ran):
    assert ran.sql("select n from batched order by seen") == [(1,), (7,)]
    assert origins(writers(ran.first.received)["batched"])["n"] == ["bikes.id", "bikes.price"]


def test_a_snapshots_key_is_an_expression(ran):
    assert ran.sql("select bool_and(dbt_scd_id = md5(id || '-' || colour || '|' || seen)) from past") == [(True,)]
    assert origins(writers(ran.first.received)["past"])["dbt_scd_id"] == ["bikes.colour", "bikes.id", "bikes.seen"]


def test_a_pass_on_no_rows_is_no_verdict(ran):
    assert ran.sql("select count(*) from log where id is null") == [(1,)]
    assert assertions(ran.second.received) == {}
    assert assertions(ran.second.events)["log", "not_null", "id"]["success"] is False
    assert "Did not record 1 passing test" in ran.second.stderr


def test_sync_keeps_what_a_build_saw_and_invents_nothing(ran):
    before, after = writers(ran.first.received), writers(ran.synced.received)
    assert (
        origins(after["tally"])
        == origins(before["tally"])
        == {"id": ["bikes.id"], "red": ["bikes.colour", "bikes.price"]}
    )
    assert origins(after["priced"]) == origins(before["priced"])
    assert origins(after["copied"]) == {"id": ["wheels.id"]}


def test_the_columns_of_a_whole_row_keep_their_origins(ran):
    expected = {name: sorted({f"bikes.{name}", "bikes.seen"}) for name, _ in ran.columns()["shop.main.best"]}
    assert origins(writers(ran.first.received)["best"]) == expected
