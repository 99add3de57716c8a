"""Runs on machines that keep nothing, through the real SDK to a stand-in for the bucket."""

import gzip
import json
import shutil
import threading
from datetime import datetime, timezone
from pathlib import Path

import pytest
from msgspec.structs import replace
from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import Job, Run, RunEvent, RunState
from support.bucket import ADDRESS, error
from support.catalog import Answer
from support.events import content, inputs, writers
from support.nodes import node, result
from support.runs import run

from dbt_oci_lineage.annotate.record import AnnotationRecord
from dbt_oci_lineage.catalog.oci.sandbox import CATALOG_PATH
from dbt_oci_lineage.cli import status
from dbt_oci_lineage.state.choice import state_of
from dbt_oci_lineage.state.shared_state import SharedState

BASE = node("base", tags=("private",), code="select 1 as id")
TOP = node("top", BASE, code="select id from db.main.base")
NODES, EDITED = [BASE, TOP], [BASE, replace(TOP, description="New")]
WHOLE = "dbt-run-shop"
ALL = ["base", WHOLE, "top"]
OUTAGE = Answer.error(404, "NotFound")


def run_on_new_machine(site, nodes=NODES, results=None, **settings):
    return run(site.forget(), nodes, results, settings=site.settings(**settings))


def test_a_new_machine_sends_only_changes_and_can_undo_anothers(site, bucket):
    first, unchanged, edited, undone = (run_on_new_machine(site, nodes) for nodes in (NODES, NODES, EDITED, NODES))
    assert first.sent_jobs == ALL
    assert unchanged.sent_jobs == []
    assert edited.sent_jobs == undone.sent_jobs == [WHOLE, "top"]
    assert [each.accepted for each in status.read(site.forget().dbt_project()).runs] == [2, 2, 0, 3]


def test_events_are_in_the_bucket_before_they_are_sent(site, bucket):
    stored = []
    site.catalog.script = lambda *_: stored.append(len(bucket.objects))
    run_on_new_machine(site)
    assert stored == [1, 1, 1]
    assert len(bucket.objects) == 2


def test_the_next_machine_sends_what_one_could_not_and_a_newer_event_replaces_a_waiting_one(site, bucket):
    site.catalog.script = lambda *_: OUTAGE
    run_on_new_machine(site, EDITED)
    assert run_on_new_machine(site).report.receipts[0].waiting == 3
    site.catalog.script = lambda *_: None
    assert run_on_new_machine(site, results=[result(BASE)]).sent_jobs == ALL
    assert "documentation" not in writers(site.received)["top"]["outputs"][0]["facets"]


def test_the_requests_of_a_run_do_not_grow_with_its_history(site, bucket):
    most = 0
    for number in range(24):
        bucket.requests.clear()
        run_on_new_machine(site, EDITED if number % 2 else NODES)
        most = max(most, len(bucket.requests))
    assert most <= 25
    assert any("summary" in name for name in bucket.objects)
    assert run_on_new_machine(site, EDITED).sent_jobs == []


def test_a_slow_writers_record_counts_though_a_summary_has_passed_it(site, bucket):
    run_on_new_machine(site)
    site.catalog.script = lambda *_: OUTAGE
    run_on_new_machine(site, EDITED)
    slow = {name: bucket.objects.pop(name) for name in sorted(bucket.objects)[:2]}
    site.catalog.script = lambda *_: None
    for _ in range(9):
        run_on_new_machine(site, results=[result(BASE)])
    bucket.objects |= slow
    assert run_on_new_machine(site, results=[result(BASE)]).sent_jobs == [WHOLE, "top"]


@pytest.mark.parametrize("fault", ["down", "slow", "read-only", "newer"])
def test_a_bucket_that_cannot_be_used_costs_one_warning_and_a_resend(site, bucket, fault):
    run_on_new_machine(site)
    release = threading.Event()
    bucket.script = {
        "down": lambda _: error(503, "ServiceUnavailable"),
        "slow": lambda _: release.wait() and None,
        "read-only": lambda request: error(404, "BucketNotFound") if request.method == "PUT" else None,
        "newer": lambda request: (200, gzip.compress(b'{"format": 2}'), {}) if "/o/" in request.path else None,
    }[fault]
    report, sent = run_on_new_machine(site, timeout=3)
    release.set()
    (warning,) = report.warnings
    assert sent == ALL
    assert report.is_whole
    assert f"Shared state {ADDRESS} cannot be used" in warning
    assert {"down": "503", "slow": "within 3 s", "read-only": "OBJECT_CREATE", "newer": "Upgrade"}[fault] in warning


