"""A table as an OpenLineage dataset: its schema, and what the project says about it."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec.structs import replace
from openlineage.client import facet_v2 as spec
from openlineage.common.provider.dbt.facets import DbtExposuresDatasetFacet

from dbt_oci_lineage.dbt.model import DocumentedColumn, Invocation, Manifest, Node, NodeResult
from dbt_oci_lineage.events.event import Dataset
from dbt_oci_lineage.events.facets import LIFECYCLE_FACET, OWN_FACET, SEMANTIC_FACET, Json, own_facet
from dbt_oci_lineage.events.ids import DatasetId
from dbt_oci_lineage.lineage.facets.common import facet, ownership_facet, present, tags_facet
from dbt_oci_lineage.lineage.naming import DatasetNamer, NamedTable
from dbt_oci_lineage.lineage.schemas import Columns
from dbt_oci_lineage.warehouses.adapters import Warehouse
from dbt_oci_lineage.warehouses.dialect import DialectRules

# By materialization. dbt does not know what a source is, and nor do we what a custom materialization makes.
_DATASET_TYPES = dict.fromkeys(("table", "incremental", "seed", "snapshot"), ("TABLE", None)) | {
    "view": ("VIEW", None),
    "external": ("VIEW", "EXTERNAL"),
    "materialized_view": ("VIEW", "MATERIALIZED"),
    "dynamic_table": ("TABLE", "DYNAMIC"),
}
_REPLACED = ("table", "view", "seed", "external")

Described = TypeVar("Described", Node, DocumentedColumn)


def describe(table: NamedTable, columns: Columns | None, manifest: Manifest, namer: DatasetNamer) -> Dataset:
    # A bare word such as `bigquery` is not a URI, which the facet demands.
    uri = quote(table.namespace, safe=":/@,") if ":" in table.namespace else None
    documented = _documented(columns or (), table, namer.rules)
    facets = {
        "dataSource": facet(spec.datasource_dataset.DatasourceDatasetFacet, name=table.namespace, uri=_valid(uri)),
        "schema": _schema(columns, documented) if columns else None,
        "symlinks": _symlinks(table, namer.symlink_namespace),
        "datasetType": _dataset_type(table),
        "hierarchy": _hierarchy(table),
    }
    if table.node:
        owners = next((each.owners for each in table.nodes if each.owners), ())
        node = replace(functools.reduce(_merged, table.nodes), owners=owners)
        readers = dict.fromkeys(each for of in table.nodes for each in manifest.exposures.get(of.unique_id, ()))
        exposures = list(map(present, msgspec.to_builtins(list(readers))))
        description = facet(spec.documentation_dataset.DocumentationDatasetFacet, description=node.description)
        facets |= {
            "documentation": description if node.description else None,
            "ownership": ownership_facet(spec.ownership_dataset.OwnershipDatasetFacet, node),
            "tags": tags_facet(spec.tags_dataset.TagsDatasetFacet, node, documented),
            # As dbt-ol's. OpenLineage has published no schema for it, so it names the base facet's.
            "dbt_model": facet(spec.DatasetFacet, config=model_config(node)) if node.materialized else None,
            "dbt_exposures": facet(DbtExposuresDatasetFacet, exposures=exposures) if exposures else None,
            SEMANTIC_FACET: _semantic(table.nodes, columns or (), manifest),
        }
    own = {
        "uniqueId": table.node and table.node.unique_id,
        "lacksSizes": any(column.lacks_size for column in columns or ()) or None,
        "viewColumns": table.view_columns or None,
    }
    if present(own):
        facets[OWN_FACET] = own_facet("dataset", **present(own))
    return Dataset(table.namespace, table.name, present(facets))


def dropped(namespace: str, name: str) -> Dataset:
    return Dataset(namespace, name, {LIFECYCLE_FACET: _lifecycle("DROP")})


def overwritten(node: Node, invocation: Invocation) -> Json | None:
    """Return the OVERWRITE facet if the build replaced all of the table's rows."""
    is_refreshed = node.config.get("full_refresh", invocation.full_refresh)
    is_replaced = node.materialized in _REPLACED or (node.materialized == "incremental" and is_refreshed)
    return _lifecycle("OVERWRITE") if is_replaced else None


def _lifecycle(change: str) -> Json:
    return facet(spec.lifecycle_state_change_dataset.LifecycleStateChangeDatasetFacet, lifecycleStateChange=change)


def statistics(node: Node, result: NodeResult, warehouse: Warehouse) -> Json:
    is_counted = node.materialized != "view" and warehouse.counts_rows(node.materialized, node.language)
    if result.rows is None or not is_counted:
        return {}
    kind = spec.output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet
    return {"outputStatistics": facet(kind, rowCount=result.rows)}


