"""What the catalog is told of a job, reduced to what counts as a change and what is needed to retire the job."""

import hashlib
from typing import Any

import msgspec

from dbt_oci_lineage.events.event import Dataset, RunEvent
from dbt_oci_lineage.events.facets import OWN_FACET, section
from dbt_oci_lineage.events.facts import PublishedNode

# Of a job's and a run's facets, only these count. The rest hold ids, times, the git commit or the compiled text.
_JOB_FACETS = ("jobType", "dbt_node", "ownership", OWN_FACET)
_RUN_FACETS = ("tags",)


def fingerprint(event: RunEvent, salt: object = None) -> bytes:
    """Equal for two events of a job unless there is a change between them."""
    tests = section(event.run.facets, "test").get("tests") or ()
    content = (
        salt,
        event.event_type,
        [event.job.facets.get(name) for name in _JOB_FACETS],
        [event.run.facets.get(name) for name in _RUN_FACETS],
        list(map(_verdict, tests)),
        [sorted(map(_dataset, datasets), key=lambda each: each[:2]) for datasets in (event.inputs, event.outputs)],
    )
    return hashlib.sha256(msgspec.json.encode(content)).digest()


def published_node(event: RunEvent) -> PublishedNode | None:
    facts = event.facts
    if not (event.is_ours and facts.project and facts.node):
        return None
    if facts.writes:
        return PublishedNode(facts.project, facts.target, facts.node, job_name=event.job.name)
    for table in facts.outputs:
        if table.node == facts.node:
            return PublishedNode(facts.project, facts.target, facts.node, facts.relation, (table.namespace, table.name))
    return PublishedNode(facts.project, facts.target, facts.node)


def _dataset(dataset: Dataset) -> tuple[Any, ...]:
    assertions = section(dataset.input_facets, "dataQualityAssertions").get("assertions") or ()
    return dataset.namespace, dataset.name, dataset.facets, list(map(_verdict, assertions))


def _verdict(test: Any) -> Any:
    """Without its count of rows, or a source's age."""
    return {key: value for key, value in test.items() if key != "actual"}
