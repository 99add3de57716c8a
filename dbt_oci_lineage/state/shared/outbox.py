"""One process's working copy of the shared outbox. What the process does to it becomes that process's next record.

That includes what `state_dir` holds from before shared state was turned on, or from when it was down.
"""

import logging
import time
import uuid
import zlib
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.payload import JobKey, Payload
from dbt_oci_lineage.catalog.oci.replies import Reply
from dbt_oci_lineage.catalog.outbox.file import FILE_NAME
from dbt_oci_lineage.catalog.outbox.ledger import Import, RunStart
from dbt_oci_lineage.catalog.outbox.rows import EventRow, LedgerRow, Row, RunRow
from dbt_oci_lineage.catalog.outbox.storage import EventState, OutboxFull, Put, opened
from dbt_oci_lineage.events.facts import job_key
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.state.shared.log import History
from dbt_oci_lineage.state.shared.objects import FORMAT, Accepted, ImportEnded, OutboxEvent, Record, Sending
from dbt_oci_lineage.state.shared.replay import ReplayedOutbox
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.util.errors import UserError

log = logging.getLogger(__name__)

MAX_BYTES = 64 * 2**20  # every run reads all that waits


class SharedOutbox(ReplayedOutbox):
    def __init__(self, history: History, clock_offset: float) -> None:
        self.clock_offset: float | None = None
        self._record = Record(FORMAT, uuid.uuid4().hex, 0.0)
        self._replacing: set[int] = set()
        super().__init__(history)
        self._begin_record()  # what was replayed is not a change
        self.clock_offset, self.max_bytes = clock_offset, MAX_BYTES
        self._saved = self._events()

    def now(self) -> float:
        return super().now() if self.clock_offset is None else time.time() + self.clock_offset

    def next_record(self, sends_to: Destination | None) -> Record:
        """Return all that has changed since the last one."""
        before, after, record = self._saved, self._events(), self._record
        accepted = {(each.row.destination, each.row.digest) for each in record.accepted}
        new = [row for key, row in after.items() if key not in before or key in accepted]
        waiting = [row for row in after.values() if row.state == EventState.WAITING and row.type is not EventType.START]
        # These may yet arrive.
        in_flight = {id for (id,) in self._read("select id from events where owner is not null")}
        record = replace(
            record,
            at=self.now(),
            stored=[OutboxEvent.of(row, self.tables, replaces=row.id in self._replacing) for row in new],
            changed=[row for key, row in after.items() if row != before.get(key, _as_first_stored(row))],
            removed=[key for key in before if key not in after and key not in accepted],
            sending=[
                Sending(row.destination, row.job, row.fingerprint)
                for row in waiting
                if row.id in in_flight or (sends_to and row.destination == sends_to.key)
            ],
        )
        self._saved = after
        self._begin_record()
        self._record = replace(self._record, is_receipt=bool(record.sending))
        return record

    def put(self, to: Destination, payloads: Sequence[Payload], how: Put = Put.FINAL) -> list[int]:
        ids = super().put(to, payloads, how)
        if how is Put.REPLACING:
            self._replacing.update(ids)
        return ids

    def accept(self, to: Destination, id: int, payload: Payload, reply: Reply) -> None:
        if self.clock_offset is not None:
            # An event for which there was no room has no row.
            stored = self.tables.rows(EventRow, id=id)
            row = EventRow(
                to.key,
                *payload.job,
                0,
                stored[0].digest if stored else b"",
                payload.run_id,
                payload.type,
                payload.time.timestamp(),
                payload.fingerprint,
                payload.published_job,
            )
            self._record.accepted.append(Accepted(row, reply.job, reply.has_succeeded))
        super().accept(to, id, payload, reply)

    def note_run(self, to: Destination, run: RunStart) -> None:
        self._record.runs.append((to.key, RunStart(run.started_at, run.command, run.target, run.project)))
        super().note_run(to, run)

    def note_unchanged(self, jobs: int) -> None:
        self._record = replace(self._record, unchanged=jobs)
        super().note_unchanged(jobs)

    def note_import_ended(self, to: Destination, ended: Import, failure: str | None) -> None:
        self._record.imports.append(ImportEnded(to.key, ended, failure))
        super().note_import_ended(to, ended, failure)

    def note_excluded(self, to: Destination, jobs: Collection[JobKey]) -> None:
        self._record.excluded.extend((to.key, job) for job in jobs)
        super().note_excluded(to, jobs)

    def learn(self, local: LedgerRow) -> None:
        self._record.local_ledger.append(local)
        super().learn(local)

    def learn_run(self, local: RunRow) -> None:
        self._record.local_runs.append(local)
        super().learn_run(local)

    def close(self, *, is_superseded: bool = False) -> None:
        """Stay open, since the last record is written after sending has ended."""

    def _begin_record(self) -> None:
        self._record = Record(FORMAT, self._record.writer, 0.0)
        self._replacing.clear()

    def _events(self) -> dict[tuple[str, bytes], EventRow]:
        return {
            (row.destination, row.digest): row for row in sorted(self.tables.rows(EventRow), key=lambda row: row.id)
        }


