"""The facets that the graph is made from, as typed values. Any producer may have written them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec import Struct, ValidationError, field, json, to_builtins

from dbt_oci_lineage.events.event import Dataset
from dbt_oci_lineage.events.facets import OWN_FACET, PROJECT_FACET, SEMANTIC_FACET, Json
from dbt_oci_lineage.events.project import ProjectFacet, Reader, tag_text
from dbt_oci_lineage.graph.model import Exposure
from dbt_oci_lineage.util.text import without_colours


class _Shape(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    pass


class Identifier(_Shape, frozen=True):
    namespace: str
    name: str


class Symlink(_Shape, frozen=True):
    namespace: str | None = None
    name: str | None = None
    type: str | None = None


class Transformation(_Shape, frozen=True):
    subtype: str | None = None
    masking: bool | None = False
    description: str | None = None


class InputField(Identifier, frozen=True):
    field: str
    transformations: list[Transformation] | None = None


class FieldLineage(_Shape, frozen=True):
    input_fields: list[InputField] = []


class ColumnLineage(_Shape, frozen=True):
    fields: dict[str, FieldLineage] = {}
    dataset: list[InputField] | None = None


class LineageInput(_Shape, frozen=True):
    """A dataset or one of its fields, or else a job. One with no name is the event's own job."""

    type: str = "DATASET"
    namespace: str | None = None
    name: str | None = None
    field: str | None = None
    transformations: list[Transformation] | None = None


class LineageInputs(_Shape, frozen=True):
    inputs: list[LineageInput] | None = None


class LineageEntry(LineageInputs, frozen=True):
    type: str = "DATASET"
    namespace: str | None = None
    name: str | None = None
    fields: dict[str, LineageInputs] | None = None


class ExplicitLineage(LineageEntry, frozen=True):
    """The `lineage` facet. On a dataset it is one entry, and on a job it lists entries."""

    entries: list[LineageEntry] | None = None


class SchemaField(_Shape, frozen=True):
    name: str
    type: str | None = None
    description: str | None = None


class TagEntry(_Shape, frozen=True):
    key: str
    value: str | None = None
    field: str | None = None

    @property
    def text(self) -> str:
        return tag_text(self.key, self.value)


class Test(_Shape, frozen=True):
    """An assertion on a dataset, or an entry in a run's list of tests."""

    name: str | None = None
    assertion: str | None = None
    success: bool | None = None
    status: str | None = None
    column: str | None = None
    severity: str | None = None
    actual: str | float | None = None


class Owner(_Shape, frozen=True):
    name: str


class Facet(_Shape, frozen=True):
    """Any of the small facets."""

    description: str | None = None
    query: str | None = None
    dialect: str | None = None
    source_code: str | None = None
    message: str | None = None
    unique_id: str | None = None
    checksum: str | None = None
    code_hash: str | None = None
    variables_hash: str | None = None
    url: str | None = None
    dataset_type: str | None = None
    owners: list[Owner] | None = None
    row_count: int | None = None
    config: Json | None = None
    fields: list[SchemaField] | None = None
    tags: list[TagEntry] | None = None
    exposures: list[Exposure] | None = None
    readers: list[Reader] | None = None
    assertions: list[Test] | None = None
    tests: list[Test] | None = None
    broken_tests: list[Test] | None = None
    tested_node: str | None = None
    version: str | None = None
    older_inputs: list[str] | None = None
    identifiers: list[Symlink] | None = None

    @property
    def error(self) -> str | None:
        return self.message and without_colours(self.message)


class DbtRun(Struct, frozen=True):
    invocation_id: str | None = None


class DbtNode(Struct, frozen=True):
    original_file_path: str | None = None


class Facets(_Shape, frozen=True):
    schema: Facet = Facet()
    symlinks: Facet = Facet()
    documentation: Facet = Facet()
    tags: Facet = Facet()
    ownership: Facet = Facet()
    dataset_type: Facet = Facet()
    source_code_location: Facet = Facet()
    sql: Facet = Facet()
    source_code: Facet = Facet()
    error_message: Facet = Facet()
    extraction_error: Facet | None = None
    output_statistics: Facet = Facet()
    data_quality_assertions: Facet = Facet()
    test: Facet = Facet()
    column_lineage: ColumnLineage | None = None
    lineage: ExplicitLineage | None = None
    dbt_run: DbtRun = field(default=DbtRun(), name="dbt_run")
    dbt_node: DbtNode = field(default=DbtNode(), name="dbt_node")
    dbt_model: Facet = field(default=Facet(), name="dbt_model")
    dbt_exposures: Facet = field(default=Facet(), name="dbt_exposures")
    own: Facet = field(default=Facet(), name=OWN_FACET)
    semantic: Facet = field(default=Facet(), name=SEMANTIC_FACET)
    project: ProjectFacet | None = field(default=None, name=PROJECT_FACET)


_DECODER = json.Decoder(Facets, strict=False)


def typed(facets: object) -> Facets:
    """A number may be written as 1.0 or "1", as by a tool that has rewritten the file."""
    return _DECODER.decode(json.encode(facets))  # a facet from shared state is still JSON text


def only_what_is_read(facets: Mapping[str, Any]) -> Mapping[str, Any]:
    """The graph is the same from these as from all of them."""
    try:
        read: Json = to_builtins(typed(facets))
    except ValidationError:  # the graph will name it
        return {name: facet for name, facet in facets.items() if name in Facets.__struct_encode_fields__}
    return read | {name: facets[name] for name in facets.keys() & {PROJECT_FACET}}


def as_exposure(reader: Reader) -> Exposure:
    names = reader.words if reader.columns is None else reader.columns
    columns = None if names is None else tuple(map(str.lower, names))
    return Exposure(reader.name, reader.type, reader.url, reader.unique_id, columns)


class Feeds(NamedTuple):
    """What feeds one output, by OpenLineage's `lineage` facets. Without them, each input feeds every output."""

    inputs: list[Dataset] | None  # None: all of the run's
    columns: ColumnLineage | None


def explicit_outputs(of_job: ExplicitLineage | None) -> list[Dataset]:
    return list(_datasets(of_job.entries or ())) if of_job else []


def feeds_of(output: Dataset, of_dataset: ExplicitLineage | None, of_job: ExplicitLineage | None) -> Feeds:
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


def _datasets(entities: Iterable[LineageInput | LineageEntry]) -> Iterator[Dataset]:
    return (Dataset(e.namespace, e.name) for e in entities if e.type == "DATASET" and e.namespace and e.name)


def _input_fields(inputs: Iterable[LineageInput]) -> list[InputField]:
    return [
        InputField(e.namespace, e.name, e.field, e.transformations)
        for e in inputs
        if e.namespace and e.name and e.field
    ]
