"""What a record says of the code and columns of tables. Its name has a digest of that, for `changes`."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import Any, NamedTuple

from msgspec import ValidationError, json

from dbt_oci_lineage.events.facts import TableFacts
from dbt_oci_lineage.events.source_changes import columns_of, latest_sources
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.state.shared.objects import Record
from dbt_oci_lineage.util.enums import EventType


class Aspect(Enum):
    BUILD = "build"  # a table's node, code and columns
    COLUMNS = "columns"  # of any table, as a source sees them
    NODES = "nodes"  # those of a project that have tables


class ShapeKey(NamedTuple):
    part: Aspect
    namespace: str
    name: str  # a table's, or a project's


class TableShape(NamedTuple):
    value: Sequence[Any]  # equal unless something has changed
    event: StoredEvent | None = None  # that says so
    source: TableFacts | None = None


def shapes_in(events: Iterable[StoredEvent]) -> dict[ShapeKey, TableShape]:
    """Return each table's shapes from the latest event that has them. A build outranks a description from `sync`."""
    ours = sorted(
        (event for event in events if event.facts.kind), key=lambda event: (event.facts.did_run, event.event_time)
    )
    shapes = {key: shape for event in ours for key, shape in _of_event(event)}
    for name, (source, event) in latest_sources(ours).items():
        shapes[ShapeKey(Aspect.COLUMNS, *name)] = TableShape(source.columns, event, source.table)
    return shapes


def digest_of(record: Record) -> str:
    """Return a digest that is the same for records which say the same of every table."""
    lineage = record.lineage
    shapes = shapes_in(lineage.lines if lineage else ())
    targets = sorted({event.facts.target or "" for event in lineage.lines}) if lineage else []
    said = [targets, record.forgotten, sorted(json.encode([key, shape.value]) for key, shape in shapes.items())]
    return hashlib.sha256(json.encode(said)).hexdigest()[:16]


def _of_event(event: StoredEvent) -> Iterator[tuple[ShapeKey, TableShape]]:
    facts = event.facts
    try:
        if facts.project_nodes:
            project = event.run.project
            nodes = [each.unique_id for each in (project.nodes if project else ()) if each.materialized != "ephemeral"]
            if project:
                yield (
                    ShapeKey(Aspect.NODES, "", facts.project or ""),
                    TableShape(sorted({*nodes, *project.left_out}), event),
                )
        elif facts.builds and event.event_type is EventType.COMPLETE and (outputs := event.outputs):
            table, own = outputs[0], event.job.own
            code = own.code_hash or (own.checksum, event.job.sql.query)
            columns = columns_of(table)
            yield ShapeKey(Aspect.BUILD, table.namespace, table.name), TableShape((facts.node, code, columns), event)
            if columns:
                yield ShapeKey(Aspect.COLUMNS, table.namespace, table.name), TableShape(columns, event)
    except ValidationError:  # the commands that read events report it
        return
