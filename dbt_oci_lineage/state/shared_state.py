"""State that every machine sees. What this machine kept without it is read too, and moves into it."""

import contextlib
import logging
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.outbox import storage
from dbt_oci_lineage.catalog.outbox.receipt import Receipt
from dbt_oci_lineage.catalog.outbox.rows import AnnotationRow
from dbt_oci_lineage.events.facts import PublishedJob
from dbt_oci_lineage.events.privacy.filter import Filter
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.state.interface import Latest, Send, State, Unavailable
from dbt_oci_lineage.state.local import LocalState
from dbt_oci_lineage.state.shared.lineage import latest_lineage, lines_of
from dbt_oci_lineage.state.shared.outbox import SharedOutbox
from dbt_oci_lineage.state.shared.replay import annotations_in, cloud_runs_in
from dbt_oci_lineage.state.shared.session import SharedSession
from dbt_oci_lineage.state.shared.store import SharedStore

log = logging.getLogger(__name__)


class SharedState(State):
    has_other_projects = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._to = Destination.partial(settings)
        self._store, self._local = SharedStore(settings), LocalState(settings)
        self._session: SharedSession | None = None
        self._outbox: SharedOutbox | None = None
        self._local_annotations: dict[str, str] = {}  # those that shared state lacks

    def __str__(self) -> str:
        return f"shared state {self._store}"

    def start_session(self, privacy: Filter) -> SharedSession:
        self._session = SharedSession(self._store, privacy, self._to)
        return self._session

    def published_jobs(self) -> list[PublishedJob]:
        return self._session.published_jobs() if self._session else []

    def earlier_events(self, target: str | None, target_dir: Path | None) -> list[StoredEvent]:
        """Return them from shared state, or raise Unavailable. Once the run has fallen back, they are the file's."""
        if self._session and self._session.problems:
            return super().earlier_events(target, target_dir)
        return self._store.lines_before_this_run(target)

    @contextlib.contextmanager
    def outbox(self, project: str | None, *, must_save: bool = False) -> Iterator[storage.Outbox]:
        yield (outbox := self._opened(project))
        try:
            self._save(outbox, sends_to=None)
        except Unavailable as error:
            if must_save:
                raise
            log.info("The result of this command could not be saved. %s", error)

    def send_backlog(self, project: str | None, send: Send) -> list[Receipt]:
        outbox = self._opened(project)
        if not outbox.counts(self._to)[storage.EventState.WAITING]:
            return []
        self._save(outbox, sends_to=self._to)
        receipt = replace(send(self._to, outbox), shared_state=str(self._store))
        try:
            self._save(outbox, sends_to=None)
        except Unavailable as error:
            receipt = replace(receipt, problem=f"{error} It could not record what the catalog accepted.")
        return [receipt]

    def latest(self, target: str | None, target_dir: Path | None, as_of: datetime | None = None) -> Latest:
        lineage = latest_lineage(self._store.read(as_of))
        targets = sorted({each.target for each in lineage if each.target and each.lines})
        return Latest(lines_of(lineage, target), self._store.warnings, targets, lacks_projects=self._store.has_loss)

    def annotations(self, project: str) -> dict[str, str]:
        owner = self._to.catalog_id, project
        rows = [row for row in annotations_in(self._store.read()) if (row.destination, row.project) == owner]
        shared = {row.harvested_table: row.written for row in rows}
        local = self._local.annotations(project)
        self._local_annotations = {table: text for table, text in local.items() if table not in shared}
        return {table: text for table, text in (local | shared).items() if text}

    def save_annotations(self, project: str, changed: Mapping[str, str]) -> None:
        if texts := {**self._local_annotations, **changed}:
            self._store.note(annotations=[AnnotationRow(self._to.catalog_id, project, *each) for each in texts.items()])
            self._local.save_annotations(project, dict.fromkeys(self._local.annotations(project), ""))
            self._local_annotations = {}

    def cloud_runs(self, key: str) -> set[str]:
        stored = []
        try:
            stored = cloud_runs_in(self._store.read())
        except Unavailable as error:
            log.warning("%s Runs that other machines have sent may be sent again.", error)
        return self._local.cloud_runs(key) | {entry.partition(" ")[2] for entry in stored if entry.startswith(key)}

    def note_cloud_runs(self, key: str, run_ids: Collection[str]) -> None:
        self._local.note_cloud_runs(key, run_ids)
        try:
            self._store.note(cloud_runs=[f"{key} {run_id}" for run_id in run_ids])
        except Unavailable as error:
            log.warning("%s Another machine may send these runs again.", error)

    def _opened(self, project: str | None) -> SharedOutbox:
        if not self._outbox:
            self._outbox = self._store.open_outbox(self._to, project)
            for warning in self._store.warnings:
                log.warning("%s", warning)
        return self._outbox

    def _save(self, outbox: SharedOutbox, sends_to: Destination | None) -> None:
        if not (record := outbox.next_record(sends_to)).is_empty:
            self._store.write(record)
            self._store.summarise_if_due()
