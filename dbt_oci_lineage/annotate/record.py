"""What we have written on each harvested table, so that it can be told from a person's work."""

import hashlib
from collections.abc import Mapping

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.catalog.oci.metadata import as_stored
from dbt_oci_lineage.state.interface import State

THE_TABLE = ""  # in place of a column's name


class Written(Struct, frozen=True, omit_defaults=True):
    """What we wrote on one table or column.

    While a run is writing, a field has the digests of both its old and its new text.
    """

    digests: Mapping[str, tuple[str, ...]] = {}  # by field
    tags: tuple[str, ...] = ()

    def has(self, field: str, text: str) -> bool:
        return digest(text) in self.digests.get(field, ())


class WrittenTable(Struct, frozen=True, omit_defaults=True):
    node: str
    name: str  # the dataset's
    items: Mapping[str, Written]  # by column, as the catalog spells it

    target: str | None = None  # that last wrote on it, if that is known
    run: str | None = None  # the id of a run that is writing on it

    def with_additions(self, before: "WrittenTable | None", now: "WrittenTable") -> "WrittenTable":
        """Keep what another run has recorded between those two readings of the record."""
        items = dict(self.items)
        for column, theirs in now.items.items():
            was, ours = (before.items if before else {}).get(column, Written()), items.get(column, Written())
            digests = dict(ours.digests)
            for field, listed in theirs.digests.items():
                if added := [each for each in listed if each not in was.digests.get(field, ())]:
                    digests[field] = tuple(dict.fromkeys((*digests.get(field, ()), *added)))
            tags = tuple(dict.fromkeys((*ours.tags, *(tag for tag in theirs.tags if tag not in was.tags))))
            if digests or tags:
                items[column] = Written(digests, tags)
        return replace(self, items=items)


def digest(text: str) -> str:
    return hashlib.sha256(as_stored(text).encode()).hexdigest()[:16]


class AnnotationRecord:
    """The stored record of what `annotate` has written. Each method raises UserError."""

    def __init__(self, state: State, project: str, target: str) -> None:
        self._state, self._project, self.target = state, project, target
        self.tables = self._read()  # as they were before this run
        self._saved = dict(self.tables)
        self._shared_with_a_run: set[str] = set()  # tables that another run has written on meanwhile

    def save(self, tables: Mapping[str, WrittenTable]) -> None:
        # The keys are harvested tables. The record is read again first, since another run may be writing too.
        changed = {key: table for key, table in tables.items() if _text(table) != _text(self._saved.get(key))}
        current = self._read() if changed else {}
        for key in changed.keys() & current.keys():
            if current[key] != self._saved.get(key):
                self._shared_with_a_run.add(key)
            if key in self._shared_with_a_run:
                changed[key] = changed[key].with_additions(self.tables.get(key), current[key])
        self._state.save_annotations(self._project, {key: _text(table) for key, table in changed.items()})
        self._saved |= changed

    def _read(self) -> dict[str, WrittenTable]:
        stored = self._state.annotations(self._project)
        return {key: msgspec.json.decode(text, type=WrittenTable) for key, text in stored.items()}


def _text(table: WrittenTable | None) -> str:
    return msgspec.json.encode(table).decode() if table and table.items else ""
