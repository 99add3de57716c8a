"""Bringing what release 0.1.0 stored up to date, where it is read. No other code knows of earlier releases.

What that release did not record at all stays None, which the types take for "not known".
"""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from dbt_oci_lineage.events.facets import OWN_FACET, Json, JsonFacets, listed, section
from dbt_oci_lineage.events.facts import JobFacts, PublishedJob
from dbt_oci_lineage.events.ids import ResourceType
from dbt_oci_lineage.util.errors import UserError

_PRODUCER = "urn:dbt-oci:0.1.0"
_FACTS_FACET = "dbt_oci_facts"  # an event that was stored without some of its facets has its facts here
_SEVERAL_WAREHOUSES = "one of several"


def is_needed(producer: str) -> bool:
    return producer == _PRODUCER


def facts(read: JobFacts, run: JsonFacets, *, has_job_facets: bool, published_job: str | None = None) -> JobFacts:
    """Complete the facts that were read from an event's facets, some of which may have been omitted."""
    if _FACTS_FACET in run:
        try:
            return replace(msgspec.convert(run[_FACTS_FACET], JobFacts), recovered_at=read.recovered_at)
        except msgspec.ValidationError as error:
            raise UserError(f"an event whose dbt_oci facets are not valid: {error}") from None
    if not published_job:  # an event that retired a job said so only by being empty
        return replace(read, retires=read.retires or not (has_job_facets or read.inputs or read.outputs))
    job = msgspec.json.decode(published_job, type=PublishedJob)
    outputs = (replace(t, node=job.unique_id) if t.dataset_id == job.table else t for t in read.outputs)
    return replace(
        read,
        project=job.project,
        target=job.target,
        node=job.unique_id,
        relation=job.relation,
        warehouse=job.warehouse,
        outputs=tuple(outputs),
    )


def without_facts(run: JsonFacets) -> JsonFacets:
    """Remove the facet of facts, which names excluded tables and must not be sent."""
    return {name: facet for name, facet in run.items() if name != _FACTS_FACET}


def event(content: Json, known: JobFacts) -> Json:
    """Add to an event what today's would say, for the answers."""
    facets = content["run"]["facets"] = section(content, "run", "facets")
    own = facets[OWN_FACET] = section(facets, OWN_FACET)
    if (test := known.node_id).kind is ResourceType.UNIT_TEST:
        own.setdefault("testedNode", f"model.{test.package}.{test.parent_name}")
    if known.is_check and content.get("eventType") == "FAIL" and not _names_a_failure(facets):
        own["brokenTests"] = [{}]  # the job itself stands for whichever test it was
    has_lineage = any(section(output, "facets", "columnLineage") for output in listed(content, "outputs"))
    if known.builds and known.inputs and not has_lineage:  # `omit_facets` may have taken it, so no column is a constant
        facets.setdefault("extractionError", {})
    return content


def _names_a_failure(run: Json) -> bool:
    tests = listed(section(run, "test"), "tests")
    has_failed = any(test.get("status") != "pass" and test.get("severity") != "warn" for test in tests)
    return has_failed or bool(listed(section(run, OWN_FACET), "brokenTests"))


def jobs_of_ledger(jobs: Sequence[PublishedJob]) -> list[PublishedJob]:
    """Give each job of a ledger its tables and its warehouse, of which only a built table was stored."""
    namespaces: dict[tuple[str, str | None, str], set[str]] = defaultdict(set)
    for job in jobs:
        if job.table:
            namespaces[job.project, job.target, job.namespace].add(job.table.namespace)

    def upgraded(job: PublishedJob) -> PublishedJob:
        possible = {job.table.namespace} if job.table else namespaces[job.project, job.target, job.namespace]
        warehouse = _SEVERAL_WAREHOUSES if len(possible) > 1 else next((f"{each}/" for each in possible), None)
        tables = job.tables or ((job.table,) if job.table else ())
        return replace(job, tables=tables, warehouse=job.warehouse or warehouse)

    return [job if job.warehouse and job.tables else upgraded(job) for job in jobs]
