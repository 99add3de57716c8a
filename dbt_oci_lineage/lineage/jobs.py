"""OpenLineage's jobs and runs: the name of the invocation's job and of each node's, run ids and parents."""

import hashlib
import logging
import os
import re
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace
from openlineage.client.facet_v2 import parent_run
from openlineage.client.serde import Serde
from openlineage.common.provider.dbt.utils import get_parent_run_metadata

from dbt_oci_lineage.dbt.command import FRESHNESS_OF_ALL
from dbt_oci_lineage.dbt.model import Invocation, Manifest, Node, NodeResult, Outcome, ResourceType
from dbt_oci_lineage.events.facets import Json
from dbt_oci_lineage.events.facts import BUILDS, JobType, PublishedJob
from dbt_oci_lineage.lineage.facets.common import facet
from dbt_oci_lineage.settings.values import TRUTH

log = logging.getLogger(__name__)

# Each kind of node's job, and the end of its name.
_JOBS = {
    ResourceType.MODEL: (JobType.MODEL, ""),
    ResourceType.SEED: (JobType.SEED, ".seed"),
    ResourceType.SNAPSHOT: (JobType.SNAPSHOT, ".snapshot"),
    ResourceType.FUNCTION: (JobType.FUNCTION, ".function"),
    ResourceType.SOURCE: (JobType.FRESHNESS, ".freshness"),
}


class NodeJob(Struct, frozen=True):
    name: str
    kind: JobType
    node: Node  # what it builds or checks; the test itself when that is on no dataset

    @property
    def builds(self) -> bool:
        return self.kind in BUILDS

    @property
    def is_materialization(self) -> bool:
        """Return whether it is for the other tables that a custom materialization writes."""
        return self.kind is JobType.HOOK and self.name.endswith(".materialization")

    @property
    def runs_statements(self) -> bool:
        return self.kind in (JobType.HOOK, JobType.OPERATION)


class JobRun(Struct, frozen=True):
    job: NodeJob
    results: tuple[NodeResult, ...]  # several only for the tests on one dataset

    @property
    def outcome(self) -> Outcome:
        outcomes = {result.outcome for result in self.results}
        return next(outcome for outcome in (Outcome.FAIL, Outcome.ABORT, Outcome.COMPLETE) if outcome in outcomes)


def job_of(unique_id: str, manifest: Manifest, command: str) -> NodeJob | None:
    node = manifest.nodes.get(unique_id)
    if node is None or node.is_ephemeral:
        return None
    if node.kind in (ResourceType.TEST, ResourceType.UNIT_TEST):
        tested = manifest.nodes.get(node.tested_node or "")
        if tested and tested.is_dataset:
            return NodeJob(f"{_stem(tested)}.test", JobType.TEST, tested)
        return NodeJob(unique_id, JobType.TEST, node)
    is_checked = command == FRESHNESS_OF_ALL and node.is_dataset
    kind, suffix = _JOBS.get(ResourceType.SOURCE if is_checked else node.kind, (None, ""))
    return NodeJob(_stem(node) + suffix, kind, node) if kind else None


def is_stale(job: PublishedJob, manifest: Manifest) -> bool:
    """Return whether the job's node has been deleted from this project, or has moved and so has a job of another
    name.
    """
    if job.unique_id in manifest.left_out:
        return False
    node = manifest.nodes.get(job.unique_id)
    if not node or node.is_ephemeral:
        return True
    is_named_by_place = node.kind is not ResourceType.OPERATION and job.key != node.unique_id
    return is_named_by_place and not f"{job.name}.".startswith(f"{_stem(node)}.")


def _stem(node: Node) -> str:
    return ".".join(filter(None, (node.relation.database, node.relation.schema, node.unique_id.partition(".")[2])))


