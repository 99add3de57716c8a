"""Lineage from a compile alone. Unchanged tables have the baseline's columns, and the rest those that are described."""

from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import datetime, timezone
from multiprocessing.connection import Listener
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from dbt_oci_lineage.answers.gate.code import STAR
from dbt_oci_lineage.answers.gate.edits import Edits, Findings
from dbt_oci_lineage.answers.gate.rehearsal import Rehearsal
from dbt_oci_lineage.answers.graph import model as graphs
from dbt_oci_lineage.answers.graph.reading import graph_of
from dbt_oci_lineage.dbt.model import Ending, Node, NodeResult, Outcome, RelationName, WarehouseColumn, WarehouseColumns
from dbt_oci_lineage.dbt.runner.calls import Calls
from dbt_oci_lineage.dbt.runner.observer.dbt_oci_observer.channel import Channel
from dbt_oci_lineage.dbt.runner.waiting import WaitingDbt
from dbt_oci_lineage.dbt.sources.compile import began
from dbt_oci_lineage.dbt.sources.live import RunningDbt
from dbt_oci_lineage.dbt.sources.parts import NodeResults, RunContext, Source
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.lineage.cache import Cache
from dbt_oci_lineage.lineage.run_lineage import RunLineage
from dbt_oci_lineage.lineage.sql.pool import AnalysisPool
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.reach import closure


class Compiled(NamedTuple):
    baseline: graphs.Graph
    graph: graphs.Graph  # of what has changed, and whatever takes its columns from that
    findings: Findings


def rehearsed(dbt: RunningDbt, listener: Listener, output: Callable[[], str], baseline: graphs.Graph) -> Compiled:
    # The observer connects to `listener` before dbt parses the project.
    calls = Calls(dbt.messages, dbt.signals)
    if not calls.has_loaded():
        began(dbt, next(iter(calls)), output)  # which says why
    with listener.accept() as connection:
        channel = Channel(connection)
        channel.answer(_production_target(baseline, dbt.project.name))
        call = next(iter(calls))
        context = began(dbt, call, output)
        if call.has_faults:
            raise UserError(f"Nothing was compared, because {call.problem}.")
        edits = Edits(baseline, context)
        try:
            findings = Rehearsal(edits, WaitingDbt(channel)).run()
        except UserError as error:
            raise UserError(f"Nothing was compared, because {error}") from None
    return _traced(context, baseline, edits, findings)


def _production_target(baseline: graphs.Graph, project: str) -> str | None:
    definitions = [table.definition for table in baseline.tables.values() if table.definition]
    own = [each for each in definitions if each.project == project and each.started_at]
    return max(own, key=attrgetter("started_at")).target if own else None


def inferred(source: Source, baseline: graphs.Graph) -> Compiled:
    """Infer the models' columns under dbt 2.0, whose warehouse cannot be asked."""
    context = next(part for part in source.parts if isinstance(part, RunContext))
    edits, findings = Edits(baseline, context), Findings()
    for part in (part for part in source.parts if isinstance(part, NodeResults)):
        findings.problems += part.faults
        for result in part.results:
            id = edits.ids[result.unique_id]
            findings.sql[id] = result.code or ""
            findings.unchecked.add(id)
            (findings.unchanged if edits.looks_unedited(id, result.code or "") else findings.edited).add(id)
    return _traced(context, baseline, edits, findings)


def _traced(context: RunContext, baseline: graphs.Graph, edits: Edits, findings: Findings) -> Compiled:
    traced, now = _to_trace(edits, findings), datetime.now(timezone.utc)
    findings.unchanged -= traced
    findings.problems[:0] = context.manifest.faults
    # Its SQL must be compared if its macros now list other columns, though it was not edited.
    relisted = {edits.nodes[id].unique_id: replace(edits.nodes[id], code_hash=None) for id in findings.relisted}
    context = replace(context, manifest=replace(context.manifest, nodes={**context.manifest.nodes, **relisted}))
    results = [
        NodeResult(
            unique_id=edits.nodes[id].unique_id,
            status="success",
            outcome=Outcome.COMPLETE,
            started_at=now,
            ended_at=now,
            code=findings.sql[id] or None,
        )
        for id in edits.nodes
        if id in traced
    ]
    with closing(Cache(context.settings.state_folder)) as cache, closing(AnalysisPool(cache)) as pool:
        lineage = RunLineage(replace(context, selected=()), None, pool, cache)
        lineage.collect(results)
        jobs = lineage.final_jobs(_columns(edits, findings, traced))
        events = [*(event for job in jobs for event in job.events), lineage.end(Ending(Outcome.COMPLETE, now))]
    return Compiled(baseline, graph_of(map(StoredEvent.of, events), findings.problems.append), findings)


def _to_trace(edits: Edits, findings: Findings) -> set[str]:
    """Choose what was edited or has other columns, and each model below that may take its columns by `*`."""

    def has_other_columns(id: str) -> bool:
        return [(c.name, c.type) for c in findings.queries[id]] != [(c.name, c.type) for c in edits.before[id].columns]

    readers: dict[str, list[str]] = {}
    for id, sql in findings.sql.items():
        if id not in findings.queries and STAR.search(sql):
            for parent in edits.parents(id):
                readers.setdefault(parent, []).append(id)
    changed = findings.edited | findings.relisted
    changed |= {id for id in findings.queries.keys() - changed if has_other_columns(id)}
    return closure(changed, lambda id: readers.get(id, ())) & findings.sql.keys()


def _columns(edits: Edits, findings: Findings, traced: set[str]) -> WarehouseColumns:
    named: dict[RelationName, Sequence[graphs.Column]] = {}
    for table in edits.before.values():
        if table.has_schema:
            named[("".join(table.dataset_id.parts[-3:-2]).lower(), *table.dataset_id.lower_place)] = table.columns
    for id, node in (edits.sources | edits.nodes).items():
        old = edits.before[id].columns if id in edits.before and edits.before[id].has_schema else ()
        columns = findings.queries.get(id) or findings.sources.get(id) or (() if id in traced else old)
        named |= dict.fromkeys(_names(node), columns)
    relations = {
        name: tuple(WarehouseColumn(c.name, c.type) for c in columns) for name, columns in named.items() if columns
    }
    return WarehouseColumns(relations, datetime.now(timezone.utc))


def _names(node: Node) -> list[RelationName]:
    """Return the node's own relation, and the one that `--defer` would read."""
    return [
        ((r.database or "").lower(), (r.schema or "").lower(), r.identifier.lower())
        for r in filter(None, (node.relation, node.deferred))
    ]
