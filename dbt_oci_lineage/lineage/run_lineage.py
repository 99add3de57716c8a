"""One invocation's lineage, from node results to events. It knows neither their source nor their sinks."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timezone
from functools import cached_property, partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.dbt.model import Ending, NodeResult, Outcome, RelationName, ViewColumns, WarehouseColumns
from dbt_oci_lineage.dbt.sources.parts import RunContext
from dbt_oci_lineage.events.event import RunEvent
from dbt_oci_lineage.events.facets import PROJECT_FACET
from dbt_oci_lineage.events.facts import NodeFacts, PublishedJob, RelationParts
from dbt_oci_lineage.events.ids import JobId, JobRole, ResourceType
from dbt_oci_lineage.events.project import Leftover, SourceChange
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.lineage.analyzer import Model, ModelAnalyzer
from dbt_oci_lineage.lineage.builds import BUILT_IN, Build, BuildTracer, Untraceable
from dbt_oci_lineage.lineage.cache import Cache
from dbt_oci_lineage.lineage.earlier import EarlierBuilds, EarlierLineage
from dbt_oci_lineage.lineage.event_builder import EventBuilder, JobEvents
from dbt_oci_lineage.lineage.facets.project import nodes_of, not_built, project
from dbt_oci_lineage.lineage.facets.run import of_error
from dbt_oci_lineage.lineage.jobs import Identity, JobRun, JobRunCollector, identify
from dbt_oci_lineage.lineage.leftovers import leftovers
from dbt_oci_lineage.lineage.naming import DatasetNamer, NamedTable
from dbt_oci_lineage.lineage.renames import Renames
from dbt_oci_lineage.lineage.schemas import Columns, ColumnsOf, SchemaResolver
from dbt_oci_lineage.lineage.sql.pool import AnalysisPool
from dbt_oci_lineage.lineage.work_tables import WorkTables
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.util.errors import HOW_TO_DEBUG
from dbt_oci_lineage.util.reach import closure

log = logging.getLogger(__name__)

_NEVER_KEPT = (None, "table", "view", "seed")


class _CachedColumns(Struct, frozen=True):
    """WarehouseColumns, in a form that JSON can hold."""

    relations: list[tuple[RelationName, Columns]]
    resolved: tuple[tuple[RelationName, RelationName | None], ...]
    views: tuple[tuple[RelationName, ViewColumns], ...]
    definitions: Mapping[str, str] = {}


class RunLineage:
    verb = "run"  # in the name of the invocation's job
    did_run = True

    def __init__(self, context: RunContext, parent: Identity | None, pool: AnalysisPool, cache: Cache) -> None:
        context = _with_hashes(context, cache)
        invocation, manifest = context.invocation, context.manifest
        self.context, self._pool, self._cache = context, pool, cache
        self.identity = identify(invocation, context.job_name, context.selection, parent, self.verb)
        self._collector = JobRunCollector(manifest, context.selected, invocation)
        self.not_run = self._collector.not_run
        self._namer = DatasetNamer(invocation, manifest, context.settings)
        self._nodes = tuple(nodes_of(manifest, self._namer))
        self._events = EventBuilder(self.identity, manifest, self._namer, did_run=self.did_run)
        self.earlier = EarlierBuilds()
        self.leftovers: list[Leftover] = []
        self._dropped: Collection[RelationParts] = ()  # of the relations that the warehouse was asked about
        self._early_builds: dict[str, Build] = {}
        self._sent_early: set[JobId] = set()
        self._missing: dict[str, str | None] = {}  # nodes whose tables the warehouse lacks, each with the cause
        self._named: set[RelationName] = set()  # by any job so far
        self._declared: set[RelationName] = set()  # of those, the ones that the observer looks up unasked

    @property
    def empty_passes(self) -> int:
        return self._collector.empty_passes

    @property
    def needs_earlier_builds(self) -> bool:
        """Return whether a table may hold more than this invocation's SQL tells."""
        nodes = self.context.manifest.nodes
        chosen = (nodes[id] for id in self.context.selected or nodes if id in nodes)
        return not self.did_run or any(node.is_dataset and node.materialized not in _NEVER_KEPT for node in chosen)

    def nodes(self) -> Iterator[NodeFacts]:
        return map(NodeFacts.of, self._nodes)

    def recall(self, earlier: Sequence[StoredEvent]) -> None:
        """Take what is needed from the latest events of the project's earlier runs."""
        if self.needs_earlier_builds:
            self.earlier = EarlierBuilds(earlier)
        if self._nodes:
            self.leftovers = leftovers(earlier, self.context.manifest, self._nodes)

    def left_relations(self) -> list[RelationParts]:
        return [each.relation for each in self.leftovers if each.relation]

    def own_jobs(self, published: Iterable[PublishedJob]) -> list[PublishedJob]:
        """Return the jobs of this project, target and warehouse."""
        invocation, namer = self.context.invocation, self._namer
        ours = invocation.project_name, invocation.target, self.identity.namespace
        warehouses = namer.warehouse_name, f"{namer.namespace}/", None
        return [j for j in published if (j.project, j.target, j.namespace) == ours and j.warehouse in warehouses]

    def start(self) -> RunEvent:
        return self._events.of_invocation(EventType.START, self.context.invocation.started_at, {})

    def end(self, ending: Ending, source_changes: Sequence[SourceChange] = ()) -> RunEvent:
        manifest, failures = self.context.manifest, self._collector.failures
        skipped = not_built(manifest, self._collector.skipped, failures, self._missing)
        left = [each for each in self.leftovers if each.relation not in self._dropped]
        facets = of_error(ending.error) | {
            PROJECT_FACET: project(manifest, self._nodes, skipped, failures, source_changes, left)
        }
        return self._events.of_invocation(EventType(ending.outcome), ending.at, facets, (s.unique_id for s in skipped))

    def collect(self, results: Iterable[NodeResult]) -> list[JobRun]:
        """Add the results, and return the runs that they complete."""
        return [run for result in results for run in self._collector.add(result)]

    def early_jobs(self, runs: Sequence[JobRun], *, are_final: bool) -> Iterator[JobEvents]:
        """Yield jobs while dbt still runs, so with inferred columns."""
        if are_final:
            self._sent_early.update(run.job.id for run in runs if not _is_only_refreshed(run))
        jobs = self._jobs(runs, self._inferring, self._early_builds)
        return (job for job in jobs if not _is_only_refreshed(job.run))

    def undeclared_tables(self) -> set[RelationName]:
        """Return the tables that the SQL so far names without `ref` or `source`, and views that dbt may have
        dropped.
        """
        views = (self._namer.of(self.context.manifest.nodes[id]).stored[:3] for id in self._views_at_risk())
        return {*self._named, *views} - self._declared

    def _views_at_risk(self) -> dict[str, str]:
        """Find the views that did not run, each with the table above it that did. dbt may drop them with it."""
        if not (self.did_run and self._namer.warehouse.drops_views):
            return {}
        manifest, views_on = self.context.manifest, defaultdict(list)
        for view in (node for node in manifest.nodes.values() if node.materialized in ("view", "materialized_view")):
            for parent in manifest.ancestors(view):
                views_on[parent.unique_id].append(view.unique_id)
        built = {run.job.node.unique_id for run in self._collector.runs() if run.job.builds}
        return {
            view: id
            for id in sorted(built)
            for view in closure(views_on[id], views_on.__getitem__)
            if view not in built
        }

    def final_jobs(self, columns: WarehouseColumns) -> Iterator[JobEvents]:
        # `send-events` after a wrapped run must not replace that run's exact columns with inferred ones.
        cached = self._cache.get(self.context.invocation.id, _CachedColumns)
        runs = self._collector.runs()
        known, self._dropped = columns, columns.dropped
        if cached:
            known = WarehouseColumns(
                dict(cached.relations), resolved=cached.resolved, views=cached.views, definitions=cached.definitions
            )
        tracer = self._tracer(known, runs)
        absent = {name for name, table in columns.resolved if name != table}
        for view, table in self._views_at_risk().items():
            own = self._namer.of(self.context.manifest.nodes[view])
            if own.stored[:3] in absent or (own.stored[:3] in self._declared and tracer.schemas.lacks(own)):
                self._missing[view] = table
        builds: dict[str, Build] = {}
        yield from self._jobs([run for run in runs if run.job.id not in self._sent_early], tracer, builds)
        if (columns.relations or columns.resolved) and columns.at is None:
            self._remember(columns, tracer.schemas, (self._early_builds | builds).values())

    def _remember(self, columns: WarehouseColumns, schemas: SchemaResolver, builds: Iterable[Build]) -> None:
        built = [build for build in builds if build.model.result.outcome is Outcome.COMPLETE]
        self._cache.put({b.fingerprint: reported for b in built if (reported := schemas.reported(b.model.table))})
        cached = _CachedColumns(list(columns.relations.items()), columns.resolved, columns.views, columns.definitions)
        self._cache.put({self.context.invocation.id: cached})

    @cached_property
    def _inferring(self) -> BuildTracer:
        return replace(self._tracer(WarehouseColumns(), ()), earlier_runs=self._cache)

    def _tracer(self, reported: WarehouseColumns, runs: Sequence[JobRun]) -> BuildTracer:
        built_at = {run.job.node.unique_id: run.results[0].ended_at for run in runs if run.job.builds}
        invocation, manifest, namer = self.context.invocation, self.context.manifest, self._namer
        if reported.resolved or (reported.relations and namer.bare_names):
            namer = DatasetNamer(invocation, manifest, self.context.settings, reported)
        work_tables = WorkTables(run.results[0] for run in runs if run.job.builds or run.job.role is JobRole.HOOK)
        analyzer = ModelAnalyzer(manifest, namer, self._pool, invocation, work_tables, reported.definitions)
        schemas = SchemaResolver(namer, invocation.project_dir, reported, built_at, Renames(runs, analyzer).moves)

        def earlier_lineage(model: Model) -> EarlierLineage | None:
            is_needed = model.result.outcome is Outcome.COMPLETE and (model.keeps_rows(invocation) or not self.did_run)
            return self.earlier.of(model.node.unique_id, model.table, manifest, namer) if is_needed else None

        return BuildTracer(manifest, analyzer, schemas, earlier_lineage=earlier_lineage)

    def _jobs(self, runs: Sequence[JobRun], tracer: BuildTracer, builds: dict[str, Build]) -> Iterator[JobEvents]:
        for job, tables in self._traced(runs, tracer, builds):
            self._note_names(job.run, tables, tracer.analyzer.namer)
            absent = [table for table in tables if table.is_absent]
            yield replace(job.without(absent), absent=tuple(sorted(table.name for table in absent))) if absent else job

    def _note_names(self, run: JobRun, tables: Iterable[NamedTable], namer: DatasetNamer) -> None:
        manifest = self.context.manifest
        nodes = [manifest.nodes[result.unique_id] for result in run.results]
        nodes += [parent for node in nodes for parent in manifest.ancestors(node)]
        self._declared |= {table.stored[:3] for node in nodes for table in (namer.of(node), namer.deferred(node))}
        self._named |= {name[:3] for table in tables for name in namer.names_of(table) if not name.is_file}
        self._named |= namer.bare_names

    def _traced(
        self, runs: Sequence[JobRun], tracer: BuildTracer, builds: dict[str, Build]
    ) -> Iterator[tuple[JobEvents, set[NamedTable]]]:
        """Yield each job, with the tables that it names."""
        building = {run.job.node.unique_id: run for run in runs if run.job.builds}
        for build in tracer.trace([run.results[0] for run in building.values()], builds):
            if isinstance(build, Untraceable):
                yield JobEvents(building[build.unique_id], (), _could_not_be_made(build.error)), set()
                continue
            unique_id = build.model.node.unique_id
            builds[unique_id] = build
            yield _or_gap(building[unique_id], partial(self._events.of_build, build=build)), set(build.columns)
        for run in (run for run in runs if not run.job.builds):
            named: set[NamedTable] = set()
            columns_of = partial(_noting, named, partial(tracer.columns, builds=builds))
            yield _or_gap(run, partial(self._other_job, tracer.analyzer, columns_of)), named

    def _other_job(self, analyzer: ModelAnalyzer, columns_of: ColumnsOf, run: JobRun) -> JobEvents:
        if run.job.runs_statements:
            written, analysis = analyzer.written(run.job.node, run.results[0], columns_of)
            if run.job.role is JobRole.MATERIALIZATION:  # the model's own job tells of its table
                written = [model for model in written if model.table != analyzer.namer.of(run.job.node)]
            elif analysis.renames:
                written += Renames(self._collector.runs(), analyzer).written(run, columns_of)
            return self._events.of_statements(run, written, analysis, columns_of)
        return self._events.of_checks(run, analyzer.tables_checked, columns_of)


