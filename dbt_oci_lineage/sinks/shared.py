"""The sinks of a target that has `shared_state`: one for the catalog, and one for the latest events of every job.

A run writes its events to shared state before it sends them, and a receipt afterwards. If shared state cannot be used,
the run sends everything through the outbox in `state_dir`, which also holds its provisional events.
"""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from msgspec import structs

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.outbox.delivery import Delivery
from dbt_oci_lineage.catalog.outbox.receipt import Receipt
from dbt_oci_lineage.events.event import RunEvent
from dbt_oci_lineage.events.facts import PublishedJob
from dbt_oci_lineage.events.latest import Line, line_of
from dbt_oci_lineage.privacy.filter import Filter
from dbt_oci_lineage.shared.objects import Lineage
from dbt_oci_lineage.shared.outbox import SharedOutbox
from dbt_oci_lineage.shared.state import SharedState, Unavailable
from dbt_oci_lineage.sinks.catalog import CatalogSink
from dbt_oci_lineage.sinks.results import Written
from dbt_oci_lineage.sinks.sink import RunInfo, Sink
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.util.threads import Progress

log = logging.getLogger(__name__)

_EVENTS_IN_A_RECORD = 5000


class LineageSink(Sink):
    """It keeps events until the other sink writes its next record."""

    is_outside = False

    def __init__(self) -> None:
        self.lines: list[Line] = []

    def send(self, events: Sequence[RunEvent]) -> None:
        # Our COMPLETE says all that its START did.
        complete = {event.run.run_id for event in events if event.is_ours and event.event_type is EventType.COMPLETE}
        self.lines += [
            line_of(e) for e in events if e.event_type is not EventType.START or e.run.run_id not in complete
        ]

    def close(self, progress: Progress) -> Written:
        return Written()


class _Opened(NamedTuple):
    """A working copy of the shared outbox, and the sink that sends from it."""

    sink: CatalogSink
    outbox: SharedOutbox