class JobRunCollector:
    """Collects results, and returns each job's run once all of its selected nodes have reported."""

    def __init__(self, manifest: Manifest, selected: Iterable[str], invocation: Invocation) -> None:
        self.not_run: Counter[str] = Counter()  # by dbt's status
        self.skipped: set[str] = set()
        self.failures: dict[str, NodeResult] = {}  # by unique id. A project's hook may fail too, and has no job.
        self.empty_passes = 0  # tests that passed on no rows, or on a sample
        self._manifest, self._invocation = manifest, invocation
        jobs = (job_of(unique_id, manifest, invocation.command) for unique_id in selected)
        self._awaited = Counter(job.name for job in jobs if job)
        self._jobs: dict[str, NodeJob] = {}
        self._results: dict[str, list[NodeResult]] = defaultdict(list)

    def add(self, result: NodeResult) -> list[JobRun]:
        of_materialization = replace(result, statements=result.materializing, post_hooks=0)
        runs = (
            self._add_result(result),
            self._add_statements(result, "hook"),
            self._add_statements(of_materialization, "materialization"),
        )
        return list(filter(None, runs))

    def _add_statements(self, result: NodeResult, suffix: str) -> JobRun | None:
        """Add the job of a node's statements, which succeeded whatever became of the node."""
        if not (result.statements and (node := self._manifest.nodes.get(result.unique_id))):
            return None
        job = NodeJob(f"{_stem(node)}.{suffix}", JobType.HOOK, node)
        if node.kind is ResourceType.OPERATION:
            job = NodeJob(f"{self._invocation.project_name}.operation.{node.name}", JobType.OPERATION, node)
        succeeded = replace(result, status="success", outcome=Outcome.COMPLETE, query_id=None)
        self._jobs[job.name], self._results[job.name] = job, [succeeded]
        return self._run(job)

    def _add_result(self, result: NodeResult) -> JobRun | None:
        if result.outcome is Outcome.FAIL:
            self.failures[result.unique_id] = result
        if (job := job_of(result.unique_id, self._manifest, self._invocation.command)) is None:
            return None
        if result.outcome is None:
            self.not_run[result.status] += 1
            if result.status == "skipped":
                self.skipped.add(result.unique_id)
        elif result.status == "pass" and result.unique_id.startswith("test.") and not self._invocation.reads_all_rows:
            self.empty_passes += 1
        else:
            self._jobs[job.name] = job
            self._results[job.name].append(result)
        self._awaited[job.name] -= 1
        return self._run(job) if self._awaited[job.name] == 0 and job.name in self._jobs else None

    def runs(self) -> list[JobRun]:
        """Return every job that ran at all."""
        return list(map(self._run, self._jobs.values()))

    def _run(self, job: NodeJob) -> JobRun:
        return JobRun(job, tuple(sorted(self._results[job.name], key=lambda result: result.unique_id)))


class Identity(Struct, frozen=True):
    invocation: Invocation
    namespace: str  # of the nodes' jobs
    job_name: str
    parent: Json | None  # the facet that names the scheduler's run

    @property
    def own_namespace(self) -> str:
        """As in dbt-ol, the invocation's job is in its parent's namespace."""
        return str(self.parent["job"]["namespace"]) if self.parent else self.namespace

    def run_id(self, job_name: str | None = None) -> str:
        """A UUIDv7 with a hash for its random bits, so that sending a run twice gives the same ids."""
        milliseconds = int(self.invocation.started_at.timestamp() * 1000)
        digest = hashlib.sha256(f"{self.invocation.id} {job_name or ''}".encode()).digest()
        bits = milliseconds << 80 | int.from_bytes(digest[:10], "big")
        return str(uuid.UUID(int=bits & ~(0xF << 76 | 0x3 << 62) | 0x7 << 76 | 0x2 << 62))

    def as_parent(self) -> Json:
        itself = {"run": {"runId": self.run_id()}, "job": {"namespace": self.own_namespace, "name": self.job_name}}
        above = self.parent or itself
        root = above.get("root") or {"run": above["run"], "job": above["job"]}
        return facet(parent_run.ParentRunFacet, **itself, root=root)


def identify(
    invocation: Invocation, job_name: str | None, selection: Sequence[str], parent: Identity | None, verb: str = "run"
) -> Identity:
    name = f"dbt-{verb}-{invocation.project_name}"
    if TRUTH.get(os.getenv("OPENLINEAGE_DBT_USE_EXTENDED_JOB_NAME", "").lower()):
        parts = filter(None, (invocation.profile_name, *selection))
        name = "-".join([name, *(re.sub(r"[^a-zA-Z0-9_-]", "_", part) for part in parts)])
    name = job_name or os.getenv("OPENLINEAGE_DBT_JOB_NAME") or name
    namespace = os.getenv("OPENLINEAGE_NAMESPACE") or "dbt"
    return Identity(invocation, namespace, name, parent.as_parent() if parent else _parent())


def _parent() -> Json | None:
    try:
        metadata = get_parent_run_metadata()
        if metadata or not (os.getenv("OPENLINEAGE_PARENT_ID") or os.getenv("OPENLINEAGE_CONTEXT")):
            return Serde.to_dict(metadata.to_openlineage()) if metadata else None
    except (ValueError, TypeError, AttributeError) as error:
        log.debug("The parent run is not understood: %s", error)
    log.warning("The events have no parent run. Write OPENLINEAGE_PARENT_ID as NAMESPACE/JOB/RUN_ID, ending in a UUID.")
    return None