def _is_only_refreshed(run: JobRun) -> bool:
    """Return whether dbt kept a materialized view, whose SQL the warehouse gives when dbt has ended."""
    return run.job.builds and run.job.node.materialized == "materialized_view" and not run.results[0].made_table


def _with_hashes(context: RunContext, cache: Cache) -> RunContext:
    # Only the observer can hash nodes, so `send-events` after a wrapped run takes that run's hashes.
    key, nodes = f"hashes of {context.invocation.id}", context.manifest.nodes
    kinds = ("code_hash", "place_hash", "variables_hash", "hooks_hash")
    if any(node.code_hash for node in nodes.values()):
        cache.put({key: {id: {kind: getattr(node, kind) for kind in kinds} for id, node in nodes.items()}})
        return context
    stored = cache.get(key, dict[str, dict[str, Any]]) or {}
    hashed = {id: replace(nodes[id], **hashes) for id, hashes in stored.items() if id in nodes}
    return replace(context, manifest=replace(context.manifest, nodes={**nodes, **hashed}))


def _noting(named: set[NamedTable], columns_of: ColumnsOf, table: NamedTable) -> Columns | None:
    named.add(table)
    return columns_of(table)


def _or_gap(run: JobRun, build_events: Callable[[JobRun], JobEvents]) -> JobEvents:
    try:
        return build_events(run)
    except Exception as error:  # one node must not cost the others their lineage
        return JobEvents(run, (), _could_not_be_made(error))


