"""The fields of each facet that dbt-oci reads, as typed values. Any producer may have written them."""

from msgspec import Struct

from dbt_oci_lineage.events.facets import Json
from dbt_oci_lineage.events.ids import NodeId, ResourceType
from dbt_oci_lineage.events.project import Reader, tag_text
from dbt_oci_lineage.util.text import without_colours


class _Fields(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    pass


class Identifier(_Fields, frozen=True):
    namespace: str
    name: str


class Symlink(_Fields, frozen=True):
    namespace: str | None = None
    name: str | None = None
    type: str | None = None


class Transformation(_Fields, frozen=True):
    subtype: str | None = None
    masking: bool | None = False
    description: str | None = None


class InputField(Identifier, frozen=True):
    field: str
    transformations: list[Transformation] | None = None


class FieldLineage(_Fields, frozen=True):
    input_fields: list[InputField] = []


class ColumnLineage(_Fields, frozen=True):
    fields: dict[str, FieldLineage] = {}
    dataset: list[InputField] | None = None


class LineageInput(_Fields, frozen=True):
    """A dataset or one of its fields, or else a job. One with no name is the event's own job."""

    type: str = "DATASET"
    namespace: str | None = None
    name: str | None = None
    field: str | None = None
    transformations: list[Transformation] | None = None


class LineageInputs(_Fields, frozen=True):
    inputs: list[LineageInput] | None = None


class LineageEntry(LineageInputs, frozen=True):
    type: str = "DATASET"
    namespace: str | None = None
    name: str | None = None
    fields: dict[str, LineageInputs] | None = None


class ExplicitLineage(LineageEntry, frozen=True):
    """The `lineage` facet. On a dataset it is one entry, and on a job it lists entries."""

    entries: list[LineageEntry] | None = None


class SchemaField(_Fields, frozen=True):
    name: str
    type: str | None = None
    description: str | None = None


class TagEntry(_Fields, frozen=True):
    key: str
    value: str | None = None
    field: str | None = None

    @property
    def text(self) -> str:
        return tag_text(self.key, self.value)


class Assertion(_Fields, frozen=True):
    """An assertion on a dataset, or an entry in a run's list of tests."""

    name: str | None = None
    assertion: str | None = None
    success: bool | None = None
    status: str | None = None
    column: str | None = None
    severity: str | None = None
    actual: str | float | None = None


class OwnerEntry(_Fields, frozen=True):
    name: str


class Exposure(Struct, frozen=True, omit_defaults=True):
    """An exposure, a metric, or any other reader that makes no table."""

    name: str
    type: str | None = None
    url: str | None = None
    unique_id: str | None = None
    columns: tuple[str, ...] | None = None  # in lower case, if it reads only these

    @property
    def key(self) -> str:
        return self.unique_id or self.name

    @property
    def is_metric(self) -> bool:
        """Return whether it is a metric, a semantic model or a saved query."""
        return self.columns is not None and NodeId.of(self.unique_id).kind is not ResourceType.EXPOSURE

    @classmethod
    def of(cls, reader: Reader) -> "Exposure":
        names = reader.words if reader.columns is None else reader.columns
        columns = None if names is None else tuple(map(str.lower, names))
        return cls(reader.name, reader.type, reader.url, reader.unique_id, columns)


class Schema(_Fields, frozen=True):
    fields: list[SchemaField] | None = None


class Symlinks(_Fields, frozen=True):
    identifiers: list[Symlink] | None = None


class Documentation(_Fields, frozen=True):
    description: str | None = None


class Tags(_Fields, frozen=True):
    tags: list[TagEntry] | None = None


class Ownership(_Fields, frozen=True):
    owners: list[OwnerEntry] | None = None


class DatasetType(_Fields, frozen=True):
    dataset_type: str | None = None


class SourceCodeLocation(_Fields, frozen=True):
    url: str | None = None
    version: str | None = None


class Sql(_Fields, frozen=True):
    query: str | None = None
    dialect: str | None = None


class SourceCode(_Fields, frozen=True):
    source_code: str | None = None


class ErrorMessage(_Fields, frozen=True):
    message: str | None = None

    @property
    def error(self) -> str | None:
        return self.message and without_colours(self.message)


class ExtractionError(_Fields, frozen=True):
    """The facet that is there only if the SQL could not be analysed."""


class OutputStatistics(_Fields, frozen=True):
    row_count: int | None = None


class DataQualityAssertions(_Fields, frozen=True):
    assertions: list[Assertion] | None = None


class ExecutedTests(_Fields, frozen=True):
    tests: list[Assertion] | None = None


class DbtRun(Struct, frozen=True):
    invocation_id: str | None = None


class DbtNode(Struct, frozen=True):
    original_file_path: str | None = None


class DbtModel(_Fields, frozen=True):
    config: Json | None = None


class DbtExposures(_Fields, frozen=True):
    exposures: list[Exposure] | None = None


class SemanticReaders(_Fields, frozen=True):
    readers: list[Reader] | None = None


class OwnFacet(_Fields, frozen=True):
    """The facet `dbt_oci`, of a dataset, a job or a run."""

    unique_id: str | None = None
    checksum: str | None = None
    code_hash: str | None = None
    variables_hash: str | None = None
    broken_tests: list[Assertion] | None = None
    tested_node: str | None = None
    older_inputs: list[str] | None = None
    lacks_sizes: bool = False
    view_columns: tuple[tuple[str, str], ...] = ()
