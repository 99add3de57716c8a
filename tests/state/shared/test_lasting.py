"""Shared state keeps what it is given, or says what it has lost."""

import gzip
import json
import os
import re
import shlex
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

import pytest
from support.bucket import error
from support.catalog import Answer
from support.events import content, event, inputs, writers
from support.nodes import START, node, result
from support.runs import run

from dbt_oci_lineage.publish.dispatcher import Dispatcher
from dbt_oci_lineage.state.shared import bucket as real_bucket
from dbt_oci_lineage.state.shared import store
from dbt_oci_lineage.state.shared.store import SharedStore
from dbt_oci_lineage.util.threads import carry_on

BASE = node("base", tags=("private",), code="select 1 as id")
TOP = node("top", BASE, code="select id from db.main.base")
OUTAGE = Answer.error(404, "NotFound")


@pytest.fixture(autouse=True)
def project(site):
    site.add_project({})


def flow(job, table, **more):
    return content(
        job, inputs=[{"namespace": "db", "name": "raw"}], outputs=[{"namespace": "db", "name": table}], **more
    )


def publish(site, *events):
    return site.forget().call("publish", "-", stdin=json.dumps(events).encode())


class Downstream(NamedTuple):
    tables: set
    stderr: str


def ask(site, name="raw", *options):
    done = site.forget().call("impact", name, "--format=json", *options)
    assert done.code == 0, done.stderr
    tables = {table["name"].rpartition(".")[2] for table in json.loads(done.stdout)["downstream"]}
    where, _, warnings = done.stderr.partition("\n")
    assert where.startswith("dbt-oci: Read the lineage of target dev from shared state")
    return Downstream(tables, warnings)


def summaries(bucket):
    return sorted(name for name in bucket.objects if ".summary." in name)


def until_a_new_summary(site, bucket):
    before = summaries(bucket)
    while summaries(bucket) == before:
        publish(site, flow("daily", "clean"))


def suggested(said):
    return [shlex.split(command) for command in re.findall(r"`dbt-oci ([^`]*)`", said)]


def now():
    return datetime.now(timezone.utc).isoformat()


def test_only_the_first_run_says_that_it_starts_a_new_state(site, bucket):
    SharedStore(site.settings()).note()  # as `doctor` does
    assert ["starts a new one" in publish(site, flow("daily", "clean")).stderr for _ in range(2)] == [True, False]


def test_a_loss_outlasts_summaries_until_the_command_that_it_names_is_run(site, bucket):
    publish(site, flow("monthly", "report"))
    expired = list(bucket.objects)
    publish(site, flow("daily", "clean"))
    for name in expired:
        del bucket.objects[name]
    for _ in range(2):
        until_a_new_summary(site, bucket)
        tables, said = ask(site)
        assert tables == {"clean"}
        assert "incomplete. It has lost 2 objects" in said
    assert all("incomplete" in site.call(*command).stderr for command in (["status"], ["outbox", "list"], ["health"]))
    publish(site, flow("monthly", "report"))
    bucket.may_delete = True
    assert "incomplete" in site.call("shared-state", "prune", "--before", "2999-01-01").stderr
    assert site.call("shared-state", "prune", "--accept-loss", "2999-01-01").code == 2
    assert "incomplete" in site.call("shared-state", "prune", "--accept-loss", "2020-01-01").stderr
    assert "incomplete" in ask(site)[1]
    assert site.call(*suggested(said)[-1]).code == 0
    assert ask(site) == ({"clean", "report"}, "")


def test_a_loss_that_only_a_question_has_noticed_can_be_accepted(site, bucket):
    publish(site, flow("monthly", "report"))
    expired = list(bucket.objects)
    publish(site, flow("daily", "clean"))
    for name in expired:
        del bucket.objects[name]
    assert "no longer reports" in site.call(*suggested(ask(site)[1])[-1]).stderr
    assert ask(site) == ({"clean"}, "")


