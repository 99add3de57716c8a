"""What we have written on each harvested table, so that it can be told from a person's work."""

import hashlib
from collections.abc import Mapping

import msgspec
from msgspec import Struct

from dbt_oci_lineage.catalog.oci.metadata import as_stored
from dbt_oci_lineage.catalog.outbox.storage import opened
from dbt_oci_lineage.catalog.outbox.tables import AnnotationRow
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.shared.replay import annotations_in
from dbt_oci_lineage.shared.state import SharedState

THE_TABLE = ""  # in place of a column's name


class Written(Struct, frozen=True, omit_defaults=True):
    """On one table or column. While a run is writing, a field has the digests of both its old and its new text."""

    digests: Mapping[str, tuple[str, ...]] = {}  # by field
    tags: tuple[str, ...] = ()

    def has(self, field: str, text: str) -> bool:
        return digest(text) in self.digests.get(field, ())


class WrittenTable(Struct, frozen=True):
    node: str
    name: str  # the dataset's
    items: Mapping[str, Written]  # by column, as the catalog spells it


def digest(text: str) -> str:
    return hashlib.sha256(as_stored(text).encode()).hexdigest()[:16]


class Record:
    """It is in shared state if that is set, and otherwise beside the ledger. Each method raises UserError."""

    def __init__(self, settings: Settings, project: str) -> None:
        self._settings, self._owner = settings, (settings.catalog_id or "", project)
        self._shared = SharedState(settings) if settings.shares_state else None
        self._local: list[AnnotationRow] = []
        if not settings.sandbox:  # which forgets all that is written
            with opened(settings.outbox_folder) as outbox:
                self._local = outbox.tables.rows(AnnotationRow, destination=self._owner[0], project=project)
        shared = annotations_in(self._shared.read()) if self._shared else []
        shared = [row for row in shared if (row.destination, row.project) == self._owner]
        self._stored = {row.harvested_table: row.written for row in (shared if self._shared else self._local)}
        texts = {row.harvested_table: row.written for row in (*self._local, *shared)}
        self.tables = {key: msgspec.json.decode(text, type=WrittenTable) for key, text in texts.items() if text}

    def save(self, changed: Mapping[str, WrittenTable]) -> None:
        """By harvested table. What this machine recorded before it had shared state moves there too."""
        self.tables |= changed
        texts = {key: msgspec.json.encode(table).decode() if table.items else "" for key, table in self.tables.items()}
        texts = {key: text for key, text in texts.items() if text != self._stored.get(key, "")}
        rows = [AnnotationRow(*self._owner, key, text) for key, text in texts.items()]
        if not rows or self._settings.sandbox:
            return
        if self._shared:
            self._shared.note_annotations(rows)
        with opened(self._settings.outbox_folder) as outbox:
            if self._shared:
                outbox.tables.delete(self._local)
            else:
                for row in rows:
                    outbox.tables.write(row)
        self._stored |= texts