def _dataset_type(table: NamedTable) -> Json | None:
    materialized = table.node.materialized if table.node and not table.is_deferred else None
    kinds = ("FILE", None) if table.stored.is_file else _DATASET_TYPES.get(materialized or "")
    if not kinds:
        return None
    return facet(spec.dataset_type_dataset.DatasetTypeDatasetFacet, datasetType=kinds[0], subType=kinds[1])


def _hierarchy(table: NamedTable) -> Json | None:
    """Take the levels from the dataset's name, so that they obey `rename`.

    A dot or a database link in a part would mislead.
    """
    parts, stored = DatasetId(table.namespace, table.name).parts, table.stored
    if stored.is_file or len(parts) not in (2, 3) or any(mark in "".join(stored[:3]) for mark in ".@"):
        return None
    kinds = ("DATABASE", "SCHEMA", "TABLE")[-len(parts) :]
    levels = [{"type": kind, "name": name} for kind, name in zip(kinds, parts, strict=True)]
    return facet(spec.hierarchy_dataset.HierarchyDatasetFacet, hierarchy=levels)


def _valid(uri: str | None) -> str | None:
    # `duckdb://:memory:` and a list of hosts have no valid form.
    host = (uri or "").partition("://")[2].partition("/")[0]
    return uri if host.partition(":")[2].isdecimal() or ":" not in host else None


def _merged(first: Described, other: Described) -> Described:
    """Merge two declarations of one table or column. The first wins, and the other fills its gaps."""
    both = replace(first, tags=tuple(dict.fromkeys((*first.tags, *other.tags))), meta={**other.meta, **first.meta})
    return replace(both, description=first.description or other.description)


def _documented(columns: Columns, table: NamedTable, rules: DialectRules) -> dict[str, DocumentedColumn]:
    """Return what the YAML says of the columns that exist, by their real names."""
    documented: dict[str, DocumentedColumn] = {}
    names = table.view_columns or [(column.name, column.name) for column in columns]
    for node in (node for node in table.nodes if node.columns):
        by_key = _by_key(node.columns, rules)
        for written, name in names:
            if said := by_key.get(rules.key(written)):
                documented[name] = _merged(documented[name], said) if name in documented else said
    return documented


def _by_key(columns: Sequence[DocumentedColumn], rules: DialectRules) -> dict[str, DocumentedColumn]:
    def key(name: str, *, quote: bool | None) -> str:
        return rules.key(rules.spell(name.strip('"'), is_quoted=bool(quote) or name.startswith('"')))

    by_key = {column.name: column for column in columns}  # people write a quoted name without saying so
    by_key |= {key(column.name, quote=column.quote): column for column in columns}
    # `address.zip` is a field of a struct. Lineage follows whole columns, so `address` gets its tags.
    for field in (column for column in columns if "." in column.name):
        struct = key(field.name.partition(".")[0], quote=field.quote)
        by_key[struct] = _merged(by_key.get(struct, DocumentedColumn(struct)), replace(field, description=None))
    return by_key


def _schema(columns: Columns, documented: Mapping[str, DocumentedColumn]) -> Json:
    fields = []
    for position, column in enumerate(columns, 1):
        field: Json = {"name": column.name}
        if column.type is not None:
            field["type"] = column.type
        if column.name in documented and (description := documented[column.name].description):
            field["description"] = description
        field["ordinal_position"] = position
        fields.append(field)
    return facet(spec.schema_dataset.SchemaDatasetFacet, fields=fields)


def _semantic(nodes: Sequence[Node], columns: Columns, manifest: Manifest) -> Json | None:
    readers = [
        {
            "uniqueId": reader.unique_id,
            "name": reader.name,
            "type": reader.type,
            "columns": [column.name for column in columns if column.name.lower() in reader.words],
        }
        for node in nodes
        for reader in manifest.semantic_readers.get(node.unique_id, ())
    ]
    return own_facet("semantic", readers=readers) if readers else None


def _symlinks(table: NamedTable, namespace: str | None) -> Json | None:
    if table.stored.is_file or not namespace:
        return None
    link = {"namespace": namespace, "name": f"table/{table.stored.schema}/{table.stored.name}", "type": "TABLE"}
    return facet(spec.symlinks_dataset.SymlinksDatasetFacet, identifiers=[link])


def model_config(node: Node) -> Json:
    config = node.config
    fields = {key: config.get(key) for key in ("materialized", "access", "owner", "group")}
    if node.materialized == "incremental":
        strategy, partition = config.get("incremental_strategy"), config.get("partition_by")
        keys = ["on_schema_change", "full_refresh"]
        if strategy == "microbatch":
            keys += ["event_time", "batch_size", "begin", "lookback"]
        incremental = {
            "strategy": strategy,
            "unique_key": _as_list(config.get("unique_key")),
            "incremental_predicates": _as_list(config.get("incremental_predicates")),
            "partition_by": {"columns": _as_list(partition)} if isinstance(partition, str | list) else partition,
        }
        fields["incremental"] = present(incremental | {key: config.get(key) for key in keys})
    return present(fields)


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value or None
