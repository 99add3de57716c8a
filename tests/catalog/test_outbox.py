import contextlib
import json
import os
import sqlite3
from pathlib import Path

import pytest
from support import runs
from support.catalog import Answer
from support.events import content, payload
from support.nodes import node, result

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.replies import Reply, ReplyKind
from dbt_oci_lineage.catalog.outbox import ledger
from dbt_oci_lineage.catalog.outbox.storage import Outbox, Put, opened
from dbt_oci_lineage.util.errors import UserError

TO = Destination("catalog", "asset")


@pytest.fixture
def open_outbox(tmp_path):
    with contextlib.ExitStack() as stack:

        def opened():
            outbox = stack.enter_context(contextlib.closing(Outbox(tmp_path / "state")))
            outbox.address(TO)
            return outbox

        yield opened


def claimed(outbox):
    place = outbox.oldest(TO, payload().job)
    return [outbox.payload(place.id)] if place and outbox.claim(place.id) else []


def test_it_is_private(open_outbox, tmp_path):
    open_outbox().put(TO, [payload()])
    assert {path.stat().st_mode & 0o077 for path in [tmp_path / "state", *(tmp_path / "state").rglob("*")]} == {0}


def test_an_event_is_kept_once_and_claimed_by_one_process(open_outbox):
    first, second = open_outbox(), open_outbox()
    assert first.put(TO, [payload()]) == second.put(TO, [payload()])
    assert claimed(first) == [payload()]
    second.release_other_owners()
    assert claimed(second) == []
    first.close()
    assert claimed(second) == [payload()]


def test_a_final_event_replaces_its_provisional_form(open_outbox):
    outbox, final = open_outbox(), payload(inputs=[])
    outbox.put(TO, [payload()], Put.PROVISIONAL)
    assert claimed(outbox) == []
    outbox.put(TO, [final])
    assert claimed(outbox) == [final]
    assert len(outbox.entries()) == 1


def test_a_slow_runs_event_goes_before_a_newer_runs_and_not_again_after_it(open_outbox):
    slow, quick = open_outbox(), open_outbox()
    slow.put(TO, [payload("job", 1)], Put.PROVISIONAL)
    quick.put(TO, [payload("job", 2)])
    slow.put(TO, [payload("job", 1, inputs=[])])
    assert claimed(quick) == [payload("job", 1)]
    assert len(quick.entries()) == 2


@pytest.mark.parametrize(
    "damage", [lambda data: b"rubbish" * 999, lambda data: data[:5000] + b"\xff" * 30000], ids=["all", "part"]
)
def test_a_damaged_file_is_set_aside(open_outbox, tmp_path, caplog, damage):
    open_outbox().close()
    path = tmp_path / "state/outbox.sqlite"
    path.write_bytes(damaged := damage(path.read_bytes()))
    assert open_outbox().put(TO, [payload()]) == [1]
    (aside,) = path.parent.glob("outbox-damaged-*.sqlite")
    assert aside.read_bytes() == damaged
    assert str(aside) in caplog.text


def test_a_newer_format_is_left_alone(open_outbox, tmp_path):
    open_outbox().close()
    with contextlib.closing(sqlite3.connect(tmp_path / "state/outbox.sqlite")) as database:
        database.execute("pragma user_version = 99")
    with pytest.raises(sqlite3.OperationalError, match="newer dbt-oci"):
        open_outbox()


def test_format_1_opens_whole(site):
    (site.root / "state").mkdir()
    with contextlib.closing(sqlite3.connect(site.root / "state/outbox.sqlite")) as database:
        database.executescript(Path(__file__).with_name("outbox_format_1.sql").read_text())
    assert [(entry["job_name"], entry["state"]) for entry in site.outbox()] == [
        ("kept", "waiting"),
        ("refused", "rejected"),
        ("unfinished", "waiting"),
    ]
    run = site.call("outbox", "flush", "--rejected")
    assert sorted(run.received, key=str) == sorted(map(content, ("kept", "refused", "unfinished")), key=str)
    with contextlib.closing(sqlite3.connect(site.root / "state/outbox.sqlite")) as database:
        assert database.execute("select count(*) from ledger").fetchone() == (3,)


def publish(site, *jobs, **options):
    return site.call("publish", "-", stdin=json.dumps(list(map(content, jobs))).encode(), **options)


def test_list_flush_and_drop(site):
    site.catalog.script = lambda *_: Answer.error(400, "InvalidParameter")
    assert publish(site, "shop.a", "shop.b", "other").code == 3
    listed = site.call("outbox", "list").stdout
    assert all(text in listed for text in ("shop.a", "rejected", "400 InvalidParameter", "opc-request-id"))
    assert [site.call("outbox", "drop", *args).code for args in ([], ["typo"], ["shop.*"])] == [2, 2, 0]
    site.catalog.script = lambda *_: None
    assert site.call("outbox", "flush").code == 3
    no_settings = {name: None for name in site.env if name not in ("HOME", "DBT_OCI_STATE_DIR")}
    run = site.call("outbox", "flush", "--rejected", env=no_settings)
    assert run.code == 0
    assert run.received == [content("other")]
    assert site.outbox() == []