@pytest.mark.parametrize("fault", ["corrupt", "deleted"])
def test_exclude_fails_closed_until_every_project_is_synced(site, bucket, fault):
    source = node("base", kind="source")
    theirs = [source, public := node("public", kind="source"), reader := node("reader", source, public)]

    def run_theirs(**options):
        report, _ = run(site.forget(), theirs, [result(reader)], project_name="other", **options)
        return inputs(writers(site.received)["reader"]), " ".join(report.warnings)

    site.env["DBT_OCI_EXCLUDE"] = "tag:private"
    run(site, [node("base")])
    before = set(bucket.objects)
    run(site, [BASE])  # the run that tells of the tag
    lost = max(set(bucket.objects) - before)
    SharedStore(site.settings()).note()
    if fault == "corrupt":
        bucket.objects[lost] = bucket.objects[lost][:-9]
    else:
        del bucket.objects[lost]
    sent, said = run_theirs()
    assert sent == []
    assert "run `dbt-oci sync` in project shop (target dev)" in said
    assert "incomplete" in publish(site, flow("daily", "clean")).stderr
    assert "clean" not in json.dumps(site.received)
    run_theirs(sync="report")
    assert not any("incomplete" in each for each in run(site, [BASE], sync="report").report.warnings)
    assert run_theirs() == (["db.main.public"], "")


def test_pruning_keeps_the_present_and_all_that_came_after_its_time(site, bucket):
    site.catalog.script = lambda sent, _: Answer.error(400, "Bad") if sent["job"]["name"] == "monthly" else None
    publish(site, flow("monthly", "report"))
    early = now()
    until_a_new_summary(site, bucket)
    middle = now()
    publish(site, flow("weekly", "chart"))

    denied = site.call("shared-state", "prune", "--before", middle)
    assert denied.code == 2
    assert "request.permission = 'OBJECT_DELETE'" in denied.stderr
    assert ask(site, "raw", "--as-of", early) == ({"report"}, "")

    bucket.may_delete = True
    assert "Deleted 8 objects" in site.call("shared-state", "prune", "--before", middle).stderr
    assert ask(site, "raw", "--as-of", middle) == ({"report", "clean"}, "")
    too_early = site.call("impact", "raw", "--as-of", early)
    assert too_early.code == 2
    assert "was pruned of its history before" in too_early.stderr

    site.call("shared-state", "prune", "--before", "2999-01-01")
    assert len(bucket.objects) == 1
    assert ask(site) == ({"report", "clean", "chart"}, "")
    assert [(entry["job_name"], entry["state"]) for entry in site.outbox()] == [("monthly", "rejected")]


def test_a_reader_whose_objects_are_pruned_as_it_reads_sees_no_loss(site, bucket):
    publish(site, flow("monthly", "report"))
    bucket.may_delete, pruning = True, threading.Lock()

    def prune_first(request):
        if "/o/" in request.path and pruning.acquire(blocking=False):
            SharedStore(site.settings()).prune(datetime.now(timezone.utc))

    bucket.script = prune_first
    assert ask(site) == ({"report"}, "")


def test_a_forgotten_project_leaves_every_answer_and_nothing_is_sent(site, bucket):
    run(site, [BASE, TOP], project_name="old")
    run(site, [BASE, node("new", BASE)])
    assert ask(site, "base").tables == {"top", "new"}
    typo = site.call("shared-state", "forget", "odl")
    assert typo.code == 2
    assert "It has: old, shop." in typo.stderr
    done = site.call("shared-state", "forget", "old")
    assert (done.code, done.received) == (0, [])
    assert ask(site, "base").tables == {"new"}
    until_a_new_summary(site, bucket)
    assert ask(site, "base").tables == {"new"}


