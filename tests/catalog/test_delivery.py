"""The real SDK, sending to a sandbox that misbehaves on cue."""

import contextlib
import sqlite3
import threading
import time
from email.utils import formatdate

import pytest
from support.catalog import Answer
from support.events import event, payload

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.payload import MAX_EVENT_BYTES
from dbt_oci_lineage.catalog.oci.replies import Reply, ReplyKind
from dbt_oci_lineage.catalog.oci.sandbox import CATALOG_ID
from dbt_oci_lineage.catalog.oci.throttle import Throttle
from dbt_oci_lineage.catalog.outbox.storage import Outbox, opened
from dbt_oci_lineage.events.privacy.filter import Filter
from dbt_oci_lineage.publish.sinks.catalog import CatalogSink
from dbt_oci_lineage.state.local import LocalState

JOB = {"importJobExecutionKey": "execution"}


def open_sink(settings):
    return CatalogSink(LocalState(settings).start_delivery(Filter(settings)), settings, names_every_producer=False)


def deliver(site, events, idle_timeout=20, **changes):
    sink = open_sink(site.settings(timeout=idle_timeout, **changes))
    sink.send(events)
    return sink.close(lambda *_: True)


def names(site):
    return [each["job"]["name"] for each in site.received]


def with_sql(job, query):
    return event(job, job={"namespace": "tests", "name": job, "facets": {"sql": {"query": query}}})


@pytest.mark.parametrize(
    "fault",
    [
        Answer.error(429, "TooManyRequests"),
        Answer.error(409, "IncorrectState"),
        Answer(502, "<html>Bad gateway</html>"),
        Answer(200, "<html>Sign in</html>"),
        Answer(200, {}),
        Answer(None),
        Answer(None, keeps_event=True),
    ],
    ids=["429", "409", "502", "a proxy's page", "no job", "hang-up", "lost reply"],
)
def test_a_passing_fault_is_tried_again_under_the_same_token(site, fault):
    site.catalog.script = lambda _, attempt: fault if attempt == 1 else None
    receipt = deliver(site, [event()])
    assert receipt.accepted == 1
    assert receipt.waiting == 0
    assert receipt.problem is None
    assert list(site.catalog.attempts.values()) == [2]
    assert site.received == [event().original]


@pytest.mark.parametrize(
    ("fault", "fix"),
    [
        (Answer.error(401, "NotAuthenticated"), "user and fingerprint"),
        (Answer.error(401, "NotAuthenticated", {"date": formatdate(time.time() - 7200, usegmt=True)}), "Set the clock"),
        (Answer.error(403, "NotAllowed"), "CATALOG_LINEAGE_IMPORT"),
        (Answer.error(404, "NotAuthorizedOrNotFound"), f"target.catalog.id = '{CATALOG_ID}'"),
    ],
    ids=["401", "clock", "403", "404"],
)
def test_a_wrong_setup_stops_at_once_and_keeps_everything(site, fault, fix):
    site.catalog.script = lambda *_: fault
    receipt = deliver(site, [event(f"job{n}") for n in range(30)], idle_timeout=600, concurrency=2)
    assert receipt.waiting == 30
    assert receipt.has_own_left
    assert fix in receipt.problem
    assert site.catalog.attempts.total() <= 4
    site.catalog.script = lambda *_: None
    assert deliver(site, []).accepted == 30


@pytest.mark.parametrize(
    "fault",
    [
        Answer.error(400, "InvalidParameter"),
        Answer.error(413, "TooLarge"),
        Answer(200, JOB | {"importJobExecutionStatus": "FAILED"}),
    ],
    ids=["400", "413", "failed job"],
)
def test_a_refused_event_is_set_aside_and_the_rest_go(site, fault):
    site.catalog.script = lambda sent, _: fault if sent == event("job", 1).original else None
    receipt = deliver(site, [event("job", 1), event("job", 2)])
    (rejected,) = receipt.rejected
    assert receipt.accepted == 1
    assert receipt.waiting == 0
    assert rejected.run_id == event("job", 1).run.run_id
    assert rejected.reason
    assert rejected.request_id
    assert deliver(site, []).rejected == ()


