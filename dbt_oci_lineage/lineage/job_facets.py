"""What an event says of its job: its kind, its node and its code."""

from openlineage.client.facet_v2 import job_type_job, ownership_job, source_code_job, sql_job
from openlineage.common.provider.dbt.facets import DbtNodeJobFacet

from dbt_oci_lineage.dbt.model import Invocation
from dbt_oci_lineage.events import Json
from dbt_oci_lineage.lineage import facets
from dbt_oci_lineage.lineage.facets import facet
from dbt_oci_lineage.lineage.git import Checkout
from dbt_oci_lineage.lineage.jobs import Job, JobRun


def of_invocation(checkout: Checkout | None) -> Json:
    return {"jobType": _job_type("JOB"), "sourceCodeLocation": checkout and checkout.facet("dbt_project.yml")}


def of_job(job: Job, invocation: Invocation, checkout: Checkout | None) -> Json:
    node = job.node
    is_own_file = node.package == invocation.project_name
    return {
        "jobType": _job_type(job.kind),
        "dbt_node": facet(
            DbtNodeJobFacet,
            original_file_path=node.file,
            database=node.relation.database,
            schema=node.relation.schema,
            alias=node.relation.identifier,
            unique_id=node.unique_id,
        ),
        "sourceCodeLocation": checkout.facet(node.file) if checkout and is_own_file else None,
        "ownership": facets.ownership(ownership_job.OwnershipJobFacet, node),
    }


def of_code(run: JobRun, invocation: Invocation) -> Json:
    node, result = run.job.node, run.results[0]
    code = result.code or node.code
    if not code or result.unique_id != node.unique_id or invocation.command == "clone":
        return {}
    if node.language == "sql":
        return {"sql": facet(sql_job.SQLJobFacet, query=code, dialect=invocation.adapter or None)}
    return {"sourceCode": facet(source_code_job.SourceCodeJobFacet, language=node.language, sourceCode=code)}


def _job_type(kind: str) -> Json:
    return facet(job_type_job.JobTypeJobFacet, jobType=kind, integration="DBT", processingType="BATCH")
