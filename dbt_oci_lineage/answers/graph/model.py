"""Tables and columns, and what each is made from."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.answers.graph.edges import Edge, TableLineage
from dbt_oci_lineage.answers.graph.listing import ProjectListing
from dbt_oci_lineage.events.facet_fields import Exposure
from dbt_oci_lineage.events.facets import Json
from dbt_oci_lineage.events.ids import DatasetId, NodeId
from dbt_oci_lineage.util.enums import StrEnum
from dbt_oci_lineage.util.reach import closure
from dbt_oci_lineage.warehouses.adapters import warehouse_for


class Status(StrEnum):
    BUILT = "built"
    FAILED = "failed"
    STOPPED = "stopped"
    SKIPPED = "skipped"
    MISSING = "missing"
    RUNNING = "running"


VIEWS = ("view", "materialized_view")
NOT_BUILT = (Status.FAILED, Status.STOPPED, Status.SKIPPED, Status.MISSING)


class Verdict(StrEnum):
    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"
    ERROR = "error"  # its query failed
    SKIPPED = "skipped"
    NOT_RUN = "not_run"  # the project has the test, and no run has given it a verdict


ColumnId = tuple[str, str]  # a table's id, and a column's name


class TableState(StrEnum):
    """The state of a table or an exposure that is not healthy."""

    FAILED = "failed"
    STOPPED = "stopped"
    SKIPPED = "skipped"
    MISSING = "missing"  # the warehouse no longer has it
    FAILING = "failing"  # one of its tests fails
    LATE = "late"  # a source that failed its freshness check
    STALE = "stale"


class Problem(Struct, frozen=True):
    state: TableState
    cause: str  # the unique id at the root: a node's or a test's. For another producer's table, its name.
    root: str  # the id of the table where the cause is
    message: str
    also: "tuple[Problem, ...]" = ()  # what else is wrong with it, each from another root


class RunError(Struct, frozen=True):
    """A failure that belongs to no table."""

    project: str | None
    target: str | None
    node: str | None
    message: str
    at: datetime
    command: str | None = None  # dbt's


class Column(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    type: str | None = None
    description: str | None = None
    tags: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()  # of a struct, as far as YAML documents them
    lacks_size: bool = False  # its type is from `catalog.json`, which may leave that out


class Ending(StrEnum):
    """Why a column has no origin. Only the analysis of its SQL can say that it is a constant."""

    SOURCE = "source"
    CONSTANT = "constant"
    ROWS = "rows"  # as with `count(*)`
    NO_COLUMN = "no column"  # as with a clock or a sequence
    NOT_KNOWN = "not known"


class Expression(Struct, frozen=True, array_like=True):
    name: str | None  # that it defines
    text: str
    file: str | None


class Making(Struct, frozen=True, omit_defaults=True):
    expressions: tuple[Expression, ...] = ()  # from the last step to the first. A copy has none.
    ending: Ending | None = None  # None: it has origins
    why: str = ""


class Check(Struct, frozen=True, omit_defaults=True):
    name: str
    status: Verdict
    column: str | None = None
    test: str | None = None  # its own name, where `name` is that of its kind
    reason: str | None = None
    is_shared: bool = False  # by all the tables that it reads
    node: str | None = None  # dbt's unique id of the test, or of the source whose freshness it checks
    project: str | None = None
    at: datetime | None = None  # when it gave this verdict
    is_outdated: bool = False  # it passed, and its table has been built again since

    @property
    def has_failed(self) -> bool:
        return self.status in (Verdict.FAIL, Verdict.ERROR)

    @property
    def has_verdict(self) -> bool:
        return self.status not in (Verdict.SKIPPED, Verdict.NOT_RUN)

    @property
    def is_freshness(self) -> bool:
        return NodeId.of(self.node).may_have_table


class Definition(Struct, frozen=True):
    """A dbt node as it was when it was last built or described."""

    project: str | None
    target: str | None
    adapter: str | None
    checksum: str | None
    sql: str | None
    python: str | None
    incremental: Json  # its configuration
    invocation_id: str | None = None
    started_at: datetime | None = None  # of that invocation
    code_hash: str | None = None  # of its code, macros, variables, config and parents
    variables_hash: str | None = None


def is_owner_tag(tag: str) -> bool:
    # `meta.owner` reaches the events as a tag too.
    return tag.startswith(("owner: ", "owners: "))


def has_tag(tags: Iterable[str], wanted: str) -> bool:
    # `wanted` is KEY or KEY=VALUE, in any case. A table or a column holds each as `KEY` or `KEY: VALUE`.
    key, _, value = wanted.lower().partition("=")
    for tag in map(str.lower, tags):
        own_key, _, own_value = tag.partition(": ")
        if tag == wanted.lower() or (own_key == key and value in ("", own_value or "true")):
            return True
    return False


class Table(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    label: str  # as dbt users know it
    kind: str
    namespace: str
    node: str | None = None  # dbt's unique id
    project: str | None = None  # the dbt project that builds or declares it
    file: str | None = None  # its node's
    url: str | None = None  # of that file in git
    owners: tuple[str, ...] = ()
    ephemeral_models: tuple[str, ...] = ()  # the unique ids of those inside its SQL
    description: str | None = None
    status: Status | None = None  # of the latest run of its job
    skipped_for: str | None = None  # the node or test whose failure made dbt skip it, or the node it was dropped with
    error: str | None = None
    ran_at: datetime | None = None  # when `status` came about
    built_at: datetime | None = None
    recovered_at: datetime | None = None  # when it was first built, or fresh, after it last was not
    rows: int | None = None
    sql: str | None = None  # of the run that `status` is from
    definition: Definition | None = None
    tags: tuple[str, ...] = ()
    has_other_parents: bool = False  # which `around` left out
    has_other_children: bool = False
    is_leftover: bool = False  # no node builds it any more, and the warehouse has not said that it is gone
    has_schema: bool = False
    has_column_lineage: bool = False
    columns: tuple[Column, ...] = ()
    view_columns: tuple[
        tuple[str, str], ...
    ] = ()  # if SQL reaches it by an editioning view: its names, and the table's
    parents: tuple[str, ...] = ()
    # Most questions need the lineage of few tables, so it is decoded when it is first used.
    read_lineage: Callable[[], TableLineage] = TableLineage
    may_have_older_rows: bool = False  # so that its lineage need not be read to rule that out
    checks: tuple[Check, ...] = ()
    exposures: tuple[Exposure, ...] = ()

    @property
    def node_id(self) -> NodeId:
        return NodeId.of(self.node)

    @property
    def dataset_id(self) -> DatasetId:
        return DatasetId(self.namespace, self.name)

    @property
    def lineage(self) -> TableLineage:
        return self.read_lineage()

    def origins(self, column: str | None) -> tuple[Edge, ...]:
        return self.read_lineage().by_column.get(column or "", ())

    def origins_in_any_case(self, lower: str) -> list[ColumnId]:
        """Return the origins of a column. Its name and theirs are in lower case."""

        by_column = self.lineage.by_column
        return [(e.table, e.column.lower()) for name in by_column if name.lower() == lower for e in by_column[name]]

    def with_lineage(self, lineage: TableLineage) -> "Table":
        return replace(self, read_lineage=lambda: lineage, may_have_older_rows=bool(lineage.older))

    def is_called(self, name: str) -> bool:
        """Match a dbt name, with or without its version, or the end of the dataset's name."""
        ending = f".{name}".lower()
        if ending not in f".{self.name}.{self.node}.{self.label}".lower():  # which rules out most tables at once
            return False
        names = (self.name, self.node, self.node_id.without_version, self.label)
        return any(f".{each}".lower().endswith(ending) for each in names if each)


