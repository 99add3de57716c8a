"""What each node read and wrote, down to columns: from the warehouse where it has answered, else from the SQL."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from graphlib import TopologicalSorter

from dbt_oci_lineage.dbt.model import Column, Invocation, Manifest, Measured, Node, NodeResult, Outcome
from dbt_oci_lineage.lineage import seeds, snapshots
from dbt_oci_lineage.lineage.cache import Cache
from dbt_oci_lineage.lineage.sql.analyst import Analyst
from dbt_oci_lineage.lineage.sql.question import Analysis, Origin, OutputColumn, Question
from dbt_oci_lineage.lineage.tables import Table, Tables

Columns = tuple[Column, ...]
_BATCH = 64  # few enough that the first events leave early


@dataclass(frozen=True)
class Build:
    inputs: tuple[Table, ...]
    analysis: Analysis | None = None
    named: tuple[Table, ...] = ()  # the analysis's tables


class Builds:
    """`measured` is None while dbt runs, when types remembered from an earlier run stand in for it."""

    def __init__(
        self,
        invocation: Invocation,
        manifest: Manifest,
        tables: Tables,
        analyst: Analyst,
        cache: Cache,
        measured: Measured | None,
    ) -> None:
        self._invocation, self._manifest, self._tables = invocation, manifest, tables
        self._analyst, self._cache, self._measured = analyst, cache, measured
        self._language = tables.language
        self._built_at: dict[str, datetime] = {}
        self._inferred: dict[str, Columns | None] = {}
        self._also_read: dict[str, list[Table]] = {}
        self._fingerprints: dict[str, str] = {}
        self._answers: dict[tuple[str, ...], dict[str, Columns]] = defaultdict(dict)
        for (database, schema, name), columns in measured.relations.items() if measured else ():
            self._answers[self._loosely(database, schema, name)][name] = columns

    def study(self, results: Sequence[NodeResult]) -> Iterator[tuple[NodeResult, Build]]:
        """Parents come before their children, whose SQL is read against their columns."""
        self._built_at |= {result.unique_id: result.ended_at for result in results}
        again = []
        for batch in self._in_order(results):
            for result, build in self._study(batch):
                if unannounced := self._unannounced(result, build):
                    self._also_read[result.unique_id] = unannounced
                    again.append(result)
                else:
                    yield result, build
        yield from self._study(again)

    def columns(self, table: Table) -> Columns | None:
        if (measured := self._measured_columns(table)) or not table.node or table.is_deferred:
            return measured
        if table.node.unique_id not in self._inferred:
            self._inferred[table.node.unique_id] = self._declared_columns(table.node)
        return self._inferred[table.node.unique_id]

    def remember(self, built: Iterable[NodeResult]) -> None:
        """Keep the warehouse's answer for later runs of the same code."""
        entries = {}
        for result in built:
            node = self._manifest.nodes[result.unique_id]
            if columns := self._measured_columns(self._tables.of(node)):
                entries[self._fingerprint(node, result.code)] = columns
        self._cache.put(entries)

    def _in_order(self, results: Sequence[NodeResult]) -> Iterator[list[NodeResult]]:
        by_id = {result.unique_id: result for result in results}
        order = TopologicalSorter({uid: sorted(self._parent_ids(uid) & by_id.keys()) for uid in by_id})
        order.prepare()
        while ready := order.get_ready():
            for start in range(0, len(ready), _BATCH):
                yield [by_id[uid] for uid in ready[start : start + _BATCH]]
            order.done(*ready)

    def _unannounced(self, result: NodeResult, build: Build) -> list[Table]:
        """The project's own tables that the SQL names without `ref`. Their columns earn it a second reading."""
        announced = self._parent_ids(result.unique_id)
        if build.analysis and not build.analysis.untraced and not build.analysis.unlisted:
            announced.add(result.unique_id)  # `this`, as incremental models read it, was no obstacle
        return [table for table in build.named if table.node and table.node.unique_id not in announced]

    def _study(self, results: list[NodeResult]) -> Iterator[tuple[NodeResult, Build]]:
        nodes = [self._manifest.nodes[result.unique_id] for result in results]
        parents = [self._parents(node, result) for node, result in zip(nodes, results, strict=True)]
        questions = list(map(self._question, nodes, results, parents))
        answers = iter(self._analyst.analyse(list(filter(None, questions))))
        for node, result, declared, question in zip(nodes, results, parents, questions, strict=True):
            build = self._build(node, declared, next(answers)) if question else Build(declared)
            if result.outcome is Outcome.COMPLETE and not self._measured_columns(self._tables.of(node)):
                self._inferred[node.unique_id] = self._infer(node, result, build)
            yield result, build

    def _parents(self, node: Node, result: NodeResult) -> tuple[Table, ...]:
        if self._invocation.command == "clone":
            return (self._tables.deferred(node),) if node.deferred else ()
        code = result.code or node.code or ""
        declared = [self._tables.read_by(code, parent) for parent in self._manifest.ancestors(node)]
        return tuple(dict.fromkeys([*declared, *self._also_read.get(node.unique_id, ())]))

    def _question(self, node: Node, result: NodeResult, parents: tuple[Table, ...]) -> Question | None:
        sql = (result.code or node.code) if node.language == "sql" else None
        if self._invocation.command == "clone":
            sql = f"select * from {node.deferred.rendered}" if node.deferred else None
        if not sql or result.outcome is not Outcome.COMPLETE:
            return None
        known = [(t.stored, tuple(c.name for c in columns)) for t in parents if (columns := self.columns(t))]
        database = self._tables.of(node).stored.database
        return Question(
            sql, self._language, self._tables.default_database or database, self._tables.default_schema, tuple(known)
        )

    def _build(self, node: Node, declared: tuple[Table, ...], analysis: Analysis) -> Build:
        if node.kind == "snapshot" and self._invocation.command != "clone":
            analysis = snapshots.with_own_columns(analysis, node, self._language)
        by_key = {table.stored.key(self._language): table for table in declared}
        named = tuple(by_key.get(name.key(self._language)) or self._tables.named(name) for name in analysis.tables)
        # A parent that the SQL reads from another schema was deferred, though we were not told where to.
        moved = {table.stored.name for table in named if table.node is None}
        kept = [table for table in declared if table in named or table.stored.name not in moved]
        return Build(tuple(dict.fromkeys([*kept, *named])), analysis, named)

    def _infer(self, node: Node, result: NodeResult, build: Build) -> Columns | None:
        columns = self._declared_columns(node)
        if not columns and build.analysis and build.analysis.names:
            columns = tuple(Column(c.name or "", self._type(c, build.named)) for c in build.analysis.columns)
        if columns and len({self._language.key(column.name) for column in columns}) < len(columns):
            return None  # the warehouse renamed the repeats
        if self._measured is None:
            earlier = self._cache.get(self._fingerprint(node, result.code), Columns)
            if earlier and columns and [c.name for c in earlier] == [c.name for c in columns]:
                return earlier
        return columns

    def _type(self, column: OutputColumn, named: tuple[Table, ...]) -> str | None:
        def type_of(origin: Origin) -> str | None:
            return next((c.type for c in self.columns(named[origin.table]) or () if c.name == origin.column), None)

        types = {
            self._tables.warehouse.type_name(kind) if isinstance(kind, str) else type_of(kind) for kind in column.types
        }
        return types.pop() if len(types) == 1 else None

    def _declared_columns(self, node: Node) -> Columns | None:
        if node.kind == "seed":
            return seeds.columns(node, self._invocation.project_dir, self._tables.warehouse)
        if (node.config.get("contract") or {}).get("enforced") and node.materialized != "view":
            spell, type_name = self._language.spell, self._tables.warehouse.type_name
            return tuple(
                Column(spell(c.name, bool(c.quote)), c.data_type and type_name(c.data_type)) for c in node.columns
            )
        return None

    def _measured_columns(self, table: Table) -> Columns | None:
        found = self._answers.get(self._loosely(*table.stored[:3]))
        if not found or table.stored.is_file:
            return None
        if self._measured and self._measured.at and table.node and not table.is_deferred:
            built_at = self._built_at.get(table.node.unique_id)
            if (built_at.timestamp() if built_at else table.node.changed_at) > self._measured.at.timestamp():
                return None
        return found.get(table.stored.name) or (next(iter(found.values())) if len(found) == 1 else None)

    def _loosely(self, database: str, schema: str, name: str) -> tuple[str, ...]:
        """Adapters answer in the project's spelling or in the warehouse's."""
        return tuple(
            part.strip('"').lower() for part in (database if self._language.has_databases else "", schema, name)
        )

    def _parent_ids(self, unique_id: str) -> set[str]:
        return {parent.unique_id for parent in self._manifest.ancestors(self._manifest.nodes[unique_id])}

    def _fingerprint(self, node: Node, code: str | None) -> str:
        """Changes with the node's code or configuration, and with that of any node before it in this run."""
        table = self._tables.of(node)
        before = [self._fingerprints.get(p.unique_id, p.checksum) for p in self._manifest.ancestors(node)]
        facts = repr((table.namespace, table.name, code, node.checksum, node.config, before))
        self._fingerprints[node.unique_id] = hashlib.sha256(facts.encode(errors="replace")).hexdigest()
        return self._fingerprints[node.unique_id]
