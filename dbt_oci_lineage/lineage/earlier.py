"""What the last build of a table said of its columns, for when today's SQL does not tell all that the table holds."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct, ValidationError

from dbt_oci_lineage.dbt.model import Manifest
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
    def __init__(self, events: Iterable[StoredEvent] = ()) -> None:
        builds = (e for e in events if e.facts.builds and e.event_type is EventType.COMPLETE and e.facts.outputs)
        oldest_first = sorted((event for event in builds if event.is_ours), key=lambda event: event.event_time)
        self._by_table = {
            (e.facts.node, e.facts.outputs[0].namespace, e.facts.outputs[0].name): e for e in oldest_first
        }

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