def test_what_a_machine_sent_while_the_bucket_was_down_is_not_forgotten(site, bucket):
    run_on_new_machine(site)
    bucket.script = lambda _: error(404, "BucketNotFound")
    run(site, EDITED)
    bucket.script = lambda _: None
    run(site, NODES, [result(BASE)])
    assert run_on_new_machine(site).sent_jobs == [WHOLE, "top"]


def test_an_event_on_one_machine_is_dropped_once_another_has_a_newer_one(site, bucket, tmp_path):
    run_on_new_machine(site)
    site.catalog.script, bucket.script = lambda *_: OUTAGE, lambda _: error(404, "BucketNotFound")
    laptop = site.settings(state_dir=tmp_path / "laptop")
    run(site, EDITED, settings=laptop)
    site.catalog.script, bucket.script = lambda *_: None, lambda _: None
    assert run_on_new_machine(site).sent_jobs == []
    assert "top" not in run(site, NODES, [result(BASE)], settings=laptop).sent_jobs


def test_a_put_whose_answer_is_lost_and_a_read_that_is_cut_short_are_tried_again(site, bucket):
    seen = set()

    def fail_once(request):
        if "/o/" not in request.path or (request.method, request.path) in seen:
            return None
        seen.add((request.method, request.path))
        _, body, _ = bucket.answer(request)
        return error(503, "Lost") if request.method == "PUT" else (200, body[:9], {"content-length": len(body)})

    bucket.script, bucket.page = fail_once, 1
    assert run_on_new_machine(site).report.warnings == []
    report, sent = run_on_new_machine(site)
    assert report.warnings == []
    assert sent == []


def test_a_damaged_object_is_named_and_costs_one_resend(site, bucket):
    run_on_new_machine(site)
    run_on_new_machine(site, EDITED)
    for name in (damaged := sorted(bucket.objects)[:2]):
        bucket.objects[name] = bucket.objects[name][:-9]
    report, sent = run_on_new_machine(site)
    assert sent == ALL
    assert damaged[0].removeprefix("dbt/") in report.warnings[0]
    assert run_on_new_machine(site).sent_jobs == []


def test_a_damaged_summary_costs_nothing(site, bucket):
    for _ in range(9):
        run_on_new_machine(site)
    (summary,) = [name for name in bucket.objects if "summary" in name]
    bucket.objects[summary] = b"rubbish"
    report, sent = run_on_new_machine(site)
    assert sent == []
    assert "summary.json.gz is corrupt" in report.warnings[0]
    assert run_on_new_machine(site).report.warnings == []


def test_turning_it_on_keeps_the_ledger_the_runs_and_the_outbox(site, bucket):
    alone = site.settings(shared_state="")
    run(site, [*NODES, node("deleted")], settings=alone)
    site.catalog.script = lambda *_: OUTAGE
    run(site, EDITED, settings=alone)
    run(site, NODES, [result(BASE)])
    site.catalog.script = lambda *_: None
    report, sent = run(site.forget(), NODES, [result(BASE)], sync="report")
    assert sent == [WHOLE, "top"]
    assert report.stale_jobs == ("db.main.shop.deleted",)
    assert len(status.read(site.dbt_project()).runs) == 4


@pytest.mark.parametrize("setting", [{"sandbox": True}, {"dry_run": True}, {"catalog_id": "", "data_asset_key": ""}])
def test_only_a_target_that_publishes_writes(site, bucket, setting):
    run_on_new_machine(site, **setting)
    assert bucket.requests == []


def test_it_holds_excluded_tables_and_omitted_facets(site, bucket):
    run_on_new_machine(site, exclude="tag:private", omit_facets="sql")
    lines = SharedState(site.settings()).latest("dev", None).events
    assert [line.job_name for line in lines if line.facts.builds] == ["db.main.shop.base", "db.main.shop.top"]
    assert any(b"select 1 as id" in bytes(line.body) for line in lines)


