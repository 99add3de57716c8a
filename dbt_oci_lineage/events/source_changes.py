"""How the columns of sources change from one run to the next."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple, Protocol

from msgspec import Struct, ValidationError

from dbt_oci_lineage.events.event import RunEvent
from dbt_oci_lineage.events.facts import TableFacts
from dbt_oci_lineage.events.ids import DatasetId, NodeId
from dbt_oci_lineage.events.project import ColumnChange, SourceChange
from dbt_oci_lineage.events.stored import StoredDataset, StoredEvent
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.warehouses import types

_KEPT_CHANGES = 500  # in a project's facet


class SeenColumn(Struct, frozen=True, omit_defaults=True):
    name: str
    type: str | None = None
    lacks_size: bool = False  # its type is from `catalog.json`, which may leave that out


class SeenSource(NamedTuple):
    table: TableFacts
    columns: tuple[SeenColumn, ...]


class TypedColumn(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def type(self) -> str | None: ...

    @property
    def lacks_size(self) -> bool: ...


def is_retyped(old: TypedColumn, new: TypedColumn) -> bool:
    if not (old.type and new.type):
        return False
    is_same = types.is_same_but_for_size if old.lacks_size or new.lacks_size else types.is_same
    return not is_same(old.type, new.type)


def column_changes(old: Sequence[TypedColumn], new: Sequence[TypedColumn]) -> Iterator[ColumnChange]:
    was, now = ({column.name.lower(): column for column in each} for each in (old, new))
    for name, column in was.items():
        if name not in now:
            yield ColumnChange(column.name, "dropped", column.type)
        elif is_retyped(column, now[name]):
            yield ColumnChange(column.name, "retyped", column.type, now[name].type)
    for name, column in now.items():
        if name not in was:
            yield ColumnChange(column.name, "added", after=column.type)


def latest_sources(events: Iterable[StoredEvent]) -> dict[DatasetId, tuple[SeenSource, StoredEvent]]:
    """Find what each source's columns were when they were last seen, and the event that says so."""
    sources: dict[DatasetId, tuple[SeenSource, StoredEvent]] = {}
    settled: set[DatasetId] = set()
    for event in sorted(events, key=lambda event: event.event_time, reverse=True):
        for dataset in event.inputs if event.event_type is not EventType.START else ():
            name = DatasetId(dataset.namespace, dataset.name)
            if name not in settled and "schema" in dataset.given:
                settled.add(name)
                if source := _as_source(dataset):
                    sources[name] = source, event
    return sources


class SourceWatch:
    """Compares the sources that one run reads with what earlier runs of its project saw."""

    def __init__(self, earlier: Sequence[StoredEvent], started_at: datetime) -> None:
        self.changes: list[SourceChange] = []
        self._started_at = started_at
        self._unseen = {name: source for name, (source, _) in latest_sources(earlier).items()}
        listings = [event for event in earlier if event.facts.project_nodes]
        listing = max(listings, key=lambda event: event.event_time, default=None)
        self.earlier_nodes = {each.node for each in listing.facts.project_nodes} if listing else set()
        self._earlier_changes = _changes_in(listing) if listing else ()

    def note(self, events: Iterable[RunEvent]) -> None:
        for dataset in (dataset for event in events for dataset in event.inputs):
            name = DatasetId(dataset.namespace, dataset.name)
            if name in self._unseen and (source := _as_source(StoredDataset(*name, dataset.facets))):
                changes = column_changes(self._unseen.pop(name).columns, source.columns)
                self.changes += [
                    SourceChange(source.table.node or "", *name, each, self._started_at) for each in changes
                ]

    def all_changes(self) -> tuple[SourceChange, ...]:
        """Return this run's changes after the earlier ones, for the project's facet to carry on."""
        return (*self._earlier_changes, *self.changes)[-_KEPT_CHANGES:]


def columns_of(dataset: StoredDataset) -> tuple[SeenColumn, ...]:
    """Return its columns' names and types, or none if its schema is not known."""
    try:
        lacks_sizes, fields = dataset.own.lacks_sizes, dataset.schema.fields or ()
        return tuple(SeenColumn(f.name, f.type, lacks_sizes and not types.has_size(f.type or "")) for f in fields)
    except ValidationError:  # the commands that read events report it
        return ()


def _as_source(dataset: StoredDataset) -> SeenSource | None:
    try:
        node = dataset.own.unique_id or ""
    except ValidationError:  # the commands that read events report it
        return None
    columns = columns_of(dataset) if NodeId.of(node).is_source else ()
    return SeenSource(TableFacts(dataset.namespace, dataset.name, node), columns) if columns else None


def _changes_in(listing: StoredEvent) -> tuple[SourceChange, ...]:
    try:
        return listing.run.project.source_changes if listing.run.project else ()
    except ValidationError:  # the commands that read events report it
        return ()
