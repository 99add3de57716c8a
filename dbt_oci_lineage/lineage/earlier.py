"""What the last build of a table said of its columns, for when today's SQL does not tell all that the table holds."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct, ValidationError, json

from dbt_oci_lineage.dbt.model import Manifest
from dbt_oci_lineage.events.event import RunEvent
from dbt_oci_lineage.events.facets import OLDER_ROWS, OWN_FACET
from dbt_oci_lineage.lineage.naming import DatasetNamer, NamedTable
from dbt_oci_lineage.lineage.sql.analysis import Subtype, TableName
from dbt_oci_lineage.util.enums import EventType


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


class _Transformation(Struct):
    subtype: Subtype = Subtype.IDENTITY
    masking: bool = False
    description: str | None = None


class _InputField(Struct):
    namespace: str
    name: str
    field: str
    transformations: list[_Transformation] = []


class _Field(Struct, rename="camel"):
    input_fields: list[_InputField] = []


class _ColumnLineage(Struct):
    fields: dict[str, _Field] = {}
    dataset: list[_InputField] = []


class _Checksum(Struct):
    checksum: str | None = None


class EarlierBuilds:
    def __init__(self, events: Iterable[RunEvent] = ()) -> None:
        builds = (
            e for e in events if e.is_ours and e.facts.builds and e.event_type is EventType.COMPLETE and e.outputs
        )
        oldest_first = sorted(builds, key=lambda event: event.event_time)
        self._by_table = {(e.facts.node, e.outputs[0].namespace, e.outputs[0].name): e for e in oldest_first}

    def of(self, node: str, table: NamedTable, manifest: Manifest, namer: DatasetNamer) -> EarlierLineage | None:
        event = self._by_table.get((node, table.namespace, table.name))
        if not event or "columnLineage" not in event.outputs[0].facets:
            return None
        try:
            lineage = json.decode(json.encode(event.outputs[0].facets["columnLineage"]), type=_ColumnLineage)
            checksum = json.decode(json.encode(event.job.facets.get(OWN_FACET, {})), type=_Checksum).checksum
        except ValidationError:  # the commands that read events name such a facet
            return None
        nodes = {(each.namespace, each.name): manifest.nodes.get(each.node or "") for each in event.facts.inputs}

        def table_of(origin: _InputField) -> NamedTable:
            declared = nodes.get((origin.namespace, origin.name))
            database, schema, name = ["", "", *origin.name.split(".")][-3:]
            guesses = [namer.of(declared)] if declared else []
            guesses.append(namer.named(TableName(database if namer.rules.has_databases else "", schema, name)))
            as_it_was = NamedTable(origin.namespace, origin.name, TableName("", "", origin.name, is_file=True))
            return next((guess for guess in guesses if guess == as_it_was), as_it_was)

        def uses(origins: Iterable[_InputField]) -> tuple[ColumnUse, ...]:
            return tuple(
                ColumnUse(table_of(origin), origin.field, how.subtype, how.masking, how.description == OLDER_ROWS)
                for origin in origins
                for how in origin.transformations
            )

        columns = {name: uses(field.input_fields) for name, field in lineage.fields.items()}
        return EarlierLineage(checksum, columns, uses(lineage.dataset))
