"""The whole project in brief, for `openlineage.jsonl` alone. It tells `impact` and `graph` of what did not run."""

from collections.abc import Iterable

import msgspec

from dbt_oci_lineage.dbt.model import Manifest, Node, ResourceType
from dbt_oci_lineage.events.facets import Json, own_facet
from dbt_oci_lineage.lineage.facets.common import present, tags_of


def project(manifest: Manifest, skipped: Iterable[str]) -> Json | None:
    if not manifest.nodes:
        return None
    readers = (*manifest.exposures.items(), *manifest.semantic_readers.items())
    skipped_nodes = [manifest.nodes[unique_id] for unique_id in sorted(skipped)]
    return own_facet(
        "project",
        nodes=[_node(node) for node in manifest.nodes.values() if node.is_dataset or node.is_ephemeral],
        readers=[_reader(reader) | {"node": node} for node, of_node in readers for reader in of_node],
        leftOut=sorted(unique_id for unique_id in manifest.left_out - manifest.turned_off if _builds(unique_id)),
        skipped=[present({"uniqueId": node.unique_id, "testedNode": node.tested_node}) for node in skipped_nodes],
    )


def _reader(reader: object) -> Json:
    fields = present(msgspec.to_builtins(reader))
    return {"uniqueId": fields.pop("unique_id"), **fields}


def _node(node: Node) -> Json:
    fields = {
        "uniqueId": node.unique_id,
        "parents": node.parents,
        "materialized": node.materialized,
        "checksum": node.checksum,
        "incrementalWords": node.incremental_words,
        "tags": list(tags_of(node)) if node.is_ephemeral else None,
    }
    return {name: value for name, value in fields.items() if value}


def _builds(unique_id: str) -> bool:
    return unique_id.partition(".")[0] in (ResourceType.MODEL, ResourceType.SEED, ResourceType.SNAPSHOT)
