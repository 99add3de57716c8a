"""One build of a project whose hooks write tables and whose tables go by several names, then an operation."""

import duckdb
import pytest
from support.events import assert_valid, assertions, inputs, of_job, origins, schema, writers
from support.site import Site

PROFILE = "shop: {target: dev, outputs: {dev: {type: duckdb, path: shop.duckdb, attach: [{path: lake.duckdb}]}}}"
FILES = {
    "profiles.yml": PROFILE,
    "dbt_project.yml": """
        name: shop
        profile: shop
        on-run-start: create table if not exists raw.log (n integer)
        on-run-end:
          - insert into raw.log select count(id) from raw.orders
          - alter table fleet_next rename to spare
          - alter table fleet rename to fleet_next; alter table spare rename to fleet
        """,
    "models/orders.sql": """
        {{ config(post_hook=[
            "insert into raw.audit (cost, who) select amount, id from {{ this }}",
            "create or replace table raw.labels as select label from raw.notes",
            "insert into raw.audit values (1, 2)",
        ]) }}
        select id, amount from {{ source('raw', 'orders') }}
        """,
    "models/topped_up.sql": """
        {{ config(materialized='table', post_hook="insert into {{ this }} select length(label) from raw.notes") }}
        select id from {{ source('raw', 'orders') }}
        """,
    "models/half_hooked.sql": """
        {{ config(post_hook="insert into raw.log select missing from raw.notes") }} select 1 as id
        """,
    "models/staged.sql": """
        {{ config(materialized='table', pre_hook="create temp table notes as select amount from raw.orders") }}
        select amount from notes
        """,
    "models/fleet_next.sql": """
        {{ config(materialized='table') }} select id, amount, {'zip': id} as address from raw.orders
        """,
    "models/fees.sql": "select fee from lake.tolls",
    "models/direct.sql": "{% set unused = ref('staged') %} select * from raw.orders",
    "models/through_source.sql": "select id from {{ source('own', 'ORDERS') }} -- {{ ref('orders') }}",
    "tests/no_free_notes.sql": "select 1 from raw.notes, {{ ref('fees') }} where false",
    "macros/export.sql": """
        {% macro export() %}
          {% do run_query('create table raw.sent as select id from ' ~ ref('orders') ~ '; call checkpoint()') %}
          {% do adapter.commit() %}
        {% endmacro %}
        """,
    "models/all.yml": """
        sources:
          - {name: raw, tables: [{name: orders}]}
          - {name: own, schema: MAIN, tables: [{name: ORDERS, description: A copy., config: {tags: [shared]}}]}
        models:
          - {name: fleet_next, columns: [{name: address.zip, description: Five digits., config: {tags: [located]}}]}
          - name: orders
            description: One row an order.
            columns:
              - {name: ID, data_tests: [unique], config: {tags: [pii], meta: {level: 2}}}
              - {name: amount, data_tests: [{not_null: {config: {severity: warn}}}]}
        """,
}

pytestmark = [pytest.mark.every_dbt, pytest.mark.xdist_group("hooks")]


@pytest.fixture(scope="module")
def hooked(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("hooks")) as site:
        site.add_project(FILES)
        site.sql(
            "create schema raw; create table raw.notes as select 'a' as label;"
            "create table fleet as select 1 as id, 'red' as colour, 2 as size;"
            "create table raw.audit (who integer, cost integer);"
            "create table raw.orders as from (values (1, 5), (2, null)) rows (id, amount)"
        )
        with duckdb.connect(site.project / "lake.duckdb") as lake:
            lake.execute("create table tolls as select 1 as fee")
        site.build = site.run("build")
        site.built = writers(e for e in site.build.received if not e["job"]["name"].endswith(".hook"))
        yield site


def test_each_table_that_a_hook_wrote_has_its_own_inputs(hooked):
    assert_valid(hooked.build.events)
    written = writers(of_job(hooked.build.received, "shop.orders.hook"))
    assert {name: (inputs(event), origins(event)) for name, event in written.items()} == {
        "audit": (["shop.main.orders"], {"who": ["orders.id"], "cost": ["orders.amount"]}),
        "labels": (["shop.raw.notes"], {"label": ["notes.label"]}),
    }
    assert schema(written["audit"]["outputs"][0]) == [("who", "INTEGER"), ("cost", "INTEGER")]
    assert set(writers(of_job(hooked.build.events, "shop.orders.hook"))) == {"audit", "labels"}


