"""A run's facets: which dbt ran it, its errors, and the verdicts of its tests."""

import re
from collections.abc import Iterable

from openlineage.client import facet_v2 as spec
from openlineage.common.provider.dbt.facets import DbtRunRunFacet, DbtVersionRunFacet

from dbt_oci_lineage import __version__
from dbt_oci_lineage.dbt.model import Invocation, Node, NodeResult, Outcome, ViewColumns
from dbt_oci_lineage.events.facets import OWN_FACET, Json, own_facet
from dbt_oci_lineage.events.ids import ResourceType
from dbt_oci_lineage.events.secrets.masking import scrub_error
from dbt_oci_lineage.lineage.facets.common import facet, present
from dbt_oci_lineage.lineage.jobs import JobRun
from dbt_oci_lineage.lineage.schemas import Columns
from dbt_oci_lineage.util.text import without_colours


def of_invocation(invocation: Invocation, *, did_run: bool) -> Json:
    facets = {
        "dbt_run": facet(
            DbtRunRunFacet,
            invocation_id=invocation.id,
            project_name=invocation.project_name,
            project_version=invocation.project_version,
            profile_name=invocation.profile_name,
            dbt_runtime=invocation.runtime,
            full_refresh=invocation.full_refresh,
        ),
        OWN_FACET: own_facet("run", target=invocation.target, command=invocation.command),
    }
    if not invocation.reads_all_rows:
        facets[OWN_FACET]["readsAllRows"] = False
    if not did_run:
        facets[OWN_FACET]["didRun"] = False
    if version := invocation.dbt_version:
        engine = spec.processing_engine_run.ProcessingEngineRunFacet
        facets["dbt_version"] = facet(DbtVersionRunFacet, version=version)
        facets["processing_engine"] = facet(engine, name="dbt", version=version, openlineageAdapterVersion=__version__)
    return facets


def of_results(run: JobRun, namespace: str, gap: str | None) -> Json:
    is_one = len(run.results) == 1
    failures = {
        r.unique_id: scrub_error(r.message or r.status, r.code or "") for r in run.results if r.outcome is Outcome.FAIL
    }
    facets = of_error("\n".join(text if is_one else f"{unique_id}: {text}" for unique_id, text in failures.items()))
    if is_one and (query_id := run.results[0].query_id):
        kind = spec.external_query_run.ExternalQueryRunFacet
        facets["externalQuery"] = facet(kind, externalQueryId=query_id, source=namespace)
    if gap:
        counts = {"totalTasks": 1, "failedTasks": 1, "errors": [{"errorMessage": gap, "task": run.job.node.unique_id}]}
        facets["extractionError"] = facet(spec.extraction_error_run.ExtractionErrorRunFacet, **counts)
    return facets


def of_error(message: str | None) -> Json:
    kind = spec.error_message_run.ErrorMessageRunFacet
    return {"errorMessage": facet(kind, message=without_colours(message), programmingLanguage="sql")} if message else {}


TestResults = Iterable[tuple[Node, NodeResult]]
_TEST_TYPES = {ResourceType.TEST: "singular", ResourceType.UNIT_TEST: "unit"}


def assertions(checks: TestResults, columns: Columns | None, view_columns: ViewColumns) -> Json | None:
    verdicts = [
        present(
            {
                "assertion": "freshness" if test.is_dataset else test.test_name or test.name,
                "name": test.name,
                "success": _passed(result),
                "column": _column(test.tested_column, columns, view_columns),
                **_measures(test, result),
            }
        )
        for test, result in checks
        if has_verdict(result)
    ]
    kind = spec.data_quality_assertions_dataset.DataQualityAssertionsDatasetFacet
    return facet(kind, assertions=verdicts) if verdicts else None


def executions(checks: TestResults) -> Json | None:
    tests = [
        present(
            {
                "name": test.unique_id,
                "status": "pass" if _passed(result) else "fail",
                "type": test.test_name or _TEST_TYPES.get(test.kind, "freshness"),
                **_measures(test, result),
            }
        )
        for test, result in checks
        if has_verdict(result)
    ]
    return facet(spec.test_run.TestRunFacet, tests=tests) if tests else None


def broken_tests(checks: TestResults) -> list[Json]:
    return [{"name": test.unique_id} for test, r in checks if r.outcome is Outcome.FAIL and not has_verdict(r)]


def has_verdict(result: NodeResult) -> bool:
    # A test whose query broke says nothing about the data. A stale source is an `error` too, but has an age.
    is_broken = result.status in ("error", "runtime error") and result.age_seconds is None
    return result.outcome is not Outcome.ABORT and not is_broken


def _passed(result: NodeResult) -> bool:
    return result.status in ("pass", "success")


def _measures(test: Node, result: NodeResult) -> Json:
    severity = "warn" if result.status == "warn" else str(test.config.get("severity", "error")).lower()
    if result.age_seconds is not None:
        return {"severity": severity, "actual": f"{result.age_seconds:.0f} seconds old"}
    if result.failures is None:
        return {"severity": severity}
    fails_if = str(test.config.get(f"{severity}_if", "!= 0"))
    expected = "0" if re.fullmatch(r"\s*(!=|<>|>)\s*0\s*", fails_if) else f"not {fails_if}"
    return {"severity": severity, "actual": str(result.failures), "expected": expected}


def _column(written: str | None, columns: Columns | None, view_columns: ViewColumns) -> str | None:
    """Return the tested column as the warehouse spells it.

    A test may give an expression instead, which is not a column.
    """
    if written is None:
        return None
    name = written.strip('"`[] ')
    if view_columns:
        return next((in_table for in_view, in_table in view_columns if in_view.lower() == name.lower()), None)
    if columns is None:
        return name if name != written or re.fullmatch(r"[\w$#]+", name) else None
    names = [column.name for column in columns if column.name.lower() == name.lower()]
    return name if name in names else next(iter(names), None)
