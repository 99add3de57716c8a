"""The one place where a facet is declared: how it is read, and whether it differs in each run.

Shared state keeps the fields that are read. Under `send: changes` every facet counts as a change, unless it `varies`.
"""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw

from dbt_oci_lineage.events import facet_fields as fields
from dbt_oci_lineage.events.facets import LIFECYCLE_FACET, OWN_FACET, PROJECT_FACET, SEMANTIC_FACET, Json
from dbt_oci_lineage.events.project import ProjectFacet

T = TypeVar("T")


class _Facet(Generic[T]):
    """A facet that is decoded when it is first used. That raises ValidationError if it is not valid."""

    def __init__(self, name: str, shape: Any, if_absent: T, *, varies: bool = False) -> None:
        self.name, self.varies, self._shape, self._if_absent = name, varies, shape, if_absent
        # A number may be written as 1.0 or "1", as by a tool that has rewritten the file.
        self._decoder = msgspec.json.Decoder(shape | None, strict=False)

    def __set_name__(self, owner: type, attribute: str) -> None:
        self.attribute = attribute

    def __get__(self, facets: "Facets", owner: type) -> T:
        given = facets.given.get(self.name)
        try:
            if isinstance(given, Raw):
                given = self._decoder.decode(given)
            elif given is not None:
                given = msgspec.convert(given, self._shape, strict=False)
        except msgspec.DecodeError as error:
            raise msgspec.ValidationError(f"{error}, in {self.name}") from None
        value: T = self._if_absent if given is None else given
        vars(facets)[self.attribute] = value
        return value


def _read(name: str, shape: type[T], *, varies: bool = False) -> _Facet[T]:
    return _Facet(name, shape, shape(), varies=varies)


def _read_or_none(name: str, shape: type[T], *, varies: bool = False) -> _Facet[T | None]:
    return _Facet(name, shape, None, varies=varies)


class Facets:
    """The facets of a run, a job or a dataset."""

    schema = _read("schema", fields.Schema)
    symlinks = _read("symlinks", fields.Symlinks)
    documentation = _read("documentation", fields.Documentation)
    tags = _read("tags", fields.Tags)
    ownership = _read("ownership", fields.Ownership)
    dataset_type = _read("datasetType", fields.DatasetType)
    column_lineage = _read_or_none("columnLineage", fields.ColumnLineage)
    lineage = _read_or_none("lineage", fields.ExplicitLineage)
    data_quality_assertions = _read("dataQualityAssertions", fields.DataQualityAssertions)
    dbt_node = _read("dbt_node", fields.DbtNode)
    dbt_model = _read("dbt_model", fields.DbtModel)
    dbt_exposures = _read("dbt_exposures", fields.DbtExposures)
    semantic = _read(SEMANTIC_FACET, fields.SemanticReaders)

    own = _read(OWN_FACET, fields.OwnFacet, varies=True)
    project = _read_or_none(PROJECT_FACET, ProjectFacet, varies=True)
    source_code_location = _read("sourceCodeLocation", fields.SourceCodeLocation, varies=True)
    sql = _read("sql", fields.Sql, varies=True)  # it may hold the run's time
    source_code = _read("sourceCode", fields.SourceCode, varies=True)
    error_message = _read("errorMessage", fields.ErrorMessage, varies=True)
    extraction_error = _read_or_none("extractionError", fields.ExtractionError, varies=True)
    output_statistics = _read("outputStatistics", fields.OutputStatistics, varies=True)
    test = _read("test", fields.ExecutedTests, varies=True)
    dbt_run = _read("dbt_run", fields.DbtRun, varies=True)

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        # Each facet is given as JSON's text or as its value.
        self.given = given or {}

    def only_what_is_read(self) -> Json:
        """Return the facets without the fields that nothing reads. Every answer is the same from these."""
        kept = {}
        for name in (name for name in self.given if name in _READ):
            try:
                is_whole = name == PROJECT_FACET  # a later release may read more of it
                kept[name] = self.given[name] if is_whole else getattr(self, _READ[name].attribute)
            except msgspec.ValidationError:  # the answers will name it
                kept[name] = self.given[name]
        return kept


_READ = {each.name: each for each in vars(Facets).values() if isinstance(each, _Facet)}
# These are sent and never read. A full refresh has OVERWRITE, which the next run lacks.
_ONLY_SENT_AND_VARYING = ("parent", "dbt_version", "processing_engine", "externalQuery", "debug", LIFECYCLE_FACET)
VARYING = frozenset({*_ONLY_SENT_AND_VARYING, *(name for name, each in _READ.items() if each.varies)})