def test_only_statements_that_succeeded_and_read_a_table_are_jobs(hooked):
    jobs = {
        e["job"]["name"] for e in hooked.build.events if ".hook" in e["job"]["name"] or "operation" in e["job"]["name"]
    }
    operations = {"shop.operation.shop-on-run-end-0", "shop.operation.shop-on-run-end-2"}
    assert jobs == {"shop.main.shop.orders.hook", "shop.main.shop.topped_up.hook", *operations}
    assert origins(hooked.built["log"]) == {"n": ["orders.id"]}


def test_a_hook_that_adds_to_its_model_leaves_the_models_own_origins(hooked):
    for source in ("raw.orders.id", "raw.notes.label"):
        assert "topped_up: id" in hooked.call("impact", source).stdout


def test_a_temporary_table_is_traced_through(hooked):
    event = hooked.built["staged"]
    assert inputs(event) == ["shop.raw.orders"]
    assert origins(event) == {"amount": ["orders.amount"]}


def test_an_attached_table_is_named_as_if_it_were_used_directly(hooked):
    (table,) = hooked.built["fees"]["inputs"]
    assert table["namespace"] == "duckdb://lake.duckdb"
    assert table["name"] == "lake.main.tolls"
    assert schema(table) == [("fee", "INTEGER")]


def test_dbts_parent_stays_and_a_source_named_directly_has_its_schema(hooked):
    schemas = {table["name"]: schema(table) for table in hooked.built["direct"]["inputs"]}
    assert schemas == {
        "shop.main.staged": [("amount", "INTEGER")],
        "shop.raw.orders": [("id", "INTEGER"), ("amount", "INTEGER")],
    }


def test_a_source_on_a_model_is_that_models_dataset(hooked):
    (read,), (written,) = hooked.built["through_source"]["inputs"], hooked.built["orders"]["outputs"]
    del written["facets"]["columnLineage"], written["facets"]["lifecycleStateChange"]
    assert read["name"] == written["name"]
    assert read["facets"] == written["facets"]
    assert read["facets"]["documentation"]["description"] == "One row an order."
    tags = {(tag["key"], tag["value"], tag.get("field")) for tag in read["facets"]["tags"]["tags"]}
    assert tags >= {("pii", "true", "id"), ("level", "2", "id")}


def test_a_test_reads_all_that_its_sql_names(hooked):
    assert inputs(of_job(hooked.build.received, "fees.test")[0]) == ["shop.main.fees", "shop.raw.notes"]


def test_running_one_test_keeps_the_others_verdicts(hooked, site):
    run = site.copy(hooked).run("test", "-s", "test_name:unique")
    assert {key[1]: verdict["success"] for key, verdict in assertions(run.events).items() if key[0] == "orders"} == {
        "unique": True,
        "not_null": False,
    }


def test_an_operation_has_lineage_and_counts_what_it_cannot_read(hooked, site):
    run = site.copy(hooked).run("run-operation", "export")
    sent = writers(run.received)["sent"]
    assert run.code == 0
    assert sent["job"]["name"] == "shop.operation.export"
    assert origins(sent) == {"id": ["orders.id"]}
    assert "what 1 statement of hooks, operations or materializations wrote" in run.stderr


def test_a_table_that_is_swapped_in_comes_from_the_one_that_dbt_built(hooked):
    built, swapped = hooked.built["fleet_next"], hooked.built["fleet"]
    assert origins(built) == {"id": ["orders.id"], "amount": ["orders.amount"], "address": ["orders.id"]}
    assert schema(built["outputs"][0]) == hooked.columns()["shop.main.fleet"]
    assert origins(swapped) == {name: [f"fleet_next.{name}"] for name in ("id", "amount", "address")}


def test_the_tags_of_a_structs_field_are_followed(hooked):
    assert "fleet.address" in hooked.call("impact", "tag:located").stdout
