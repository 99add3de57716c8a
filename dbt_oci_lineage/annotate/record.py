"""What we have written on each harvested table, so that it can be told from a person's work."""

import hashlib
from collections.abc import Mapping

import msgspec
from msgspec import Struct

from dbt_oci_lineage.catalog.oci.metadata import as_stored
from dbt_oci_lineage.state.interface import State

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
    """Each method raises UserError."""

    def __init__(self, state: State, project: str) -> None:
        self._state, self._project = state, project
        self._stored = state.annotations(project)
        self.tables = {key: msgspec.json.decode(text, type=WrittenTable) for key, text in self._stored.items()}

    def save(self, changed: Mapping[str, WrittenTable]) -> None:
        """By harvested table."""
        self.tables |= changed
        texts = {key: msgspec.json.encode(table).decode() if table.items else "" for key, table in changed.items()}
        texts = {key: text for key, text in texts.items() if text != self._stored.get(key, "")}
        self._state.save_annotations(self._project, texts)
        self._stored |= texts