def built_last(tables: Iterable[Table]) -> list[Table]:
    # Under `--defer`, or with tenants, a node has several tables. In a dict by node, the latest built then wins.
    return sorted(
        tables, key=lambda table: (table.status is not None, table.built_at.timestamp() if table.built_at else 0)
    )


@dataclass(frozen=True)
class Graph:
    tables: Mapping[str, Table]
    projects: tuple[ProjectListing, ...] = ()  # the latest last
    error: str | None = None  # why dbt's latest invocation failed, if it ran no node
    errors: tuple[RunError, ...] = ()  # of each project's latest run of each command
    problems: Mapping[str, Problem] = field(default_factory=dict)  # by a table's id, or an exposure's key
    ephemeral: Mapping[str, Table] = field(default_factory=dict)  # models with no table, by unique id
    leftovers: Mapping[str, Table] = field(default_factory=dict)  # they are no readers, so not among `tables`

    @cached_property
    def children(self) -> Mapping[str, list[str]]:
        children = defaultdict(list)
        for table in sorted(self.tables.values(), key=lambda table: table.label):
            for parent in table.parents:
                children[parent].append(table.id)
        return children

    @cached_property
    def readers(self) -> Mapping[str, tuple[Exposure, list[str]]]:
        """Return each exposure and metric by its key, with the ids of the tables that it reads."""
        readers: dict[str, tuple[Exposure, list[str]]] = {}
        for table in self.tables.values():
            for reader in {reader.key: reader for reader in table.exposures}.values():
                readers.setdefault(reader.key, (reader, []))[1].append(table.id)
        return readers

    def project(self, name: str | None) -> ProjectListing | None:
        return next((each for each in self.projects if each.name == name), None)

    def has_table_called(self, name: str) -> bool:
        return any(table.is_called(name) for table in self.tables.values())

    def owners_of(self, reader: Exposure) -> tuple[str, ...]:
        return next((p.exposure_owners[reader.key] for p in self.projects if reader.key in p.exposure_owners), ())

    def tags_of(self, reader: Exposure) -> tuple[str, ...]:
        return next((p.exposure_tags[reader.key] for p in self.projects if reader.key in p.exposure_tags), ())

    def only(self, kept: set[str]) -> "Graph":
        def cut(table: Table) -> Table:
            return replace(
                table,
                has_other_parents=not kept.issuperset(table.parents),
                has_other_children=not kept.issuperset(self.children[table.id]),
            )

        return self.with_tables({id: cut(table) for id, table in self.tables.items() if id in kept})

    def with_older_rows(self) -> "Graph":
        """Add what earlier builds left, for asking where values are and not what SQL would break."""
        tables = {**self.tables, **self.leftovers}
        for id, table in self.tables.items():
            by_column = table.lineage.older if table.may_have_older_rows else {}
            if older := [edge.table for edges in by_column.values() for edge in edges if edge.table in tables]:
                whole = table.with_lineage(replace(table.lineage.with_more(by_column), older={}))
                tables[id] = replace(whole, parents=tuple(dict.fromkeys((*table.parents, *older))))
        return self.with_tables(tables)

    def with_ephemeral(self, unique_ids: Iterable[str]) -> "Graph":
        """Put these ephemeral models among the tables, each as one more parent of the models that contain it."""
        if not (chosen := {id: self.ephemeral[id] for id in unique_ids if id in self.ephemeral}):
            return self
        tables = {
            id: replace(table, parents=(*table.parents, *inside))
            if (inside := [each for each in table.ephemeral_models if each in chosen and each not in table.parents])
            else table
            for id, table in {**self.tables, **chosen}.items()
        }
        return self.with_tables(tables)

    def as_shown(self) -> "Graph":
        """Return what each format of `graph` show, which has an ephemeral model only if it is unwell."""
        return self.with_older_rows().with_unwell_ephemeral()

    def with_unwell_ephemeral(self) -> "Graph":
        warned = [id for id, each in self.ephemeral.items() if any(c.status is Verdict.WARN for c in each.checks)]
        return self.with_ephemeral([*self.problems, *warned])

    def with_tables(self, tables: Mapping[str, Table]) -> "Graph":
        return dataclasses.replace(self, tables=tables)

    def downstream(self, ids: Iterable[str]) -> set[str]:
        return closure(ids, self.children.__getitem__)

    def upstream(self, ids: Iterable[str]) -> set[str]:
        return closure(ids, lambda id: self.tables[id].parents)

    def views_dropped_with(self, ids: Iterable[str]) -> set[str]:
        # On some warehouses, dbt drops the views on a table, and the views on those, when it replaces the table.

        def views_on(id: str) -> list[str]:
            views = (self.tables[child] for child in self.children[id] if self.tables[child].kind in VIEWS)
            return [v.id for v in views if v.definition and warehouse_for(v.definition.adapter or "").drops_views]

        return closure([view for id in ids for view in views_on(id)], views_on)

    def parents_first(self) -> list[str]:
        try:
            return list(TopologicalSorter({id: table.parents for id, table in self.tables.items()}).static_order())
        except CycleError:  # hooks and other producers may write in a circle, and dbt's own models cannot
            models = {id: table.parents if table.node_id.is_buildable else () for id, table in self.tables.items()}
            return sorted(self.tables, key=lambda id: len(closure([id], models.__getitem__)))
