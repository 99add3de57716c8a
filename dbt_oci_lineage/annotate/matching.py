"""Which harvested table gets which annotations: the right one, or none."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache

from msgspec import Struct

from dbt_oci_lineage.annotate.record import AnnotationRecord, WrittenTable
from dbt_oci_lineage.annotate.wanted import Annotations, WantedTable
from dbt_oci_lineage.answers.graph.model import Graph, built_last
from dbt_oci_lineage.catalog.oci import harvest
from dbt_oci_lineage.catalog.oci.metadata import Address, Metadata, is_same_database
from dbt_oci_lineage.catalog.oci.resources import CallFailed, DataAsset
from dbt_oci_lineage.events.ids import DatasetId, NodeId
from dbt_oci_lineage.events.privacy.filter import Filter
from dbt_oci_lineage.util.errors import UserError


class Matches(Struct, frozen=True):
    tables: Mapping[str, tuple[Address, WantedTable]]  # by key in the record
    skipped: Mapping[str, list[str]]  # labels, by reason


def wanted_tables(graph: Graph, project: str, annotations: Annotations) -> list[WantedTable]:
    """Return the project's models, seeds, snapshots and sources whose tables the events name, with each tenant's."""
    declared = graph.project(project)
    nodes = declared.nodes if declared else {}
    own = [table for table in graph.tables.values() if table.node in nodes and table.project == project]
    latest = {table.node: table for table in built_last(own)}
    tables = [table for table in own if table.namespace and (table.status or latest[table.node] is table)]
    return [annotations.of(table) for table in tables if not annotations.is_excluded(table)]


def withdrawn_tables(
    graph: Graph, project: str, privacy: Filter, wanted: list[WantedTable], record: AnnotationRecord
) -> dict[str, WantedTable]:
    """Return this target's tables that have been excluded since we wrote on them, or are gone with their node."""
    declared = graph.project(project)
    names = defaultdict(set)
    for table in wanted:
        names[table.node].add(table.name)

    left = {table.name for table in graph.leftovers.values()}

    def is_withdrawn(table: WrittenTable) -> bool:
        is_deleted = declared and table.node not in declared.nodes and table.node not in declared.left_out
        is_excluded = privacy.excludes_node(table.node) or privacy.excludes_table("", table.name)
        # If its target is not known, a table of another name may be another target's.
        has_moved = table.target is not None and table.node in names and table.name not in names[table.node]
        is_gone = (is_deleted or has_moved) and table.name not in left  # one that is left still holds its data
        return table.target in (None, record.target) and bool(is_gone or is_excluded)

    return {key: _cleared(table) for key, table in record.tables.items() if table.items and is_withdrawn(table)}


class _Databases:
    """The database of each data asset, which is asked for only when it is needed."""

    def __init__(self, metadata: Metadata, record: AnnotationRecord) -> None:
        self._read, self._record = cache(metadata.databases), record

    def of(self, asset: DataAsset) -> list[str]:
        try:
            return self._read(asset.key)
        except CallFailed as error:
            unread = f"the database of data asset {asset.name} could not be read"
            raise UserError(f"Nothing was written, because {unread}. {error}") from None

    def may_hold(self, candidate: harvest.Harvested, table: DatasetId) -> bool:
        written = self._record.tables.get(_key(candidate))
        if not table.database or (written and written.target is not None and written.name == table.name):
            return True  # the run that wrote on it has checked
        names = self.of(candidate.asset)
        return not names or any(is_same_database(name, table.database) for name in names)


def match(
    metadata: Metadata, wanted: list[WantedTable], withdrawn: dict[str, WantedTable], record: AnnotationRecord
) -> Matches:
    harvested = harvest.Harvest(metadata, [DatasetId("", table.name) for table in (*wanted, *withdrawn.values())])
    if harvested.problem:  # a second table of the same name may be where it could not look
        raise UserError(f"Nothing was written, because the harvested tables could not be listed. {harvested.problem}")
    databases, withdrawn = _Databases(metadata, record), dict(withdrawn)
    skipped: dict[str, list[str]] = defaultdict(list)
    claims: dict[str, list[tuple[Address, WantedTable]]] = defaultdict(list)

    for table in wanted:
        dataset = DatasetId("", table.name)
        others = [each for each in harvested.of_any_case(dataset) if not databases.may_hold(each, dataset)]
        candidates = harvested.find(dataset, but_not=others)
        if len(candidates) == 1:
            claims[_key(candidates[0])].append((_address(candidates[0]), table))
        elif candidates:
            assets = ", ".join(sorted({each.asset.name for each in candidates}))
            skipped[f"several harvested tables have the same name, in {assets}"].append(table.label)
        elif others:
            theirs = " or ".join(sorted({name for each in others for name in databases.of(each.asset)}))
            fix = "if they are one database, give it one name with `rename`"
            skipped[f"harvested from the database {theirs}, and not {dataset.database}; {fix}"].append(table.label)
        else:
            skipped["not harvested"].append(table.label)
        for key in map(_key, others):  # what we wrote on a table of another database is removed
            if (written := record.tables.get(key)) and written.name == table.name:
                withdrawn[key] = _cleared(written)
    for key, table in withdrawn.items():
        for each in harvested.of_any_case(DatasetId("", table.name)):
            if _key(each) == key:
                claims.setdefault(key, [(_address(each), table)])
    for rivals in (rivals for rivals in claims.values() if len(rivals) > 1):
        skipped["several match the same harvested table"] += [table.label for _, table in rivals]
    return Matches({key: rivals[0] for key, rivals in claims.items() if len(rivals) == 1}, skipped)


def _cleared(table: WrittenTable) -> WantedTable:
    return WantedTable(table.node, table.name, NodeId.of(table.node).label)


def _key(table: harvest.Harvested) -> str:
    """Return a key made of names, since a new harvest may change the catalog's own key of a rebuilt table."""
    return f"{table.asset.key}/{table.schema}/{table.entity.name}"


def _address(table: harvest.Harvested) -> Address:
    return Address(table.asset.key, table.entity.key)
