"""One dbt invocation, told as OpenLineage events."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from openlineage.client.event_v2 import RunEvent
from openlineage.client.facet_v2 import tags_run

from dbt_oci_lineage.dbt.model import Ending, Manifest, Node, NodeResult, Outcome
from dbt_oci_lineage.errors import one_line
from dbt_oci_lineage.events import PRODUCER, Event, Json, drop_facets
from dbt_oci_lineage.lineage import checks, datasets, facets, git, job_facets, run_facets
from dbt_oci_lineage.lineage.builds import Build, Builds
from dbt_oci_lineage.lineage.column_lineage import column_lineage
from dbt_oci_lineage.lineage.facets import present
from dbt_oci_lineage.lineage.identity import Identity
from dbt_oci_lineage.lineage.jobs import JobRun
from dbt_oci_lineage.lineage.tables import Table, Tables

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Story:
    """One job's run, and what the summary counts of it."""

    run: JobRun
    events: tuple[Event, ...]  # none if they could not be made
    gap: str | None = None  # why its lineage is missing or partial
    columns: int | None = None  # of the table that it built, if they are known
    traced: int = 0
    untraced: int = 0


class Narrator:
    def __init__(self, identity: Identity, manifest: Manifest, tables: Tables, omit_facets: Sequence[str]) -> None:
        self._identity, self._manifest, self._tables, self._omit = identity, manifest, tables, omit_facets
        self._invocation = invocation = identity.invocation
        self._checkout = git.find(invocation.project_dir) if invocation.project_dir else None
        self._run_facets = run_facets.of_invocation(invocation)
        self._parent = identity.as_parent()

    def beginning(self) -> Event:
        return self._whole("START", self._invocation.started_at)

    def ending(self, ending: Ending) -> Event:
        return self._whole(ending.outcome.value, ending.at, ending.error)

    def stories(self, runs: Sequence[JobRun], builds: Builds) -> Iterator[Story]:
        building = {run.job.node.unique_id: run for run in runs if run.job.builds}
        studied = builds.study([run.results[0] for run in building.values()])
        yield from (self._story(building[result.unique_id], build, builds) for result, build in studied)
        yield from (self._story(run, None, builds) for run in runs if not run.job.builds)

    def _story(self, run: JobRun, build: Build | None, builds: Builds) -> Story:
        try:
            return self._of_build(run, build, builds) if build else self._of_checks(run, builds)
        except Exception as error:  # an odd node costs only itself
            log.debug("No events for %s", run.job.name, exc_info=True)
            return Story(run, (), f"Its events could not be made: {one_line(repr(error))}.")

    def _of_build(self, run: JobRun, build: Build, builds: Builds) -> Story:
        node = run.job.node
        table = self._tables.of(node)
        inputs = self._datasets(build.inputs, builds)
        outputs = self._datasets(list(filter(None, [table, self._tables.external_file(node)])), builds)
        lineage = column_lineage(table, build, builds, self._tables.language)
        for output in outputs:  # an external file has the columns of its view
            output["facets"] |= present({"columnLineage": lineage, "schema": outputs[0]["facets"].get("schema")})
        outputs[0] |= datasets.statistics(node, run.results[0])
        gap, untraced = (build.analysis.error, len(build.analysis.untraced)) if build.analysis else (None, 0)
        events = self._events(run, inputs, outputs, run_facets.of_results(run, table.namespace, gap))
        columns = builds.columns(table)
        return Story(
            run, events, gap, len(columns) if columns else None, len(lineage["fields"]) if lineage else 0, untraced
        )

    def _of_checks(self, run: JobRun, builds: Builds) -> Story:
        """Of tests or freshness. A function is told the same way, with nothing checked."""
        node = run.job.node
        checked = [(self._manifest.nodes[r.unique_id], r) for r in run.results if run.job.kind != "FUNCTION"]
        # A unit test reads fixtures, not its model's parents.
        read = [node] if node.is_dataset else [] if node.kind == "unit_test" else self._manifest.ancestors(node)
        code = "\n".join(result.code or "" for result in run.results)
        tables = [self._tables.read_by(code, parent) for parent in read]
        inputs = self._datasets(tables, builds)
        if node.is_dataset and (assertions := checks.assertions(checked, builds.columns(tables[0]))):
            inputs[0]["inputFacets"] = {"dataQualityAssertions": assertions}
        stored = [self._tables.of(test) for test, result in checked if _stored_failures(test, result)]
        results = run_facets.of_results(run, self._tables.namespace, None) | {"test": checks.executions(checked)}
        return Story(run, self._events(run, inputs, self._datasets(stored, builds), results))

    def _datasets(self, tables: Sequence[Table], builds: Builds) -> list[Json]:
        context = (self._invocation, self._manifest, self._tables.language)
        return [datasets.dataset(table, builds.columns(table), *context) for table in tables]

    def _events(self, run: JobRun, inputs: list[Json], outputs: list[Json], results: Json) -> tuple[Event, Event]:
        job = run.job
        name, run_id = {"namespace": self._identity.namespace, "name": job.name}, self._identity.run_id(job.name)
        of_job = job_facets.of_job(job, self._invocation, self._checkout)
        of_run = self._run_facets | {"parent": self._parent, "tags": facets.tags(tags_run.TagsRunFacet, job.node)}
        start = {
            "run": {"runId": run_id, "facets": present(of_run)},
            "job": name | {"facets": present(of_job)},
            "inputs": _names(inputs),
            "outputs": _names(outputs),
        }
        end = {
            "run": {"runId": run_id, "facets": present(of_run | results)},
            "job": name | {"facets": present(of_job | job_facets.of_code(run, self._invocation))},
            "inputs": inputs,
            "outputs": [] if job.builds and run.outcome is not Outcome.COMPLETE else outputs,
        }
        return (
            self._event("START", min(result.started_at for result in run.results), start),
            self._event(run.outcome.value, max(result.ended_at for result in run.results), end),
        )

    def _whole(self, state: str, at: datetime, error: str | None = None) -> Event:
        identity = self._identity
        of_run = self._run_facets | {"parent": identity.parent} | run_facets.of_error(error)
        of_job = job_facets.of_invocation(self._checkout)
        run = {"runId": identity.run_id(), "facets": present(of_run)}
        job = {"namespace": identity.own_namespace, "name": identity.job_name, "facets": present(of_job)}
        return self._event(state, at, {"run": run, "job": job, "inputs": [], "outputs": []})

    def _event(self, state: str, at: datetime, body: Json) -> Event:
        drop_facets(body, self._omit)
        head = {
            "eventType": state,
            "eventTime": at.isoformat(),
            "producer": PRODUCER,
            "schemaURL": RunEvent._get_schema(),
        }
        return Event.of(head | body)


def _names(described: list[Json]) -> list[Json]:
    return [{"namespace": dataset["namespace"], "name": dataset["name"]} for dataset in described]


def _stored_failures(test: Node, result: NodeResult) -> bool:
    """dbt gives a test a relation only when it is to store the failing rows."""
    return test.kind == "test" and bool(test.relation.rendered) and result.failures is not None
