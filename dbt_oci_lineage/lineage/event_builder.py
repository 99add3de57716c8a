"""The OpenLineage events of one dbt invocation and of its jobs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace
from openlineage.client.facet_v2 import tags_run

from dbt_oci_lineage.dbt.model import Manifest, Node, NodeResult, Outcome
from dbt_oci_lineage.events.event import Dataset, Job, Run, RunEvent, facts_of, masked, without_datasets
from dbt_oci_lineage.events.facets import LIFECYCLE_FACET, OWN_FACET, Json, section
from dbt_oci_lineage.events.facts import JobFacts, JobType, Place, PublishedJob, nodes_in, tags_in
from dbt_oci_lineage.events.ids import ResourceType
from dbt_oci_lineage.lineage.analyzer import Model
from dbt_oci_lineage.lineage.builds import Build
from dbt_oci_lineage.lineage.facets import dataset
from dbt_oci_lineage.lineage.facets import job as job_facets
from dbt_oci_lineage.lineage.facets.column_lineage import (
    Uses,
    column_lineage,
    existing,
    uses_in,
    with_older_rows,
    with_what_a_build_saw,
)
from dbt_oci_lineage.lineage.facets.common import present, tags_facet
from dbt_oci_lineage.lineage.facets.run import assertions, broken_tests, executions, of_invocation, of_results
from dbt_oci_lineage.lineage.jobs import Identity, JobRun
from dbt_oci_lineage.lineage.naming import DatasetNamer, NamedTable
from dbt_oci_lineage.lineage.schemas import ColumnsOf
from dbt_oci_lineage.lineage.sql.analysis import Analysis
from dbt_oci_lineage.util.enums import EventType

Datasets = Sequence[Dataset]


class JobEvents(Struct, frozen=True):
    """One job's run, and what the report counts of it."""

    run: JobRun
    events: tuple[RunEvent, ...]  # none if they could not be made
    gap: str | None = None  # why its lineage is missing or partial
    columns: int | None = None  # of the table that it built, if they are known
    traced: int = 0
    untraced: int = 0
    untyped: int | None = None  # of its columns, if they were inferred
    absent: tuple[str, ...] = ()  # tables that its SQL names and the warehouse lacks
    unread: int = 0  # statements

    def without(self, tables: Iterable[NamedTable]) -> "JobEvents":
        names = {(table.namespace, table.name) for table in tables}
        events = tuple(without_datasets(event, lambda *name: name in names) for event in self.events)
        return replace(self, events=events)


