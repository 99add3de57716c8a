"""`health`, through one project's bad week with real dbt."""

import json
import shlex

import pytest

pytestmark = pytest.mark.slow

BIKES = "{{ config(group='yard') }} select id, colour, seen from {{ source('yard', 'bikes') }}"
PROJECT = {
    "dbt_project.yml": """
        name: shop
        profile: shop
        models: {+materialized: table}
        on-run-start: "select {{ var('start', 1) }}"
        flags: {skip_nodes_if_on_run_start_fails: true}
    """,
    "models/fleet.sql": BIKES,
    "models/lens.sql": "{{ config(materialized='view') }} select id, colour from {{ ref('fleet') }}",
    "models/paint.sql": "select upper(colour) as shade from {{ ref('lens') }}",
    "models/alone.sql": "select 1 as id",
    "models/all.yml": """
        groups: [{name: yard, owner: {name: Yard team}}]
        exposures: [{name: board, type: dashboard, owner: {name: Sales}, depends_on: ["ref('paint')"]}]
        sources:
          - name: yard
            schema: main
            tables: [{name: bikes, config: {loaded_at_field: seen, freshness: {error_after: {count: 1, period: day}}}}]
    """,
}


@pytest.fixture
def shop(site):
    site.add_project(PROJECT)
    site.sql("create table bikes as select 1 as id, 'red' as colour, now()::timestamp - interval 3 day as seen")
    assert site.run("build").code == 0
    return site


def health(site, *options):
    run = site.call("health", "--json", *options)
    output = json.loads(run.stdout)
    assert run.code == (1 if output["tables"] or output["errors"] else 0)
    return output


def states(site, *options):
    return {table["node"].rpartition(".")[2]: table["state"] for table in health(site, *options)["tables"]}


def paste_commands(site):
    for line in site.call("health").stdout.splitlines():
        if line.startswith("  dbt-oci "):
            assert site.run(*shlex.split(line)[1:]).code == 0


def test_a_failure_leaves_tables_stale_until_they_are_built_again(shop):
    shop.write({"models/fleet.sql": BIKES.replace("colour", "hue")})
    assert shop.run("run", "-s", "fleet").code == 1
    assert states(shop) == {"fleet": "failed", "lens": "stale", "paint": "stale", "board": "stale"}
    assert states(shop, "alone") == {}
    text = shop.call("health").stdout
    assert text.startswith("Not healthy in target dev: 3 of 5 tables, 1 exposure.\n\nfleet failed (models/fleet.sql)")
    assert '"hue"' in text
    assert "  Owner: Yard team\n  Stale (2): lens, paint\n  Stale dashboard: board (owner: Sales)" in text

    shop.write({"models/fleet.sql": BIKES})
    for _ in range(2):  # the second build replaces the event that recorded the fix
        assert shop.run("run", "-s", "fleet").code == 0
    assert states(shop, "board") == {"paint": "stale", "board": "stale"}
    assert health(shop)["rerun"] == {"shop": ["model.shop.paint"]}
    assert "paint<br>stale" in shop.call("graph", "--format", "mermaid").stdout
    paste_commands(shop)
    assert states(shop) == {}

    other = shop.call("health", "-t", "ci")
    assert other.code == 2
    assert "has the runs of target dev, and none of target ci" in other.stderr


def test_a_skip_names_its_test_and_a_deleted_test_fails_no_more(shop):
    shop.write({"tests/no_red.sql": "select * from {{ ref('fleet') }} where colour = 'red'"})
    assert shop.run("build").code == 1
    assert states(shop) == {"fleet": "failing", "lens": "skipped", "paint": "skipped", "board": "stale"}
    paint = next(table for table in health(shop)["tables"] if table["node"] == "model.shop.paint")
    assert paint["cause"] == "test.shop.no_red"
    assert paint["message"] == "dbt skipped paint because the test no_red failed on fleet."
    (shop.project / "tests/no_red.sql").unlink()
    assert shop.run("run", "-s", "lens+").code == 0
    assert states(shop) == {}


def test_a_failed_unit_test_is_a_failure_with_its_diff(shop):
    shop.write({"models/unit.yml": "unit_tests: [{name: is_two, model: alone, given: [], expect: {rows: [{id: 2}]}}]"})
    assert shop.run("build", "-s", "alone").code == 1
    text = shop.call("health").stdout
    assert states(shop) == {"alone": "failing"}
    assert "actual differs from expected" in text
    assert "Fix the cause" in text