def test_an_event_that_is_too_large_goes_without_its_sql(site):
    site.catalog.script = lambda sent, _: (
        Answer.error(413, "RequestEntityTooLarge") if sent["job"].get("facets") else None
    )
    assert deliver(site, [with_sql("refused", "select 1"), with_sql("huge", " " * MAX_EVENT_BYTES)]).accepted == 2
    assert site.catalog.attempts.total() == 3


def test_a_server_that_hangs_cannot_hold_us(site):
    release = threading.Event()
    site.catalog.script = lambda *_: release.wait() and None
    receipt = deliver(site, [event()], idle_timeout=0.3)
    release.set()
    assert receipt.waiting == 1
    assert receipt.problem == "The catalog did not answer in time. Check the network, or increase `timeout`."


def test_a_closed_port_is_named(site):
    site.catalog.shutdown()
    site.catalog.server_close()
    assert (
        deliver(site, [event()], idle_timeout=1.5).problem == f"No answer from {site.catalog.url}: Connection refused."
    )


def test_retry_after_is_obeyed_even_past_the_timeout(site):
    site.catalog.script = lambda *_: Answer.error(429, "TooManyRequests", {"retry-after": "3600"})
    assert deliver(site, [event()], idle_timeout=600).waiting == 1
    assert site.catalog.attempts.total() == 1


def test_429_halves_the_calls_in_flight_and_success_restores_them():
    throttle, sent_at = Throttle(16), time.monotonic()
    for _ in range(3):
        throttle.note(Reply(ReplyKind.LATER, status=429), sent_at)
    assert throttle.calls_allowed == 8
    for _ in range(100):
        throttle.note(Reply(ReplyKind.ACCEPTED), sent_at)
    assert throttle.calls_allowed == 16


def test_calls_overlap_up_to_the_limit_on_kept_connections(site):
    together, threads = threading.Barrier(4, timeout=20), set()

    def script(*_):
        threads.add(threading.current_thread())  # the server has one for each connection
        together.wait()

    site.catalog.script = script
    assert deliver(site, [event(f"job{n}") for n in range(40)], concurrency=4).accepted == 40
    assert len(threads) == 4


def test_a_jobs_old_lineage_never_follows_its_new(site):
    site.catalog.script = lambda *_: Answer.error(503, "Down")
    deliver(site, [event("job", 1)], idle_timeout=0.2)
    site.catalog.attempts.clear()
    site.catalog.script = lambda sent, attempt: (
        Answer.error(503, "Down") if attempt < 3 and sent == event("job", 1).original else None
    )
    deliver(site, [event("job", 3), event("job", 2), event("other")])
    assert site.received == [
        each.original for each in (event("other"), event("job", 1), event("job", 2), event("job", 3))
    ]


def test_settings_choose_what_is_sent_and_how(site):
    bodies, answer = [], site.catalog.answer
    site.catalog.answer = lambda *request: bodies.append(request[-1]) or answer(*request)
    events = [event("started", kind="START"), event("failed", kind="FAIL"), event("done")]
    deliver(site, events, event_types="fail", payload_encoding="plain")
    assert names(site) == ["failed"]
    assert b"failed" in bodies[0]


def test_without_a_disk_events_are_sent_directly(site, caplog):
    receipt = deliver(site, [event()], state_dir=site.key_file / "state")
    assert receipt.accepted == 1
    assert receipt.unsaved == 0
    assert "sent without being stored" in caplog.text
    site.catalog.script = lambda *_: Answer.error(404, "NotFound")
    assert deliver(site, [event("other")], state_dir=site.key_file / "state").unsaved == 1


def test_a_full_outbox_keeps_its_backlog_and_new_events_still_go(site, caplog, monkeypatch):
    site.catalog.script = lambda *_: Answer.error(404, "NotFound")
    deliver(site, [event("old")])
    site.catalog.script = lambda *_: None
    monkeypatch.setattr("dbt_oci_lineage.catalog.outbox.storage.MAX_BYTES", 1)
    assert deliver(site, [event("new")]).accepted == 2
    assert "reached its limit" in caplog.text


def leave_waiting(site, payloads):
    to = Destination.of(site.settings())
    with opened(site.root / "state") as outbox:
        outbox.address(to)
        outbox.put(to, payloads)


def stored(site):
    with opened(site.root / "state") as outbox:
        return [(entry.job_name, entry.state) for entry in outbox.entries()]