class EventBuilder:
    def __init__(self, identity: Identity, manifest: Manifest, namer: DatasetNamer, *, did_run: bool) -> None:
        self._identity, self._manifest, self._namer = identity, manifest, namer
        self._invocation = invocation = identity.invocation
        self._checkout = job_facets.find_checkout(invocation.project_dir) if invocation.project_dir else None
        self._run_facets = of_invocation(invocation, did_run=did_run)
        self._parent = identity.as_parent()
        self._facts = JobFacts(
            project=invocation.project_name,
            target=invocation.target,
            did_run=did_run,
            command=invocation.command,
            reads_all_rows=invocation.reads_all_rows,
            parent_run=identity.run_id(),
            warehouse=namer.warehouse_name,
        )
        self._tests: dict[str | None, list[str]] = defaultdict(list)  # by the node that they test
        for unique_id in sorted(manifest.nodes):
            self._tests[manifest.nodes[unique_id].tested_node].append(unique_id)

    def of_invocation(self, kind: EventType, at: datetime, facets: Json, skipped: Iterable[str] = ()) -> RunEvent:
        identity = self._identity
        selection = self._invocation.selection
        own = {OWN_FACET: self._run_facets[OWN_FACET] | present({"selection": selection}), "parent": identity.parent}
        run = Run(identity.run_id(), present(self._run_facets | own | facets))
        job = Job(identity.own_namespace, identity.job_name, present(job_facets.of_invocation(self._checkout)))
        parent_run = section(identity.parent, "run").get("runId")
        facts = replace(self._facts, kind=JobType.INVOCATION, parent_run=parent_run, reported=tuple(sorted(skipped)))
        return _event(kind, at, run, job, replace(facts, selection=selection))

    def of_build(self, run: JobRun, build: Build) -> JobEvents:
        model, columns = build.model, build.columns[build.model.table]
        run = replace(run, results=(model.result,))
        if not build.has_table:
            return JobEvents(run, self._events(run, (), (), of_results(run, self._namer.namespace, None)))
        uses = self._uses(build)
        lineage = column_lineage(uses)
        table, *files = self._datasets([model.table, self._namer.external_file(model.node)], build.columns.get)
        added = present({"columnLineage": lineage, "schema": table.facets.get("schema")})  # a file has its view's
        if self._facts.did_run:
            added |= present({LIFECYCLE_FACET: dataset.overwritten(model.node, self._invocation)})
        outputs = [replace(output, facets={**output.facets, **added}) for output in (table, *files)]
        outputs[0] = replace(
            outputs[0], output_facets=dataset.statistics(model.node, model.result, self._namer.warehouse)
        )
        gap, untraced = (model.analysis.error, len(model.analysis.untraced)) if model.analysis else (None, 0)
        tables, results = model.inputs, of_results(run, table.namespace, gap)
        if build.earlier:
            current = dict.fromkeys((*tables, *(use.table for use in uses.all() if not use.is_of_older_rows)))
            older = dict.fromkeys(use.table for use in uses.all() if use.table not in current)
            tables = (*current, *older)
            if older:
                results[OWN_FACET] = {"olderInputs": [each.name for each in older]}
        events = self._events(run, self._datasets(tables, build.columns.get), outputs, results)
        traced = len(lineage["fields"]) if lineage else 0
        untyped = None if build.is_reported else sum(column.type is None for column in columns or ())
        return JobEvents(run, events, gap, len(columns) if columns else None, traced, untraced, untyped)

    def of_statements(
        self, run: JobRun, written: Sequence[Model], analysis: Analysis, columns_of: ColumnsOf
    ) -> JobEvents:
        # A run for each table written, since an event ties each of its inputs to each of its outputs.
        events: list[RunEvent] = []
        rules = self._namer.rules
        for model in written:
            output, *inputs = self._datasets([model.table, *model.inputs], columns_of)
            if not model.table.is_absent and not all(table.is_absent for table in model.inputs):
                lineage = column_lineage(
                    existing(uses_in(model, columns_of, rules, is_rebuilt=False), columns_of, rules)
                )
                output = replace(output, facets=present({**output.facets, "columnLineage": lineage}))
                writes = output.name if events else None
                events += self._events(replace(run, results=(model.result,)), inputs, [output], {}, writes)
        untraced = sum(len(model.analysis.untraced) for model in written if model.analysis)
        return JobEvents(run, tuple(events), analysis.error, untraced=untraced, unread=analysis.unread)

    def of_checks(
        self, run: JobRun, tables_of: Callable[[JobRun], Sequence[NamedTable]], columns_of: ColumnsOf
    ) -> JobEvents:
        """Make the events of tests or freshness, or of a function, which has no checks and no datasets."""
        node, tables = run.job.node, tables_of(run)
        checks = [(self._manifest.nodes[r.unique_id], r) for r in run.results if run.job.kind is not JobType.FUNCTION]
        inputs = self._datasets(tables, columns_of)
        # A test that is attached to no table says something of each table that it reads.
        for place, table in enumerate(tables[:1] if node.is_dataset else tables):
            if verdicts := assertions(checks, columns_of(table), table.view_columns):
                inputs[place] = replace(inputs[place], input_facets={"dataQualityAssertions": verdicts})
        results = of_results(run, self._namer.namespace, None) | {"test": executions(checks)}
        tested = node.parents[0] if node.kind is ResourceType.UNIT_TEST and node.parents else node.tested_node
        results[OWN_FACET] = present({"brokenTests": broken_tests(checks) or None, "testedNode": tested})
        events = self._events(run, inputs, (), results)
        # Each table of failures has a run of its own, since an event ties each of its inputs to each of its outputs.
        for test, result in checks:
            if _stored_failures(test, result):
                own = replace(run, results=(result,))
                output, *read = self._datasets([self._namer.of(test), *tables_of(own)], columns_of)
                events += self._events(own, read, [output], of_results(own, output.namespace, None), output.name)
        return JobEvents(run, events)

    def of_retired(self, job: PublishedJob, at: datetime, *, is_dropped: bool) -> tuple[RunEvent, RunEvent]:
        own = self._run_facets[OWN_FACET] | present({"retires": True, "writes": job.writes})
        run = Run(self._identity.run_id(job.key), self._run_facets | {"parent": self._parent, OWN_FACET: own})
        outputs = [dataset.dropped(*job.table)] if is_dropped and job.table else []
        facts = replace(self._facts, retires=True, writes=job.writes)
        named = Job(job.namespace, job.name)
        start = _event(EventType.START, at, run, named, facts)
        return start, _event(EventType.COMPLETE, at, run, named, facts, (), outputs)

    def _uses(self, build: Build) -> Uses:
        model, earlier, rules, did_run = build.model, build.earlier, self._namer.rules, self._facts.did_run
        is_rebuilt = did_run and model.node.materialized not in ("incremental", "snapshot")
        uses = uses_in(model, build.columns.get, rules, is_rebuilt=is_rebuilt)
        names = [column.name for column in build.columns[model.table] or ()] or list(uses.by_column)
        keeps_rows = model.keeps_rows(self._invocation)
        if earlier and not did_run:
            # An incremental model's next build may rightly read less than its last did.
            is_same_code = earlier.checksum == model.node.checksum and not keeps_rows
            uses = with_what_a_build_saw(uses, earlier, names, is_same_code=is_same_code)
        if earlier:
            uses = with_older_rows(uses, earlier, names, keeps_rows=keeps_rows)
        return existing(uses, build.columns.get, rules)

    def _datasets(self, tables: Sequence[NamedTable | None], columns_of: ColumnsOf) -> list[Dataset]:
        return [dataset.describe(table, columns_of(table), self._manifest, self._namer) for table in tables if table]

    def _events(
        self, run: JobRun, inputs: Datasets, outputs: Datasets, results: Json, writes: str | None = None
    ) -> tuple[RunEvent, ...]:
        of_run = self._run_facets | {"parent": self._parent, "tags": tags_facet(tags_run.TagsRunFacet, run.job.node)}
        node = run.job.node
        place = Place(self._namer.database_of(node), node.place_hash) if node.place_hash else None
        of_run[OWN_FACET] = of_run[OWN_FACET] | present({"writes": writes, "place": place and place._asdict()})
        of_job = present(job_facets.of_job(run.job, self._invocation, self._checkout))
        facts = replace(self._facts, kind=run.job.kind, writes=writes, place=place)
        if node.file or run.job.kind is not JobType.OPERATION:  # a macro is not a node
            relation = node.relation.database, node.relation.schema, node.relation.identifier
            facts = replace(facts, node=node.unique_id, relation=relation)

        started = Run(self._identity.run_id(run.job.name + (writes or "")), present(of_run))
        job = Job(self._identity.namespace, run.job.name, of_job)
        started_at, ended_at = min(r.started_at for r in run.results), max(r.ended_at for r in run.results)
        start = _event(EventType.START, started_at, started, job, facts, _names(inputs), _names(outputs))

        ended = replace(
            started, facets=present(of_run | results | {OWN_FACET: of_run[OWN_FACET] | results.get(OWN_FACET, {})})
        )
        job = replace(job, facets=of_job | job_facets.of_code(run, self._invocation))
        written = [] if run.job.builds and run.outcome is not Outcome.COMPLETE else outputs
        if run.job.kind is JobType.TEST:
            facts = replace(facts, declared_tests=tuple(self._tests[node.unique_id]))
        if facts.is_check and not writes:
            facts = replace(facts, reported=tuple(r.unique_id for r in run.results if r.outcome is not Outcome.ABORT))
        return start, _event(EventType(run.outcome), ended_at, ended, job, facts, inputs, written)


def _event(
    kind: EventType, at: datetime, run: Run, job: Job, facts: JobFacts, inputs: Datasets = (), outputs: Datasets = ()
) -> RunEvent:
    event = RunEvent(event_type=kind, event_time=at, run=run, job=job, inputs=(*inputs,), outputs=(*outputs,))
    event = masked(event)
    # Tags are taken after masking, since a meta value may hold a secret.
    tags, read, written = tags_in(event.run.facets), facts_of(event.inputs), facts_of(event.outputs)
    return replace(
        event, facts=replace(facts, tags=tags, inputs=read, outputs=written, project_nodes=nodes_in(event.run.facets))
    )


def _names(datasets: Datasets) -> list[Dataset]:
    return [Dataset(each.namespace, each.name) for each in datasets]


def _stored_failures(test: Node, result: NodeResult) -> bool:
    # dbt gives a test a relation only when it is to store the failing rows.
    return test.kind is ResourceType.TEST and bool(test.relation.rendered) and result.failures is not None
