"""Which OpenLineage job each of dbt's results belongs to, and what that job is called."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from dbt_oci_lineage.dbt.model import Manifest, Node, NodeResult, Outcome

_SUFFIXES = {"model": "", "seed": ".seed", "snapshot": ".snapshot", "source": ".freshness"}
_TESTS = ("test", "unit_test")


@dataclass(frozen=True)
class Job:
    name: str
    kind: str  # MODEL, SEED, SNAPSHOT, FUNCTION, TEST or FRESHNESS
    node: Node  # what it builds or checks; the test itself when that is on no dataset

    @property
    def builds(self) -> bool:
        return self.kind in ("MODEL", "SEED", "SNAPSHOT")


@dataclass(frozen=True)
class JobRun:
    job: Job
    results: tuple[NodeResult, ...]  # several only for the tests on one dataset

    @property
    def outcome(self) -> Outcome:
        outcomes = {result.outcome for result in self.results}
        return next(outcome for outcome in (Outcome.FAIL, Outcome.ABORT, Outcome.COMPLETE) if outcome in outcomes)


def job_of(unique_id: str, manifest: Manifest) -> Job | None:
    node = manifest.nodes.get(unique_id)
    if node is None or node.is_ephemeral:
        return None
    if node.kind in _TESTS:
        tested = manifest.nodes.get(node.tested_node or "")
        return (
            Job(f"{_stem(tested)}.test", "TEST", tested)
            if tested and tested.is_dataset
            else Job(unique_id, "TEST", node)
        )
    if node.kind == "function":
        return Job(f"{_stem(node)}.function", "FUNCTION", node)
    if node.kind in _SUFFIXES:
        return Job(
            _stem(node) + _SUFFIXES[node.kind], "FRESHNESS" if node.kind == "source" else node.kind.upper(), node
        )
    return None


def _stem(node: Node) -> str:
    return ".".join(filter(None, (node.relation.database, node.relation.schema, node.unique_id.partition(".")[2])))


class Gatherer:
    """Collects results, and gives up each job's run once all of its selected nodes have reported."""

    def __init__(self, manifest: Manifest, selected: Iterable[str]) -> None:
        self.not_run: Counter[str] = Counter()  # by dbt's status
        self._manifest = manifest
        self._awaited = Counter(job.name for unique_id in selected if (job := job_of(unique_id, manifest)))
        self._jobs: dict[str, Job] = {}
        self._results: dict[str, list[NodeResult]] = defaultdict(list)

    def add(self, result: NodeResult) -> JobRun | None:
        if (job := job_of(result.unique_id, self._manifest)) is None:
            return None
        if result.outcome is None:
            self.not_run[result.status] += 1
        else:
            self._jobs[job.name] = job
            self._results[job.name].append(result)
        self._awaited[job.name] -= 1
        return self._run(job) if self._awaited[job.name] == 0 and job.name in self._jobs else None

    def runs(self) -> list[JobRun]:
        """Every job that ran at all."""
        return list(map(self._run, self._jobs.values()))

    def _run(self, job: Job) -> JobRun:
        return JobRun(job, tuple(sorted(self._results[job.name], key=lambda result: result.unique_id)))
