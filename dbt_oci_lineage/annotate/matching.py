"""Which harvested table gets which annotations: the right one, or none."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct

from dbt_oci_lineage.annotate.record import WrittenTable
from dbt_oci_lineage.annotate.wanted import Annotations, WantedTable
from dbt_oci_lineage.catalog.oci import harvest
from dbt_oci_lineage.catalog.oci.metadata import Address
from dbt_oci_lineage.catalog.oci.resources import Resources
from dbt_oci_lineage.graph.model import Graph, built_last, label_of
from dbt_oci_lineage.privacy.filter import Filter
from dbt_oci_lineage.util.errors import UserError


class Matches(Struct, frozen=True):
    tables: Mapping[str, tuple[Address, WantedTable]]  # by key in the record
    skipped: Mapping[str, list[str]]  # labels, by reason


def wanted_tables(graph: Graph, project: str, annotations: Annotations) -> list[WantedTable]:
    """The project's models, seeds, snapshots and sources whose tables the events name."""
    declared = graph.project(project)
    nodes = declared.nodes if declared else {}
    own = [table for table in graph.tables.values() if table.node in nodes and table.project == project]
    latest = {table.node: table for table in built_last(own)}
    return [
        annotations.of(table) for table in latest.values() if table.namespace and not annotations.is_excluded(table)
    ]


def withdrawn_tables(
    graph: Graph, project: str, privacy: Filter, wanted: list[WantedTable], written: Mapping[str, WrittenTable]
) -> list[WantedTable]:
    """Those with something of ours on them, whose node has since been deleted, moved or excluded."""
    declared = graph.project(project)
    names = {table.node: table.name for table in wanted}

    def is_withdrawn(table: WrittenTable) -> bool:
        is_deleted = declared and table.node not in declared.nodes and table.node not in declared.left_out
        is_excluded = privacy.excludes_node(table.node) or privacy.excludes_table("", table.name)
        return is_deleted or is_excluded or names.get(table.node, table.name) != table.name

    found = [table for table in written.values() if table.items and is_withdrawn(table)]
    return [WantedTable(table.node, table.name, label_of(table.node)) for table in found]


def match(resources: Resources, wanted: list[WantedTable], withdrawn: list[WantedTable]) -> Matches:
    harvested = harvest.Harvest(resources, [harvest.Table("", table.name) for table in (*wanted, *withdrawn)])
    if harvested.problem:  # a second table of the same name may be where it could not look
        raise UserError(f"Nothing was written, because the harvested tables could not be listed. {harvested.problem}")
    skipped: dict[str, list[str]] = defaultdict(list)
    claims: dict[str, list[tuple[Address, WantedTable]]] = defaultdict(list)
    for table in wanted:
        found = harvested.find(harvest.Table("", table.name))
        if len(found) == 1:
            claims[_key(found[0])].append((_address(found[0]), table))
        elif found:
            assets = ", ".join(sorted({each.asset.name for each in found}))
            skipped[f"several harvested tables have the same name, in {assets}"].append(table.label)
        else:
            skipped["not harvested"].append(table.label)
    for table in withdrawn:
        for each in harvested.find(harvest.Table("", table.name)):
            claims.setdefault(_key(each), [(_address(each), table)])
    for rivals in (rivals for rivals in claims.values() if len(rivals) > 1):
        skipped["several match the same harvested table"] += [table.label for _, table in rivals]
    return Matches({key: rivals[0] for key, rivals in claims.items() if len(rivals) == 1}, skipped)


def _key(found: harvest.Harvested) -> str:
    """By name, since a new harvest may give a rebuilt table a new key."""
    return f"{found.asset.key}/{found.schema}/{found.entity.name}"


def _address(found: harvest.Harvested) -> Address:
    return Address(found.asset.key, found.entity.key)
