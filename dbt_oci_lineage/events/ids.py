"""What a node, a job, a test and a table are known by. Only this file takes a unique id or a dataset's name apart."""

import re
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from dbt_oci_lineage.util.enums import StrEnum


class ResourceType(StrEnum):
    MODEL = "model"
    SEED = "seed"
    SNAPSHOT = "snapshot"
    SOURCE = "source"
    FUNCTION = "function"
    TEST = "test"
    UNIT_TEST = "unit_test"
    OPERATION = "operation"
    EXPOSURE = "exposure"
    SEMANTIC_MODEL = "semantic_model"
    METRIC = "metric"
    SAVED_QUERY = "saved_query"
    OTHER = "other"


_RESOURCE_TYPES = {kind.value: kind for kind in ResourceType}
_VERSION = re.compile(r"\.v(?:\d+\.\d+|[^.]+)$")
_BUILDABLE = (ResourceType.MODEL, ResourceType.SEED, ResourceType.SNAPSHOT)


class NodeId(Struct, frozen=True):
    """dbt's unique id, in its parts."""

    text: str
    kind: ResourceType
    package: str
    label: str  # all that follows the package, such as `orders.v2`, or `raw.orders` for a source

    @staticmethod
    @lru_cache(maxsize=2**17)
    def of(unique_id: str | None) -> "NodeId":
        """Parse a unique id. None, or text that is no unique id, gives a node of the kind OTHER."""
        parts = (unique_id or "").split(".", 2)
        kind = _RESOURCE_TYPES.get(parts[0], ResourceType.OTHER) if len(parts) > 1 else ResourceType.OTHER
        return NodeId(unique_id or "", kind, parts[1] if len(parts) > 1 else "", parts[-1])

    @property
    def is_buildable(self) -> bool:
        """Return whether this is a model, a seed or a snapshot."""
        return self.kind in _BUILDABLE

    @property
    def is_source(self) -> bool:
        return self.kind is ResourceType.SOURCE

    @property
    def may_have_table(self) -> bool:
        """Return whether it is of a kind that has a table. An ephemeral model is, and has none."""
        return self.is_buildable or self.is_source

    @property
    def is_test(self) -> bool:
        """Return whether it is a data test or a unit test."""
        return self.kind in (ResourceType.TEST, ResourceType.UNIT_TEST)

    @property
    def is_operation(self) -> bool:
        """Return whether it is a hook of the project, or the macro of `run-operation`."""
        return self.kind is ResourceType.OPERATION

    @property
    def name(self) -> str:
        """Return its own name: without a model's version, a data test's hash, or a source's or unit test's parent."""
        if self.kind is ResourceType.MODEL:
            return _VERSION.sub("", self.label)
        if self.kind is ResourceType.TEST:
            return self.label.partition(".")[0]
        return self.label.rpartition(".")[2]

    @property
    def parent_name(self) -> str:
        """Return the name of a source table's source, or of a unit test's model."""
        return self.label.partition(".")[0]

    @property
    def default_alias(self) -> str:
        return self.label.replace(".", "_")

    @property
    def with_package(self) -> str:
        return f"{self.package}.{self.label}"

    @property
    def without_version(self) -> str:
        return f"{self.kind}.{self.package}.{self.name}" if self.kind is ResourceType.MODEL else self.text


class JobRole(StrEnum):
    """What a job does for its node."""

    BUILD = "build"
    TEST = "test"
    FRESHNESS = "freshness"
    HOOK = "hook"
    MATERIALIZATION = "materialization"  # the other tables that a custom materialization writes
    OTHER = "other"


class JobId(NamedTuple):
    """The id of a job. It stays when the job's node moves to another schema, though the job's name changes."""

    owner: str  # the node's unique id. For a job with no node, its namespace and name.
    role: JobRole
    writes: str | None = None  # hooks that write several tables have a run for each


class TestId(NamedTuple):
    """One test of a table. Two of dbt's tests may have the same name, so that counts only where no node is known."""

    node: str | None
    name: str = ""
    column: str | None = None  # another producer may give one name to the tests of several columns


class DatasetId(NamedTuple):
    """A table or a file, as OpenLineage names it."""

    namespace: str
    name: str

    @property
    def parts(self) -> list[str]:
        return self.name.split(".")

    @property
    def database(self) -> str:
        """Return its database, or Oracle's service. It is empty where names have only two parts."""
        return ".".join(self.parts[:-2])

    @property
    def schema(self) -> str:
        return "".join(self.parts[-2:-1])

    @property
    def table(self) -> str:
        return self.parts[-1]

    @property
    def place(self) -> tuple[str, str] | None:
        """Return its schema and its own name. A file has no such place."""
        return (self.schema, self.table) if self.schema and "/" not in self.name else None

    @property
    def lower_place(self) -> tuple[str, str]:
        return self.schema.lower(), self.table.lower()
