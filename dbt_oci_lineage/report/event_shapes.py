"""The parts of an OpenLineage event that reports read. Everything else is skipped."""

from msgspec import Struct, field

from dbt_oci_lineage.report.graph import Exposure


class _Shape(Struct, frozen=True, rename="camel"):
    pass


class Transformation(_Shape, frozen=True):
    subtype: str | None = None


class InputField(_Shape, frozen=True):
    namespace: str
    name: str
    field: str
    transformations: list[Transformation] | None = None


class FieldLineage(_Shape, frozen=True):
    input_fields: list[InputField] = []


class ColumnLineage(_Shape, frozen=True):
    fields: dict[str, FieldLineage] = {}
    dataset: list[InputField] | None = None


class SchemaField(_Shape, frozen=True):
    name: str
    type: str | None = None
    description: str | None = None


class Assertion(_Shape, frozen=True):
    assertion: str
    success: bool
    name: str | None = None
    column: str | None = None
    severity: str | None = None


class Config(_Shape, frozen=True):
    materialized: str | None = None


class Facet(_Shape, frozen=True):
    """Any of the small facets."""

    description: str | None = None
    query: str | None = None
    source_code: str | None = None
    message: str | None = None
    unique_id: str | None = None
    row_count: int | None = None
    config: Config | None = None
    fields: list[SchemaField] | None = None
    exposures: list[Exposure] | None = None
    assertions: list[Assertion] | None = None


class Facets(_Shape, frozen=True):
    schema: Facet = Facet()
    documentation: Facet = Facet()
    sql: Facet = Facet()
    source_code: Facet = Facet()
    error_message: Facet = Facet()
    output_statistics: Facet = Facet()
    data_quality_assertions: Facet = Facet()
    own: Facet = field(default=Facet(), name="dbt_oci")
    dbt_model: Facet = field(default=Facet(), name="dbt_model")
    dbt_exposures: Facet = field(default=Facet(), name="dbt_exposures")
    column_lineage: ColumnLineage | None = None


class Dataset(_Shape, frozen=True):
    namespace: str
    name: str
    facets: Facets = Facets()
    input_facets: Facets = Facets()
    output_facets: Facets = Facets()


class Owner(_Shape, frozen=True):
    facets: Facets = Facets()


class RunEvent(_Shape, frozen=True):
    run: Owner
    job: Owner
    inputs: list[Dataset] | None = None
    outputs: list[Dataset] | None = None
