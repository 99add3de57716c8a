"""What an event says of its run: which dbt ran it, and how it went."""

from openlineage.client.facet_v2 import (
    error_message_run,
    external_query_run,
    extraction_error_run,
    processing_engine_run,
)
from openlineage.common.provider.dbt.facets import DbtRunRunFacet, DbtVersionRunFacet

from dbt_oci_lineage import __version__
from dbt_oci_lineage.dbt.model import Invocation, Outcome
from dbt_oci_lineage.events import OWN_FACET, Json, own_facet
from dbt_oci_lineage.lineage.facets import facet
from dbt_oci_lineage.lineage.jobs import JobRun


def of_invocation(invocation: Invocation) -> Json:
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
        engine = processing_engine_run.ProcessingEngineRunFacet
        found["dbt_version"] = facet(DbtVersionRunFacet, version=version)
        found["processing_engine"] = facet(engine, name="dbt", version=version, openlineageAdapterVersion=__version__)
    return found


def of_results(run: JobRun, namespace: str, gap: str | None) -> Json:
    is_one = len(run.results) == 1
    failures = {r.unique_id: r.message or r.status for r in run.results if r.outcome is Outcome.FAIL}
    found = of_error("\n".join(text if is_one else f"{unique_id}: {text}" for unique_id, text in failures.items()))
    if is_one and (query_id := run.results[0].query_id):
        kind = external_query_run.ExternalQueryRunFacet
        found["externalQuery"] = facet(kind, externalQueryId=query_id, source=namespace)
    if gap:
        counts = {"totalTasks": 1, "failedTasks": 1, "errors": [{"errorMessage": gap, "task": run.job.node.unique_id}]}
        found["extractionError"] = facet(extraction_error_run.ExtractionErrorRunFacet, **counts)
    return found


def of_error(message: str | None) -> Json:
    kind = error_message_run.ErrorMessageRunFacet
    return {"errorMessage": facet(kind, message=message, programmingLanguage="sql")} if message else {}