def test_our_own_events_go_first_and_the_backlog_gets_only_the_timeout(site):
    leave_waiting(site, [payload(f"a{number}") for number in range(2000)])
    site.catalog.script = lambda *_: time.sleep(0.02)
    sink = open_sink(site.settings(timeout=0.3, concurrency=1))
    sink.send([event("z", 1), event("z", 2)])
    sink.delivery.wait(60, lambda *_: len(site.received) < 3)
    receipt = sink.close(lambda *_: True)
    assert names(site)[:3] == ["z", "z", "a0"]
    assert not receipt.has_own_left
    assert receipt.problem is None
    assert receipt.accepted + receipt.waiting == 2002 > receipt.accepted


def test_an_event_that_fails_in_three_runs_while_others_pass_is_set_aside(site):
    def run(*events):
        return deliver(site, events, idle_timeout=0.7)

    site.catalog.script = lambda sent, _: Answer.error(500, "Oops") if sent == event("bad", 0).original else None
    run(event("bad", 0))  # nothing else was accepted, so this may be an outage
    assert [len(run(event("bad", n), event("good", n)).rejected) for n in (1, 2, 3)] == [0, 0, 1]
    assert run().accepted == 3
    assert stored(site) == [("bad", "rejected")]


def test_a_rejected_event_is_retried_under_a_new_token_but_never_after_a_newer_one(site):
    site.catalog.script = lambda _, attempt: Answer.error(400, "InvalidParameter")
    deliver(site, [event("outdated", 1), event("latest")])
    site.catalog.script = lambda *_: None
    deliver(site, [event("outdated", 2)])
    run = site.call("outbox", "flush", "--rejected")
    assert run.code == 3
    assert run.received == [event("latest").original]
    assert "Skipped 1 rejected event, because the catalog has newer lineage" in run.stderr
    assert set(site.catalog.attempts.values()) == {1}


@pytest.mark.parametrize("fault", ["locked", "full"])
def test_an_outbox_that_cannot_be_written_holds_nothing_up(site, caplog, monkeypatch, fault):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    leave_waiting(site, [payload("backlog", 1), payload("backlog", 2)])
    sink = open_sink(site.settings(timeout=1))
    sink.store_provisional([event("held", 1)])
    with (
        contextlib.closing(sqlite3.connect(site.root / "state/outbox.sqlite")) as other,
        monkeypatch.context() as patch,
    ):
        if fault == "locked":
            other.execute("begin immediate")
        else:
            writing = Outbox._transaction
            patch.setattr(Outbox, "_transaction", lambda outbox: full() if outbox.lease else writing(outbox))
        for number in range(300):  # were the lock waited for each time, this would take five minutes
            sink.send([event("held", 1, inputs=[])] if number == 0 else [event(f"job{number % 30}", number // 30)])
        sink.delivery.wait(60, lambda *_: True)
        receipt = sink.delivery.close()
    assert len(site.received) == 302
    assert not receipt.has_own_left
    assert receipt.problem is None
    assert fault in caplog.text
    deliver(site, [])
    # the provisional event never follows its final form
    assert len(site.received) == 302
    assert stored(site) == []


def test_with_no_thread_to_be_had_events_still_go(site, monkeypatch, caplog):
    start = threading.Thread.start

    def refuse(thread):
        if thread.name == "dbt-oci":
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert deliver(site, [event(f"job{number}") for number in range(20)]).accepted == 20
    assert "A thread could not be started" in caplog.text


def test_threads_are_used_again_and_end_with_the_delivery(site, monkeypatch):
    started, start = [], threading.Thread.start

    def note(thread):
        started.append(thread)
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", note)
    assert deliver(site, [event(f"job{number}") for number in range(200)]).accepted == 200
    ours = [thread for thread in started if thread.name == "dbt-oci"]
    assert len(ours) < 100
    for thread in ours:
        thread.join(10)
    assert not [thread for thread in ours if thread.is_alive()]


def test_an_event_that_another_process_delivers_counts_for_the_one_that_stored_it(site):
    sink = open_sink(site.settings())
    sink.send([event("mine")])
    assert deliver(site, []).earlier == 1
    receipt = sink.close(lambda *_: True)
    assert receipt.accepted == 1
    assert receipt.earlier == 0
