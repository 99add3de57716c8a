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
from dbt_oci_lineage.dbt.model import Invocation, Manifest, Node, NodeResult, Outcome
from dbt_oci_lineage.events.facets import Json
from dbt_oci_lineage.events.facts import BUILDS, JobType, PublishedJob
from dbt_oci_lineage.events.ids import JobId, JobRole, ResourceType
from dbt_oci_lineage.lineage.facets.common import facet
from dbt_oci_lineage.settings.values import TRUTH

log = logging.getLogger(__name__)

# The job that builds each kind of node, and the end of its name. A job of any other role ends in that role.
_BUILD_JOBS = {
    ResourceType.MODEL: (JobType.MODEL, ""),
    ResourceType.SEED: (JobType.SEED, ".seed"),
    ResourceType.SNAPSHOT: (JobType.SNAPSHOT, ".snapshot"),
    ResourceType.FUNCTION: (JobType.FUNCTION, ".function"),
}
_OTHER_JOBS = {
    JobRole.TEST: JobType.TEST,
    JobRole.FRESHNESS: JobType.FRESHNESS,
    JobRole.HOOK: JobType.HOOK,
    JobRole.MATERIALIZATION: JobType.HOOK,
}


class NodeJob(Struct, frozen=True):
    name: str
    kind: JobType
    node: Node  # what it builds or checks; the test itself when that is on no dataset
    role: JobRole

    @property
    def id(self) -> JobId:
        return JobId(self.node.unique_id, self.role)

    @property
    def builds(self) -> bool:
        return self.kind in BUILDS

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
    if node.node_id.is_test:
        tested = manifest.nodes.get(node.tested_node or "")
        if tested and tested.is_dataset:
            return _job(tested, JobRole.TEST)
        return NodeJob(unique_id, JobType.TEST, node, JobRole.TEST)
    if node.kind is ResourceType.SOURCE or (command == FRESHNESS_OF_ALL and node.is_dataset):
        return _job(node, JobRole.FRESHNESS)
    return _job(node, JobRole.BUILD) if node.kind in _BUILD_JOBS else None


def is_stale(job: PublishedJob, manifest: Manifest) -> bool:
    """Return whether the job's node has been deleted from this project, or has moved and so has jobs of other names."""
    if job.unique_id in manifest.left_out:
        return False
    node = manifest.nodes.get(job.unique_id)
    if not node or node.is_ephemeral:
        return True
    if node.node_id.is_operation or job.name == node.unique_id:  # its name does not depend on its place
        return False
    roles = [*_OTHER_JOBS, *([JobRole.BUILD] if node.kind in _BUILD_JOBS else [])]
    return job.name not in (_job(node, role).name for role in roles)


def _job(node: Node, role: JobRole) -> NodeJob:
    kind, suffix = _BUILD_JOBS[node.kind] if role is JobRole.BUILD else (_OTHER_JOBS[role], f".{role}")
    stem = ".".join(filter(None, (node.relation.database, node.relation.schema, node.node_id.with_package)))
    return NodeJob(stem + suffix, kind, node, role)


class JobRunCollector:
    """Collects results, and returns each job's run once all of its selected nodes have reported."""

    def __init__(self, manifest: Manifest, selected: Iterable[str], invocation: Invocation) -> None:
        self.not_run: Counter[str] = Counter()  # by dbt's status
        self.skipped: set[str] = set()
        self.failures: dict[str, NodeResult] = {}  # by unique id. A project's hook may fail too, and has no job.
        self.empty_passes = 0  # tests that passed on no rows, or on a sample
        self._manifest, self._invocation = manifest, invocation
        jobs = (job_of(unique_id, manifest, invocation.command) for unique_id in selected)
        self._awaited = Counter(job.id for job in jobs if job)
        self._jobs: dict[JobId, NodeJob] = {}
        self._results: dict[JobId, list[NodeResult]] = defaultdict(list)

    def add(self, result: NodeResult) -> list[JobRun]:
        of_materialization = replace(result, statements=result.materializing, post_hooks=0)
        runs = (
            self._add_result(result),
            self._add_statements(result, JobRole.HOOK),
            self._add_statements(of_materialization, JobRole.MATERIALIZATION),
        )
        return list(filter(None, runs))

    def _add_statements(self, result: NodeResult, role: JobRole) -> JobRun | None:
        """Add the job of a node's statements, which succeeded whatever became of the node."""
        if not (result.statements and (node := self._manifest.nodes.get(result.unique_id))):
            return None
        job = _job(node, role)
        if node.kind is ResourceType.OPERATION:
            job = NodeJob(f"{self._invocation.project_name}.operation.{node.name}", JobType.OPERATION, node, role)
        succeeded = replace(result, status="success", outcome=Outcome.COMPLETE, query_id=None)
        self._jobs[job.id], self._results[job.id] = job, [succeeded]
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
        elif (
            result.status == "pass" and result.node_id.kind is ResourceType.TEST and not self._invocation.reads_all_rows
        ):
            self.empty_passes += 1
        else:
            self._jobs[job.id] = job
            self._results[job.id].append(result)
        self._awaited[job.id] -= 1
        return self._run(job) if self._awaited[job.id] == 0 and job.id in self._jobs else None

    def runs(self) -> list[JobRun]:
        """Return every job that ran at all."""
        return list(map(self._run, self._jobs.values()))

    def _run(self, job: NodeJob) -> JobRun:
        return JobRun(job, tuple(sorted(self._results[job.id], key=lambda result: result.unique_id)))


class Identity(Struct, frozen=True):
    invocation: Invocation
    namespace: str  # of the nodes' jobs
    job_name: str
    parent: Json | None  # the facet that names the scheduler's run

    @property
    def own_namespace(self) -> str:
        # As in dbt-ol, the invocation's job is in its parent's namespace.
        return str(self.parent["job"]["namespace"]) if self.parent else self.namespace

    def run_id(self, job_name: str | None = None) -> str:
        # A UUIDv7 with a hash for its random bits, so that sending a run twice gives the same ids.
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
