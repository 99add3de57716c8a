"""A job's facets: its type, its node, its code, and where that is in git."""

import os
import re
import subprocess
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct
from openlineage.client.facet_v2 import (
    documentation_job,
    job_type_job,
    ownership_job,
    source_code_job,
    source_code_location_job,
    sql_job,
)
from openlineage.common.provider.dbt.facets import DbtNodeJobFacet

from dbt_oci_lineage.dbt.command import FRESHNESS_OF_ALL
from dbt_oci_lineage.dbt.model import Invocation
from dbt_oci_lineage.events.facets import OWN_FACET, Json, own_facet
from dbt_oci_lineage.events.facts import JobType
from dbt_oci_lineage.lineage.facets.common import facet, ownership_facet, present
from dbt_oci_lineage.lineage.jobs import JobRun, NodeJob

_REMOTE = re.compile(r"(?:(?P<scheme>[\w+]+)://)?(?:.*@)?(?P<host>[\w.-]{2,})(?P<port>:\d+(?=/))?[:/](?P<path>[^?#@]*)")


class Checkout(Struct, frozen=True):
    repository: str
    commit: str
    branch: str | None
    prefix: str  # of the project's folder in the repository

    def facet(self, file: str) -> Json:
        path = self.prefix + file
        return facet(
            source_code_location_job.SourceCodeLocationJobFacet,
            type="git",
            url=f"{self.repository}/blob/{self.commit}/{quote(path)}",
            repoUrl=self.repository,
            path=path,
            version=self.commit,
            branch=self.branch,
        )


def find_checkout(folder: Path) -> Checkout | None:
    facts = _git(folder, "rev-parse", "--show-prefix", "HEAD", "--abbrev-ref", "HEAD")
    remotes = _git(folder, "config", "--get-regexp", r"remote\..*\.url") if len(facts) == 3 else []
    origin = min(remotes, key=lambda line: not line.startswith("remote.origin."), default="")
    if not (repository := public_url(origin.partition(" ")[2])):
        return None
    return Checkout(repository, facts[1], None if facts[2] == "HEAD" else facts[2], facts[0])


def public_url(remote: str) -> str | None:
    """Return the URL without the user, password or token that a remote often holds."""
    match = _REMOTE.match(remote)
    if not match or ":" not in remote or remote.startswith(("/", ".", "file:")):
        return None
    is_web = match["scheme"] in ("http", "https")
    origin = f"{match['scheme']}://{match['host']}{match['port'] or ''}" if is_web else f"https://{match['host']}"
    return f"{origin}/{quote(match['path'].strip('/').removesuffix('.git'), safe='/%~')}"


def _git(folder: Path, *args: str) -> list[str]:
    try:
        done = subprocess.run(["git", *args], cwd=folder, capture_output=True, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return os.fsdecode(done.stdout).splitlines()


def of_invocation(checkout: Checkout | None) -> Json:
    return {
        "jobType": _job_type(JobType.INVOCATION),
        "sourceCodeLocation": checkout and checkout.facet("dbt_project.yml"),
    }


def of_job(job: NodeJob, invocation: Invocation, checkout: Checkout | None) -> Json:
    node = job.node
    is_own_file = node.package == invocation.project_name
    if not node.file and job.kind is JobType.OPERATION:  # the macro of `run-operation` is not a node
        return {"jobType": _job_type(job.kind)}
    documentation = facet(documentation_job.DocumentationJobFacet, description=node.description)
    hashes = present({"codeHash": node.code_hash, "variablesHash": node.variables_hash})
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
        "documentation": documentation if job.builds and node.description else None,
        "ownership": ownership_facet(ownership_job.OwnershipJobFacet, node),
        OWN_FACET: own_facet("job", checksum=node.checksum, **hashes) if node.checksum else None,
    }


def of_code(run: JobRun, invocation: Invocation) -> Json:
    node, result = run.job.node, run.results[0]
    code = result.code or node.code
    if not code or result.unique_id != node.unique_id or invocation.command in ("clone", FRESHNESS_OF_ALL):
        return {}
    if node.language == "sql":
        return {"sql": facet(sql_job.SQLJobFacet, query=code, dialect=invocation.adapter or None)}
    return {"sourceCode": facet(source_code_job.SourceCodeJobFacet, language=node.language, sourceCode=code)}


def _job_type(kind: JobType) -> Json:
    return facet(job_type_job.JobTypeJobFacet, jobType=kind, integration="DBT", processingType="BATCH")
