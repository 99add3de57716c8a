"""Answers that tell what is known from what is not, with real dbt."""

import csv
import io
import json

import pytest
from support.postgres import Database, needs_postgres

pytestmark = pytest.mark.slow

TABLE = "{{ config(materialized='table') }} "
FLEET = TABLE + "select id, colour from {{ source('yard', 'bikes') }}"
PROJECT = {
    "models/fleet.sql": FLEET,
    "models/paint.sql": TABLE + "select upper(colour) as shade from {{ ref('fleet') }}",
    "models/alone.sql": TABLE + "select null::int as id",
    "models/all.yml": """
        exposures:
          - {name: board, type: dashboard, owner: {name: Sales}, depends_on: ["ref('paint')", "ref('alone')"]}
          - {name: roll, type: dashboard, owner: {name: HR}, tags: [pii], depends_on: ["source('yard', 'staff')"]}
        sources:
          - name: yard
            schema: main
            tables:
              - {name: bikes, columns: [{name: colour, config: {tags: [pii]}}]}
              - {name: staff, columns: [{name: email, config: {tags: [pii]}}]}
        models:
          - name: alone
            columns: [{name: id, data_tests: [unique, {not_null: {config: {severity: warn}}}]}]
    """,
}


@pytest.fixture
def shop(site):
    site.add_project(PROJECT)
    site.sql("create table bikes as select 1 as id, 'red' as colour")
    assert site.run("build", "--exclude", "unique_alone_id").code == 0
    return site


def health(site, *options):
    return json.loads(site.call("health", "--format=json", *options).stdout)


def tagged(site):
    answer = json.loads(site.call("impact", "tag:pii", "--format=json").stdout)
    rows = csv.DictReader(io.StringIO(site.call("graph", "--format=csv").stdout.lstrip("\ufeff")))
    of_csv = {(row["node"], row["column"]) for row in rows if "pii" in row["tags"] + row["inherited_tags"]}
    columns = {(each["table"]["node"], each["column"]) for each in answer["columns"]}
    assert of_csv == columns | {("exposure.shop.roll", "")}
    assert "roll" in [each["name"] for each in answer["exposures"]]
    return {f"{node.rpartition('.')[2]}.{column}" for node, column in columns}


def test_warnings_tests_that_never_ran_tables_that_are_behind_and_age(shop):
    assert shop.run("run", "-s", "fleet").code == 0
    answer, text = health(shop), shop.call("health")
    assert [each["test"] for each in answer["warnings"]] == ["not_null_alone_id"]
    assert [(each["test"], each["time"]) for each in answer["tests_not_run"]] == [("unique_alone_id", None)]
    assert [each["node"] for each in answer["behind"]] == ["model.shop.paint"]
    assert text.code == 0
    assert text.stdout.splitlines()[0].endswith("Also: 1 warning, 1 test not run, 1 table behind a parent.")
    assert shop.call("health", "--format=markdown").stdout.startswith("**Healthy")
    assert [shop.call("health", "--max-age", age).code for age in ("1h", "0m", "soon")] == [0, 1, 2]
    assert [each["node"] for each in health(shop, "paint", "--max-age=0m")["overdue"]] == ["model.shop.paint"]


def test_a_table_that_is_left_behind_keeps_its_tags_until_it_is_dropped(shop):
    sources = {"bikes.colour", "staff.email"}
    assert tagged(shop) == sources | {"fleet.colour", "paint.shade"}
    (shop.project / "models/paint.sql").rename(shop.project / "models/coat.sql")
    shop.write({"models/all.yml": PROJECT["models/all.yml"].replace("'paint'", "'coat'")})
    shop.write({"models/fleet.sql": FLEET.replace("colour", "md5(colour) as colour")})
    assert shop.run("run").code == 0
    assert shop.sql("select shade from paint") == [("RED",)]
    assert [(each["node"], each["tags"]) for each in health(shop)["leftovers"]] == [("model.shop.paint", ["pii"])]
    assert "paint.shade (tagged, left behind)" in shop.call("impact", "tag:pii").stdout
    assert "paint" not in shop.call("impact", "fleet").stdout
    assert "No model builds main.paint any more" in shop.call("health", "paint").stderr
    shop.sql("drop table paint")
    assert shop.run("run", "-s", "alone").code == 0
    assert health(shop)["leftovers"] == []