def test_events_for_a_mistyped_key_wait_until_they_are_adopted(site):
    assert publish(site, "first", env={"DBT_OCI_DATA_ASSET_KEY": "11111111-0000-4000-8000-000000000000"}).code == 3
    assert publish(site, "second").received == [content("second")]
    run = site.call("outbox", "flush", "--adopt")
    assert run.received == [content("first")]
    assert "Moving 1 event from" in run.stderr


def test_another_catalogs_events_move_only_when_it_is_named(site):
    other = Destination("ocid1.datacatalog.oc1.iad.other", "11111111-0000-4000-8000-000000000000")
    with opened(site.root / "state") as outbox:
        outbox.address(other)
        outbox.put(other, [payload()])
    run = site.call("outbox", "flush", "--adopt")
    assert run.code == 2
    assert run.received == []
    assert f"{other.key}: 1 event" in run.stderr
    assert site.call("outbox", "flush", "--adopt", "--from", other.catalog_id).received == [content()]


def test_a_paused_process_loses_its_claim_but_not_its_provisional_events(open_outbox, tmp_path):
    paused, other = open_outbox(), open_outbox()
    paused.put(TO, [payload()]), paused.put(TO, [payload("running")], Put.PROVISIONAL)
    assert claimed(paused) == [payload()]
    os.utime(tmp_path / "state/owners" / paused.lease.name, (0, 0))
    other.release_other_owners()
    assert claimed(other) == [payload()]
    assert [entry.state for entry in other.entries()] == ["waiting", "provisional"]


def test_an_event_stored_while_the_clock_was_ahead_goes_before_later_ones(open_outbox):
    outbox, ahead = open_outbox(), payload("job", 10**9)
    outbox.put(TO, [ahead]), outbox.put(TO, [payload("job", 1)])
    assert claimed(outbox)[0].body == ahead.body


def test_a_large_file_is_checked_after_a_sign_of_damage(open_outbox, tmp_path, monkeypatch):
    monkeypatch.setattr("dbt_oci_lineage.catalog.outbox.file._CHECKED_BYTES", 0)
    with opened(tmp_path / "state") as outbox:
        outbox.address(TO)
        outbox.put(TO, [payload("job", number) for number in range(500)])
    path = tmp_path / "state/outbox.sqlite"
    path.write_bytes(path.read_bytes()[:100_000].ljust(path.stat().st_size, b"\xff"))
    with pytest.raises(UserError, match="to start a new one"), opened(tmp_path / "state") as outbox:
        outbox.entries()
    assert open_outbox().entries() == []
    assert len(list(path.parent.glob("outbox-damaged-*.sqlite"))) == 1


def test_format_2_opens_whole(site):
    (site.root / "state").mkdir()
    with contextlib.closing(sqlite3.connect(site.root / "state/outbox.sqlite")) as database:
        database.executescript(Path(__file__).with_name("outbox_format_2.sql").read_text())
    report, sent = runs.run(
        site, [node("kept")], settings=site.settings(send="changes", resend_after=99_999), sync="report"
    )
    assert sent == ["dbt-run-shop", "dbt-sync-shop", "kept", "waiting"]  # `kept` has facets that it lacked then
    assert "db.main.shop.deleted" in report.stale_jobs
    assert [each["accepted"] for each in json.loads(site.call("status", "--json").stdout)["runs"]] == [2, 2, 3]
    assert runs.run(site, [node("kept")], settings=site.settings(send="changes", resend_after=99_999)).sent_jobs == []


def test_the_ledger_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "KEPT_OTHER_JOBS", 3)
    with opened(tmp_path) as outbox:
        outbox.address(TO)
        for each in [payload(f"job{number}") for number in range(9)]:
            outbox.accept(TO, *outbox.put(TO, [each]), each, Reply(ReplyKind.ACCEPTED, job=("job", "execution")))
    with opened(tmp_path) as outbox:
        assert [each.job.name for each in outbox.ledger.open_imports(TO)] == ["job8", "job7", "job6"]


def test_format_3_opens_whole_and_its_events_are_judged_without_their_facts(site):
    (site.root / "state").mkdir()
    with contextlib.closing(sqlite3.connect(site.root / "state/outbox.sqlite")) as database:
        database.executescript(Path(__file__).with_name("outbox_format_3.sql").read_text())
    assert len(site.outbox()) == 4
    nodes = [node("kept"), node("write_offs", tags=("private",)), node("reader"), node("login")]
    report, sent = runs.run(
        site, nodes, [result(nodes[0])], settings=site.settings(exclude="tag:private"), sync="report"
    )
    assert sent == ["dbt-run-shop", "dbt-sync-shop", "kept", "login", "reader"]
    assert "write_offs" not in json.dumps(site.received)
    assert "password => '*****'" in json.dumps(site.received)
    assert [entry["job_name"] for entry in site.outbox()] == ["db.main.shop.write_offs"]
    assert report.stale_jobs == ("db.main.shop.deleted",)
