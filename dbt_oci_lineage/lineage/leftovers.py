"""Tables that stay in the warehouse after their models were renamed, moved or deleted.

Their events are forgotten with their nodes, so each run carries them on in the project's facet.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from msgspec import ValidationError

from dbt_oci_lineage.dbt.model import Manifest
from dbt_oci_lineage.events.ids import DatasetId
from dbt_oci_lineage.events.project import (
    Leftover,
    LeftoverColumn,
    LeftoverOrigin,
    ProjectFacet,
    ProjectNode,
    tag_text,
)
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.lineage.sql.analysis import DIRECT
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.util.reach import closure

_ColumnId = tuple[DatasetId, str]  # with the name in lower case


def leftovers(earlier: Sequence[StoredEvent], manifest: Manifest, nodes: Collection[ProjectNode]) -> list[Leftover]:
    """Return the tables that earlier runs left behind, and those that the project has given up since."""
    current = {node.tables[0] for node in nodes if node.tables and node.materialized != "ephemeral"}
    past = _Past(earlier)
    tables = {each.table: each for each in past.listing.leftovers if each.table not in current}
    # A model that has become ephemeral keeps its old events, which must not bring back a table that was dropped.
    settled = {node.unique_id for node in past.listing.nodes if node.materialized == "ephemeral"}
    for table, event in past.builds.items():
        is_new = table not in current and table not in tables and event.facts.node not in settled
        if is_new and _is_given_up(event, manifest):
            tables[table] = past.leftover(table)
    return list(tables.values())


def _is_given_up(build: StoredEvent, manifest: Manifest) -> bool:
    facts = build.facts
    if not (node := manifest.nodes.get(facts.node or "")):
        return facts.node not in manifest.left_out - manifest.turned_off
    # With the same config, the other table is another tenant's.
    return node.is_ephemeral or bool(facts.place and node.place_hash and facts.place.hash != node.place_hash)


class _Past:
    """What the events of earlier runs say. The commands that read events report a facet that is not valid."""

    def __init__(self, events: Sequence[StoredEvent]) -> None:
        self._events = sorted(events, key=lambda event: event.event_time)
        built = (e for e in self._events if e.facts.builds and e.event_type is EventType.COMPLETE and e.facts.outputs)
        self.builds = {event.facts.outputs[0].dataset_id: event for event in built}
        self._origins: dict[DatasetId, dict[str, tuple[LeftoverOrigin, ...]]] = {}

    @cached_property
    def listing(self) -> ProjectFacet:
        latest = next((event for event in reversed(self._events) if event.facts.project_nodes), None)
        try:
            return (latest and latest.run.project) or ProjectFacet()
        except ValidationError:
            return ProjectFacet()

    def leftover(self, table: DatasetId) -> Leftover:
        event, origins = self.builds[table], self._origins_in(table)
        try:
            fields = event.outputs[0].schema.fields or ()
        except ValidationError:
            fields = ()
        node = next((node for node in self.listing.nodes if node.unique_id == event.facts.node), None)
        return Leftover(
            unique_id=event.facts.node or "",
            table=table,
            relation=event.facts.relation,
            tags=node.tags if node else (),
            columns=tuple(
                LeftoverColumn(f.name, f.type, self._held(table, f.name), origins.get(f.name.lower(), ()))
                for f in fields
            ),
            parents=tuple(each.dataset_id for each in event.facts.inputs if each.dataset_id != table),
            has_column_lineage=bool(origins),
        )

    def _held(self, table: DatasetId, column: str) -> tuple[str, ...]:
        # They are noted now, since the tables between it and a tagged column may change or go.
        own = table, column.lower()
        above = closure([own], self._supplying)
        tags = [tag for each in above for tag in self._tags.get(each, ())]
        tags += [tag for each, _ in above if each != table for tag in self._tags.get((each, ""), ())]
        return tuple(sorted(set(tags)))

    def _supplying(self, column: _ColumnId) -> Iterator[_ColumnId]:
        origins = self._origins_in(column[0]).get(column[1], ())
        return ((each.table, each.column.lower()) for each in origins if each.kind in DIRECT and not each.is_masked)

    @cached_property
    def _tags(self) -> dict[_ColumnId, list[str]]:
        """Return each column's tags, and under the name "" its table's, without the owners."""
        tags: dict[_ColumnId, list[str]] = defaultdict(list)
        for node in self.listing.nodes:
            of_table = [tag for tag in node.tags if tag.value != "false" and tag.key not in ("owner", "owners")]
            for table in node.tables:
                tags[table, ""] += [tag_text(tag.key, tag.value) for tag in of_table]
                for name, of_column in node.column_tags.items():
                    tags[table, name.strip('"').lower()] += of_column
        for each in self.listing.leftovers:
            for column in each.columns:
                tags[each.table, column.name.lower()] += column.tags
        return tags

    def _origins_in(self, table: DatasetId) -> dict[str, tuple[LeftoverOrigin, ...]]:
        if table not in self._origins:
            try:
                lineage = self.builds[table].outputs[0].column_lineage if table in self.builds else None
            except ValidationError:
                lineage = None
            self._origins[table] = {
                name.lower(): tuple(
                    LeftoverOrigin(
                        DatasetId(each.namespace, each.name), each.field, how.subtype or "", bool(how.masking)
                    )
                    for each in field.input_fields
                    for how in (each.transformations or ())[:1]
                )
                for name, field in (lineage.fields.items() if lineage else ())
            }
        return self._origins[table]
