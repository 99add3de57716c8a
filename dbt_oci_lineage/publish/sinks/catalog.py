"""The sink for OCI Data Catalog."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from msgspec.structs import replace

from dbt_oci_lineage.catalog.oci import payload
from dbt_oci_lineage.catalog.oci.payload import JobKey
from dbt_oci_lineage.catalog.outbox.delivery import Delivery
from dbt_oci_lineage.catalog.outbox.receipt import Receipt
from dbt_oci_lineage.catalog.outbox.storage import Put
from dbt_oci_lineage.events.event import RunEvent, only_wanted
from dbt_oci_lineage.publish.sinks.sink import RunInfo, Sink
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.util.threads import Progress, for_at_most


class CatalogSink(Sink):
    def __init__(
        self,
        delivery: Delivery,
        settings: Settings,
        clock_offset: timedelta = timedelta(),
        *,
        names_every_producer: bool,
    ) -> None:
        # `clock_offset` turns this machine's times into those by which the outbox orders events.
        self.delivery, self._clock_offset = delivery, clock_offset
        self.stored = 0  # events
        self._settings, self._names_every_producer = settings, names_every_producer
        self._unsent: list[RunEvent] = []
        self._provisional: list[tuple[str, EventType]] = []
        self._has_news = False  # this run has an event to send
        self._unchanged = self._unchanged_before = 0  # jobs so far, and before this run

    def withdraw(self, events: Iterable[RunEvent]) -> None:
        """Forget the provisional forms of these events."""
        keys = [(event.run.run_id, event.event_type) for event in events]
        with self.delivery.outbox() as outbox:
            outbox.change(lambda store: store.withdraw(keys))

    def withdraw_the_rest(self) -> None:
        """Forget the provisional events that no final one has replaced, since the final analysis has dropped them."""
        keys, self._provisional = self._provisional, []
        if keys:
            with self.delivery.outbox() as outbox:
                outbox.change(lambda store: store.withdraw(keys))

    def begin_run(self, run: RunInfo) -> None:
        self._has_news, self._unchanged_before = False, self._unchanged
        with self.delivery.outbox() as outbox:
            outbox.change(lambda store: store.note_run(outbox.to, run))
        if run.is_in_order:
            self.delivery.start()

    def store_provisional(self, events: Sequence[RunEvent]) -> None:
        wanted = self._wanted(events)
        self._provisional += ((event.run.run_id, event.event_type) for event in wanted)
        self._store(wanted, Put.PROVISIONAL)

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
            self.withdraw(event for event in wanted if payload.job_of(event) in unchanged)
        # An invocation's own events go only if another does, or if their import has failed.
        self._has_news |= any(not e.facts.is_invocation or self._has_failed_import(payload.job_of(e)) for e in news)
        self._unsent += news
        if self._has_news:
            self._store(self._unsent, Put.REPLACING)
            self._unsent = []

    def flush(self, seconds: float) -> None:
        self.delivery.wait(seconds, for_at_most(seconds))
        self.delivery.start()

    def end_run(self, run: RunInfo) -> None:
        self._unsent = []
        self.withdraw_the_rest()
        with self.delivery.outbox() as outbox:
            if unchanged := self._unchanged - self._unchanged_before:
                outbox.change(lambda store: store.note_unchanged(unchanged))
            if excluded := [job for job in run.excluded_jobs if self._has_failed_import(job)]:
                outbox.change(lambda store: store.note_excluded(outbox.to, excluded))

    def close(self, progress: Progress) -> Receipt:
        self.delivery.wait(self._settings.timeout, progress)
        return replace(self.delivery.close(), unchanged=self._unchanged)

    def _wanted(self, events: Sequence[RunEvent]) -> list[RunEvent]:
        return only_wanted(events, self._settings.event_types)

    def _unchanged_jobs(self, events: Sequence[RunEvent]) -> set[JobKey]:
        """Return the jobs of which the catalog already has the same."""
        seconds = self._settings.resend_after * 86_400
        fingerprints = {
            payload.job_of(event): fingerprint
            for event in events
            if (fingerprint := payload.fingerprint(event, self._settings))
        }
        with self.delivery.outbox() as outbox:
            return outbox.use(
                lambda store: {
                    job for job, each in fingerprints.items() if store.ledger.holds(outbox.to, job, each, seconds)
                }
            )

    def _has_failed_import(self, job: JobKey) -> bool:
        with self.delivery.outbox() as outbox:
            return outbox.use(lambda store: store.ledger.has_failed_import(outbox.to, job))

    def _store(self, events: Sequence[RunEvent], how: Put) -> None:
        payloads = [
            payload.prepare(event, self._settings, names_every_producer=self._names_every_producer) for event in events
        ]
        self.delivery.store([replace(each, time=each.time + self._clock_offset) for each in payloads], how)
        self.stored += len(payloads)
