"""A real dbt 2.0, which cannot load the observer and records no target."""

import json

import pytest
from support.events import assert_valid, inputs, origins, schema, writers
from support.site import Site

pytestmark = pytest.mark.dbt_v2

FILES = {
    "dbt_project.yml": "name: shop\nprofile: shop\non-run-end: ['create table hooked as select 1 as id']",
    "seeds/bikes.csv": "id,price\n1,20\n",
    "models/fleet.sql": "select id, price * 2 as worth from {{ ref('bikes') }}",
    "models/copy.sql": "select * from {{ ref('fleet') }}",
    ".env": "DBT_TARGET=ci\n",
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("v2")) as site:
        site.add_project(FILES)
        site.build = site.run("build")
        assert site.build.code == 0, site.build.stdout + site.build.stderr
        yield site


def test_a_build_is_reported_under_the_target_of_the_dotenv_file(shop):
    assert_valid(shop.build.events)
    built = writers(shop.build.received)
    assert inputs(built["fleet"]) == ["shop.ci.bikes"]
    assert origins(built["fleet"]) == {"id": ["bikes.id"], "worth": ["bikes.price"]}
    assert {event["run"]["facets"]["dbt_oci"]["target"] for event in shop.build.events} == {"ci"}


def test_send_events_finds_the_target_or_asks_for_it(shop, site):
    (site.copy(shop).project / ".env").unlink()
    assert {event["run"]["facets"]["dbt_oci"]["target"] for event in site.run("send-events").received} == {"ci"}
    site.write({"profiles.yml": (site.project / "profiles.yml").read_text().replace("1}", "1, schema: ci}")})
    unclear = site.run("send-events")
    assert unclear.code == 2
    assert "--target" in unclear.stderr
    assert unclear.received == []


def test_sync_gives_columns_and_runs_no_hook(shop, site):
    site.copy(shop).sql("drop table hooked")
    site.write({"models/unbuilt.sql": "select 1 as id"})
    results = (site.project / "target/run_results.json").read_bytes()
    run = site.run("sync")
    described = writers(run.received)
    assert run.code == 0, run.stderr
    assert set(described) == {"bikes", "fleet", "copy"}, run.stderr
    assert schema(described["copy"]["outputs"][0]) == site.columns()["shop.ci.copy"]
    assert origins(described["copy"]) == {"id": ["fleet.id"], "worth": ["fleet.worth"]}
    assert "shop.main.hooked" not in site.columns()
    assert (site.project / "target/run_results.json").read_bytes() == results


def test_a_compile_is_compared_with_a_baseline(shop, site):
    site.copy(shop).write({"models/fleet.sql": "select id from {{ ref('bikes') }}"})
    run = site.run("impact", "--compile", "--baseline", shop.events_file, "--format", "json")
    changes = {(change["column"], change["change"]) for change in json.loads(run.stdout)["changes"]}
    assert changes == {("worth", "dropped")}


@pytest.mark.parametrize("selection", [(), ("--selector", "everything"), ("--exclude", "unbuilt")])
def test_a_node_that_can_send_a_statement_is_left_out_of_the_compile_and_named(shop, site, selection):
    sends = "{% if execute %}{% do run_query('create table mark (a int)') %}{% endif %}"
    site.copy(shop).write(
        {
            "selectors.yml": "selectors: [{name: everything, definition: {method: fqn, value: '*'}}]",
            "macros/mark.sql": "{% macro mark() %}{{ adapter.dispatch('mark')() }}{% endmacro %}"
            "{% macro default__mark() %}" + sends + "{% endmacro %}",
            "models/fleet.sql": "{{ mark() }}" + FILES["models/fleet.sql"],
            "models/copy.sql": "{% if is_incremental() %}{% endif %}{{ config(tags=['a']) }} -- a statement\n"
            "select *, {{ dbt.current_timestamp() }} as at from {{ ref('fleet') }}",
            "models/unbuilt.sql": "select 1 as id",
            "models/inlined.sql": "{{ config(materialized='ephemeral') }}" + sends + "select 1 as id",
            "models/outer_one.sql": "select * from {{ ref('inlined') }}",
            "tests/marks.sql": sends + "select * from {{ ref('copy') }}",
            "analyses/marks_too.sql": sends + "select 1",
        }
    )
    run = site.run("sync", *selection)
    assert run.code == 0, run.stderr
    assert "shop.main.mark" not in site.columns()
    assert set(writers(run.received)) == {"bikes", "copy"}
    assert inputs(writers(run.received)["copy"]) == ["shop.ci.fleet"]
    assert all(f"Skipped model.shop.{name}, because its code or" in run.stderr for name in ("fleet", "outer_one"))