def _as_first_stored(row: EventRow) -> EventRow:
    return replace(row, state=EventState.WAITING, reason=None, request_id=None, retries=0, failed_runs=0, is_outdated=0)


def copy_local_rows(shared: SharedOutbox, to: Destination, project: str | None, settings: Settings) -> list[Row]:
    """Copy this project's rows, and return them.

    Another project on this machine may not use shared state, so its rows stay.
    """
    if not (settings.outbox_folder / FILE_NAME).exists():
        return []
    offset = shared.clock_offset or 0.0
    copied: list[Row] = []
    try:
        with opened(settings.outbox_folder) as local:
            for job in local.tables.rows(LedgerRow, destination=to.key):
                if _may_take(job, project):
                    shared.learn(replace(job, accepted_at=job.accepted_at + offset, newest_at=job.newest_at + offset))
                    copied.append(job)
            for run in local.tables.rows(RunRow, destination=to.key):
                if run.project in (None, project):
                    shared.learn_run(replace(run, started_at=run.started_at + offset))
                    copied.append(run)
            events = local.tables.rows(EventRow, destination=to.key)
            for event in sorted(events, key=lambda event: (event.time, event.id)):
                if event.state != EventState.PROVISIONAL and _may_take(event, project):
                    replaces = settings.send == "changes" and event.fingerprint and event.state == EventState.WAITING
                    payload = replace(event, time=event.time + offset).payload(*local.tables.body(event.id))
                    shared.put(to, [payload], Put.REPLACING if replaces else Put.FINAL)
                    shared.set_state(event)
                    copied.append(event)
    except (UserError, OutboxFull, zlib.error, ValueError) as error:
        log.warning("Some local events were not moved to shared state. `dbt-oci outbox flush` sends them. %s", error)
    return copied


def delete_local_rows(rows: Sequence[Row], settings: Settings) -> None:
    """Delete rows from this machine's outbox, once shared state has them."""
    try:
        with opened(settings.outbox_folder) as local:
            local.tables.delete(rows)
    except UserError as error:
        log.warning("%s Its events are in shared state, and may be sent twice.", error)


def drop_replaced_events(
    shared: SharedOutbox, to: Destination, latest: Sequence[StoredEvent], settings: Settings
) -> None:
    """Drop waiting events that newer ones replace, under `send: changes`.

    A newer event that changed nothing was never stored, but it has a line.
    """
    newest = {}
    for stored in sorted(latest, key=lambda stored: stored.event_time):
        is_verdict = stored.facts.is_check and stored.event_type is EventType.FAIL and stored.run.test.tests
        if stored.event_type in settings.event_types or is_verdict:
            newest[job_key(stored.job_name, stored.facts.writes), stored.job_namespace, stored.facts.target] = stored
    for event in shared.tables.rows(EventRow, destination=to.key):
        newer = newest.get((*event.job, node.target)) if (node := event.published_job) else None
        if newer and newer.run_id != event.run_id and newer.event_time.timestamp() > event.time:
            shared.tables.delete([event])
            shared.learn(LedgerRow(to.key, *event.job, accepted_at=0.0))  # the catalog may have imported it


def _may_take(row: LedgerRow | EventRow, project: str | None) -> bool:
    return (node := row.published_job) is None or node.project == project
