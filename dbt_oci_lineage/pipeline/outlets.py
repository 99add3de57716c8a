"""Everywhere that events go: the catalog, other transports and `openlineage.jsonl`."""

from collections.abc import Sequence
from pathlib import Path

from dbt_oci_lineage.catalog.delivery import Delivery, Watcher
from dbt_oci_lineage.dbt.model import Manifest
from dbt_oci_lineage.errors import UserError
from dbt_oci_lineage.events import Event, Json
from dbt_oci_lineage.files import EVENTS_FILE
from dbt_oci_lineage.lineage import history
from dbt_oci_lineage.pipeline.other_transports import Forwarder
from dbt_oci_lineage.pipeline.summary import Summary


class Outlets:
    def __init__(self, summary: Summary, other_transport: Json | None) -> None:
        settings = summary.settings
        self._summary = summary
        self._delivery = Delivery.open(settings)
        may_forward = settings.is_safe_to_send and not settings.dry_run and not settings.sandbox
        self._forwarder = Forwarder(other_transport) if other_transport and may_forward else None
        self._unrecorded: list[Event] = []

    @property
    def is_durable(self) -> bool:
        return bool(self._delivery and self._delivery.is_durable)

    def hold(self, events: Sequence[Event]) -> None:
        """Keep events that are sent only if no better ones follow."""
        if self._delivery:
            self._delivery.store(events, is_provisional=True)

    def send(self, events: Sequence[Event]) -> None:
        self._unrecorded += events
        if self._delivery:
            self._delivery.store(events)
        if self._forwarder:
            self._forwarder.add(events)

    def record(self, target_dir: Path, target: str | None, manifest: Manifest) -> None:
        path = target_dir / EVENTS_FILE
        try:
            history.record(path, self._unrecorded, target, manifest)
            self._summary.events_file = path
        except UserError as error:
            self._summary.errors.append(str(error))
        self._unrecorded = []

    def close(self, watcher: Watcher) -> None:
        patience = self._summary.settings.timeout
        if self._forwarder:
            self._forwarder.end()
        if self._delivery:
            self._delivery.wait(patience, watcher)
            self._summary.receipt = self._delivery.close()
        if self._forwarder:
            self._summary.forwarded = self._forwarder.wait(patience, lambda: watcher(0, 0))
