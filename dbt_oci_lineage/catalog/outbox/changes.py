"""What the catalog is told of a job, reduced to what counts as a change and what is needed to retire the job.

A fingerprint is a hash. A run may hold only some of a table's tests, so a test job's fingerprint goes on with a pair of
short hashes for each test and each table: one of its name, and one of what is said of it.
"""

import hashlib
from typing import Any

import msgspec
from msgspec.structs import replace

from dbt_oci_lineage.events.declared import VARYING
from dbt_oci_lineage.events.event import Dataset, RunEvent
from dbt_oci_lineage.events.facets import OWN_FACET, Json, JsonFacets, listed, section
from dbt_oci_lineage.events.facts import JobType, PublishedJob

_HASH_BYTES, _SHORT_BYTES = 32, 8


def fingerprint(event: RunEvent, salt: object = None) -> bytes:
    """Return a hash that is equal for two events of a job unless something has changed."""
    checksum = section(event.job.facets, OWN_FACET).get("checksum")  # not its code hash, which --vars may change
    of_job, of_run = (_lasting(event.job.facets), checksum), _lasting(event.run.facets)
    tests = listed(section(event.run.facets, "test"), "tests")
    if event.facts.kind is not JobType.TEST:
        datasets = [sorted(map(_dataset, side), key=lambda each: each[:2]) for side in (event.inputs, event.outputs)]
        return _hash((salt, event.event_type, of_job, of_run, list(map(_verdict, tests)), datasets))
    said: dict[object, object] = dict.fromkeys(event.facts.reported or [""], event.event_type)  # if there is no verdict
    said |= {test.get("name"): _verdict(test) for test in tests}
    for dataset in (*event.inputs, *event.outputs):
        said[dataset.namespace, dataset.name] = dataset.facets
        said |= {("assertion", each.get("name")): _verdict(each) for each in _assertions(dataset)}
    parts = {_hash(name)[:_SHORT_BYTES]: _hash(value)[:_SHORT_BYTES] for name, value in said.items()}
    return _joined(_hash((salt, of_job, of_run, event.facts.declared_tests)), parts)


def says_nothing_new(new: bytes, known: bytes | None) -> bool:
    return known is not None and _has_same_hash(new, known) and _parts(new).items() <= _parts(known).items()


def still_certain(known: bytes | None, new: bytes | None) -> bytes | None:
    """Return what is known of a job whether or not the catalog imports a new event."""
    if not (known and new and _has_same_hash(new, known)):
        return None
    changed = {name for name, _ in _parts(new).items() - _parts(known).items()}
    return _joined(known, {name: value for name, value in _parts(known).items() if name not in changed})


def after_accepting(known: bytes | None, new: bytes | None) -> bytes | None:
    return _joined(new, _parts(known) | _parts(new)) if known and new and _has_same_hash(new, known) else new


def published_job(event: RunEvent) -> PublishedJob | None:
    facts = event.facts
    if not (event.is_ours and facts.project and facts.node):
        return None
    tables = tuple(table.dataset_id for table in (*facts.inputs, *facts.outputs))
    node = PublishedJob(facts.project, facts.target, facts.node, tables=tables, warehouse=facts.warehouse)
    if facts.writes:
        return replace(node, job_name=event.job.name)
    for table in facts.outputs:
        if table.node == facts.node:
            return replace(node, relation=facts.relation, table=table.dataset_id)
    return node


def _hash(content: object) -> bytes:
    return hashlib.sha256(msgspec.json.encode(content)).digest()


def _has_same_hash(one: bytes, other: bytes) -> bool:
    return one[:_HASH_BYTES] == other[:_HASH_BYTES]


def _parts(fingerprint: bytes) -> dict[bytes, bytes]:
    shorts = [fingerprint[at : at + _SHORT_BYTES] for at in range(_HASH_BYTES, len(fingerprint), _SHORT_BYTES)]
    return dict(zip(shorts[::2], shorts[1::2], strict=False))


def _joined(fingerprint: bytes, parts: dict[bytes, bytes]) -> bytes:
    return fingerprint[:_HASH_BYTES] + b"".join(name + value for name, value in sorted(parts.items()))


def _assertions(dataset: Dataset) -> list[Json]:
    return listed(section(dataset.input_facets, "dataQualityAssertions"), "assertions")


def _dataset(dataset: Dataset) -> tuple[Any, ...]:
    node = section(dataset.facets, OWN_FACET).get("uniqueId")
    return dataset.namespace, dataset.name, node, _lasting(dataset.facets), list(map(_verdict, _assertions(dataset)))


def _lasting(facets: JsonFacets) -> Json:
    return {name: facets[name] for name in sorted(facets) if name not in VARYING}


def _verdict(test: Any) -> Any:
    """Return the verdict without its count of rows, or a source's age."""
    return {key: value for key, value in test.items() if key != "actual"}
