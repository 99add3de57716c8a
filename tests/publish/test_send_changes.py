"""`send: changes`, from node results to the catalog."""

import pytest
from msgspec.structs import replace
from support.catalog import Answer
from support.events import schema, states, writers
from support.nodes import node, result
from support.runs import run

from dbt_oci_lineage.catalog.oci.sandbox import CATALOG_ID, DATA_ASSET_KEY
from dbt_oci_lineage.catalog.outbox.storage import opened
from dbt_oci_lineage.cli import summary
from dbt_oci_lineage.dbt.model import Outcome
from dbt_oci_lineage.settings.layers import resolve

FEED = node("feed", kind="source")
BASE, OTHER = node("base", FEED), node("other")
TEST = node("unique_id", BASE, kind="test", tested_node=BASE.unique_id)
TEST = replace(TEST, relation=replace(TEST.relation, rendered=None))  # it stores no failures
NODES = [FEED, BASE, OTHER, TEST]
RESULTS = [result(BASE), result(OTHER), result(TEST, "warn", failures=1)]
WHOLE = "dbt-run-shop"


@pytest.fixture
def send(site):
    site.env["DBT_OCI_SEND"] = "changes"

    def sent(nodes=NODES, results=RESULTS, columns=None, *, is_killed=False, **changes):
        return run(site, nodes, results, columns, settings=site.settings(**changes), is_killed=is_killed).sent_jobs

    assert sent() == ["base", "base.test", WHOLE, "other"]
    return sent


def stored(site):
    with opened(site.root / "state") as outbox:
        return sorted((entry.job_name.rpartition(".")[2], entry.state) for entry in outbox.entries())


def test_ids_times_and_counts_are_no_change_and_the_file_still_gets_all(site, send, capsys):
    results = [result(BASE, rows=9), result(OTHER), result(TEST, "warn", failures=7)]
    report, sent = run(site, NODES, results)
    assert sent == []
    assert report.is_whole
    assert stored(site) == []
    assert '"rowCount":9' in site.events_file.read_text()
    summary.show(report)
    assert "Skipped 3 unchanged jobs" in capsys.readouterr().err


@pytest.mark.parametrize(
    "change",
    [{"description": "New"}, {"tags": ("a",)}, {"owners": ("me",)}, {"checksum": "b"}, {"parents": (FEED.unique_id,)}],
)
def test_what_the_project_says_of_a_model_is_a_change(send, change):
    assert send([FEED, BASE, replace(OTHER, **change), TEST]) == [WHOLE, "other"]


def test_a_column_that_only_the_warehouse_knows_of_is_a_change(site, send):
    assert send(columns={"feed": ["id", "late"]}) == ["base", WHOLE]
    assert [name for name, _ in schema(writers(site.received)["base"]["inputs"][0])] == ["id", "late"]


def test_a_verdict_is_a_change_and_so_are_age_and_what_settings_do_to_the_event(send):
    assert send(results=[result(TEST, "pass", failures=0)]) == ["base.test", WHOLE]
    assert send(results=RESULTS[:1], resend_after=0) == ["base", WHOLE]
    assert send(results=RESULTS[:1], application_name="New") == ["base", WHOLE]


def test_in_an_outage_a_job_keeps_one_event_and_an_undone_change_is_sent(site, send):
    site.catalog.script = lambda *_: Answer.error(404, "NotFound")
    for description in "ab":
        send([FEED, BASE, replace(OTHER, description=description), TEST])
    send()
    assert stored(site) == [(WHOLE, "waiting"), ("other", "waiting")]
    site.catalog.script = lambda *_: None
    assert set(send()) == {WHOLE, "other"}
    assert send() == []
    assert "documentation" not in writers(site.received)["other"]["outputs"][0]["facets"]


def test_what_was_rejected_is_not_known_to_the_catalog(site, send):
    changed = [FEED, BASE, replace(OTHER, description="New"), TEST]
    site.catalog.script = lambda *_: Answer.error(400, "InvalidParameter")
    send(changed)
    site.catalog.script = lambda *_: None
    assert send(changed) == [WHOLE, "other"]
    assert stored(site) == []


def test_a_run_that_never_ends_keeps_its_jobs_and_no_guess_at_a_source(site, send):
    assert send([FEED, replace(BASE, checksum="new"), OTHER, TEST], RESULTS[:2], is_killed=True) == ["base", "other"]
    assert schema(writers(site.received)["base"]["inputs"][0]) == []


def test_a_start_goes_only_with_its_changed_job(send):
    changed = [FEED, BASE, replace(OTHER, description="New"), TEST]
    assert send(changed, event_types="START,COMPLETE") == [WHOLE, WHOLE, "other", "other"]