class SharedCatalogSink(Sink):
    """It opens shared state when it first needs it. After any failure it falls back on `state_dir` for good."""

    def __init__(self, privacy: Filter, to: Destination, names_every_producer: bool) -> None:
        self._privacy, settings = privacy, privacy.settings
        self.lineage = LineageSink()
        self._settings, self._to, self._names_every_producer = settings, to, names_every_producer
        self._state = SharedState(settings)
        self._state.prepare()
        # Others may have sent anything, so the local ledger is never believed.
        self._local = CatalogSink(Delivery(to, privacy), replace(settings, resend_after=0), names_every_producer)
        self._opened: _Opened | None = None
        self._problem: str | None = None  # why shared state is no longer used
        self._costs: dict[str, None] = {}  # what else the run lacks because of that
        self._run: RunInfo | None = None
        self._is_run_recorded = False  # a record has told of `_run`
        self._sends_at_once = False  # since `flush`, which only a transport calls
        self._owes_receipt = False  # the last record said that it was sending
        self._events: list[RunEvent] = []  # not yet in a record

    @property
    def _project(self) -> str | None:
        return self._run.project if self._run else None

    def lines_of_all_projects(self, target: str | None) -> list[Line] | None:
        """None if they cannot be read."""
        try:
            if not self._problem:
                return self._state.lines(target)
        except Unavailable as error:
            self._fall_back(error)
        if self._privacy.needs_tags:
            cost = "Other projects' tags are not known, so tables that this project does not build are left out."
            self._costs[cost] = None
        return None

    def published_jobs(self) -> list[PublishedJob]:
        try:
            if not self._problem:
                return self._open().sink.published_jobs()
        except Unavailable as error:
            self._fall_back(error)
        self._costs["dbt-oci cannot tell whether the catalog has deleted or excluded models."] = None
        return []

    def begin_run(self, run: RunInfo) -> None:
        self._run, self._is_run_recorded = run, False
        if self._problem:
            self._local.begin_run(run)

    def store_provisional(self, events: Sequence[RunEvent]) -> None:
        self._local.store_provisional(events)

    def send(self, events: Sequence[RunEvent]) -> None:
        if self._problem:
            self._local.send(events)
            return
        self._events += [event for event in events if event.event_type in self._settings.event_types]
        is_live = self._settings.live or self._sends_at_once
        if len(self._events) >= _EVENTS_IN_A_RECORD or (is_live and self._events):
            self._write_and_send()

    def flush(self, seconds: float) -> None:
        self._sends_at_once = True
        self._write_and_send()
        (self._opened.sink if self._opened else self._local).flush(seconds)
        self._write_and_send()

    def end_run(self, run: RunInfo) -> None:
        self._run = run
        self._write_and_send(ends_run=True)
        if self._problem:
            self._local.end_run(run)

    def close(self, progress: Progress) -> Receipt:
        if self._events or (not self._opened and progress(0, 0)):  # with no run, the backlog is still sent
            self._write_and_send(ends_run=True)
        if self._problem:
            receipt = self._local.close(progress)
            self._hand_over_late()
        elif self._opened:
            receipt = self._close_shared(*self._opened, progress)
        else:
            receipt = self._local.delivery.close()
        problems = [" ".join([self._problem, *self._costs])] if self._problem else []
        return structs.replace(receipt, warnings=(*self._state.warnings, *problems))

    def _open(self) -> _Opened:
        if not self._opened:
            outbox = self._state.open_outbox(self._to, self._project)
            delivery = Delivery(self._to, self._privacy, outbox=outbox)
            sink = CatalogSink(delivery, self._settings, self._names_every_producer, _offset(outbox))
            self._opened = _Opened(sink, outbox)
        return self._opened

    def _write_and_send(self, ends_run: bool = False) -> None:
        if self._problem:
            return
        try:
            sink = self._store_and_record(ends_run)
        except Unavailable as error:
            self._fall_back(error)
            return
        self._local.withdraw(self._events)
        self._events, self._is_run_recorded = [], True
        if not self._run or self._run.is_in_order:
            sink.delivery.start()
        if self._sends_at_once:  # a transport writes a record for each event, and may never be closed
            self._state.summarise_if_due()

    def _store_and_record(self, ends_run: bool) -> CatalogSink:
        """Sending stays paused, since no event may leave before a record has it."""
        has_just_read = self._opened is None
        sink, outbox = self._open()
        sink.delivery.pause()
        if self._run and not self._is_run_recorded:
            started_at = self._run.started_at + _offset(outbox)
            sink.begin_run(structs.replace(self._run, started_at=started_at, is_in_order=False))
        stored_before = sink.stored
        sink.send(self._events)
        if ends_run and self._run:
            sink.end_run(self._run)
        # Under `live`, a batch of unchanged jobs is not worth a request.
        can_wait = self._settings.live and sink.stored == stored_before and not (has_just_read or ends_run)
        if not can_wait:
            self._write(sink, outbox, sends=True, has_just_read=has_just_read)
        return sink

    def _write(self, sink: CatalogSink | None, outbox: SharedOutbox, sends: bool, has_just_read: bool = False) -> None:
        to = self._to if sends else None
        with sink.delivery.outbox() if sink else contextlib.nullcontext():
            record = outbox.next_record(to)
        if lines := [structs.replace(line, time=line.time + _offset(outbox)) for line in self.lineage.lines]:
            target = self._settings.target or None
            lineage = Lineage(None, target, lines)
            if self._run:
                lineage = Lineage(self._run.project, self._run.target or target, lines, tuple(self._run.nodes))
            record = structs.replace(record, lineage=lineage)
        if not record.is_empty or self._owes_receipt:
            self._state.write(record, has_just_read)
        self.lineage.lines, self._owes_receipt = [], bool(record.sending)

    def _close_shared(self, sink: CatalogSink, outbox: SharedOutbox, progress: Progress) -> Receipt:
        try:
            if self._local.delivery.close().has_own_left:  # provisional events whose final forms never came
                sink.delivery.pause()
                with sink.delivery.outbox():
                    self._state.take_local_rows(outbox, self._to, self._project)
                self._write(sink, outbox, sends=True)
        except Unavailable as error:
            self._problem = f"{error} Some events stay in the outbox in {self._settings.outbox_folder}."
            return sink.delivery.close()
        receipt = sink.close(progress)
        try:
            self._write(sink, outbox, sends=False)
            self._state.summarise_if_due()
        except Unavailable as error:
            self._problem = f"{error} It could not record what the catalog accepted, so the next run sends those again."
        return structs.replace(receipt, shared_state=str(self._state))

    def _fall_back(self, error: Unavailable) -> None:
        self._problem = f"{error} This run sends every job, changed or not."
        if self._opened:
            self._opened.sink.delivery.close()
            self._opened = None
        if self._run:
            self._local.begin_run(self._run)
        self._local.send(self._events)
        self._events = []
        if self._sends_at_once:
            self._local.delivery.start()

    def _hand_over_late(self) -> None:
        """If shared state is back by now, it learns what was sent, and takes what was not, before this machine goes."""
        try:
            outbox = self._state.open_outbox(self._to, self._project)
            self._write(None, outbox, sends=False, has_just_read=True)
        except Unavailable as error:
            log.debug("Still: %s", error)  # the run warns of its first failure


def _offset(outbox: SharedOutbox) -> timedelta:
    return timedelta(seconds=outbox.clock_offset or 0)
