"""What feeds each output, by OpenLineage's `lineage` facets."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dbt_oci_lineage.events.facet_fields import (
    ColumnLineage,
    ExplicitLineage,
    FieldLineage,
    InputField,
    LineageEntry,
    LineageInput,
)
from dbt_oci_lineage.events.stored import StoredDataset


class Feeds(NamedTuple):
    """What feeds one output. With no `lineage` facet, each input feeds every output."""

    inputs: list[StoredDataset] | None  # None: all of the run's
    columns: ColumnLineage | None


def explicit_outputs(of_job: ExplicitLineage | None) -> list[StoredDataset]:
    return list(_datasets(of_job.entries or ())) if of_job else []


def feeds_of(output: StoredDataset, of_dataset: ExplicitLineage | None, of_job: ExplicitLineage | None) -> Feeds:
    listed = (of_job and of_job.entries) or []
    entries: list[LineageEntry] = [of_dataset] if of_dataset else []
    entries += [e for e in listed if (e.type, e.namespace, e.name) == ("DATASET", output.namespace, output.name)]
    fields = {name: field.inputs or [] for entry in entries for name, field in (entry.fields or {}).items()}
    if not fields and all(entry.inputs is None for entry in entries):
        return Feeds(None, None)
    of_rows = [each for entry in entries for each in entry.inputs or ()]
    inputs = [*of_rows, *(each for field in fields.values() for each in field)]
    by_field = {name: FieldLineage(_input_fields(field)) for name, field in fields.items()}
    columns = ColumnLineage(by_field, _input_fields(of_rows)) if fields else None
    if any(map(_is_own_job, inputs)):
        into_job = [each for entry in listed if _is_own_job(entry) for each in entry.inputs or ()]
        if not any(map(_is_own_job, listed)):
            return Feeds(None, columns)
        inputs += into_job
    return Feeds(list(_datasets(inputs)), columns)


def _is_own_job(entity: LineageInput | LineageEntry) -> bool:
    return entity.type == "JOB" and not entity.name


def _datasets(entities: Iterable[LineageInput | LineageEntry]) -> Iterator[StoredDataset]:
    return (StoredDataset(e.namespace, e.name) for e in entities if e.type == "DATASET" and e.namespace and e.name)


def _input_fields(inputs: Iterable[LineageInput]) -> list[InputField]:
    return [
        InputField(e.namespace, e.name, e.field, e.transformations)
        for e in inputs
        if e.namespace and e.name and e.field
    ]
