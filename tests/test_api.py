"""Every public name and argument. Programs that were written against earlier releases rely on them."""

import dataclasses
import inspect
import json
import shutil

import pytest
from support.catalog import Answer
from support.events import of_job, writers
from support.site import PROFILE

import dbt_oci_lineage
from dbt_oci_lineage import OciTransport, Report, send_events, sync

COMMON = {"project_dir", "target", "profile", "profiles_dir", "target_path", "vars", "job_name", "settings"}
# Only these options lead to this profile's second target, whose database has the example's name.
OTHER_PROFILE = PROFILE.replace("shop:", "other:").replace("shop.duckdb", "\"{{ var('file') }}.duckdb\"")


@pytest.fixture
def here(site, monkeypatch):
    """This process gets the site's environment, and is not in the project's folder."""
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(site.root)
    return site


def test_the_names_and_their_arguments():
    assert dbt_oci_lineage.__all__ == ["OciTransport", "Report", "send_events", "sync"]
    cloud = {"cloud_run", "cloud_job", "cloud_account", "cloud_host", "since"}
    assert set(inspect.signature(send_events).parameters) == COMMON | cloud
    assert set(inspect.signature(sync).parameters) == COMMON | {"select", "exclude_nodes", "selector", "all", "retire"}
    assert OciTransport.kind == "oci"
    assert [field.name for field in dataclasses.fields(Report)] == [
        *("is_whole", "problems", "tables", "accepted", "unchanged", "waiting", "rejected", "stale_jobs", "events_file")
    ]
    with pytest.raises(AttributeError, match="no_such_name"):
        _ = dbt_oci_lineage.no_such_name


@pytest.mark.parametrize("function", [send_events, sync])
def test_an_unknown_keyword_raises_and_any_other_mistake_is_reported(here, function):
    with pytest.raises(TypeError, match="'sned'"):
        function(here.project, sned="changes")
    assert "There is no dbt_project.yml" in function(here.project).problems[0]
    results = {"metadata": {}, "results": []}
    here.add_project({"target/run_results.json": json.dumps(results)})
    report = function(here.project, concurrency=0)
    assert not report.is_whole
    assert "must be a whole number" in report.problems[0]


@pytest.mark.xdist_group("example")
def test_send_events_takes_dbts_options(built, here, capsys):
    (here.root / "profiles.yml").write_text(OTHER_PROFILE)
    shutil.move(here.project / "target", here.project / "out")
    options = {"profile": "other", "target": "ci", "profiles_dir": here.root, "vars": {"file": "elsewhere"}}
    report = send_events(str(here.project), target_path="out", job_name="nightly", omit_facets=("sql",), **options)
    assert report == Report(
        is_whole=True, problems=(), tables=8, accepted=15, events_file=here.project / "out/openlineage.jsonl"
    )
    assert of_job(here.received, "nightly")[0]["run"]["facets"]["dbt_oci"]["target"] == "ci"
    assert "elsewhere.duckdb" in writers(here.received)["fct_trips"]["outputs"][0]["namespace"]
    assert '"query"' not in json.dumps(here.received)
    assert capsys.readouterr() == ("", "")


@pytest.mark.xdist_group("example")
def test_the_report_counts_what_waits_was_rejected_or_is_unchanged(built, here):
    here.catalog.script = lambda *_: Answer.error(404, "NotFound")
    assert send_events(here.project, send="changes").waiting == 15
    refused = Answer.error(400, "InvalidParameter")
    here.catalog.script = lambda event, _: refused if event["job"]["name"].endswith("fct_trips") else None
    report = send_events(here.project, send="changes")
    assert not report.is_whole
    assert report.rejected == 1
    assert report.problems[0].startswith("Rejected: bike_share.main.bike_share.fct_trips.")
    assert send_events(here.project, send="changes").unchanged == 13


@pytest.mark.slow
def test_sync_takes_dbts_options_and_selects_and_retires(here):
    selectors = "selectors: [{name: just_a, definition: {method: fqn, value: a}}]"
    here.add_project({f"models/{name}.sql": "select 1 as id" for name in "abc"} | {"selectors.yml": selectors})
    (here.root / "profiles.yml").write_text(OTHER_PROFILE)
    here.sql("create schema ci; create table ci.a (id int); create table ci.b (id int); create table ci.c (id int)")
    options = {"profile": "other", "target": "ci", "profiles_dir": here.root, "vars": {"file": "shop"}}
    report = sync(here.project, select=["a", "b", "c"], exclude_nodes="a", target_path="out", job_name="all", **options)
    assert report == Report(
        is_whole=True, problems=(), tables=2, accepted=3, events_file=here.project / "out/openlineage.jsonl"
    )
    assert sorted(event["job"]["name"] for event in here.received) == ["all", "shop.ci.shop.b", "shop.ci.shop.c"]
    (here.project / "models/c.sql").unlink()
    report = sync(here.project, selector="just_a", retire=True, all=True, **options)
    assert report.stale_jobs == ("shop.ci.shop.c",)
    assert sorted(e["job"]["name"] for e in here.received[3:]) == ["dbt-sync-shop", "shop.ci.shop.a", "shop.ci.shop.c"]
