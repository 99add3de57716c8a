"""How the columns of sources change from one run to the next."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import ValidationError

from dbt_oci_lineage.events.event import Dataset, RunEvent
from dbt_oci_lineage.events.facets import OWN_FACET, PROJECT_FACET
from dbt_oci_lineage.events.facts import TableFacts
from dbt_oci_lineage.events.latest import Line, event_of
from dbt_oci_lineage.events.project import ColumnChange, SourceChange
from dbt_oci_lineage.graph.facets import typed
from dbt_oci_lineage.graph.model import Column
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.warehouses import types

_KEPT_CHANGES = 500  # in a project's facet

TableName = tuple[str, str]  # a namespace and a name


class SeenSource(NamedTuple):
    table: TableFacts
    columns: tuple[Column, ...]


def column_changes(old: Sequence[Column], new: Sequence[Column]) -> Iterator[ColumnChange]:
    was, now = ({column.name.lower(): column for column in each} for each in (old, new))
    for name, column in was.items():
        if name not in now:
            yield ColumnChange(column.name, "dropped", column.type)
        elif column.type and (kind := now[name].type) and not types.is_same(column.type, kind):
            yield ColumnChange(column.name, "retyped", column.type, kind)
    for name, column in now.items():
        if name not in was:
            yield ColumnChange(column.name, "added", after=column.type)


def columns_of(dataset: Dataset) -> tuple[Column, ...]:
    """Return nothing if its schema is not known. The commands that read events report one that is not valid."""
    try:
        fields = typed({"schema": dataset.facets.get("schema", {})}).schema.fields
    except ValidationError:
        return ()
    return tuple(Column(field.name, field.type) for field in fields or ())


def latest_sources(lines: Iterable[Line]) -> dict[TableName, tuple[SeenSource, Line]]:
    """Find what each source's columns were when they were last seen, and the line that says so."""
    sources: dict[TableName, tuple[SeenSource, Line]] = {}
    settled: set[TableName] = set()
    for line in sorted(lines, key=lambda line: line.time, reverse=True):
        for dataset in event_of(line).inputs if line.type is not EventType.START else ():
            name = dataset.namespace, dataset.name
            if name not in settled and "schema" in dataset.facets:
                settled.add(name)
                if source := _as_source(dataset):
                    sources[name] = source, line
    return sources


class SourceWatch:
    """Compares the sources that one run reads with what earlier runs of its project saw."""

    def __init__(self, earlier: Sequence[Line], started_at: datetime) -> None:
        self.changes: list[SourceChange] = []
        self._started_at = started_at
        self._unseen = {name: source for name, (source, _) in latest_sources(earlier).items()}
        listings = [line for line in earlier if line.facts.project_nodes]
        listing = max(listings, key=lambda line: line.time, default=None)
        self.earlier_nodes = {each.node for each in listing.facts.project_nodes} if listing else set()
        self._earlier_changes = _changes_in(event_of(listing).run.facets) if listing else ()

    def note(self, events: Iterable[RunEvent]) -> None:
        for dataset in (dataset for event in events for dataset in event.inputs):
            name = dataset.namespace, dataset.name
            if name in self._unseen and (source := _as_source(dataset)):
                changes = column_changes(self._unseen.pop(name).columns, source.columns)
                self.changes += [
                    SourceChange(source.table.node or "", *name, each, self._started_at) for each in changes
                ]

    def all_changes(self) -> tuple[SourceChange, ...]:
        """Return this run's changes after the earlier ones, for the project's facet to carry on."""
        return (*self._earlier_changes, *self.changes)[-_KEPT_CHANGES:]


def _as_source(dataset: Dataset) -> SeenSource | None:
    try:
        node = typed({OWN_FACET: dataset.facets.get(OWN_FACET, {})}).own.unique_id or ""
    except ValidationError:  # the commands that read events report it
        return None
    columns = columns_of(dataset) if node.startswith("source.") else ()
    return SeenSource(TableFacts(dataset.namespace, dataset.name, node), columns) if columns else None


def _changes_in(facets: Mapping[str, object]) -> tuple[SourceChange, ...]:
    try:
        project = typed({PROJECT_FACET: facets.get(PROJECT_FACET)}).project
    except ValidationError:  # the commands that read events report it
        return ()
    return project.source_changes if project else ()