def test_the_summary_counts_earlier_runs_apart_and_says_what_event_types_withheld(site, capsys):
    site.catalog.script = lambda *_: Answer.error(404, "NotFound")
    run(site, NODES, RESULTS[:1])
    site.catalog.script = lambda *_: None
    summary.show(run(site, NODES, [result(OTHER), result(TEST, "error", Outcome.FAIL)], {"other": []}).report)
    said = capsys.readouterr().err
    assert "accepted 2 events, and 2 from earlier runs," in said
    assert "Did not send 1 test whose query failed. To send errors too, add FAIL" in said
    assert "Columns were inferred for 1 table. For exact ones, run `dbt-oci sync`." in said


def test_only_the_named_target_publishes_even_what_another_left(site, capsys):
    site.catalog.script = lambda *_: Answer.error(404, "NotFound")
    run(site, [BASE])
    site.catalog.script = lambda *_: None
    ids = f"{{catalog_id: {CATALOG_ID}, data_asset_key: {DATA_ASSET_KEY}}}"
    site.write({"dbt_oci.yml": f"targets: {{prod: {ids}, develop: {{dry_run: true}}}}"})
    access = {name: value for name, value in site.env.items() if name.endswith(("ENDPOINT", "FILE", "DIR"))}

    def under(target):
        settings = resolve(access, site.project, lambda: target)
        report, sent = run(site, [OTHER], settings=settings, target=target, profile_targets=("dev", "prod"))
        summary.show(report)
        return sent, capsys.readouterr().err

    sent, said = under("dev")
    assert sent == []
    assert "this target has no catalog. Only target prod publishes." in said
    assert "has settings for develop, but the profile has no such target. Did you mean dev?" in said
    sent, said = under("prod")
    assert sent == [WHOLE, "other"]
    assert "Did not send 2 events of target dev" in said
    assert stored(site) == [("base", "waiting"), (WHOLE, "waiting")]


def test_some_of_a_tables_tests_are_no_change_until_a_verdict_or_the_tests_differ(site, send):
    related = node("related", BASE, OTHER, kind="test", tested_node=BASE.unique_id)
    nodes, hourly, nightly = [*NODES, related], [result(TEST, "pass")], [result(related, "pass")]
    assert [send(nodes, results) for results in (hourly, nightly)] == [["base.test", WHOLE]] * 2
    assert [send(nodes, results) for results in (hourly, nightly, hourly + nightly)] == [[]] * 3
    assert send(nodes, [result(related, "warn")]) == ["base.test", WHOLE]
    assert send(nodes, hourly) == []
    assert send(nodes, nightly) == ["base.test", WHOLE]
    assert send(NODES, hourly) == ["base.test", WHOLE]


def test_after_an_old_run_is_sent_again_the_catalog_is_not_believed_to_hold_it(site, send):
    old = site.events_file.read_bytes()
    send([FEED, BASE, replace(OTHER, description="New"), TEST])
    assert site.call("publish", "-", stdin=old).received == []  # it remembers their retry tokens
    assert "other" in send()
    assert send() == []


def test_a_full_refresh_overwrites_and_is_no_change(site):
    site.env["DBT_OCI_SEND"] = "changes"
    log = node("log", config={"materialized": "incremental"}, description="Each ride.")
    run(site, [log], full_refresh=True)
    event = writers(site.received)["log"]
    facets = event["outputs"][0]["facets"]
    assert facets["lifecycleStateChange"]["lifecycleStateChange"] == "OVERWRITE"
    assert facets["datasetType"]["datasetType"] == "TABLE"
    assert [level["name"] for level in facets["hierarchy"]["hierarchy"]] == ["db", "main", "log"]
    assert facets["schema"]["fields"][0]["ordinal_position"] == 1
    assert event["job"]["facets"]["documentation"]["description"] == "Each ride."
    assert run(site, [log]).sent_jobs == []
    assert run(site, [log], sync="report").sent_jobs == []
    run(site, [log], settings=site.settings(send="all"))
    assert "lifecycleStateChange" not in writers(site.received)["log"]["outputs"][0]["facets"]


def test_a_retired_job_has_a_start_and_is_retired_once(site):
    site.env |= {"DBT_OCI_SEND": "changes", "DBT_OCI_EVENT_TYPES": "START,COMPLETE"}
    run(site, [OTHER, node("deleted")])
    before = len(site.received)
    run(site, [OTHER], sync="retire")
    assert states(site.received[before:], "deleted") == ["START", "COMPLETE"]
    assert run(site, [OTHER], sync="retire").sent_jobs == []
