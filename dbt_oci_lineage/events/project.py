"""The facet `dbt_oci_project`: the whole project in brief, built or not. It is for our own records alone."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct

from dbt_oci_lineage.events.ids import DatasetId, NodeId


class _FacetPart(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class NodeTag(_FacetPart, frozen=True):
    key: str
    value: str


class Keeping(_FacetPart, frozen=True):
    """The config that decides what dbt does with a table that it keeps from one build to the next."""

    full_refresh: bool | None = None
    on_schema_change: str | None = None
    on_configuration_change: str | None = None
    strategy: str | None = None
    hard_deletes: str | None = None
    checks_all_columns: bool = False
    predicate_words: frozenset[str] = frozenset()
    merge_exclude_columns: frozenset[str] = frozenset()
    required_columns: frozenset[str] = frozenset()  # by its contract


class ProjectNode(_FacetPart, frozen=True):
    unique_id: str
    parents: tuple[str, ...] = ()
    materialized: str | None = None
    checksum: str | None = None
    code_hash: str | None = None
    hook_hashes: frozenset[str] = frozenset()
    selector: str | None = None  # for dbt's --select, where its name would select other nodes too
    tags: tuple[NodeTag, ...] = ()
    tables: tuple[DatasetId, ...] = ()  # its own, then any deferred copy or file
    incremental_words: frozenset[str] = frozenset()
    own_words: frozenset[str] = frozenset()  # of those, the ones that it selects from its own table
    file: str = ""
    relation: tuple[str, str] | None = None  # a source's schema and table
    owners: tuple[str, ...] = ()
    place: Mapping[str, str] = {}  # its database, schema and alias, where they are configured
    key_columns: Mapping[str, tuple[str, ...]] = {}  # by setting, such as unique_key
    keeping: Keeping = Keeping()
    has_contract: bool = False
    column_tags: Mapping[str, tuple[str, ...]] = {}  # each as `KEY` or `KEY: VALUE`
    struct_fields: tuple[str, ...] = ()  # that its YAML documents, such as `address.zip`

    @property
    def node_id(self) -> NodeId:
        return NodeId.of(self.unique_id)


class Reader(_FacetPart, frozen=True):
    """An exposure, a metric, a test or anything else that reads a node and makes no table."""

    unique_id: str
    name: str
    type: str | None = None
    url: str | None = None
    node: str = ""
    columns: tuple[str, ...] | None = None
    words: tuple[str, ...] | None = None


class Skipped(_FacetPart, frozen=True):
    """A node that an invocation knows to be not built, and that has no event to say so."""

    unique_id: str
    tested_node: str | None = None
    cause: str | None = None
    error: str | None = None  # of an ephemeral model
    is_missing: bool = False  # the warehouse does not have its table
    dropped_with: str | None = None  # of a view that was skipped and is missing too: the node whose rebuild dropped it


class LeftoverOrigin(_FacetPart, frozen=True):
    table: DatasetId
    column: str
    kind: str = ""  # OpenLineage's subtype
    is_masked: bool = False


class LeftoverColumn(_FacetPart, frozen=True):
    name: str
    type: str | None = None
    tags: tuple[str, ...] = ()  # its own, and those of the columns whose values it holds
    origins: tuple[LeftoverOrigin, ...] = ()


class Leftover(_FacetPart, frozen=True):
    """A table that no node builds any more, and that the warehouse has not said is gone."""

    unique_id: str  # its former node's
    table: DatasetId
    relation: tuple[str | None, str | None, str] | None = None
    tags: tuple[NodeTag, ...] = ()
    columns: tuple[LeftoverColumn, ...] = ()
    parents: tuple[DatasetId, ...] = ()
    has_column_lineage: bool = False


class ColumnChange(_FacetPart, frozen=True):
    column: str
    change: str  # added, dropped or retyped
    before: str | None = None  # its type
    after: str | None = None

    @property
    def text(self) -> str:
        types = " -> ".join(filter(None, (self.before, self.after)))
        return f"{self.column} {self.change}" + (f" ({types})" if types else "")


class SourceChange(_FacetPart, frozen=True):
    unique_id: str
    namespace: str
    name: str
    what: ColumnChange
    time: datetime  # when the run that noticed it started


class ProjectFacet(Struct, frozen=True, rename="camel"):
    version: int = 1
    nodes: tuple[ProjectNode, ...] = ()
    readers: tuple[Reader, ...] = ()
    code_readers: tuple[Reader, ...] | None = None
    left_out: frozenset[str] = frozenset()
    skipped: tuple[Skipped, ...] = ()
    checks: frozenset[str] | None = None
    code_hashes: Mapping[str, str] | None = None  # of its data tests and its own hooks, if the observer hashed them
    test_sql: Mapping[str, str] = {}  # of each singular test on several nodes, with their unique ids for names
    exposure_owners: Mapping[str, tuple[str, ...]] = {}
    exposure_tags: Mapping[str, tuple[str, ...]] = {}
    exposure_labels: Mapping[str, str] = {}
    leftovers: tuple[Leftover, ...] = ()
    has_failed_nodes: bool = False  # which then explain why the invocation failed
    failed_hooks: Mapping[str, str] = {}
    source_changes: tuple[SourceChange, ...] = ()  # that this run and earlier ones noticed, oldest first


def tag_text(key: str, value: str | None) -> str:
    return f"{key}: {value}" if value and value != "true" else key
