"""The whole project in brief, for our own records alone. It tells the graph of what did not run."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

import msgspec

from dbt_oci_lineage.dbt.model import Manifest, Node, NodeResult, ResourceType
from dbt_oci_lineage.events.facets import Json, own_facet
from dbt_oci_lineage.events.secrets import scrub_error
from dbt_oci_lineage.lineage.facets.common import present, tags_of

_CLOCKS = ("current_", "sysdate", "systimestamp")  # these look like columns in `updated_at`
_TESTS = (ResourceType.TEST, ResourceType.UNIT_TEST)


def project(manifest: Manifest, skipped: Iterable[str], failures: Mapping[str, NodeResult]) -> Json | None:
    if not manifest.nodes:
        return None
    nodes = manifest.nodes.values()
    readers = (*manifest.exposures.items(), *manifest.semantic_readers.items())
    causes = _causes_of_skips(manifest, failures)
    if start_hook := next((id for id in failures if id.startswith("operation.") and "-on-run-start-" in id), None):
        causes = dict.fromkeys(skipped, start_hook) | causes
    return own_facet(
        "project",
        version=2,
        nodes=[_node(node) for node in nodes if node.is_dataset or node.is_ephemeral],
        readers=[_reader(reader) | {"node": node} for node, of_node in readers for reader in of_node],
        codeReaders=[_reader(each) | {"node": node} for node, found in manifest.code_readers.items() for each in found],
        exposureOwners=manifest.exposure_owners,
        checks=[node.unique_id for node in nodes if node.kind in _TESTS or node.has_freshness],
        leftOut=sorted(unique_id for unique_id in manifest.left_out - manifest.turned_off if _builds(unique_id)),
        skipped=[_skipped(manifest.nodes[unique_id], causes) for unique_id in sorted(skipped)],
        failedHooks={id: _error(result) for id, result in failures.items() if id.startswith("operation.")},
    )


def _causes_of_skips(manifest: Manifest, failures: Iterable[str]) -> dict[str, str]:
    """For each node that a failure holds back: the node or test that failed."""
    children = defaultdict(list)
    for node in manifest.nodes.values():
        for parent in node.parents:
            children[parent].append(node.unique_id)
    causes: dict[str, str] = {}
    for failed in filter(None, map(manifest.nodes.get, sorted(failures))):
        if failed.kind is ResourceType.TEST:  # dbt holds back what reads the tested tables
            pending = [child for parent in failed.parents for child in children[parent]]
        elif failed.kind is ResourceType.UNIT_TEST:  # it runs before its model
            pending = list(failed.parents[:1])
        else:
            pending = list(children[failed.unique_id])
        while pending:
            if (unique_id := pending.pop()) not in causes:
                causes[unique_id] = failed.unique_id
                pending += children[unique_id]
    return causes


def _skipped(node: Node, causes: Mapping[str, str]) -> Json:
    return present({"uniqueId": node.unique_id, "testedNode": node.tested_node, "cause": causes.get(node.unique_id)})


def _error(result: NodeResult) -> str:
    return scrub_error(result.message or result.status, result.code or "")


def _reader(reader: object) -> Json:
    fields = present(msgspec.to_builtins(reader))
    return {"uniqueId": fields.pop("unique_id"), **fields}


def _node(node: Node) -> Json:
    is_source = node.kind is ResourceType.SOURCE
    fields = {
        "uniqueId": node.unique_id,
        "parents": node.parents,
        "materialized": node.materialized,
        "checksum": node.checksum,
        "incrementalWords": node.incremental_words,
        "tags": list(tags_of(node)) if node.is_ephemeral else None,
        "file": node.file,
        "relation": [node.relation.schema or "", node.relation.identifier] if is_source else None,
        "owners": node.owners,
        "place": dict(node.place),
        "ownWords": node.own_words,
        "keyColumns": _key_columns(node),
        "hasContract": bool((node.config.get("contract") or {}).get("enforced")),
        "columnTags": _column_tags(node),
    }
    return {name: value for name, value in fields.items() if value}


def _key_columns(node: Node) -> dict[str, list[str]]:
    """The columns that dbt's own statements name when they merge new rows into the table."""
    if node.materialized not in ("incremental", "snapshot"):
        return {}
    found = {}
    for key in ("unique_key", "updated_at", "check_cols"):
        given = node.config.get(key)
        if isinstance(given, str) and given != "all":
            given = [given]
        if not isinstance(given, list):
            continue
        if plain := [name.strip('"') for name in map(str, given) if re.fullmatch(r'\w+|"[^"]+"', name)]:
            found[key] = [name for name in plain if not name.lower().startswith(_CLOCKS)]
    return found


def _column_tags(node: Node) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for column in node.columns:
        if keys := [tag["key"] for tag in tags_of(column) if tag["value"] != "false"]:
            for name in dict.fromkeys((column.name, column.name.partition(".")[0])):  # a struct has its fields' tags
                found[name] = list(dict.fromkeys([*found.get(name, ()), *keys]))
    return found


def _builds(unique_id: str) -> bool:
    return unique_id.partition(".")[0] in (ResourceType.MODEL, ResourceType.SEED, ResourceType.SNAPSHOT)
