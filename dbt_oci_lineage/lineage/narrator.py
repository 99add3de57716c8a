"""One dbt invocation, told as OpenLineage events."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from openlineage.client import facet_v2 as spec
from openlineage.client.event_v2 import RunEvent
from openlineage.common.provider.dbt.facets import DbtNodeJobFacet, DbtRunRunFacet, DbtVersionRunFacet

from dbt_oci_lineage import __version__
from dbt_oci_lineage.dbt.model import Ending, Manifest, Node, NodeResult, Outcome
from dbt_oci_lineage.errors import one_line
from dbt_oci_lineage.events import OWN_FACET, PRODUCER, Event, Json, drop_facets, own_facet
from dbt_oci_lineage.lineage import checks, facets, git
from dbt_oci_lineage.lineage.builds import Build, Builds
from dbt_oci_lineage.lineage.column_lineage import column_lineage
from dbt_oci_lineage.lineage.datasets import dataset
from dbt_oci_lineage.lineage.facets import facet, present
from dbt_oci_lineage.lineage.identity import Identity
from dbt_oci_lineage.lineage.jobs import JobRun
from dbt_oci_lineage.lineage.tables import Table, Tables

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Story:
    """One job's run, and what the summary counts of it."""

    run: JobRun
    events: tuple[Event, ...]  # none if they could not be made
    columns: int | None = None  # of the table that it built, if they are known
    traced: int = 0
    gap: str | None = None  # why its lineage is missing or partial
    untraced: int = 0


class Narrator:
    def __init__(self, identity: Identity, manifest: Manifest, tables: Tables, omit_facets: Sequence[str]) -> None:
        self._identity, self._manifest, self._tables, self._omit = identity, manifest, tables, omit_facets
        self._invocation = invocation = identity.invocation
        self._checkout = git.find(invocation.project_dir) if invocation.project_dir else None
        self._run_facets = _invocation_facets(identity)
        self._parent = identity.as_parent()

    def beginning(self) -> Event:
        return self._whole("START", self._invocation.started_at)

    def ending(self, ending: Ending) -> Event:
        return self._whole(ending.outcome.value, ending.at, ending.error)

    def stories(self, runs: Sequence[JobRun], builds: Builds) -> Iterator[Story]:
        building = {run.job.node.unique_id: run for run in runs if run.job.builds}
        for result, build in builds.study([run.results[0] for run in building.values()]):
            yield self._story(building[result.unique_id], build, builds)
        for run in runs:
            if not run.job.builds:
                yield self._story(run, self._checked(run), builds)

    def _story(self, run: JobRun, build: Build, builds: Builds) -> Story:
        try:
            return self._tell(run, build, builds)
        except Exception as error:  # an odd node costs only itself
            log.debug("No events for %s", run.job.name, exc_info=True)
            return Story(run, (), gap=f"Its events could not be made: {one_line(repr(error))}.")

    def _tell(self, run: JobRun, build: Build, builds: Builds) -> Story:
        job = {"namespace": self._identity.namespace, "name": run.job.name, "facets": self._job_facets(run)}
        written = self._written(run)
        run_facets = self._run_facets | {
            "parent": self._parent,
            "tags": facets.tags(spec.tags_run.TagsRunFacet, run.job.node),
        }
        start = self._event(
            "START", min(r.started_at for r in run.results), job, run_facets, _names(build.inputs), _names(written)
        )
        inputs = [self._dataset(table, builds) for table in build.inputs]
        outputs = [self._dataset(table, builds) for table in written if self._wrote(run)]
        lineage, columns = None, None
        if run.job.builds and outputs:
            columns = builds.columns(written[0])
            lineage = column_lineage(written[0], build, builds, self._tables.language)
            for output in outputs:
                output["facets"] |= present({"columnLineage": lineage, "schema": outputs[0]["facets"].get("schema")})
            outputs[0] |= _statistics(run.job.node, run.results[0])
        elif run.job.node.is_dataset and (
            found := checks.assertions(self._checks(run), builds.columns(build.inputs[0]))
        ):
            inputs[0]["inputFacets"] = {"dataQualityAssertions": found}
        job["facets"] = self._job_facets(run) | self._code_facets(run)
        run_facets |= self._result_facets(run, build)
        end = self._event(run.outcome.value, max(r.ended_at for r in run.results), job, run_facets, inputs, outputs)
        analysis = build.analysis
        traced = len(lineage["fields"]) if lineage else 0
        gap, untraced = (analysis.error, len(analysis.untraced)) if analysis else (None, 0)
        return Story(run, (start, end), len(columns) if columns else None, traced, gap, untraced)

    def _checks(self, run: JobRun) -> list[tuple[Node, NodeResult]]:
        is_check = run.job.kind in ("TEST", "FRESHNESS")
        return [(self._manifest.nodes[result.unique_id], result) for result in run.results if is_check]

    def _checked(self, run: JobRun) -> Build:
        node = run.job.node
        # A unit test reads fixtures, not its model's parents.
        read = [node] if node.is_dataset else [] if node.kind == "unit_test" else self._manifest.ancestors(node)
        code = "\n".join(result.code or "" for result in run.results)
        return Build(tuple(self._tables.read_by(code, parent) for parent in read))

    def _written(self, run: JobRun) -> list[Table]:
        node = run.job.node
        if not run.job.builds:
            return [self._tables.of(test) for test, result in self._checks(run) if _stored_failures(test, result)]
        location = self._tables.external_file(node)
        return [self._tables.of(node), *([location] if location else [])]

    def _wrote(self, run: JobRun) -> bool:
        return run.outcome is Outcome.COMPLETE or run.job.kind == "TEST"

    def _dataset(self, table: Table, builds: Builds) -> Json:
        return dataset(table, builds.columns(table), self._invocation, self._manifest, self._tables.language)

    def _job_facets(self, run: JobRun) -> Json:
        node = run.job.node
        relation = node.relation
        is_own_file = node.package == self._invocation.project_name
        return {
            "jobType": _job_type(run.job.kind),
            "dbt_node": facet(
                DbtNodeJobFacet,
                original_file_path=node.file,
                database=relation.database,
                schema=relation.schema,
                alias=relation.identifier,
                unique_id=node.unique_id,
            ),
            "sourceCodeLocation": self._checkout.facet(node.file) if self._checkout and is_own_file else None,
            "ownership": facets.ownership(spec.ownership_job.OwnershipJobFacet, node),
        }

    def _code_facets(self, run: JobRun) -> Json:
        node, result = run.job.node, run.results[0]
        code = (result.code or node.code) if result.unique_id == node.unique_id else None
        if not code or self._invocation.command == "clone":
            return {}
        if node.language != "sql":
            return {
                "sourceCode": facet(spec.source_code_job.SourceCodeJobFacet, language=node.language, sourceCode=code)
            }
        return {"sql": facet(spec.sql_job.SQLJobFacet, query=code, dialect=self._invocation.adapter or None)}

    def _result_facets(self, run: JobRun, build: Build) -> Json:
        failed = [result for result in run.results if result.outcome is Outcome.FAIL]
        messages = [f"{r.unique_id}: " * (len(run.results) > 1) + (r.message or r.status) for r in failed]
        found = {"errorMessage": _error("\n".join(messages)), "test": checks.executions(self._checks(run))}
        if len(run.results) == 1 and (query_id := run.results[0].query_id):
            kind = spec.external_query_run.ExternalQueryRunFacet
            found["externalQuery"] = facet(kind, externalQueryId=query_id, source=self._tables.namespace)
        if build.analysis and build.analysis.error:
            errors = [{"errorMessage": build.analysis.error, "task": run.job.node.unique_id}]
            found["extractionError"] = facet(
                spec.extraction_error_run.ExtractionErrorRunFacet, totalTasks=1, failedTasks=1, errors=errors
            )
        return found

    def _whole(self, state: str, at: datetime, error: str | None = None) -> Event:
        location = self._checkout.facet("dbt_project.yml") if self._checkout else None
        job_facets = {"jobType": _job_type("JOB"), "sourceCodeLocation": location}
        job = {"namespace": self._identity.own_namespace, "name": self._identity.job_name, "facets": job_facets}
        run_facets = self._run_facets | {"parent": self._identity.parent, "errorMessage": _error(error)}
        return self._event(state, at, job, run_facets, [], [], self._identity.run_id())

    def _event(
        self,
        state: str,
        at: datetime,
        job: Json,
        run_facets: Json,
        inputs: list[Json],
        outputs: list[Json],
        run_id: str = "",
    ) -> Event:
        content = {
            "eventType": state,
            "eventTime": at.isoformat(),
            "producer": PRODUCER,
            "schemaURL": RunEvent._get_schema(),
            "run": {"runId": run_id or self._identity.run_id(job["name"]), "facets": present(run_facets)},
            "job": job | {"facets": present(job["facets"])},
            "inputs": inputs,
            "outputs": outputs,
        }
        drop_facets(content, self._omit)
        return Event.of(content)


