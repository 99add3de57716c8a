"""From events to a graph. Each fact about a table comes from the newest event that states it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timezone
from itertools import chain

from msgspec import Struct, ValidationError
from msgspec.structs import replace

from dbt_oci_lineage.events.event import Dataset, RunEvent, is_future
from dbt_oci_lineage.graph import checks
from dbt_oci_lineage.graph.facets import ColumnLineage, Facets, InputField, ProjectFacet, Reader, typed
from dbt_oci_lineage.graph.labels import labels
from dbt_oci_lineage.graph.model import (
    Check,
    Column,
    Definition,
    Edge,
    Exposure,
    Graph,
    Project,
    Status,
    Table,
    Verdict,
)
from dbt_oci_lineage.graph.not_run import with_what_did_not_run
from dbt_oci_lineage.graph.tables import TableReader
from dbt_oci_lineage.util.enums import EventType

_STATUSES = {EventType.COMPLETE: Status.BUILT, EventType.FAIL: Status.FAILED, EventType.ABORT: Status.STOPPED}
_BUILD = "", ""  # stands for the name of the job by which dbt builds a table, which may change


def graph_of(events: Iterable[RunEvent], on_problem: Callable[[str], None]) -> Graph:
    ordered = sorted(events, key=lambda e: (not is_future(e.event_time), e.event_time, e.event_type in _STATUSES))
    reader = _Reader(TableReader(ordered))
    for event in ordered:
        try:
            reader.note(event)
        except ValidationError as error:
            on_problem(f"The {event.event_type} event of {event.job.name} is left out: {error}.")
    return reader.graph()


class _Write(Struct, frozen=True):
    """What one job does to one table."""

    status: Status
    error: str | None = None
    sql: str | None = None
    parents: tuple[str, ...] = ()
    lineage: ColumnLineage | None = None
    was_analysed: bool = False  # so with no lineage, no column has an origin
    has_completed: bool = False


class _Reader:
    def __init__(self, tables: TableReader) -> None:
        self._described, self._tables = tables, tables.tables
        self._writes: dict[str, dict[tuple[str, str], _Write]] = defaultdict(dict)  # by table, then by job
        self._checks: dict[str, checks.Checks] = defaultdict(dict)  # by table, or by a node that has no events yet
        self._projects: dict[str, Project] = {}
        self._skipped: set[str] = set()  # nodes
        self._error: str | None = None
        self._parent_runs: set[str | None] = set()
        # A run may name its datasets in any of its events.
        self._run_inputs: dict[str, dict[str, None]] = defaultdict(dict)
        self._run_outputs: dict[str, dict[str, Dataset]] = defaultdict(dict)

    def note(self, event: RunEvent) -> None:
        job, run = typed(event.job.facets), typed(event.run.facets)
        inputs, outputs = self._run_inputs[event.run.run_id], self._run_outputs[event.run.run_id]
        inputs |= dict.fromkeys(self._described.note(dataset, event.is_ours, False) for dataset in event.inputs)
        for dataset in event.outputs:
            id = self._described.note(dataset, event.is_ours, True)
            outputs[id] = replace(dataset, facets={**outputs.get(id, dataset).facets, **dataset.facets})
        self._note_checks(event, run)
        self._parent_runs.add(event.facts.parent_run)
        if event.event_type in _STATUSES or not event.is_ours:
            for place, (id, dataset) in enumerate(outputs.items()):
                self._write(id, dataset, event, job, run, is_own_table=not place)
        if event.is_ours and event.facts.is_invocation and event.event_type in _STATUSES:
            self._error = None if event.run.run_id in self._parent_runs else run.error_message.message
            if run.project:
                self._note_project(event.facts.project or "", run.project)

    def graph(self) -> Graph:
        mentioned: dict[str, list[str]] = defaultdict(list)  # all that is known of a table with no schema
        lineages = [(id, w.lineage) for id, writes in self._writes.items() for w in writes.values() if w.lineage]
        for id, lineage in lineages:
            mentioned[id] += lineage.fields
            for origin in chain(lineage.dataset or (), *(field.input_fields for field in lineage.fields.values())):
                mentioned[self._described.id(origin)].append(origin.field)
        for id, table in self._tables.items():
            known = {column.name.lower() for column in table.columns}
            more = (
                () if table.has_schema else {name.lower(): name for name in mentioned[id] if name.lower() not in known}
            )
            self._tables[id] = replace(table, columns=(*table.columns, *map(Column, dict(more).values())))
        spellings = {(id, c.name.lower()): c.name for id, table in self._tables.items() for c in table.columns}
        spellings |= {(id, c.name): c.name for id, table in self._tables.items() for c in table.columns}
        tables = {id: self._whole(table, spellings, bool(lineages)) for id, table in self._tables.items()}
        graph = with_what_did_not_run(Graph(tables, tuple(self._projects.values())), self._skipped)
        named = labels(graph.tables.values())
        tables = {id: replace(t, label=named[id], checks=self._checks_of(t)) for id, t in graph.tables.items()}
        return Graph(tables, graph.projects, self._error)

    def _note_checks(self, event: RunEvent, run: Facets) -> None:
        node = event.facts.node or ""
        if event.is_ours and event.facts.is_check:
            found = checks.listed(run, event.job.name, event.event_type is EventType.FAIL)
            owners = list(map(self._described.id, event.inputs if node.startswith("test.") else event.inputs[:1]))
            found = {key: replace(check, is_shared=len(owners) > 1) for key, check in found.items()}
            if node.startswith("unit_test."):
                owners = [".".join(["model", *node.split(".")[1:3]])]
            for owner in owners if found else ():
                self._checks[owner].pop((checks.name_of(event.job.name), None), None)
                self._add_checks(owner, found)
        for dataset in event.inputs:
            assertions = typed(dataset.input_facets).data_quality_assertions.assertions
            if assertions:
                self._add_checks(self._described.id(dataset), checks.asserted(assertions, run, event.is_ours))

    def _add_checks(self, owner: str, found: checks.Checks) -> None:
        self._checks[owner] |= found
        if (table := self._tables.get(owner)) and table.node in self._checks:
            self._checks[table.node] = {
                key: check for key, check in self._checks[table.node].items() if key not in found
            }

    def _checks_of(self, table: Table) -> tuple[Check, ...]:
        return tuple((self._checks.get(table.id, {}) | self._checks.get(table.node or "", {})).values())

    def _note_project(self, name: str, facet: ProjectFacet) -> None:
        nodes, has_places = {node.unique_id: node for node in facet.nodes}, facet.version > 1
        self._projects.pop(name, None)
        self._projects[name] = Project(
            name, nodes, _by_node(facet.readers), facet.left_out, _by_node(facet.code_readers), has_places
        )
        for skipped in facet.skipped:
            self._skipped.add(skipped.unique_id)
            if skipped.unique_id.startswith(("test.", "unit_test.")):
                key = checks.name_of(skipped.unique_id), None
                for owner in (
                    [skipped.tested_node] if skipped.tested_node else [o for o, c in self._checks.items() if key in c]
                ):
                    self._checks[owner][key] = Check(key[0], Verdict.SKIPPED)

    def _write(self, id: str, dataset: Dataset, event: RunEvent, job: Facets, run: Facets, is_own_table: bool) -> None:
        status, facets = _STATUSES.get(event.event_type, Status.RUNNING), typed(dataset.facets)
        node = event.facts.node if event.facts.builds else None
        key = _BUILD if node else (event.job.namespace, event.job.name)
        write, table = self._writes[id].get(key) or _Write(status), self._tables[id]
        code = job.sql.query or job.source_code.source_code
        if event.facts.did_run:  # a description from `sync` does not fix a failure
            write = replace(write, status=status, error=run.error_message.message)
            self._skipped.discard(node or "")
        if event.facts.did_run or write.status is Status.BUILT:
            write = replace(write, sql=code or (write.sql if status is Status.RUNNING else None))
        if status is Status.BUILT or not write.has_completed:
            parents = tuple(parent for parent in self._run_inputs[event.run.run_id] if parent != id)
            is_built = status is Status.BUILT
            was_analysed = bool(is_built and event.is_ours and job.sql.query and not run.extraction_error)
            write = replace(
                write, parents=parents, lineage=facets.column_lineage, was_analysed=was_analysed, has_completed=is_built
            )
        if node and is_own_table and not facets.own.unique_id and table.node != node:  # it failed, so has no facets
            table = replace(table, node=node, kind=node.partition(".")[0])
        if node and is_own_table and status is Status.BUILT:
            table = replace(table, definition=_definition(event, job, run, facets))
        if status is Status.BUILT and event.facts.did_run and (node or _BUILD not in self._writes[id]):
            rows = typed(dataset.output_facets).output_statistics.row_count
            table = replace(table, built_at=event.event_time.isoformat(timespec="seconds"), rows=rows)
        self._writes[id][key], self._tables[id] = write, table

    def _whole(self, table: Table, spellings: dict[tuple[str, str], str], has_any_lineage: bool) -> Table:
        """With the edges of every job that writes it. Its status and code are a failed job's, or else its build's."""
        by_job = self._writes.get(table.id, {})
        writes = [by_job[key] for key in sorted(by_job, key=lambda key: (by_job[key].status is Status.BUILT, key))]
        lineages = [write.lineage for write in writes if write.lineage]

        def edges(inputs: Iterable[InputField]) -> Iterator[Edge]:
            for each in inputs:
                id, how = self._described.id(each), (each.transformations or [{}])[0]
                name = spellings.get((id, each.field)) or spellings.get((id, each.field.lower()), each.field)
                yield Edge(id, name, str(how.get("subtype") or ""), how.get("masking") is True)

        origins: dict[str | None, dict[Edge, None]] = defaultdict(dict)
        for name, field in chain(*(lineage.fields.items() for lineage in lineages)):
            own = spellings.get((table.id, name)) or spellings.get((table.id, name.lower()))
            origins[own] |= dict.fromkeys(edges(field.input_fields))
        parents = tuple(dict.fromkeys(parent for write in writes for parent in write.parents))
        # With no lineage at all, `omit_facets` may be the reason that a model has none.
        is_constant = has_any_lineage and all(self._tables[id].has_schema for id in (table.id, *parents))
        table = replace(
            table,
            columns=tuple(replace(column, origins=tuple(origins[column.name])) for column in table.columns),
            parents=parents,
            influences=tuple(dict.fromkeys(edges(chain(*(lineage.dataset or () for lineage in lineages))))),
            has_column_lineage=bool(writes) and all(w.lineage or (w.was_analysed and is_constant) for w in writes),
        )
        return replace(table, status=writes[0].status, error=writes[0].error, sql=writes[0].sql) if writes else table


def _by_node(readers: Iterable[Reader]) -> dict[str, tuple[Exposure, ...]]:
    found: dict[str, tuple[Exposure, ...]] = defaultdict(tuple)
    for reader in readers:
        found[reader.node] += (reader.exposure,)
    return dict(found)


def _started_at(event: RunEvent) -> datetime:
    """Our run ids are UUIDv7s, which begin with the time at which dbt started."""
    if found := re.match(r"([0-9a-f]{8})-([0-9a-f]{4})-7", event.run.run_id):
        return datetime.fromtimestamp(int(found[1] + found[2], 16) / 1000, timezone.utc)
    return event.event_time


def _definition(event: RunEvent, job: Facets, run: Facets, dataset: Facets) -> Definition:
    incremental = (dataset.dbt_model.config or {}).get("incremental")
    return Definition(
        project=event.facts.project,
        target=event.facts.target,
        adapter=job.sql.dialect,
        checksum=job.own.checksum,
        sql=job.sql.query,
        python=job.source_code.source_code,
        incremental=incremental if isinstance(incremental, dict) else {},
        invocation_id=run.dbt_run.invocation_id,
        started_at=_started_at(event) if event.is_ours else event.event_time,
    )