def test_a_model_that_becomes_ephemeral_leaves_its_table_and_keeps_its_name(shop):
    shop.write({"models/fleet.sql": FLEET.replace("table", "ephemeral")})
    for left in (["model.shop.fleet"], [], []):
        assert shop.run("run").code == 0
        answer = health(shop)
        assert ([each["node"] for each in answer["leftovers"]], answer["behind"]) == (left, [])
        assert "paint" in shop.call("impact", "fleet").stdout
        shop.sql("drop table if exists fleet")
    assert "fleet.colour" not in tagged(shop)


def test_one_state_does_not_hide_another(shop):
    shop.write({"tests/no_red.sql": "select * from {{ ref('paint') }}"})
    assert shop.run("test", "-s", "no_red").code == 1
    shop.write({"models/fleet.sql": FLEET + " where nope", "models/alone.sql": TABLE + "select nope"})
    assert shop.run("run", "-s", "fleet", "alone").code == 1
    by_name = {each["node"].rpartition(".")[2]: each for each in health(shop)["tables"]}
    assert [by_name["paint"]["state"], *(each["state"] for each in by_name["paint"]["also"])] == ["failing", "stale"]
    causes = {by_name["board"]["cause"], *(each["cause"] for each in by_name["board"]["also"])}
    assert causes == {"model.shop.fleet", "model.shop.alone"}
    assert shop.call("health").stdout.count("Stale dashboard: board") == 2


def test_only_the_same_selection_or_everything_clears_a_run_that_died(shop):
    shop.write({"models/bad.sql": "select * from {{ ref('nothing') }}"})
    assert shop.run("build", "-s", "fleet+").code == 2
    (shop.project / "models/bad.sql").unlink()
    for selected, errors in (("alone", 1), ("fleet+", 0)):
        assert shop.run("build", "-s", selected).code == 0
        assert len(health(shop)["errors"]) == errors


@needs_postgres
def test_a_view_that_was_dropped_and_skipped_is_missing(site):
    database = Database()
    files = {"models/base.sql": TABLE + "select 1 as id", "models/lens.sql": "select * from {{ ref('base') }}"}
    site.add_project(files | {"profiles.yml": database.profile()})
    assert site.run("build").code == 0
    site.write({"tests/is_empty.sql": "select * from {{ ref('base') }}"})
    assert site.run("build").code == 1
    assert database.sql("select count(*) from pg_views where viewname = 'lens'") == [(0,)]
    assert {each["node"]: each["state"] for each in health(site)["tables"]}["model.shop.lens"] == "missing"
    assert site.run("sync").code == 0
    (lens,) = (each for each in health(site)["tables"] if each["node"] == "model.shop.lens")
    assert lens["message"] == "dbt dropped it when it rebuilt base."


def test_a_table_that_was_excluded_by_a_tag_stays_excluded_when_it_is_left_behind(site):
    files = {"models/secret.sql": "{{ config(tags=['private']) }} select 1 as id", "models/open.sql": "select 1 as id"}
    site.add_project(files | {"dbt_oci.yml": "exclude: ['tag:private']"})
    assert site.run("run").code == 0
    (site.project / "models/secret.sql").unlink()
    site.write({"models/open.sql": "select id from main.secret"})
    assert site.run("run").code == 0
    assert "secret" not in json.dumps(site.received)


def test_an_ephemeral_models_error_goes_once_its_reader_has_run(site):
    inner = "{{ config(materialized='ephemeral') }} select {{ 1 // (0 if execute else 1) }} as id"
    site.add_project({"models/inner.sql": inner, "models/reader.sql": "select nope from {{ ref('inner') }}"})
    assert site.run("run").code != 0
    assert "model.shop.inner" in [each["node"] for each in health(site)["tables"]]
    site.write({"models/inner.sql": inner.replace("(0 if", "(1 if")})
    assert site.run("run").code == 1
    assert [each["node"] for each in health(site)["tables"]] == ["model.shop.reader"]


def test_shared_state_speaks_for_its_target(site):
    settings = json.dumps({"targets": {"dev": {"shared_state": str(site.project.parent / "shared")}}})
    site.add_project({"models/one.sql": "select 1 as id", "dbt_oci.yml": settings})
    assert site.run("run").code == 0
    site.write({"models/one.sql": "select nope"})
    assert site.run("run", "--target-path=elsewhere").code == 1
    profiles = site.project / "profiles.yml"
    profiles.write_text(profiles.read_text().replace("target: dev", "target: ci"))
    assert [each["state"] for each in health(site)["tables"]] == ["failed"]
