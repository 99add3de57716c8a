"""From events to a graph. Each fact about a table comes from the newest event that states it."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial

from msgspec import ValidationError
from msgspec.structs import replace

from dbt_oci_lineage.answers.graph.checks import CheckReader
from dbt_oci_lineage.answers.graph.column_lineage import JobColumnLineage, LineageReader
from dbt_oci_lineage.answers.graph.descriptions import TableReader, labels
from dbt_oci_lineage.answers.graph.edges import once
from dbt_oci_lineage.answers.graph.feeds import explicit_outputs, feeds_of
from dbt_oci_lineage.answers.graph.listing import ProjectListing
from dbt_oci_lineage.answers.graph.model import NOT_BUILT, Column, Graph, Status, Table
from dbt_oci_lineage.answers.graph.not_run import Skip, left_behind, with_every_node
from dbt_oci_lineage.answers.graph.states import ErrorReader, problems
from dbt_oci_lineage.answers.graph.writes import STATUSES, JobWrite, Output, with_node, with_outcome
from dbt_oci_lineage.events.event import is_future
from dbt_oci_lineage.events.facet_fields import ExplicitLineage
from dbt_oci_lineage.events.facts import JobType
from dbt_oci_lineage.events.ids import NodeId
from dbt_oci_lineage.events.latest import Recoveries
from dbt_oci_lineage.events.project import ProjectFacet
from dbt_oci_lineage.events.stored import StoredDataset, StoredEvent

_BUILD = "", ""  # stands for the name of the job by which dbt builds a table, which may change


def graph_of(events: Iterable[StoredEvent], on_problem: Callable[[str], None]) -> Graph:
    ordered = sorted(events, key=lambda e: (not is_future(e.event_time), e.event_time, e.event_type in STATUSES))
    reader = _GraphReader(TableReader(ordered))
    for event in ordered:
        try:
            reader.note(event)
        except ValidationError as error:
            on_problem(
                f"Skipped the {event.event_type} event of {event.job_name}, because a facet is not valid: {error}."
            )
    return reader.graph()


class _GraphReader:
    def __init__(self, tables: TableReader) -> None:
        self._described, self._tables = tables, tables.tables
        self._writes: dict[str, dict[tuple[str, str], JobWrite]] = defaultdict(dict)  # by table, then by job
        self._checks = CheckReader(tables.tables, tables.id)
        self._errors, self._recoveries = ErrorReader(), Recoveries()
        self._projects: dict[str, ProjectListing] = {}
        self._started_at: dict[str, datetime] = {}  # of invocations, by run id
        self._parsed_at: dict[str, datetime] = {}  # by project: when the invocation that describes it started
        self._skips: dict[str, Skip] = {}  # by node
        # A run may name its datasets in any of its events.
        self._run_inputs: dict[str, dict[str, None]] = defaultdict(dict)
        self._run_outputs: dict[str, dict[str, StoredDataset]] = defaultdict(dict)
        self._run_lineage: dict[str, ExplicitLineage] = {}

    def note(self, event: StoredEvent) -> None:
        job, run = event.job, event.run
        inputs, outputs = self._run_inputs[event.run_id], self._run_outputs[event.run_id]
        for dataset in event.inputs:
            inputs[self._described.note(dataset, event)] = None
        if job.lineage:
            self._run_lineage[event.run_id] = job.lineage
        for dataset in (*event.outputs, *explicit_outputs(job.lineage)):
            id = self._described.note(dataset, event, is_output=True)
            if id in outputs and outputs[id].given:
                facets = {**outputs[id].given, **dataset.given}
                dataset = StoredDataset(dataset.namespace, dataset.name, facets, None, dataset.as_output.given)
            outputs[id] = dataset
        self._checks.note(event)
        if event.event_type in STATUSES or not event.is_ours:
            for place, (id, dataset) in enumerate(outputs.items()):
                self._write(Output(id, dataset, event, job), is_own_table=not place)
        if event.is_ours and event.event_type in STATUSES:  # nothing follows it, so its facets need not be kept
            del self._run_outputs[event.run_id]
        if at := self._recoveries.note(event):
            for id in list(inputs)[:1] if event.facts.kind is JobType.FRESHNESS else outputs:
                self._note_recovery(id, at)
        if event.is_ours:
            self._errors.note(event)
        if event.is_ours and event.facts.is_invocation:
            started_at = self._started_at.setdefault(event.run_id, event.event_time)
            if run.project:
                self._note_project(event, run.project, started_at)

    def graph(self) -> Graph:
        self._add_mentioned_columns()
        lineage = LineageReader(self._tables, self._described.id)
        tables = {id: self._whole(table, lineage) for id, table in self._tables.items()}
        projects = tuple(self._projects.values())
        for project in projects:
            tables = with_every_node(tables, project, self._skips)
        ephemeral = {id: tables.pop(id) for id in list(tables) if tables[id].kind == "ephemeral"}
        named = labels(tables.values())
        tables = {
            id: replace(t, label=named[id], checks=self._checks.of(t, self._projects)) for id, t in tables.items()
        }
        ephemeral = {id: replace(t, checks=self._checks.of(t, self._projects)) for id, t in ephemeral.items()}
        left = left_behind(tables, projects, self._described.id)
        errors = tuple(self._errors.errors(self._projects))
        graph = Graph(tables, projects, self._errors.before_any_node, errors, ephemeral=ephemeral, leftovers=left)
        unwell = [id for id, each in ephemeral.items() if each.status or any(c.has_failed for c in each.checks)]
        return dataclasses.replace(graph, problems=problems(graph.with_ephemeral(unwell)))

    def _add_mentioned_columns(self) -> None:
        """Give each table that has no schema the columns that lineage names, which are all that is known of it."""

        mentioned: dict[str, list[str]] = {id: [] for id, table in self._tables.items() if not table.has_schema}
        reader = LineageReader(self._tables, self._described.id)
        for id, writes in self._writes.items() if mentioned else ():
            for write in writes.values():
                may_mention = not write.is_ours or any(each in mentioned for each in (id, *write.parents))
                for table, column in reader.mentions(id, write.lineage) if write.lineage and may_mention else ():
                    mentioned.get(table, []).append(column)
        for id, names in mentioned.items():
            known = {column.name.lower() for column in self._tables[id].columns}
            more = {name.lower(): Column(name) for name in names if name.lower() not in known}
            self._tables[id] = replace(self._tables[id], columns=(*self._tables[id].columns, *more.values()))

    def _note_recovery(self, id: str, at: datetime) -> None:
        table = self._tables[id]
        self._tables[id] = replace(table, recovered_at=max(at, table.recovered_at or at))

    def _note_project(self, event: StoredEvent, facet: ProjectFacet, started_at: datetime) -> None:
        name, nodes = event.facts.project or "", {node.unique_id: node for node in facet.nodes}
        for skipped in facet.skipped:
            if NodeId.of(skipped.unique_id).is_test:
                self._checks.note_skipped(skipped, name, event.event_time)
            elif node := nodes.get(skipped.unique_id):
                has_table = node.tables and node.materialized != "ephemeral"
                table = self._described.id(node.tables[0]) if has_table else None
                was = self._skips.get(node.unique_id)
                if skipped.is_missing and was and not skipped.cause:  # `sync` finds it gone, and cannot tell why
                    skipped = replace(
                        skipped, cause=was.entry.cause if was.entry.is_missing else was.entry.dropped_with
                    )
                reads_all_rows = event.facts.reads_all_rows or bool(was and was.reads_all_rows)
                self._skips[node.unique_id] = Skip(skipped, table, event.event_time, reads_all_rows)
        parsed_at = self._parsed_at.get(name, started_at)
        if started_at < parsed_at and not is_future(parsed_at):  # a build of an older commit has ended late
            return
        self._parsed_at[name] = started_at
        self._projects.pop(name, None)
        self._projects[name] = ProjectListing.of(facet, name, event.facts.target, event.event_time)

    def _write(self, output: Output, *, is_own_table: bool) -> None:
        id, event, status = output.id, output.event, output.status
        writes, table = self._writes[id], self._tables[id]
        key = _BUILD if output.node else (event.job_namespace, event.job_name)
        write = with_outcome(writes.get(key) or JobWrite(status, event.event_time, event.event_time), output)
        if status is Status.BUILT or not write.has_completed:
            write = self._with_lineage(write, output)
        if output.node:
            self._end_skip(output.node, output)
        if output.node and is_own_table:
            table = with_node(table, output.node, output)
        if status is Status.BUILT and event.facts.did_run and (output.node or _BUILD not in writes):
            rows = output.dataset.as_output.output_statistics.row_count
            table = replace(table, built_at=event.event_time if event.facts.reads_all_rows else None, rows=rows)
        writes[key], self._tables[id] = write, table
        for name, other in list(writes.items()):
            # A hook that writes a model's table does not fix that model.
            if name != _BUILD and other.is_replaced_by(write):
                del writes[name]
                self._note_recovery(id, write.at)

    def _end_skip(self, node: str, output: Output) -> None:
        """Forget that dbt skipped the node, or that its table was missing, if this event says otherwise."""
        skip, facts = self._skips.get(node), output.event.facts
        if not skip or skip.table not in (None, output.id):
            return
        has_run = facts.did_run and (facts.reads_all_rows or output.status in NOT_BUILT or not skip.reads_all_rows)
        if has_run or ((skip.entry.is_missing or skip.entry.dropped_with) and output.status is Status.BUILT):
            del self._skips[node]

    def _with_lineage(self, write: JobWrite, output: Output) -> JobWrite:
        event, run = output.event, output.event.run
        feeds = feeds_of(output.dataset, output.dataset.lineage, self._run_lineage.get(event.run_id))
        inputs: Iterable[str] = self._run_inputs[event.run_id]
        if feeds.inputs is not None:
            inputs = dict.fromkeys(self._described.note(each, event) for each in feeds.inputs)
        older = {
            self._described.id(each)
            for name in run.own.older_inputs or ()
            for each in event.inputs
            if each.name == name
        }
        is_built = output.status is Status.BUILT
        return replace(
            write,
            parents=tuple(parent for parent in inputs if parent not in (output.id, *older)),
            lineage=JobColumnLineage.of(output.dataset, feeds.columns, is_ours=event.is_ours),
            was_analysed=bool(is_built and event.is_ours and output.job.sql.query and not run.extraction_error),
            has_completed=is_built,
            is_ours=event.is_ours,
        )

    def _whole(self, table: Table, lineage: LineageReader) -> Table:
        """Return the table with the edges of every job that writes it.

        Its status and code are a failed job's, or else its build's.
        """
        by_job = self._writes.get(table.id, {})
        writes = [by_job[key] for key in sorted(by_job, key=lambda key: (by_job[key].status is Status.BUILT, key))]
        lineages = [write.lineage for write in writes if write.lineage]
        parents = tuple(dict.fromkeys(parent for write in writes for parent in write.parents))
        own = [write for write in writes if not write.only_wraps(by_job.get(_BUILD))]
        is_constant = all(self._tables[id].has_schema for id in (table.id, *parents))
        table = replace(
            table,
            parents=parents,
            read_lineage=once(partial(lineage.of, table.id, lineages)),
            may_have_older_rows=any(each.may_have_older_rows for each in lineages),
            has_column_lineage=bool(own) and all(w.lineage or (w.was_analysed and is_constant) for w in own),
        )
        if not writes:
            return table
        return replace(table, status=writes[0].status, error=writes[0].error, sql=writes[0].sql, ran_at=writes[0].at)
