"""What the last build of a table said of its columns, for when today's SQL does not tell all that the table holds."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, ValidationError

from dbt_oci_lineage.dbt.model import Manifest, Node
from dbt_oci_lineage.events.facet_fields import InputField
from dbt_oci_lineage.events.facets import OLDER_ROWS
from dbt_oci_lineage.events.ids import DatasetId
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.lineage.naming import DatasetNamer, NamedTable
from dbt_oci_lineage.lineage.sql.analysis import Subtype, TableName
from dbt_oci_lineage.util.enums import EventType

_SUBTYPES: Mapping[str | None, Subtype] = {kind.value: kind for kind in Subtype}


class ColumnUse(NamedTuple):
    """One way in which a column of an input is used."""

    table: NamedTable
    column: str
    kind: Subtype
    is_masked: bool
    is_of_older_rows: bool = False  # an earlier build made it, and the table has kept that build's rows


class EarlierLineage(Struct, frozen=True):
    checksum: str | None
    columns: Mapping[str, tuple[ColumnUse, ...]]
    influences: tuple[ColumnUse, ...]

    @property
    def tables(self) -> list[NamedTable]:
        return [use.table for uses in (self.influences, *self.columns.values()) for use in uses]


class EarlierBuilds:
    def __init__(self, events: Sequence[StoredEvent] = ()) -> None:
        builds = (e for e in events if e.facts.builds and e.event_type is EventType.COMPLETE and e.facts.outputs)
        oldest_first = sorted((event for event in builds if event.is_ours), key=lambda event: event.event_time)
        self._by_table = {
            (e.facts.node, e.facts.outputs[0].namespace, e.facts.outputs[0].name): e for e in oldest_first
        }
        self._not_built: set[str | None] = set()  # nodes that failed or were skipped when dbt last came to them
        for event in sorted(
            (e for e in events if e.facts.did_run and e.facts.reads_all_rows), key=lambda e: e.event_time
        ):
            if event.facts.is_invocation:
                self._not_built.update(event.facts.reported)
            elif event.facts.builds and event.event_type is EventType.COMPLETE:
                self._not_built.discard(event.facts.node)
            elif event.facts.builds and event.event_type is not EventType.START:
                self._not_built.add(event.facts.node)

    def has_unbuilt_edit(self, node: Node, table: NamedTable) -> bool:
        """Return whether dbt has failed to build its new code, so that the table still holds what the old code made."""

        event = self._by_table.get((node.unique_id, table.namespace, table.name))
        if not (event and node.unique_id in self._not_built):
            return False
        try:
            was = event.job.own
        except ValidationError:  # the commands that read events name such a facet
            return False
        has_other_hash = was.code_hash and node.code_hash and was.code_hash != node.code_hash
        return was.checksum != node.checksum or bool(has_other_hash)

    def of(self, node: str, table: NamedTable, manifest: Manifest, namer: DatasetNamer) -> EarlierLineage | None:
        event = self._by_table.get((node, table.namespace, table.name))
        try:
            if not (event and (lineage := event.outputs[0].column_lineage)):
                return None
            checksum = event.job.own.checksum
        except ValidationError:  # the commands that read events name such a facet
            return None
        nodes = {(each.namespace, each.name): manifest.nodes.get(each.node or "") for each in event.facts.inputs}

        def table_of(origin: InputField) -> NamedTable:
            declared = nodes.get((origin.namespace, origin.name))
            parts = DatasetId(origin.namespace, origin.name).parts
            guesses = [namer.of(declared)] if declared else []
            guesses.append(namer.named(TableName.of_dataset(parts, namer.rules)))
            as_it_was = NamedTable(origin.namespace, origin.name, TableName("", "", origin.name, is_file=True))
            return next((guess for guess in guesses if guess == as_it_was), as_it_was)

        def uses(origins: Iterable[InputField]) -> tuple[ColumnUse, ...]:
            return tuple(
                ColumnUse(
                    table_of(origin),
                    origin.field,
                    _SUBTYPES.get(how.subtype, Subtype.IDENTITY),
                    bool(how.masking),
                    how.description == OLDER_ROWS,
                )
                for origin in origins
                for how in origin.transformations or ()
            )

        columns = {name: uses(field.input_fields) for name, field in lineage.fields.items()}
        return EarlierLineage(checksum, columns, uses(lineage.dataset or ()))
