"""What our own code needs to know of a job. It travels beside the event, so omitting a facet changes no decision."""

from datetime import datetime
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct, ValidationError, convert
from msgspec.structs import replace

from dbt_oci_lineage.events.facets import OWN_FACET, PROJECT_FACET, JsonFacets, listed, section
from dbt_oci_lineage.events.ids import DatasetId, JobId, JobRole, NodeId
from dbt_oci_lineage.events.project import ProjectFacet, ProjectNode
from dbt_oci_lineage.util.enums import StrEnum
from dbt_oci_lineage.util.errors import UserError

_Time: Any = Annotated[datetime, Meta(tz=True)]
RelationParts = tuple[str | None, str | None, str]  # a node's database, schema and alias


class JobType(StrEnum):
    MODEL = "MODEL"
    SEED = "SEED"
    SNAPSHOT = "SNAPSHOT"
    FUNCTION = "FUNCTION"
    TEST = "TEST"
    FRESHNESS = "FRESHNESS"
    HOOK = "HOOK"
    OPERATION = "OPERATION"
    INVOCATION = "JOB"


BUILDS = (JobType.MODEL, JobType.SEED, JobType.SNAPSHOT)
CHECKS = (JobType.TEST, JobType.FRESHNESS)
RUN_FACETS_WITH_FACTS = (OWN_FACET, PROJECT_FACET, "dbt_run", "parent", "tags", "test")
JOB_FACETS_WITH_FACTS, DATASET_FACETS_WITH_FACTS = ("jobType", "dbt_node"), (OWN_FACET, "tags")
_ROLES: dict[JobType | None, JobRole] = {
    JobType.TEST: JobRole.TEST,
    JobType.FRESHNESS: JobRole.FRESHNESS,
    JobType.HOOK: JobRole.HOOK,
    JobType.OPERATION: JobRole.HOOK,
}
_JOB_TYPES = {kind.value: kind for kind in JobType}


class Tag(NamedTuple):
    key: str
    value: str  # "true" for a plain dbt tag


class Place(NamedTuple):
    database: str  # or Oracle's service
    hash: str  # of the config, macros and profile that name the node's table, as they are written


class TableFacts(Struct, frozen=True, omit_defaults=True):
    namespace: str
    name: str
    node: str | None = None  # dbt's unique id
    tags: tuple[Tag, ...] = ()

    @property
    def dataset_id(self) -> DatasetId:
        return DatasetId(self.namespace, self.name)


class NodeFacts(Struct, frozen=True, omit_defaults=True):
    node: str
    parents: tuple[str, ...] = ()
    tags: tuple[Tag, ...] = ()
    tables: tuple[DatasetId, ...] = ()

    @classmethod
    def of(cls, node: ProjectNode) -> "NodeFacts":
        return cls(node.unique_id, node.parents, tuple(Tag(tag.key, tag.value) for tag in node.tags), node.tables)


class JobFacts(Struct, frozen=True, omit_defaults=True, rename="camel"):
    kind: JobType | None = None
    project: str | None = None
    target: str | None = None
    node: str | None = None  # dbt's unique id of what it builds or checks
    relation: RelationParts | None = None
    tags: tuple[Tag, ...] = ()
    writes: str | None = None  # hooks that write several tables have a run for each, and all but the first name it
    did_run: bool = True  # False for what `sync` says, which only describes the job
    command: str | None = None  # dbt's, if it is known
    reads_all_rows: bool = True  # False under `--empty` and `--sample`
    selection: str | None = None  # a hash of an invocation's `--select` and the like, if it had any
    place: Place | None = None
    retires: bool = False
    parent_run: str | None = None
    reported: tuple[str, ...] = ()  # the tests that it ran, or the nodes that an invocation skipped
    inputs: tuple[TableFacts, ...] = ()
    outputs: tuple[TableFacts, ...] = ()
    project_nodes: tuple[NodeFacts, ...] = ()  # of an invocation's closing event
    recovered_at: datetime | None = None  # of a stored success: see `latest.Recoveries`
    # These two are in no other facet.
    warehouse: str | None = None  # the target's namespace and database
    declared_tests: tuple[str, ...] = ()  # all of the table's, whichever ran

    @property
    def node_id(self) -> NodeId:
        return NodeId.of(self.node)

    def job_id(self, namespace: str, name: str) -> JobId:
        """Return the id of the job that has these facts, and this namespace and name."""
        if not self.node:
            return JobId(f"{namespace} {name}", JobRole.OTHER, self.writes)
        role = _ROLES.get(self.kind, JobRole.BUILD)
        if role is JobRole.HOOK and name.endswith(f".{JobRole.MATERIALIZATION}"):  # its type is HOOK too
            role = JobRole.MATERIALIZATION
        return JobId(self.node, role, self.writes)

    @property
    def builds(self) -> bool:
        return self.kind in BUILDS

    @property
    def is_check(self) -> bool:
        return self.kind in CHECKS

    @property
    def is_invocation(self) -> bool:
        return self.kind is JobType.INVOCATION

    @property
    def table(self) -> tuple[str | None, RelationParts | None] | None:
        """Return which of its node's tables it is about, if the node may have one for each tenant."""
        return (self.place.database, self.relation) if self.place else None

    def is_other_tenant(self, newer: "JobFacts") -> bool:
        """Return whether the node builds both tables, by a variable or in two databases. If not, it has moved."""
        if not (self.place and newer.place) or self.table == newer.table:
            return False
        return self.place.database != newer.place.database or self.place.hash == newer.place.hash


