"""`sync`, on a copy of the example project after its build."""

import json
import sys

import pytest
from msgspec.structs import replace
from support.events import assert_valid, inputs, of_job, schema, writers
from support.nodes import node, result
from support.runs import run

from dbt_oci_lineage.dbt.model import Outcome

FROM_PYTHON = """
import signal
from dbt_oci_lineage import send_events, sync
before = signal.getsignal(signal.SIGINT)
for report in sync({project!r}, select=["fct_trips", "plans"], all=True), send_events("."):
    print(report.accepted, report.is_whole, *report.problems)
assert signal.getsignal(signal.SIGINT) is before
"""


def said_of(event):
    """Only a build says that it replaced the table's rows."""
    facets = {name: facet for name, facet in event["outputs"][0]["facets"].items() if name != "lifecycleStateChange"}
    return event["job"]["name"], inputs(event), facets


@pytest.mark.xdist_group("example")
@pytest.mark.every_dbt
def test_sync_says_what_a_build_did_runs_nothing_and_retires_only_when_asked(built, example):
    hook = "{% macro load_sample_data() %}{% if execute %}{% do run_query('create table hooked (a int)') %}{% endif %}"
    built.write(
        {
            "macros/load_sample_data.sql": hook + "{% endmacro %}",
            "models/unbuilt.sql": "select 1 as id",
            "models/broken.sql": "{% if execute %}{{ exceptions.raise_compiler_error('no') }}{% endif %} select 1",
        }
    )
    artifacts = {name: (built.project / "target" / name).read_bytes() for name in ("manifest.json", "run_results.json")}
    first = built.run("sync")
    assert first.code == 0
    assert first.stdout == ""
    assert "bike_share.main.hooked" not in built.columns()
    assert artifacts == {name: (built.project / "target" / name).read_bytes() for name in artifacts}
    assert_valid(first.events)
    synced, really = writers(first.received), writers(example.build.received)
    assert synced.keys() == really.keys()
    for name in synced.keys() - {"fct_trips"}:  # which is incremental
        assert said_of(synced[name]) == said_of(really[name])
    assert all(event["run"]["facets"]["dbt_oci"]["didRun"] is False for event in first.received)
    assert not any(word in json.dumps(first.received) for word in ("rowCount", "Assertions"))
    assert all(text in first.stderr for text in ("1 not in the warehouse", "broken, because it did not compile"))
    assert of_job(first.events, "fct_trips.test")

    for name in ("marts/dim_riders.sql", "marts/station_revenue.sql", "marts/marts.yml", "broken.sql"):
        (built.project / "models" / name).unlink()
    built.sql("drop table dim_riders")
    built.write({"snapshots/rider_plans.yml": "snapshots: [{name: rider_plans, config: {enabled: false}}]"})
    retiring = built.run("sync", "--retire", "--select", "stg_trips", "--oci-exclude", "tag:none")
    assert "'tag:none' matches nothing" in retiring.stderr
    retired = {
        e["job"]["name"].rpartition(".")[2]: e for e in retiring.received if not e["job"]["name"].startswith("dbt-")
    }
    assert retired.keys() == {"dim_riders", "station_revenue"}
    assert retired["station_revenue"]["outputs"] == []
    (dropped,) = retired["dim_riders"]["outputs"]
    assert dropped["name"] == "bike_share.main.dim_riders"
    assert dropped["facets"]["lifecycleStateChange"]["lifecycleStateChange"] == "DROP"
    assert_valid(retiring.received)
    assert of_job(retiring.events, "dim_riders") == []


@pytest.mark.xdist_group("example")
def test_from_python_nothing_is_printed_or_raised(built):
    done = built.run("-c", FROM_PYTHON.format(project=str(built.project)), program=sys.executable, cwd=built.root)
    assert done.code == 0
    assert done.stderr == ""
    synced, sent = done.stdout.splitlines()
    assert synced == "3 True"
    assert sent.startswith("0 False There is no dbt_project.yml")


def test_only_this_projects_and_targets_deleted_or_moved_models_are_stale(site, monkeypatch):
    gone, here = node("gone"), node("here")
    before_its_move = replace(here, relation=replace(here.relation, schema="old"))
    tests = [node(f"on_{each.name}", each, kind="test", tested_node=each.unique_id) for each in (gone, here)]
    run(site, [gone, here, *tests])
    run(site, [before_its_move])
    run(site, [node("of_another_project")], project_name="other")
    run(site, [node("of_another_target")], target="prod")
    with monkeypatch.context() as patch:
        patch.setenv("OPENLINEAGE_NAMESPACE", "other")
        run(site, [node("of_another_namespace")])
    report, sent = run(site, [here], sync="report")
    assert report.stale_jobs == ("db.main.shop.gone", "db.main.shop.gone.test", "db.old.shop.here")
    assert sent == ["dbt-sync-shop", "here"]


def test_a_parent_that_was_never_built_is_no_input(site):
    new = node("new", code="select 1 as id")
    run(site, [new, node("old", new, code="select id from db.main.new")], columns={"new": []}, sync="report")
    ((name, event),) = writers(site.received).items()
    assert name == "old"
    assert inputs(event) == []
    assert schema(event["outputs"][0]) == [("id", "INT")]
    assert event["outputs"][0]["facets"]["columnLineage"]["fields"] == {}


def test_retiring_spares_another_warehouse_under_the_same_target(site):
    def project_in(database):
        fleet = node("fleet")
        fleet = replace(fleet, relation=replace(fleet.relation, database=database))
        return [fleet, node("unique", fleet, kind="test", tested_node=fleet.unique_id)]

    run(site, project_in("us"), connection={"path": "us.duckdb"})
    assert run(site, project_in("db"), sync="retire").report.stale_jobs == ()
    assert len(run(site, [node("other")], connection={"path": "us.duckdb"}, sync="report").report.stale_jobs) == 2


def test_sync_after_a_failure_keeps_the_time_of_the_last_good_build(site):
    site.add_project({})
    fleet = node("fleet", code="select 1 as id")
    run(site, [fleet])
    run(site, [fleet], [result(fleet, "error", Outcome.FAIL)])
    before = site.call("health", "fleet", "--max-age", "1h", "--json").stdout
    run(site, [fleet], sync=True)
    assert json.loads(before)["overdue"] == []
    assert site.call("health", "fleet", "--max-age", "1h", "--json").stdout == before
