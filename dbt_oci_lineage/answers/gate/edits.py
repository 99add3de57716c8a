"""A parsed project beside production's baseline: which node is which table, and which were edited."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from dbt_oci_lineage.answers.gate import code
from dbt_oci_lineage.answers.gate.comparison import BuildFault
from dbt_oci_lineage.answers.gate.matching import Side, has_left
from dbt_oci_lineage.answers.gate.warehouse import DescribedColumns, TableNames
from dbt_oci_lineage.answers.graph.model import Graph, ProjectListing
from dbt_oci_lineage.dbt.model import Node, Relation
from dbt_oci_lineage.dbt.sources.parts import RunContext
from dbt_oci_lineage.events.ids import ResourceType
from dbt_oci_lineage.events.project import ProjectNode
from dbt_oci_lineage.lineage.facets.project import nodes_of
from dbt_oci_lineage.lineage.naming import DatasetNamer


@dataclass
class Findings:
    """What a compile shows. Tables go by the ids that `Match` gives them."""

    was_asked: bool = False  # the warehouse
    edited: set[str] = field(default_factory=set)
    unchanged: set[str] = field(default_factory=set)
    went_by_file: set[str] = field(default_factory=set)  # taken for unedited by their files' checksums alone
    relisted: set[str] = field(default_factory=set)  # their macros list the columns of a table that has changed
    sql: dict[str, str] = field(default_factory=dict)  # for a build from nothing
    incremental_sql: dict[str, str] = field(default_factory=dict)  # as it is once the table exists
    queries: dict[str, DescribedColumns] = field(default_factory=dict)  # of each model whose SQL the warehouse accepts
    selected_before: dict[str, list[str]] = field(default_factory=dict)  # by production's SQL, in lower case
    sources: dict[str, DescribedColumns] = field(default_factory=dict)  # those that CI can see
    unchecked: set[str] = field(default_factory=set)  # each other model that a change reaches
    invalid: dict[str, str] = field(default_factory=dict)  # each with its error
    not_compared: dict[str, str] = field(default_factory=dict)  # why each cannot be compared
    faults: list[BuildFault] = field(default_factory=list)
    knows_true: bool = False
    problems: list[str] = field(default_factory=list)


class Edits:
    def __init__(self, baseline: Graph, context: RunContext) -> None:
        self._manifest, self._invocation = context.manifest, context.invocation
        self.adapter = context.invocation.adapter
        side = Side.by_node(baseline)
        self.baseline, self._declared = side.shared_graph, side.declared
        self.before = self.baseline.tables
        self.earlier = baseline.project(context.invocation.project_name)
        namer = DatasetNamer(context.invocation, context.manifest, context.settings)
        self.rules = namer.rules
        self._listed = {node.unique_id: node for node in nodes_of(context.manifest, namer)}
        self.baseline_names, self.names = TableNames(), TableNames()
        self.ids: dict[str, str] = {}  # by unique id
        self.nodes: dict[str, Node] = {}  # models, seeds and snapshots
        self.sources: dict[str, Node] = {}  # without those that point at a model's table
        self._add_nodes()
        self._add_sources()

    def _add_nodes(self) -> None:
        project = ProjectListing(self._invocation.project_name, self._listed, {}, self._manifest.left_out)
        gone = {table.dataset_id.lower_place[1]: id for id, table in self.before.items() if has_left(table, project)}
        for unique_id, node in self._manifest.nodes.items():
            if node.is_dataset and node.kind is not ResourceType.SOURCE:
                renamed = None if unique_id in self.before else gone.get(node.relation.identifier.lower())
                self.ids[unique_id] = id = renamed or unique_id
                self.nodes[id] = node
                for relation in filter(None, (node.relation, node.deferred)):
                    self.names.add(_parts(relation), id)
        for id, table in self.before.items():
            if table.namespace:
                self.baseline_names.add(table.dataset_id.parts, id)
        for id in self._declared.keys() & self.before.keys():
            self.baseline_names.add(self._declared[id], id)

    def _add_sources(self) -> None:
        for unique_id, node in self._manifest.nodes.items():
            if node.kind is ResourceType.SOURCE:
                parts = _parts(node.relation)
                self.ids[unique_id] = id = self.names.find(parts) or self.baseline_names.find(parts) or unique_id
                self.names.add(parts, id)
                if id not in self.nodes and not (id in self.before and self.before[id].definition):
                    self.sources.setdefault(id, node)
        for id, table in self.before.items():
            if table.namespace:
                self.names.add(table.dataset_id.parts, id)

    def listed(self, node: Node) -> ProjectNode:
        return self._listed[node.unique_id]

    def earlier_node(self, id: str) -> ProjectNode | None:
        return self.earlier.nodes.get(id) if self.earlier else None

    def baseline_sql(self, id: str) -> str | None:
        definition = self.before[id].definition if id in self.before else None
        return definition.sql if definition else None

    def parents(self, id: str) -> list[str]:
        return self._parents[id]

    def ephemeral_parents(self, node: Node) -> Iterator[str]:
        """Yield the ephemeral models within its SQL, each after those within its own."""
        for parent in filter(None, map(self._manifest.nodes.get, node.parents)):
            if parent.is_ephemeral:
                yield from self.ephemeral_parents(parent)
                yield parent.unique_id

    def parents_first(self) -> list[str]:
        try:
            order = list(TopologicalSorter(self._parents).static_order())
        except CycleError:  # a model reads a later one by its name, or through a source
            order = list(
                TopologicalSorter(
                    {id: self._declared_parents(id, with_sources=False) for id in self.nodes}
                ).static_order()
            )
        return [id for id in order if id in self.nodes]

    def is_edited(self, id: str) -> bool | None:
        """Return whether the node was edited, or None if one side has no hash, so that only its SQL can tell."""
        table, node = self.before.get(id), self.nodes[id]
        if not (table and table.definition):
            return True
        if not (table.definition.code_hash and node.code_hash):
            return None
        return table.definition.code_hash != node.code_hash

    def has_same_file(self, id: str) -> bool:
        definition = self.before[id].definition if id in self.before else None
        return definition is not None and definition.checksum == self.nodes[id].checksum

    def looks_unedited(self, id: str, sql: str) -> bool:
        """Compare its file and its SQL quickly. What fails this is compared in full."""
        node, table = self.nodes[id], self.before.get(id)
        if not (table and (was := table.definition) and was.checksum in (None, node.checksum)):
            return False
        if node.materialized in ("incremental", "snapshot") or table.kind != (node.materialized or table.kind):
            return False  # its keys may be set outside its file
        if not was.sql:
            return bool(was.checksum)
        run = self._invocation
        places = {
            table.dataset_id.lower_place[0],
            *(str(each).lower() for each in (was.target, run.target, node.relation.schema)),
        }
        old = {self.before[each].dataset_id.lower_place: each for each in (*table.parents, id)}
        old |= {self._declared[each]: each for each in table.parents if each in self._declared}
        new = {
            ((relation.schema or "").lower(), relation.identifier.lower()): self.ids[each.unique_id]
            for each in (*self._manifest.ancestors(node), node)
            for relation in filter(None, (each.relation, each.deferred))
        }
        before = code.without_run_ids(code.normalised(was.sql, old, places, has_batches=False), was.invocation_id)
        after = code.without_run_ids(code.normalised(sql, new, places, has_batches=False), was.invocation_id and run.id)
        return before == (code.with_old_times(before, after, was.started_at, run.started_at) if was.checksum else after)

    @cached_property
    def _parents(self) -> dict[str, list[str]]:
        """Return the declared parents, and those that production's SQL named without `ref`."""
        parents = {}
        for id in self.nodes:
            was = self.earlier_node(id)
            declared_before = self.earlier.upstream(id) if self.earlier and was else set()
            named = (
                [each for each in self.before[id].parents if each not in declared_before] if id in self.before else []
            )
            parents[id] = [each for each in dict.fromkeys([*self._declared_parents(id), *named]) if each != id]
        return parents

    def _declared_parents(self, id: str, *, with_sources: bool = True) -> list[str]:
        ancestors = self._manifest.ancestors(self.nodes[id])
        return [self.ids[each.unique_id] for each in ancestors if with_sources or each.node_id.is_buildable]


def _parts(relation: Relation) -> tuple[str | None, str | None, str]:
    return relation.database, relation.schema, relation.identifier