class PublishedJob(Struct, frozen=True, omit_defaults=True):
    """What the ledger stores of a dbt node's job, so that the job can be retired."""

    project: str
    target: str | None
    unique_id: str
    relation: RelationParts | None = None  # if it builds one
    table: DatasetId | None = None  # that relation's
    job_name: str | None = None  # if it is not the ledger's key
    tables: tuple[DatasetId, ...] = ()  # all that it reads and writes
    warehouse: str | None = None  # its namespace, a slash, and its database if that is known
    # The ledger stores these two as its key.
    key: str = ""
    namespace: str = ""

    @property
    def name(self) -> str:
        return self.job_name or self.key

    @property
    def writes(self) -> str | None:
        return self.key.removeprefix(self.name).removeprefix(" (").removesuffix(")") or None


def job_key(name: str, writes: str | None) -> str:
    # No run of a hook replaces its run for another table, so each has a key of its own.
    return f"{name} ({writes})" if writes else name


def read_facts(
    run: JsonFacets, job: JsonFacets, inputs: tuple[TableFacts, ...] = (), outputs: tuple[TableFacts, ...] = ()
) -> JobFacts:
    """Read an event's facts from its facets, or raise UserError."""
    own, node = section(run, OWN_FACET), section(job, "dbt_node")
    tests = [*listed(section(run, "test"), "tests"), *listed(own, "brokenTests")]
    skipped = listed(section(run, PROJECT_FACET), "skipped")
    reported = [test.get("name") for test in tests] + [each.get("uniqueId") for each in skipped]
    alias, place = _text(node.get("alias")), section(own, "place")
    read = JobFacts(
        kind=_JOB_TYPES.get(str(section(job, "jobType").get("jobType"))),
        project=_text(section(run, "dbt_run").get("project_name")),
        target=_text(own.get("target")),
        node=_text(node.get("unique_id")),
        relation=(_text(node.get("database")), _text(node.get("schema")), alias) if alias else None,
        tags=tags_in(run),
        writes=_text(own.get("writes")),
        did_run=own.get("didRun") is not False,
        command=_text(own.get("command")),
        reads_all_rows=own.get("readsAllRows") is not False,
        selection=_text(own.get("selection")),
        place=Place(str(place.get("database")), str(place.get("hash"))) if place else None,
        retires=own.get("retires") is True,
        parent_run=_text(section(run, "parent", "run").get("runId")),
        reported=tuple(name for name in reported if isinstance(name, str)),
        inputs=inputs,
        outputs=outputs,
    )
    try:
        facts = replace(read, project_nodes=nodes_in(run)) if PROJECT_FACET in run else read
        return replace(facts, recovered_at=convert(own["recoveredAt"], _Time)) if "recoveredAt" in own else facts
    except ValidationError as error:
        raise UserError(f"an event whose dbt_oci facets are not valid: {error}") from None


def table_facts(namespace: str, name: str, facets: JsonFacets) -> TableFacts:
    if not facets:
        return TableFacts(namespace, name)
    return TableFacts(namespace, name, _text(section(facets, OWN_FACET).get("uniqueId")), tags_in(facets))


def nodes_in(run: JsonFacets) -> tuple[NodeFacts, ...]:
    """Read the project's nodes from its facet, or raise ValidationError."""
    if PROJECT_FACET not in run:
        return ()
    return tuple(map(NodeFacts.of, convert(run[PROJECT_FACET], ProjectFacet, strict=False).nodes))


def tags_in(facets: JsonFacets) -> tuple[Tag, ...]:
    """Return the tags of a run or a whole table, and not those of its columns."""
    if "tags" not in facets:
        return ()
    tags = listed(section(facets, "tags"), "tags")
    return tuple(Tag(str(tag.get("key")), str(tag.get("value"))) for tag in tags if not tag.get("field"))


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None
