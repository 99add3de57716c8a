"""Facets as JSON, since any producer may add its own, and the names of ours. The reference has their schemas."""

from collections.abc import Iterable, Mapping
from typing import Any

from dbt_oci_lineage import __version__

PRODUCER = f"urn:dbt-oci:{__version__}"
_OUR_PRODUCERS = PRODUCER.rpartition(":")[0]  # of every release
OWN_FACET = "dbt_oci"
SEMANTIC_FACET = "dbt_oci_semantic"
PROJECT_FACET = "dbt_oci_project"
LIFECYCLE_FACET = "lifecycleStateChange"
OLDER_ROWS = "In rows that an earlier run wrote"  # a transformation's description
# By the name of our schema: the kind of facet that it defines. Validators look for this in its address.
_BASES = {
    "run": "RunFacet",
    "project": "RunFacet",
    "job": "JobFacet",
    "dataset": "DatasetFacet",
    "semantic": "DatasetFacet",
}

Json = dict[str, Any]
JsonFacets = Mapping[str, Any]  # by name


def own_facet(kind: str, /, **fields: Any) -> Json:
    return {"_producer": PRODUCER, "_schemaURL": f"urn:dbt-oci:facets:1:{kind}#/$defs/{_BASES[kind]}", **fields}


def is_our_producer(producer: str) -> bool:
    return producer.startswith(_OUR_PRODUCERS)


def section(owner: object, *path: str) -> Json:
    """Return the object at a path in some facets, or an empty one."""
    for name in path:
        owner = owner.get(name) if isinstance(owner, dict) else None
    return owner if isinstance(owner, dict) else {}


def listed(owner: Json, name: str) -> list[Json]:
    """Return the objects in one of a facet's lists."""
    items = owner.get(name)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def without_our_own(names: Iterable[str]) -> list[str]:
    """Return `omit_facets` without our own facets, which the graph needs."""
    return [name for name in names if not name.lower().startswith(OWN_FACET)]
