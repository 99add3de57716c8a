"""State on this machine: `state_dir`, and the project's `openlineage.jsonl`."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.outbox.rows import AnnotationRow
from dbt_oci_lineage.events.facts import PublishedJob
from dbt_oci_lineage.settings.keys import how_to_set
from dbt_oci_lineage.state.interface import Latest, Send, State
from dbt_oci_lineage.util.errors import UserError, reason
from dbt_oci_lineage.util.files import private_file

if TYPE_CHECKING:  # these are slow to import, and a question does not need them
    from dbt_oci_lineage.catalog.outbox.delivery import Delivery
    from dbt_oci_lineage.catalog.outbox.receipt import Receipt
    from dbt_oci_lineage.catalog.outbox.storage import Outbox
    from dbt_oci_lineage.events.privacy.filter import Filter

log = logging.getLogger(__name__)


class LocalState(State):
    _delivery: Delivery | None = None

    def __str__(self) -> str:
        return str(self.settings.outbox_folder)

    def start_delivery(self, privacy: Filter) -> Delivery | None:
        """Open the outbox for sending. Return None if the settings name nowhere to send to, or ask that nothing be."""
        from dbt_oci_lineage.catalog.outbox.delivery import Delivery

        settings = self.settings
        if settings.dry_run:
            return None
        to = Destination.of(settings) if settings.is_safe_to_send else None
        credentials = None
        if settings.sandbox:
            from dbt_oci_lineage.catalog.oci.sandbox import Sandbox

            sandbox = Sandbox()
            to, credentials = sandbox.destination(settings.payload_encoding), sandbox.credentials()
        self._delivery = Delivery(to, privacy, credentials) if to else None
        return self._delivery

    def published_jobs(self) -> list[PublishedJob]:
        return self._delivery.published_jobs() if self._delivery else []

    def outbox(self, project: str | None, *, must_save: bool = False) -> AbstractContextManager[Outbox]:
        from dbt_oci_lineage.catalog.outbox.storage import opened

        return opened(self.settings.outbox_folder)

    def send_backlog(self, project: str | None, send: Send) -> list[Receipt]:
        with self.outbox(project) as outbox:
            backlogs = outbox.backlogs()
        return [send(backlog.to.reached_by(self.settings), None) for backlog in backlogs]

    def latest(self, target: str | None, target_dir: Path | None, as_of: datetime | None = None) -> Latest:
        if as_of:
            fix = f"Set {how_to_set('shared_state')}, and give a --target that publishes"
            raise UserError(f"--as-of answers from shared state. {fix}.")
        problems: list[str] = []
        return Latest(self.events_file.read(target_dir, target, problems.append) if target_dir else [], problems)

    def annotations(self, project: str) -> dict[str, str]:
        if self.settings.sandbox:  # which forgets all that is written
            return {}
        with self.outbox(project) as outbox:
            rows = outbox.tables.rows(AnnotationRow, destination=self.settings.catalog_id or "", project=project)
        return {row.harvested_table: row.written for row in rows if row.written}

    def save_annotations(self, project: str, changed: Mapping[str, str]) -> None:
        if changed and not self.settings.sandbox:
            with self.outbox(project) as outbox:
                for table, text in changed.items():
                    outbox.tables.write(AnnotationRow(self.settings.catalog_id or "", project, table, text))

    def cloud_runs(self, key: str) -> set[str]:
        path = self._cloud_file(key)
        return set(path.read_text().split() if path.exists() else ())

    def note_cloud_runs(self, key: str, run_ids: Collection[str]) -> None:
        try:
            with private_file(self._cloud_file(key)).open("a") as file:
                file.writelines(f"{run_id}\n" for run_id in run_ids)
        except OSError as error:
            log.warning("These runs may be sent again, since %s cannot be written: %s.", self, reason(error))

    def _cloud_file(self, key: str) -> Path:
        return self.settings.state_folder / f"cloud-runs-{key}.txt"