def _could_not_be_made(error: Exception) -> str:
    log.debug("No events", exc_info=error)
    return f"It has no events because of a bug in dbt-oci. {HOW_TO_DEBUG}"


class SyncLineage(RunLineage):
    """The lineage of `sync`. Nothing was built, so only the warehouse can say what exists."""

    verb = "sync"
    did_run = False

    def final_jobs(self, columns: WarehouseColumns) -> Iterator[JobEvents]:
        """Yield the jobs without caching their columns, since a table that was not built may be older than its code."""
        self._dropped = columns.dropped
        runs = self._collector.runs()
        tracer = self._tracer(columns, runs)
        schemas, namer = tracer.schemas, tracer.analyzer.namer
        for job in self._jobs(runs, tracer, {}):
            node, code = job.run.job.node, job.run.results[0].code or ""
            if schemas.reported(namer.of(node)) and self.earlier.has_unbuilt_edit(node, namer.of(node)):
                self.not_run["left as last built, since dbt failed or skipped the edit"] += 1
            elif schemas.reported(namer.of(node)):
                parents = self.context.manifest.ancestors(node)
                read = [namer.read_by(code, parent) for parent in parents if parent.kind is not ResourceType.SOURCE]
                unbuilt = [table for table in read if not schemas.reported(table)]
                yield job.without(unbuilt) if unbuilt else job
            elif not columns.fault:  # a fault is reported in its place
                self.not_run["not in the warehouse"] += 1
                if node.materialized in BUILT_IN:
                    self._missing[node.unique_id] = None

    def retired(self, job: PublishedJob) -> tuple[RunEvent, RunEvent]:
        return self._events.of_retired(job, datetime.now(timezone.utc), is_dropped=job.relation in self._dropped)
