"""The sink for OCI Data Catalog."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial

from msgspec.structs import replace

from dbt_oci_lineage.catalog.oci import payload
from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.payload import JobKey
from dbt_oci_lineage.catalog.outbox.backlog import review
from dbt_oci_lineage.catalog.outbox.delivery import Delivery
from dbt_oci_lineage.catalog.outbox.sender import Receipt
from dbt_oci_lineage.catalog.outbox.storage import Put
from dbt_oci_lineage.events.event import RunEvent
from dbt_oci_lineage.events.facts import PublishedJob
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.sinks.sink import RunInfo, Sink
from dbt_oci_lineage.util.threads import Progress, for_at_most


class CatalogSink(Sink):
    def __init__(
        self, delivery: Delivery, settings: Settings, names_every_producer: bool, clock_offset: timedelta = timedelta()
    ) -> None:
        """`clock_offset` turns this machine's times into those by which the outbox orders events."""
        self.delivery, self._clock_offset = delivery, clock_offset
        self.stored = 0  # events
        self._settings, self._names_every_producer = settings, names_every_producer
        self._unsent: list[RunEvent] = []
        self._has_news = False  # this run has an event to send
        self._unchanged = self._unchanged_before = 0  # jobs so far, and before this run

    @classmethod
    def open(cls, settings: Settings, names_every_producer: bool = False) -> "CatalogSink | None":
        """None if the settings name nowhere to send to, or ask that nothing be sent."""
        if settings.dry_run:
            return None
        to = Destination.of(settings) if settings.is_safe_to_send else None
        credentials = None
        if settings.sandbox:
            from dbt_oci_lineage.catalog.oci.sandbox import Sandbox

            sandbox = Sandbox()
            to, credentials = sandbox.destination(settings.payload_encoding), sandbox.credentials()
        return cls(Delivery(to, settings, credentials), settings, names_every_producer) if to else None

    def published_jobs(self) -> list[PublishedJob]:
        return self.delivery.published_jobs()

    def begin_run(self, run: RunInfo) -> None:
        self._has_news, self._unchanged_before = False, self._unchanged
        self.delivery.note_run(run)
        self.delivery.review_backlog(partial(review, self._settings, run.project, run.target, run.exclude))
        if run.is_in_order:
            self.delivery.start()

    def store_provisional(self, events: Sequence[RunEvent]) -> None:
        self._store(self._wanted(events), Put.PROVISIONAL)

    def send(self, events: Sequence[RunEvent]) -> None:
        if self._settings.send == "changes":
            self._send_changes(self._wanted(events))
        else:
            self._store(self._wanted(events), Put.FINAL)

    def _send_changes(self, wanted: Sequence[RunEvent]) -> None:
        unchanged = self._unchanged_jobs([event for event in wanted if not event.facts.is_invocation])
        self._unchanged += len(unchanged)
        news = [event for event in wanted if payload.job_of(event) not in unchanged]
        if unchanged:
            self.delivery.withdraw([(e.run.run_id, e.event_type) for e in wanted if payload.job_of(e) in unchanged])
        # An invocation's own events go only if another does, or if their import has failed.
        self._has_news |= any(
            not e.facts.is_invocation or self.delivery.has_failed_import(payload.job_of(e)) for e in news
        )
        self._unsent += news
        if self._has_news:
            self._store(self._unsent, Put.REPLACING)
            self._unsent = []

    def flush(self, seconds: float) -> None:
        self.delivery.wait(seconds, for_at_most(seconds))
        self.delivery.start()

    def end_run(self, run: RunInfo) -> None:
        self._unsent = []
        if unchanged := self._unchanged - self._unchanged_before:
            self.delivery.note_unchanged(unchanged)

    def close(self, progress: Progress) -> Receipt:
        self.delivery.wait(self._settings.timeout, progress)
        return replace(self.delivery.close(), unchanged=self._unchanged)

    def _wanted(self, events: Sequence[RunEvent]) -> list[RunEvent]:
        return [event for event in events if event.event_type in self._settings.event_types]

    def _unchanged_jobs(self, events: Sequence[RunEvent]) -> set[JobKey]:
        fingerprints: dict[JobKey, bytes] = {}
        for event in events:
            if found := payload.fingerprint(event, self._settings):
                fingerprints[payload.job_of(event)] = found
        return self.delivery.unchanged(fingerprints) if fingerprints else set()

    def _store(self, events: Sequence[RunEvent], how: Put) -> None:
        payloads = [payload.prepare(event, self._settings, self._names_every_producer) for event in events]
        self.delivery.store([replace(each, time=each.time + self._clock_offset) for each in payloads], how)
        self.stored += len(payloads)
