"""A parsed project beside production's baseline: which node is which table, and which were edited."""

import glob
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from dbt_oci_lineage.answers.gate import code
from dbt_oci_lineage.answers.gate.matching import Match
from dbt_oci_lineage.answers.gate.sources import is_repointed
from dbt_oci_lineage.answers.gate.warehouse import DescribedColumns, TableNames
from dbt_oci_lineage.answers.graph.model import Table
from dbt_oci_lineage.dbt.model import Node, Relation
from dbt_oci_lineage.dbt.sources.parts import RunContext
from dbt_oci_lineage.warehouses.adapters import warehouse_for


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
    selected: dict[str, list[str]] = field(default_factory=dict)  # by the new SQL, in lower case
    inexact_types: set[str] = field(default_factory=set)  # of edited models: the warehouse loses their sizes
    files: set[str] = field(default_factory=set)  # sources that are in the project's folder
    tests: dict[str, str | None] = field(default_factory=dict)  # those that the warehouse judged, each with its error
    code_not_compared: dict[str, str] = field(default_factory=dict)  # tests, and nodes with hooks
    problems: list[str] = field(default_factory=list)


class Edits:
    def __init__(self, match: Match, context: RunContext) -> None:
        self.match, self.manifest, self._invocation = match, context.manifest, context.invocation
        self.adapter = context.invocation.adapter
        self.rules = warehouse_for(self.adapter).rules
        self.before, self.earlier, self.ids = match.before.tables, match.earlier, match.ids
        self._declared = match.before.declared
        datasets = [node for node in self.manifest.nodes.values() if node.is_dataset]
        self.nodes = {self.ids[node.unique_id]: node for node in datasets if node.node_id.is_buildable}
        self.sources: dict[str, Node] = {}  # without those that point at a model's table
        self.baseline_names, self.names = TableNames(), TableNames()
        for node in sorted(datasets, key=lambda node: node.node_id.is_source):
            id = self.ids[node.unique_id]
            for relation in filter(None, (node.relation, node.deferred)):
                self.names.add(_parts(relation), id)
            if id not in self.nodes and not (id in self.before and self.before[id].definition):
                self.sources.setdefault(id, node)
        for id, table in self.before.items():
            if table.namespace:
                self.baseline_names.add(table.dataset_id.parts, id)
                self.names.add(table.dataset_id.parts, id)
        for id in self._declared.keys() & self.before.keys():
            self.baseline_names.add(self._declared[id], id)

    @cached_property
    def repointed(self) -> set[str]:
        """Return the tables that sources name, which were edited and named other tables before."""
        was, now = (project.nodes if project else {} for project in (self.earlier, self.match.project))
        return {self.ids[id] for id in was.keys() & now.keys() if is_repointed(was[id], now[id])}

    @cached_property
    def own_files(self) -> set[str]:
        """Return the sources that are files in the project's folder. Any change may have edited them."""
        folder = self._invocation.project_dir

        def is_in_project(table: Table) -> bool:
            is_inside = folder and table.namespace == "file" and Path(table.name).is_relative_to(folder)
            return bool(is_inside and next(glob.iglob(table.name, recursive=True), None))  # noqa: PTH207

        return {id for id in self.sources if is_in_project(self.match.now.tables[id])}

    def readers_of_new_tables(self) -> Iterator[tuple[str, Node]]:
        """Yield each model that reads a new model or seed through `source`, so that dbt does not know their order."""
        for id, node in self.nodes.items():
            for parent in (each for each in self.manifest.ancestors(node) if each.node_id.is_source):
                if (table := self.ids[parent.unique_id]) in self.nodes and table not in self.before:
                    yield id, self.nodes[table]

    def baseline_sql(self, id: str) -> str | None:
        definition = self.before[id].definition if id in self.before else None
        return definition.sql if definition else None

    def parents(self, id: str) -> list[str]:
        return self._parents[id]

    def ephemeral_parents(self, node: Node) -> Iterator[str]:
        """Yield the ephemeral models within its SQL, each after those within its own."""
        for parent in filter(None, map(self.manifest.nodes.get, node.parents)):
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
            for each in (*self.manifest.ancestors(node), node)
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
            was = self.match.earlier_node(id)
            declared_before = self.earlier.upstream(id) if self.earlier and was else set()
            named = (
                [each for each in self.before[id].parents if each not in declared_before] if id in self.before else []
            )
            parents[id] = [each for each in dict.fromkeys([*self._declared_parents(id), *named]) if each != id]
        return parents

    def _declared_parents(self, id: str, *, with_sources: bool = True) -> list[str]:
        ancestors = self.manifest.ancestors(self.nodes[id])
        return [self.ids[each.unique_id] for each in ancestors if with_sources or each.node_id.is_buildable]


def _parts(relation: Relation) -> tuple[str | None, str | None, str]:
    return relation.database, relation.schema, relation.identifier
