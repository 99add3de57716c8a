"""The whole project in brief, for our own records alone. It tells the graph of what did not run."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import msgspec

from dbt_oci_lineage.dbt.code_readers import code_words, sql_with_unique_ids
from dbt_oci_lineage.dbt.model import ColumnReader, Manifest, ManifestExposure, Node, NodeResult
from dbt_oci_lineage.dbt.selectors import exact_selectors
from dbt_oci_lineage.events.facets import Json, own_facet
from dbt_oci_lineage.events.ids import DatasetId, NodeId, ResourceType
from dbt_oci_lineage.events.project import (
    Keeping,
    Leftover,
    NodeTag,
    ProjectFacet,
    ProjectNode,
    Reader,
    Skipped,
    SourceChange,
    tag_text,
)
from dbt_oci_lineage.events.secrets.masking import scrub_error
from dbt_oci_lineage.lineage.facets.common import tags_of
from dbt_oci_lineage.lineage.naming import DatasetNamer
from dbt_oci_lineage.util.text import without_colours

_CLOCKS = ("current_", "sysdate", "systimestamp")  # these look like columns in `updated_at`
_KEPT = ("incremental", "snapshot", "seed", "materialized_view")
_MERGE_KEYS = ("unique_key", "updated_at", "check_cols", "merge_update_columns")


def not_built(
    manifest: Manifest, skipped: Collection[str], failures: Mapping[str, NodeResult], missing: Mapping[str, str | None]
) -> list[Skipped]:
    # `missing` holds the nodes whose tables the warehouse lacks, each with the node that it was dropped with.
    causes = _causes_of_skips(manifest, failures)
    if start_hook := next((id for id in failures if NodeId.of(id).is_operation and "-on-run-start-" in id), None):
        causes = dict.fromkeys(skipped, start_hook) | causes
    ephemeral = [id for id in failures if id in manifest.nodes and manifest.nodes[id].is_ephemeral]
    return [
        *(
            Skipped(id, manifest.nodes[id].tested_node, causes.get(id), dropped_with=missing.get(id))
            for id in sorted(skipped)
        ),
        *(Skipped(id, error=_error(failures[id])) for id in sorted(ephemeral)),
        *(Skipped(id, cause=missing[id], is_missing=True) for id in sorted(missing.keys() - {*skipped, *failures})),
    ]


def project(
    manifest: Manifest,
    nodes: tuple[ProjectNode, ...],
    skipped: Sequence[Skipped],
    failures: Mapping[str, NodeResult],
    source_changes: Sequence[SourceChange],
    leftovers: Sequence[Leftover] = (),
) -> Json | None:
    if not manifest.nodes:
        return None
    checks = (node.unique_id for node in manifest.nodes.values() if node.node_id.is_test or node.has_freshness)
    facet = ProjectFacet(
        version=2,
        nodes=nodes,
        readers=(*_readers(manifest.exposures), *_readers(manifest.semantic_readers)),
        code_readers=tuple(_readers(manifest.code_readers)),
        code_hashes=_code_hashes(manifest),
        test_sql={id: sql for id, node in manifest.nodes.items() if (sql := sql_with_unique_ids(node))},
        exposure_owners=manifest.exposure_owners,
        exposure_tags=manifest.exposure_tags,
        exposure_labels=manifest.exposure_labels,
        leftovers=tuple(leftovers),
        checks=frozenset(checks),
        left_out=frozenset(id for id in manifest.left_out - manifest.turned_off if NodeId.of(id).is_buildable),
        skipped=tuple(skipped),
        has_failed_nodes=bool(failures),
        source_changes=tuple(source_changes),
        failed_hooks={id: _error(result) for id, result in failures.items() if result.node_id.is_operation},
    )
    return own_facet("project", **msgspec.to_builtins(facet, order="deterministic"))


def nodes_of(manifest: Manifest, namer: DatasetNamer) -> Iterator[ProjectNode]:
    # An ephemeral model has the name that its table would have, since `exclude` may match that.
    selectors = exact_selectors(manifest.nodes.values())
    for node in (node for node in manifest.nodes.values() if node.is_dataset or node.is_ephemeral):
        tables = namer.of(node), namer.deferred(node) if node.deferred else None, namer.external_file(node)
        is_source = node.kind is ResourceType.SOURCE
        yield ProjectNode(
            unique_id=node.unique_id,
            parents=node.parents,
            materialized=node.materialized,
            checksum=node.checksum or None,
            code_hash=node.code_hash,
            hook_hashes=frozenset((node.hooks_hash or "").split()),
            selector=selectors.get(node.unique_id),
            tags=tuple(NodeTag(tag["key"], tag["value"]) for tag in tags_of(node)),
            tables=tuple(DatasetId(table.namespace, table.name) for table in tables if table),
            incremental_words=frozenset(node.incremental_words),
            own_words=frozenset(node.own_words),
            file=node.file,
            relation=(node.relation.schema or "", node.relation.identifier) if is_source else None,
            owners=node.owners,
            place=dict(node.place),
            key_columns=_key_columns(node),
            keeping=_keeping(node),
            has_contract=node.has_contract,
            column_tags=_column_tags(node),
            struct_fields=tuple(column.name for column in node.columns if "." in column.name),
        )


def _code_hashes(manifest: Manifest) -> dict[str, str] | None:
    hashed = {id: node for id, node in manifest.nodes.items() if node.code_hash or node.hooks_hash}
    others = {id: n.code_hash or n.hooks_hash or "" for id, n in hashed.items() if not n.node_id.may_have_table}
    return others if hashed else None


def _causes_of_skips(manifest: Manifest, failures: Iterable[str]) -> dict[str, str]:
    """Map each node that a failure holds back to the node or test that failed."""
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


def _error(result: NodeResult) -> str:
    return without_colours(scrub_error(result.message or result.status, result.code or ""))


def _readers(by_node: Mapping[str, Sequence[ManifestExposure | ColumnReader]]) -> Iterator[Reader]:
    for node, readers in by_node.items():
        for each in readers:
            if isinstance(each, ManifestExposure):
                yield Reader(each.unique_id, each.name, each.type, each.url, node)
            else:
                yield Reader(each.unique_id, each.name, each.type, node=node, words=each.words)


def _keeping(node: Node) -> Keeping:
    if node.materialized not in _KEPT:
        return Keeping()

    def text(key: str) -> str | None:
        return str(node.config[key]) if key in node.config else None

    predicates = _listed(node, "predicates") or _listed(node, "incremental_predicates")
    return Keeping(
        full_refresh=True if node.config.get("full_refresh") is True else None,
        on_schema_change=text("on_schema_change") if node.materialized == "incremental" else None,
        on_configuration_change=text("on_configuration_change") if node.materialized == "materialized_view" else None,
        strategy=text("incremental_strategy") or text("strategy"),
        hard_deletes=text("hard_deletes"),
        checks_all_columns=node.config.get("check_cols") == "all",
        predicate_words=frozenset(code_words(" ".join(predicates))),
        merge_exclude_columns=frozenset(map(str.lower, _listed(node, "merge_exclude_columns"))),
        required_columns=frozenset(map(str.lower, node.required_columns if node.has_contract else ())),
    )


def _key_columns(node: Node) -> dict[str, tuple[str, ...]]:
    """Return the columns that dbt's own statements name, by the config that lists them."""
    is_merged = node.materialized in ("incremental", "snapshot")
    columns = {}
    for key in ("event_time", *(_MERGE_KEYS if is_merged else ())):
        plain = [name.strip('"') for name in _listed(node, key) if re.fullmatch(r'\w+|"[^"]+"', name)]
        if names := tuple(name for name in plain if name != "all" and not name.lower().startswith(_CLOCKS)):
            columns[key] = names
    return columns


def _listed(node: Node, key: str) -> list[str]:
    given = node.config.get(key)
    if isinstance(given, list):
        return list(map(str, given))
    return [given] if isinstance(given, str) else []


def _column_tags(node: Node) -> dict[str, tuple[str, ...]]:
    tags: dict[str, tuple[str, ...]] = {}
    for column in node.columns:
        if keys := [tag_text(tag["key"], tag["value"]) for tag in tags_of(column) if tag["value"] != "false"]:
            for name in dict.fromkeys((column.name, column.name.partition(".")[0])):  # a struct has its fields' tags
                tags[name] = tuple(dict.fromkeys([*tags.get(name, ()), *keys]))
    return tags
