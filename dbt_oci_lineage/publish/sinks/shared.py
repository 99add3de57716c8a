"""The sinks of a target that has `shared_state`: one for the catalog, and one for the latest events of every job.

A run writes its events to shared state before it sends them, and a receipt afterwards. If shared state cannot be used,
the run sends everything through the outbox in `state_dir`, which also holds its provisional events.
"""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta

from msgspec import structs

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.outbox.delivery import Delivery
from dbt_oci_lineage.catalog.outbox.receipt import Receipt
from dbt_oci_lineage.events.event import RunEvent, only_wanted
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.publish.sinks.catalog import CatalogSink
from dbt_oci_lineage.publish.sinks.sink import Recorded, RunInfo, Sink
from dbt_oci_lineage.state.interface import Unavailable
from dbt_oci_lineage.state.shared.objects import Lineage
from dbt_oci_lineage.state.shared.outbox import SharedOutbox
from dbt_oci_lineage.state.shared.session import SharedSession
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.util.threads import Progress

log = logging.getLogger(__name__)

_EVENTS_IN_A_RECORD = 5000


class LineageSink(Sink):
    """Keeps events until the catalog's sink writes its next record."""

    is_outside = False

    def __init__(self) -> None:
        self.lines: list[StoredEvent] = []

    def send(self, events: Sequence[RunEvent]) -> None:
        # Our COMPLETE says all that its START did.
        complete = {event.run.run_id for event in events if event.is_ours and event.event_type is EventType.COMPLETE}
        needed = (e for e in events if e.event_type is not EventType.START or e.run.run_id not in complete)
        self.lines += (StoredEvent.of(event).trimmed() for event in needed)

    def close(self, progress: Progress) -> Recorded:
        return Recorded()


@dataclass
class _Batch:
    """What has happened since the last record."""

    begun: RunInfo | None = None
    events: list[RunEvent] = field(default_factory=list)
    ended: RunInfo | None = None