def test_a_request_that_hangs_is_made_again(site, bucket):
    release, first = threading.Event(), threading.Lock()
    bucket.script = lambda _: first.acquire(blocking=False) and release.wait() and None
    site.catalog.script = lambda *_: OUTAGE
    report, _ = run(site, [BASE], settings=site.settings(timeout=4))
    release.set()
    assert report.warnings == []
    assert len(site.forget().outbox()) == 2


def test_time_in_which_nothing_is_asked_is_given_back(site, bucket):
    release, state = threading.Event(), SharedStore(site.settings(timeout=1))
    bucket.script = lambda _: release.wait() and None
    with pytest.raises(store.Unavailable, match="did not answer"):
        state.read()
    release.set()
    time.sleep(1)
    assert state.read().is_empty


@pytest.mark.parametrize("headers", [{"content-type": "text/html"}, {}])
def test_a_proxys_page_in_place_of_an_object_loses_nothing(site, bucket, headers):
    publish(site, flow("monthly", "report"))
    first, garbled = max(bucket.objects)[-35:], []
    while len(bucket.objects) < 8:
        publish(site, flow("daily", "clean"))

    def once(request):
        if first in request.path and not garbled:
            garbled.append(request)
            return 200, b"<html>Sign in</html>", headers
        return None

    bucket.script = once
    until_a_new_summary(site, bucket)
    assert garbled
    assert ask(site) == ({"report", "clean"}, "")


def test_a_write_that_lands_after_a_hundred_others_still_counts(site, bucket, monkeypatch):
    monkeypatch.setattr(real_bucket.Bucket, "least_seconds_to_be_overtaken", 0.05)
    is_first, others = threading.Lock(), SharedStore(site.settings())

    def overtake(request):
        if request.method == "PUT" and is_first.acquire(blocking=False):
            for number in range(115):
                others.note(cloud_runs=[str(number)])

    bucket.script = overtake
    publish(site, flow("monthly", "report"))
    assert ask(site) == ({"report"}, "")


def test_of_twelve_writers_that_end_together_few_write_a_summary(site, bucket):
    together, puts = threading.Barrier(12, timeout=60), []

    def wait_for_all(request):
        if request.method == "PUT" and ".record." in request.path:
            puts.append(request)
            if len(puts) <= 24:
                together.wait()

    def write(number):
        dispatcher = Dispatcher.to_the_catalog(site.settings(state_dir=site.root / str(number), timeout=200))
        dispatcher.send([event(f"job{number}")])
        return dispatcher.close(carry_on).warnings

    bucket.script = wait_for_all
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(write, range(12))) == [[]] * 12
    assert 1 <= len(summaries(bucket)) <= 3


def test_a_large_facet_that_no_question_reads_is_sent_and_not_kept(site, bucket, monkeypatch):
    monkeypatch.setattr(store, "_MANY_BYTES", 50_000)
    spark = flow("app", "clean")
    spark["run"]["facets"] = {"spark.logicalPlan": {"plan": "Project [id] " * 5000}}
    assert publish(site, spark).received == [spark]
    bucket.requests.clear()
    assert ask(site) == ({"clean"}, "")
    assert len(bucket.requests) == 2
    assert len(gzip.decompress(bucket.objects[summaries(bucket)[0]])) < 5000


@pytest.mark.parametrize(
    "time", ["9999-12-31T23:59:59.999999Z", "9999-12-31T23:59:59-05:00", "0001-01-01T00:00:00+05:00"]
)
def test_an_event_from_either_end_of_the_calendar_stops_no_other(site, bucket, time):
    odd, usual = flow("load", "report", eventTime=time), flow("load", "clean", second=5)
    assert publish(site, odd).received + publish(site, usual).received == [odd, usual]
    assert "clean" in ask(site).tables


