"""What dbt declared and what it did, as typed values that are the same from every source."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec import Struct

from dbt_oci_lineage.events.facts import RelationParts
from dbt_oci_lineage.events.ids import NodeId, ResourceType
from dbt_oci_lineage.util.enums import StrEnum

# SQL that may make a temporary table or set the current schema. It may say yes too often.
CHANGES_SESSION = re.compile(r"(?i)\b(temp|temporary|volatile|current_schema)\b|\s#\w")
ViewColumns = tuple[tuple[str, str], ...]  # each column's name in an Oracle editioning view, and in its table
RelationName = tuple[str, str, str]  # its database, schema and name


class Outcome(StrEnum):
    COMPLETE = "COMPLETE"
    FAIL = "FAIL"
    ABORT = "ABORT"


class Relation(Struct, frozen=True):
    database: str | None
    schema: str | None
    identifier: str
    rendered: str | None = None  # as dbt writes it in SQL
    # A source's own, by part. `source()` ignores the project's quoting, though `rendered` does not.
    source_quoting: Mapping[str, bool | None] | None = None


class WarehouseColumn(Struct, frozen=True, gc=False, omit_defaults=True):
    name: str
    type: str | None = None
    lacks_size: bool = False  # its type may have a size, which `catalog.json` does not give


class DocumentedColumn(Struct, frozen=True):
    name: str
    description: str | None = None
    data_type: str | None = None
    quote: bool | None = None
    tags: tuple[str, ...] = ()
    meta: Mapping[str, Any] = {}


class ManifestExposure(Struct, frozen=True):
    unique_id: str
    name: str
    type: str | None = None
    url: str | None = None


class ColumnReader(Struct, frozen=True):
    """A semantic model, a metric, a saved query or an exposure of a metric; or a test, a hook or a function."""

    unique_id: str
    name: str
    type: str
    words: tuple[str, ...]  # of the expressions by which it reads one node, in lower case. Some are its columns.


class Node(Struct, frozen=True, kw_only=True):
    unique_id: str
    name: str
    relation: Relation
    deferred: Relation | None = None  # where `--defer` would read it, and `clone` copies it from
    parents: tuple[str, ...] = ()
    package: str = ""
    file: str = ""
    package_dir: str | None = None
    fqn: tuple[str, ...] = ()
    checksum: str = ""
    code_hash: str | None = None  # of its code, macros, variables, config and parents, if the observer saw them
    place_hash: str | None = None  # of what names its table, as that is written
    variables_hash: str | None = None  # of the values of its variables
    hooks_hash: str | None = None  # one for each hook, with spaces between them
    changed_at: float = 0.0
    language: str = "sql"
    code: str | None = None
    raw_code: str = ""
    place: Mapping[str, str] = {}  # its database, schema and alias where they are set, as written for every target
    preamble: tuple[str, ...] = ()  # its pre-hooks and sql_header as written, if they may change the session
    incremental_words: tuple[str, ...] = ()  # of its `is_incremental()` blocks, in lower case
    own_words: tuple[str, ...] = ()  # of those, the ones that it selects from its own table
    description: str = ""
    columns: tuple[DocumentedColumn, ...] = ()
    config: Mapping[str, Any] = {}
    tags: tuple[str, ...] = ()
    meta: Mapping[str, Any] = {}
    owners: tuple[str, ...] = ()
    required_columns: tuple[str, ...] = ()  # those with a not_null or primary_key constraint
    has_freshness: bool = False  # `dbt freshness` checks it
    test_name: str | None = None  # of a generic test, such as not_null
    tested_node: str | None = None
    tested_column: str | None = None

    @property
    def node_id(self) -> NodeId:
        return NodeId.of(self.unique_id)

    @property
    def kind(self) -> ResourceType:
        return self.node_id.kind

    @property
    def materialized(self) -> str | None:
        return self.config.get("materialized")

    @property
    def is_ephemeral(self) -> bool:
        return self.materialized == "ephemeral"

    @property
    def has_contract(self) -> bool:
        return bool((self.config.get("contract") or {}).get("enforced"))

    @property
    def is_dataset(self) -> bool:
        return self.node_id.may_have_table and not self.is_ephemeral


class Manifest(Struct, frozen=True):
    nodes: Mapping[str, Node] = {}
    exposures: Mapping[str, tuple[ManifestExposure, ...]] = {}  # by the node that they read
    left_out: frozenset[str] = frozenset()  # the project's other nodes: disabled, or not understood
    faults: tuple[str, ...] = ()  # why entries were left out
    semantic_readers: Mapping[str, tuple[ColumnReader, ...]] = {}  # by the node that they read
    turned_off: frozenset[str] = frozenset()  # of those left out, the ones that are disabled under every target
    # Tests, hooks and functions, by the node that they read.
    code_readers: Mapping[str, tuple[ColumnReader, ...]] = {}
    exposure_owners: Mapping[str, tuple[str, ...]] = {}  # by the exposure's unique id
    exposure_tags: Mapping[str, tuple[str, ...]] = {}
    exposure_labels: Mapping[str, str] = {}
    overrides_ref: bool = False  # or `source`, so that a node may read another table than its parent's

    def ancestors(self, node: Node) -> Iterator[Node]:
        return self.datasets(node.parents)

    def datasets(self, unique_ids: Sequence[str]) -> Iterator[Node]:
        """Yield these nodes, with the nearest datasets upstream in place of each ephemeral model."""
        seen: set[str] = set()
        pending = list(reversed(unique_ids))
        while pending:
            parent = self.nodes.get(pending.pop())
            if parent and parent.unique_id not in seen:
                seen.add(parent.unique_id)
                if parent.is_ephemeral:
                    pending += reversed(parent.parents)
                elif parent.is_dataset:
                    yield parent


class NodeResult(Struct, frozen=True, kw_only=True):
    unique_id: str
    status: str
    outcome: Outcome | None  # None: it did not run
    started_at: datetime
    ended_at: datetime
    message: str | None = None
    code: str | None = None
    failures: int | None = None
    rows: int | None = None
    query_id: str | None = None
    age_seconds: float | None = None  # of a source's newest row
    statements: tuple[str, ...] = ()  # of its hooks, those that succeeded and may be lineage
    post_hooks: int = 0  # how many of those statements, at the end, ran after the node itself
    materializing: tuple[str, ...] = ()  # the same of a materialization that is not dbt's or its adapter's
    other_batches: tuple[str, ...] = ()  # of a microbatch model: the SQL that differs from `code` in more than times
    made_table: bool = False  # dbt was seen to create its table anew

    @classmethod
    def of_compile(cls, unique_id: str, code: str | None, at: datetime) -> "NodeResult":
        return cls(
            unique_id=unique_id, status="success", outcome=Outcome.COMPLETE, started_at=at, ended_at=at, code=code
        )

    @property
    def node_id(self) -> NodeId:
        return NodeId.of(self.unique_id)


class Invocation(Struct, frozen=True, kw_only=True):
    id: str
    started_at: datetime
    command: str
    project_name: str
    project_version: str | None = None
    project_dir: Path | None = None
    profile_name: str | None = None
    target: str | None = None
    profile_targets: tuple[str, ...] = ()  # all of them, if the profile was read
    adapter: str = ""
    connection: Mapping[str, Any] = {}  # the target's part of the profile
    dbt_version: str | None = None
    runtime: str = "core"
    full_refresh: bool | None = None
    defers: bool = False
    reads_all_rows: bool = True  # False under `--empty` and `--sample`
    selection: str | None = None  # a hash of `--select` and the like. None: it selects everything.


class WarehouseColumns(Struct, frozen=True):
    """Columns as the warehouse reported them, to the observer or to `dbt docs generate`."""

    relations: Mapping[RelationName, tuple[WarehouseColumn, ...]] = {}
    at: datetime | None = None  # None: just now, after every node
    fault: str | None = None  # why some or all are missing
    resolved: tuple[tuple[RelationName, RelationName | None], ...] = ()  # names of another table, or of none
    views: tuple[tuple[RelationName, ViewColumns], ...] = ()  # tables that were reached through editioning views
    dropped: frozenset[RelationParts] = frozenset()  # of the published relations that it was asked about
    definitions: Mapping[str, str] = {}  # by unique id: the SQL of each materialized view that was not made anew
    fallback: "WarehouseColumns | None" = None  # an older list, for the tables that this one lacks


class Ending(Struct, frozen=True):
    outcome: Outcome
    at: datetime
    error: str | None = None