class SharedCatalogSink(Sink):
    """Sends to the catalog through shared state, or through `state_dir` once the session has fallen back."""

    def __init__(self, session: SharedSession, *, names_every_producer: bool) -> None:
        self.lineage = LineageSink()
        self._session, self._store, self._settings = session, session.store, session.privacy.settings
        self._names_every_producer = names_every_producer
        # Others may have sent anything, so the local ledger is never believed.
        self._local = CatalogSink(
            Delivery(session.to, session.privacy),
            replace(self._settings, resend_after=0),
            names_every_producer=names_every_producer,
        )
        self._shared: CatalogSink | None = None
        self._run: RunInfo | None = None
        self._has_fallen_back = False  # so the local sink has been told of the run
        self._batch = _Batch()

    def begin_run(self, run: RunInfo) -> None:
        self._run = self._batch.begun = run
        self._session.project = run.project
        if self._session.problems:
            self._send_batch()

    def store_provisional(self, events: Sequence[RunEvent]) -> None:
        self._local.store_provisional(events)

    def send(self, events: Sequence[RunEvent]) -> None:
        waiting = self._batch.events
        waiting += only_wanted(events, self._settings.event_types)
        if self._session.problems or len(waiting) >= _EVENTS_IN_A_RECORD or (self._settings.live and waiting):
            self._send_batch()

    def flush(self, seconds: float) -> None:
        (self._open()[0] if self._session.opened else self._local).flush(seconds)
        self._send_batch()  # as the receipt

    def end_run(self, run: RunInfo) -> None:
        self._batch.ended = run
        self._send_batch()
        self._local.withdraw_the_rest()

    def close(self, progress: Progress) -> Receipt:
        if self._batch.events or (
            not self._session.opened and progress(0, 0)
        ):  # with no run, the backlog is still sent
            self._send_batch()
        if self._session.problems:
            receipt = self._local.close(progress)
            self._hand_over_late()
        elif self._session.opened:
            receipt = self._close_shared(progress)
        else:
            receipt = self._local.delivery.close()
        if self._session.privacy.lacks_other_projects:
            cost = "Other projects' tags are not known, so tables that this project does not build are left out."
            self._session.problems.append(cost)
        problems = [" ".join(dict.fromkeys(self._session.problems))] if self._session.problems else []
        return structs.replace(receipt, warnings=(*self._store.warnings, *problems))

    def _open(self) -> tuple[CatalogSink, SharedOutbox]:
        delivery, outbox = self._session.open()
        if not self._shared:
            every = self._names_every_producer
            self._shared = CatalogSink(delivery, self._settings, _offset(outbox), names_every_producer=every)
        return self._shared, outbox

    def _send_batch(self) -> None:
        sink = self._local
        try:
            if not self._session.problems:
                sink = self._record_batch()
                self._local.withdraw(self._batch.events)
        except Unavailable as error:
            self._session.fall_back(error)
        if self._session.problems:
            if not self._has_fallen_back:
                self._batch.begun, self._has_fallen_back = self._run, True
            self._give_batch(self._local, timedelta())
        self._batch = _Batch()
        if not self._run or self._run.is_in_order:
            sink.delivery.start()
        if self._settings.live and not self._session.problems:  # a transport may never be closed
            self._store.summarise_if_due()

    def _give_batch(self, sink: CatalogSink, clock_offset: timedelta) -> None:
        if run := self._batch.begun:
            sink.begin_run(structs.replace(run, started_at=run.started_at + clock_offset, is_in_order=False))
        sink.send(self._batch.events)
        if self._batch.ended:
            sink.end_run(self._batch.ended)

    def _record_batch(self) -> CatalogSink:
        # Sending stays paused, since no event may leave before a record has it.
        has_just_read = self._session.opened is None
        sink, outbox = self._open()
        sink.delivery.pause()
        stored_before = sink.stored
        self._give_batch(sink, _offset(outbox))
        # Under `live`, a batch of unchanged jobs is not worth a request.
        is_unchanged = self._batch.events and sink.stored == stored_before
        if not (self._settings.live and is_unchanged) or has_just_read or self._batch.ended:
            self._write(outbox, self._session.to, has_just_read=has_just_read)
        return sink

    def _write(self, outbox: SharedOutbox, sends_to: Destination | None, *, has_just_read: bool = False) -> None:
        with self._session.opened.delivery.outbox() if self._session.opened else contextlib.nullcontext():
            record = outbox.next_record(sends_to)
        if lines := [
            structs.replace(line, event_time=line.event_time + _offset(outbox)) for line in self.lineage.lines
        ]:
            target = self._settings.target or None
            lineage = Lineage(None, target, lines)
            if self._run:
                lineage = Lineage(self._run.project, self._run.target or target, lines, tuple(self._run.nodes))
            record = structs.replace(record, lineage=lineage)
        if not record.is_empty:
            self._store.write(record, has_just_read=has_just_read)
        self.lineage.lines = []

    def _close_shared(self, progress: Progress) -> Receipt:
        sink, outbox = self._open()
        try:
            if self._local.delivery.close().has_own_left:  # provisional events whose final forms never came
                sink.delivery.pause()
                with sink.delivery.outbox():
                    self._store.take_local_rows(outbox, self._session.to, self._session.project)
                self._write(outbox, self._session.to)
        except Unavailable as error:
            self._session.problems.append(f"{error} Some events stay in the outbox in {self._settings.outbox_folder}.")
            return sink.delivery.close()
        receipt = sink.close(progress)
        try:
            self._write(outbox, sends_to=None)
            self._store.summarise_if_due()
        except Unavailable as error:
            cost = "It could not record what the catalog accepted, so the next run sends those again."
            self._session.problems.append(f"{error} {cost}")
        return structs.replace(receipt, shared_state=str(self._store))

    def _hand_over_late(self) -> None:
        # If shared state is back by now, it learns what was sent, and takes what was not, before this machine goes.
        try:
            self._write(
                self._store.open_outbox(self._session.to, self._session.project), sends_to=None, has_just_read=True
            )
        except Unavailable as error:
            log.debug("Still: %s", error)  # the run warns of its first failure


def _offset(outbox: SharedOutbox) -> timedelta:
    return timedelta(seconds=outbox.clock_offset or 0)