def test_jobs_of_one_name_in_two_namespaces_are_two(site, bucket):
    events = [flow("load", place, second=n) for n, place in enumerate(("europe", "asia"))]
    publish(site, *(each | {"job": {"namespace": each["outputs"][0]["name"], "name": "load"}} for each in events))
    assert ask(site).tables == {"europe", "asia"}


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_build_of_an_older_commit_that_ends_late_deletes_no_newer_model(site, bucket, is_shared):
    if not is_shared:
        del site.env["DBT_OCI_SHARED_STATE"]
    run(site, [BASE, TOP, node("unbuilt", BASE)], [result(BASE), result(TOP)], started_at=START + timedelta(hours=1))
    run(site, [BASE])
    assert {"db.main.top", "unbuilt"} == {
        table["name"] for table in json.loads(site.call("impact", "base", "--format=json").stdout)["downstream"]
    }
    run(site, [BASE], started_at=START + timedelta(hours=2))
    assert json.loads(site.call("impact", "base", "--format=json").stdout)["downstream"] == []


def test_a_summary_keeps_the_fields_that_a_later_release_has_added(site, bucket):
    def edit(name, change):
        change(stored := json.loads(gzip.decompress(bucket.objects[name])))
        bucket.objects[name] = gzip.compress(json.dumps(stored).encode())

    def add_to_summary(stored):
        stored["later"] = ["one"]
        for row in (*stored["ledger"], *(line["facts"] for line in stored["lineage"][0]["lines"])):
            row["later"] = "kept"

    run(site, [BASE])
    until_a_new_summary(site, bucket)
    edit(summaries(bucket)[0], add_to_summary)
    edit(min(bucket.objects), lambda record: record.update(later=["two"]))
    for _ in range(2):
        until_a_new_summary(site, bucket)
    newest = json.loads(gzip.decompress(bucket.objects[summaries(bucket)[0]]))
    assert newest["later"] == ["one", "two"]
    assert {row["later"] for row in newest["ledger"]} == {"kept"}
    assert {line["facts"]["later"] for line in newest["lineage"][0]["lines"]} == {"kept"}


def test_in_a_setgid_folder_the_whole_group_may_write(site):
    (team := site.root / "team").mkdir()
    team.chmod(0o2770)
    site.env["DBT_OCI_SHARED_STATE"] = str(team / "lineage")
    usual = os.umask(0o077)
    try:
        publish(site, flow("daily", "clean"))
    finally:
        os.umask(usual)
    rights = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in team.rglob("*")}
    assert rights == {(True, 0o2770), (False, 0o640)}


def test_commands_cover_the_targets_that_publish_and_messages_name_the_options_that_were_given(site, bucket):
    keys = {key: site.env.pop(f"DBT_OCI_{key.upper()}") for key in ("catalog_id", "data_asset_key", "shared_state")}
    site.add_project({"dbt_oci.yml": json.dumps({"targets": {"ci": keys}})})
    site.catalog.script = lambda *_: OUTAGE
    (file := site.root / "events.json").write_text(json.dumps([content("kept"), content("dropped")]))
    said = site.call("publish", file, "-t", "ci", "--project-dir", site.project, cwd=site.root).stderr
    assert suggested(said)[-1] == ["outbox", "flush", "--project-dir", str(site.project), "--target", "ci"]

    shown = site.forget().call("status")
    assert shown.code == 3
    assert "2 events waiting" in shown.stdout
    assert site.call("outbox", "drop", "dropped").code == 0
    assert [entry["job_name"] for entry in site.outbox()] == ["kept"]
    site.catalog.script = lambda *_: None
    assert site.call("outbox", "flush").received == [content("kept")]
    assert site.call(*suggested(said)[-1], cwd=site.root).code == 0


def test_a_claim_that_is_refused_does_not_cost_the_run_its_record(site, bucket):
    bucket.script = lambda request: error(400, "InvalidParameter") if ".claim" in request.path else None
    notes = SharedStore(site.settings())
    for number in range(10):
        notes.note(cloud_runs=[str(number)])
    assert "cannot be used" not in publish(site, flow("daily", "clean")).stderr
    assert summaries(bucket) == []
    assert ask(site) == ({"clean"}, "")