def _invocation_facets(identity: Identity) -> Json:
    invocation = identity.invocation
    found = {
        "dbt_run": facet(
            DbtRunRunFacet,
            invocation_id=invocation.id,
            project_name=invocation.project_name,
            project_version=invocation.project_version,
            profile_name=invocation.profile_name,
            dbt_runtime=invocation.runtime,
            full_refresh=invocation.full_refresh,
        ),
        OWN_FACET: own_facet("run", target=invocation.target),
    }
    if version := invocation.dbt_version:
        engine = spec.processing_engine_run.ProcessingEngineRunFacet
        found["dbt_version"] = facet(DbtVersionRunFacet, version=version)
        found["processing_engine"] = facet(engine, name="dbt", version=version, openlineageAdapterVersion=__version__)
    return found


def _names(tables: Sequence[Table]) -> list[Json]:
    return [{"namespace": table.namespace, "name": table.name} for table in tables]


def _job_type(kind: str) -> Json:
    return facet(spec.job_type_job.JobTypeJobFacet, jobType=kind, integration="DBT", processingType="BATCH")


def _error(message: str | None) -> Json | None:
    kind = spec.error_message_run.ErrorMessageRunFacet
    return facet(kind, message=message, programmingLanguage="sql") if message else None


def _statistics(node: Node, result: NodeResult) -> Json:
    if result.rows is None or node.materialized == "view":
        return {}
    kind = spec.output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet
    return {"outputFacets": {"outputStatistics": facet(kind, rowCount=result.rows)}}


def _stored_failures(test: Node, result: NodeResult) -> bool:
    """dbt gives a test a relation only when it is to store the failing rows."""
    return test.kind == "test" and bool(test.relation.rendered) and result.failures is not None
