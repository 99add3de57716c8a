"""Lineage from `dbt compile` alone. Unchanged tables have the baseline's columns, and the rest are inferred."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from datetime import datetime, timezone
from typing import NamedTuple

from msgspec.structs import replace

from dbt_oci_lineage.dbt.code_readers import code_words
from dbt_oci_lineage.dbt.model import (
    Column,
    Ending,
    Manifest,
    Node,
    NodeResult,
    RelationName,
    ResourceType,
    WarehouseColumns,
)
from dbt_oci_lineage.dbt.sources.parts import NodeResults, RunContext, Source
from dbt_oci_lineage.graph.model import Graph, Table
from dbt_oci_lineage.graph.reading import graph_of
from dbt_oci_lineage.impact import code
from dbt_oci_lineage.impact.logic import place_of
from dbt_oci_lineage.lineage.cache import Cache
from dbt_oci_lineage.lineage.run_lineage import RunLineage
from dbt_oci_lineage.lineage.sql.pool import AnalysisPool
from dbt_oci_lineage.util.reach import closure

_STAR = re.compile(r"(?i)(?:select|distinct|[,.])\s*\*|\bcolumns\s*\(|\bpivot\b|\bnatural\b")


class Compiled(NamedTuple):
    baseline: Graph
    graph: Graph  # of what has changed, and whatever takes its columns from that
    unchanged: set[str]  # unique ids
    problems: Sequence[str]
    incremental_sql: Mapping[str, str]  # as it is once the table exists
    asking: Mapping[str, set[str]]  # models whose Jinja runs a query, with the words of their files
    unsure: set[str]  # of those, the ones whose SQL may differ only because CI lacks production's tables


def trace_changes(source: Source, baseline: Graph) -> Compiled:
    changes = _Changes(baseline)
    problems: list[str] = []
    for part in source.parts:
        if isinstance(part, RunContext):
            context = replace(part, selected=())
            problems += context.manifest.faults
        elif isinstance(part, NodeResults):
            changes.add(part.results, context)
            problems += part.faults
        elif isinstance(part, Ending):
            ending = part
    traced = changes.to_trace(context.manifest)
    with closing(Cache(context.settings.state_folder)) as cache, closing(AnalysisPool(cache)) as pool:
        lineage = RunLineage(context, None, pool, cache)
        lineage.collect(result for unique_id, result in changes.results.items() if unique_id in traced)
        jobs = lineage.final_jobs(changes.columns(context.manifest, traced))
        events = [*(event for job in jobs for event in job.events), lineage.end(ending)]
    results, nodes = changes.results.items(), context.manifest.nodes
    return Compiled(
        baseline,
        graph_of(events, problems.append),
        changes.unchanged,
        problems,
        {unique_id: result.incremental_code for unique_id, result in results if result.incremental_code},
        {unique_id: code_words(nodes[unique_id].raw_code) for unique_id, result in results if result.asks_warehouse},
        changes.unsure,
    )


class _Changes:
    def __init__(self, baseline: Graph) -> None:
        self.baseline = baseline
        self.results: dict[str, NodeResult] = {}
        self.unchanged: set[str] = set()
        self.unsure: set[str] = set()
        self._by_node = {t.node: t for t in sorted(baseline.tables.values(), key=lambda t: t.definition is not None)}

    def add(self, results: Sequence[NodeResult], context: RunContext) -> None:
        self.results |= {result.unique_id: result for result in results}
        for result in results:
            parents = context.manifest.ancestors(context.manifest.nodes[result.unique_id])
            sees_production = context.invocation.defers or all(each.kind is ResourceType.SOURCE for each in parents)
            if self._is_unchanged(result, context):
                self.unchanged.add(result.unique_id)
            elif result.asks_warehouse and not sees_production:
                self.unsure.add(result.unique_id)

    def _is_unchanged(self, result: NodeResult, context: RunContext) -> bool:
        """A quick test, made while dbt compiles. What fails it is compared in full."""
        node, table = context.manifest.nodes[result.unique_id], self._by_node.get(result.unique_id)
        if not (table and (was := table.definition) and was.checksum in (None, node.checksum)):
            return False
        if not was.sql or node.materialized == "incremental":  # whose keys may be set outside its file
            return bool(was.checksum) and node.materialized != "incremental"
        places = {
            place_of(table)[0],
            *(str(p).lower() for p in (was.target, context.invocation.target, node.relation.schema)),
        }
        old = {place_of(t): t.node or t.id for t in (*map(self.baseline.tables.__getitem__, table.parents), table)}
        new = {name[1:]: each.unique_id for each in (*context.manifest.ancestors(node), node) for name in _names(each)}
        run = context.invocation
        before = code.without_run_ids(code.normalised(was.sql, old, places, False), was.invocation_id)
        after = code.without_run_ids(
            code.normalised(result.code or "", new, places, False), was.invocation_id and run.id
        )
        return before == (code.with_old_times(before, after, was.started_at, run.started_at) if was.checksum else after)

    def to_trace(self, manifest: Manifest) -> set[str]:
        """What has changed, and whatever takes its columns from that without listing them."""
        readers: dict[str, list[str]] = {}
        for unique_id, result in self.results.items():
            if _STAR.search(result.code or "") and unique_id not in self.unsure:
                for parent in manifest.ancestors(manifest.nodes[unique_id]):
                    readers.setdefault(parent.unique_id, []).append(unique_id)
        return closure(self.results.keys() - self.unchanged - self.unsure, lambda unique_id: readers.get(unique_id, ()))

    def columns(self, manifest: Manifest, traced: set[str]) -> WarehouseColumns:
        named: dict[RelationName, Table | None] = {}
        for table in self.baseline.tables.values():
            named[("".join(table.name.lower().split(".")[-3:-2]), *place_of(table))] = table
        for node in sorted(manifest.nodes.values(), key=lambda node: node.unique_id in traced):
            if node.unique_id in traced:
                named[_names(node)[0]] = None  # its columns are inferred
            elif node.unique_id in self._by_node:
                named |= dict.fromkeys(_names(node), self._by_node[node.unique_id])
        known = {name: table.columns for name, table in named.items() if table and table.has_schema}
        relations = {name: tuple(Column(c.name, c.type) for c in columns) for name, columns in known.items()}
        return WarehouseColumns(relations, datetime.now(timezone.utc))


def _names(node: Node) -> list[RelationName]:
    """Its own, and the one that `--defer` would read."""
    return [
        ((r.database or "").lower(), (r.schema or "").lower(), r.identifier.lower())
        for r in filter(None, (node.relation, node.deferred))
    ]
