"""Builds after which the warehouse holds something other than what the project's SQL says."""

import json
import shutil
from pathlib import Path

import pytest
from support.events import assertions, inputs, origins, writers
from support.postgres import Database, needs_postgres

pytestmark = pytest.mark.slow

LONG = "how_satisfied_were_you_with_the_condition_of_the_bike_that_you_hired_today"
RAW = """create schema raw;
create table raw.bikes as select 1 as id, 9 as price;
create table raw.rides as select 1 as id, 5 as km"""
BAD = "select 1 / (id - 1) as x from raw.bikes"
KEPT = "{{ config(materialized='materialized_view') }} "


def hooked(sql, **config):
    return f"{{{{ config(**{config!r}) }}}} {sql}"


@needs_postgres
def test_on_postgres(site):
    database = Database()
    database.sql(f"{RAW}; create table raw.{LONG} as select 1 as {LONG}")
    backup = "create table raw.{} as select id from raw.bikes".format
    site.add_project(
        {
            "profiles.yml": database.profile(),
            "models/totals.sql": KEPT + "select id, price as amount from raw.bikes",
            "models/scores.sql": f"select {LONG} as score from raw.{LONG}",
            "models/bad.sql": hooked(BAD, materialized="table", pre_hook=backup("undone")),
            "models/worse.sql": hooked(
                BAD, materialized="table", pre_hook={"sql": backup("kept"), "transaction": False}
            ),
        }
    )
    first = writers(site.run("run").received)
    assert database.sql("select to_regclass('raw.kept')::text, to_regclass('raw.undone')") == [("raw.kept", None)]
    assert set(first) == {"totals", "scores", "kept"}
    assert origins(first["scores"]) == {"score": [f"{LONG[:63]}.{LONG[:63]}"]}

    site.write({"models/totals.sql": KEPT + "select id, km as amount from raw.rides"})
    for command in (["run", "--oci-live"], ["sync"]):
        run = site.forget().run(*command, "-s", "totals")
        assert "raw.bikes" in database.sql("select pg_get_viewdef('prod.totals')")[0][0]
        assert origins(totals := writers(run.received)["totals"])["amount"] == ["bikes.price"]
        assert inputs(totals) == [f"{database.name}.raw.bikes"]
        assert "The materialized view totals still has its earlier SQL" in run.stderr
    assert origins(writers(site.run("run", "-s", "totals", "--full-refresh").received)["totals"])["amount"] == [
        "rides.km"
    ]


def test_work_tables_and_names_with_no_schema(site):
    site.sql(
        f"{RAW}; create table main.shared as select 1 as n; create schema ci; create table ci.beside as select 1 as m"
    )
    site.add_project(
        {
            "models/through.sql": hooked(
                "select * from raw.work",
                materialized="table",
                pre_hook="create table raw.work as select price from raw.bikes",
                post_hook=["insert into {{ this }} select km from raw.rides", "drop table raw.work"],
            ),
            "models/bare.sql": "select m, n, price from beside, shared, through -- {{ ref('through') }}",
            "models/gone.sql": hooked("select id from raw.old", materialized="table", post_hook="drop table raw.old"),
        }
    )
    site.sql("create table raw.old as select 1 as id")
    run = site.run("run", "-t", "ci")
    built = writers(event for event in run.received if not event["job"]["name"].endswith(".hook"))
    assert origins(built["through"]) == {"price": ["bikes.price"]}
    assert inputs(built["bare"]) == ["shop.ci.beside", "shop.ci.through", "shop.main.shared"]
    assert origins(built["bare"]) == {"m": ["beside.m"], "n": ["shared.n"], "price": ["through.price"]}
    assert {table["name"] for e in run.received for table in e["inputs"] + e["outputs"]} <= set(site.columns())
    assert "Recorded the lineage of 3 tables" in run.stderr
    assert "does not list: shop.raw.old (in gone)." in run.stderr


def test_each_table_of_failures_has_its_own_test(site):
    site.sql(RAW)
    tests = ["unique", {"relationships": {"arguments": {"to": "ref('trips')", "field": "km"}}}]
    site.add_project(
        {
            "models/fleet.sql": "select id from raw.bikes",
            "models/trips.sql": "select km from raw.rides",
            "tests/both.sql": "select id from {{ ref('fleet') }} join {{ ref('trips') }} on km = id",
            "models/all.yml": json.dumps(
                {"models": [{"name": "fleet", "columns": [{"name": "id", "data_tests": tests}]}]}
            ),
        }
    )
    assert set(writers(site.run("build").received)) == {"fleet", "trips"}
    run = site.run("test", "--store-failures")
    stored = {
        e["outputs"][0]["name"]: e for e in run.events if "audit" in str(e["outputs"]) and e["eventType"] != "START"
    }
    assert set(stored) == {name for name in site.columns() if "audit" in name}
    assert [(event["eventType"], inputs(event)) for _, event in sorted(stored.items())] == [
        ("COMPLETE", ["shop.main.fleet", "shop.main.trips"]),
        ("FAIL", ["shop.main.fleet", "shop.main.trips"]),
        ("COMPLETE", ["shop.main.fleet"]),
    ]
    assert {event["eventType"] for event in run.received} == {"COMPLETE"}
    assert {key[1]: each["success"] for key, each in assertions(run.received).items()} == {
        "unique": True,
        "relationships": False,
        "both": True,
    }
    assert "Recorded the lineage of 3 tables" in run.stderr
    assert "deleted or moved" not in site.run("sync").stderr


@pytest.mark.parametrize("start", ["#!{} -E\n", "#!/bin/sh\n'''exec' '{}' -I \"$0\" \"$@\"\n' '''\n"])
def test_a_python_that_ignores_its_environment_loads_the_observer(site, start):
    first, rest = Path(shutil.which("dbt")).read_text().split("\n", 1)
    site.sql(RAW)
    site.add_project({"models/fleet.sql": "select * from raw.bikes", "tools/dbt": start.format(first[2:]) + rest})
    run = site.run("run", env={"DBT_OCI_DBT": site.project / "tools/dbt"})
    assert origins(writers(run.received)["fleet"]) == {"id": ["bikes.id"], "price": ["bikes.price"]}


def test_a_script_that_hides_the_observer_is_named(site):
    site.add_project({"models/one.sql": "select 1 as n", "tools/dbt": '#!/bin/sh\nunset PYTHONPATH\nexec dbt "$@"\n'})
    for command in ("sync", "doctor"):
        run = site.run(command, env={"DBT_OCI_DBT": site.project / "tools/dbt"})
        assert "tools/dbt is a script, and the plugin loads only" in run.stdout + run.stderr