def test_a_late_source_makes_its_readers_stale(shop):
    assert shop.run("source", "freshness").code == 1
    assert states(shop) == {"bikes": "late", "fleet": "stale", "lens": "stale", "paint": "stale", "board": "stale"}
    assert "Its newest row was 3 days old" in health(shop)["tables"][0]["message"]
    shop.sql("update bikes set seen = now()::timestamp")
    paste_commands(shop)
    assert states(shop) == {}


def test_failures_that_belong_to_no_table_last_until_a_good_run(shop):
    def errors():
        return [(error["node"], error["message"]) for error in health(shop)["errors"]]

    assert shop.run("run", "--vars", "start: nonsense").code != 0
    ((node, message),) = errors()
    assert node == "operation.shop.shop-on-run-start-0"
    assert "nonsense" in message
    assert {table["cause"] for table in health(shop)["tables"]} == {node}
    assert "  Skipped (4): " in shop.call("health").stdout

    shop.write({"models/alone.sql": "select * from {{ ref('fleeet') }}"})
    assert shop.run("run").code == 2
    ((node, message),) = errors()
    assert "fleeet" in message
    assert "The latest run of shop (target dev) failed" in shop.call("health").stdout

    shop.write(PROJECT)
    assert shop.run("run").code == 0
    assert errors() == []
    assert states(shop) == {}


def test_versions_and_ephemeral_models_keep_their_own_failures(site):
    ephemeral = "{{ config(materialized='ephemeral') }} "
    site.add_project(
        {
            "models/base.sql": "select 1 as id",
            "models/inner.sql": ephemeral + "select null::int as id from {{ ref('base') }}",
            "models/broken.sql": ephemeral + "select {{ 1 / 0 if execute else 1 }} as id",
            "models/reader.sql": "select id from {{ ref('broken') }}",
            "models/price_v1.sql": "select 1 as id",
            "models/price_v2.sql": "select 2 as id",
            "models/all.yml": """
                models:
                  - {name: price, versions: [{v: 1}, {v: 2}]}
                  - {name: inner, columns: [{name: id, data_tests: [not_null]}]}
                unit_tests: [{name: is_two, model: price, given: [], expect: {rows: [{id: 2}]}}]
            """,
        }
    )
    assert site.run("--use-colors", "build").code != 0
    by_model = {table["node"].removeprefix("model.shop."): table for table in health(site)["tables"]}
    assert {name: table["state"] for name, table in by_model.items()} == {
        "inner": "failing",
        "broken": "failed",
        "reader": "skipped",
        "price.v1": "failing",
    }
    assert "division by zero" in by_model["broken"]["message"]
    assert "is_two" in by_model["price.v1"]["message"]
    assert "\x1b" not in site.call("health").stdout
    assert health(site)["errors"] == []


def test_one_tenants_success_leaves_anothers_failure(site):
    sql = "{{ config(alias='sales_' ~ var('tenant')) }} select {{ 'nonsense' if var('tenant') == 'eu' else 1 }} as id"
    site.add_project({"models/sales.sql": sql})
    assert [site.run("run", "--vars", f"tenant: {tenant}").code for tenant in ("eu", "us")] == [1, 0]
    assert [(table["name"], table["state"]) for table in health(site)["tables"]] == [("shop.main.sales_eu", "failed")]
    assert "# with the variables and database that build shop.main.sales_eu" in site.call("health").stdout


def test_an_ephemeral_models_tag_follows_its_values(site):
    site.add_project(
        {
            "models/people.sql": "{{ config(materialized='ephemeral') }} select 'a@b' as email, 1 as id",
            "models/mailing.sql": "select lower(email) as address, md5(email) as hashed, id from {{ ref('people') }}",
            "models/all.yml": "models: [{name: people, columns: [{name: email, config: {tags: [pii]}}]}]",
        }
    )
    assert site.run("run").code == 0
    columns = json.loads(site.call("impact", "tag:pii", "--format", "json").stdout)["columns"]
    assert [each["column"] for each in columns if not each["masked"]] == ["address"]