def test_another_projects_tags_exclude_its_tables_and_without_them_no_source_is_sent(site, bucket):
    source, public = node("base", kind="source"), node("public", kind="source")
    nodes = [source, public, reader := node("reader", source, public)]
    site.env["DBT_OCI_EXCLUDE"] = "tag:private"
    run_on_new_machine(site)
    run(site.forget(), nodes, [result(reader)], project_name="other")
    assert inputs(writers(site.received)["reader"]) == ["db.main.public"]
    bucket.script = lambda _: error(404, "BucketNotFound")
    (warning,) = run(site.forget(), nodes, [result(reader)], project_name="other").report.warnings
    assert inputs(writers(site.received)["reader"]) == []
    assert "tags are not known" in warning


def test_live_and_a_run_that_never_ends_and_the_transport(site, bucket):
    assert run_on_new_machine(site, live=True).sent_jobs == ALL
    assert run(site.forget(), EDITED, is_killed=True).sent_jobs == ["base", "top"]
    site.catalog.script = lambda *_: OUTAGE
    settings = {name: value for name, value in site.env.items() if name != "HOME"}
    client = OpenLineageClient(config={"transport": {"type": "dbt_oci_lineage.OciTransport"} | settings})
    for name in ("first", "second"):
        given = content(name)
        client.emit(
            RunEvent(
                eventType=RunState.COMPLETE,
                eventTime=given["eventTime"],
                run=Run(**given["run"]),
                job=Job(**given["job"]),
            )
        )
    assert not client.close()
    site.catalog.script = lambda *_: None
    assert {"first", "second"} < set(run_on_new_machine(site).sent_jobs)


def test_a_failed_import_that_one_machine_sees_is_sent_again_by_another(site, bucket):
    run_on_new_machine(site)
    site.catalog.readable[f"{CATALOG_PATH}/jobs/job/executions/execution"] = {
        "lifecycleState": "FAILED",
        "errorMessage": "No",
    }
    assert len(status.read(site.forget().dbt_project()).failed_imports) == 3
    assert run_on_new_machine(site).sent_jobs == ALL


def test_the_past_is_found_in_a_long_history_without_listing_all_of_it(site, bucket):
    for _ in range(9):
        run_on_new_machine(site)
    then = datetime.now(timezone.utc)
    run_on_new_machine(site, [BASE])
    newest = min(bucket.objects)
    rest = newest[len("dbt/log/9999999/999") :]
    for number in range(20, 30_000):
        digits = str(10**10 - 1 - number)
        bucket.objects[f"dbt/log/{digits[:7]}/{digits[7:]}{rest}"] = bucket.objects[newest]
    bucket.requests.clear()
    assert "db.main.shop.top" in [
        line.job_name for line in SharedState(site.settings()).latest("dev", None, then).events
    ]
    assert len(bucket.requests) <= 12


def test_format_1_opens_whole(site):
    shutil.copytree(Path(__file__).with_name("format_1"), site.root / "shared")
    site.env |= {"DBT_OCI_SHARED_STATE": str(site.root / "shared"), "DBT_OCI_SEND": "changes"}
    assert [(entry["job_name"], entry["state"]) for entry in site.outbox()] == [
        ("refused", "rejected"),
        ("spark", "waiting"),
    ]
    assert len(json.loads(site.call("status", "--json").stdout)["runs"]) == 11
    assert "top" in site.call("impact", "base", "-t", "dev").stdout
    written = AnnotationRecord(state_of(site.settings()), "shop", "dev").tables["warehouse/MAIN/BASE"].items[""]
    assert written.has("description", "Every bike.")
    assert written.tags == ("core",)
    report, sent = run(site, [BASE], settings=site.settings(resend_after=99_999), sync="report")
    assert sent == ["base", "dbt-sync-shop", "spark"]  # `base` has facets that it lacked then
    assert report.stale_jobs == ("db.main.shop.top",)
    assert run(site, [BASE], settings=site.settings(resend_after=99_999), sync="report").sent_jobs == []
