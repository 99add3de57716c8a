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


class Part(Enum):
    BUILD = "build"  # a table's node, code and columns
    COLUMNS = "columns"  # of any table, as a source sees them
    NODES = "nodes"  # those of a project that have tables


class SightingKey(NamedTuple):
    part: Part
    namespace: str
    name: str  # a table's, or a project's


class Sighting(NamedTuple):
    value: Sequence[Any]  # equal unless something has changed
    line: StoredEvent | None = None  # that says so
    source: TableFacts | None = None


def shapes_in(lines: Iterable[StoredEvent]) -> dict[SightingKey, Sighting]:
    """Return each table's shapes from the latest line that has them. A build outranks a description from `sync`."""
    ours = sorted((line for line in lines if line.facts.kind), key=lambda line: (line.facts.did_run, line.event_time))
    shapes = {key: shape for line in ours for key, shape in _of_line(line)}
    for name, (source, line) in latest_sources(ours).items():
        shapes[SightingKey(Part.COLUMNS, *name)] = Sighting(source.columns, line, source.table)
    return shapes


def mark_of(record: Record) -> str:
    """Records with the same mark say the same of every table."""
    lineage = record.lineage
    shapes = shapes_in(lineage.lines if lineage else ())
    targets = sorted({line.facts.target or "" for line in lineage.lines}) if lineage else []
    said = [targets, record.forgotten, sorted(json.encode([key, shape.value]) for key, shape in shapes.items())]
    return hashlib.sha256(json.encode(said)).hexdigest()[:16]


def _of_line(line: StoredEvent) -> Iterator[tuple[SightingKey, Sighting]]:
    facts = line.facts
    try:
        if facts.project_nodes:
            project = line.run.project
            nodes = [each.unique_id for each in (project.nodes if project else ()) if each.materialized != "ephemeral"]
            if project:
                yield (
                    SightingKey(Part.NODES, "", facts.project or ""),
                    Sighting(sorted({*nodes, *project.left_out}), line),
                )
        elif facts.builds and line.event_type is EventType.COMPLETE and (outputs := line.outputs):
            table, own = outputs[0], line.job.own
            code = own.code_hash or (own.checksum, line.job.sql.query)
            columns = columns_of(table)
            yield SightingKey(Part.BUILD, table.namespace, table.name), Sighting((facts.node, code, columns), line)
            if columns:
                yield SightingKey(Part.COLUMNS, table.namespace, table.name), Sighting(columns, line)
    except ValidationError:  # the commands that read events report it
        return
