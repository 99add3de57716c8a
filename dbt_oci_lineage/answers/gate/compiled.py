"""A change that was only compiled. Each model's columns come from the warehouse, or else from its SQL."""

import contextlib
from collections.abc import Callable, Iterator
from multiprocessing.connection import Listener
from operator import attrgetter

from dbt_oci_lineage.answers.gate.code import STAR
from dbt_oci_lineage.answers.gate.compiled_tables import CompiledTables, declared_graph
from dbt_oci_lineage.answers.gate.data_tests import with_new_hooks
from dbt_oci_lineage.answers.gate.edits import Edits, Findings
from dbt_oci_lineage.answers.gate.matching import Match
from dbt_oci_lineage.answers.gate.rehearsal import Rehearsal
from dbt_oci_lineage.answers.graph.model import Graph
from dbt_oci_lineage.dbt.runner.calls import Calls
from dbt_oci_lineage.dbt.runner.observer.dbt_oci_observer.channel import Channel
from dbt_oci_lineage.dbt.runner.waiting import WaitingDbt
from dbt_oci_lineage.dbt.sources.compile import began
from dbt_oci_lineage.dbt.sources.live import RunningDbt
from dbt_oci_lineage.dbt.sources.parts import NodeResults, RunContext, Source
from dbt_oci_lineage.lineage.cache import Cache
from dbt_oci_lineage.lineage.naming import DatasetNamer
from dbt_oci_lineage.lineage.sql.pool import AnalysisPool
from dbt_oci_lineage.util.errors import UserError


class CompiledChange:
    """Answers the walk of production's next build, one model at a time."""

    def __init__(self, baseline: Graph, context: RunContext, pool: AnalysisPool, dbt: WaitingDbt | None) -> None:
        namer = DatasetNamer(context.invocation, context.manifest, context.settings)
        self.match = Match(baseline, declared_graph(context, namer))
        self.edits, self.findings = Edits(self.match, context), Findings(problems=list(context.manifest.faults))
        self._tables = CompiledTables(self.edits, self.findings, context, namer, pool)
        self.rehearsal = Rehearsal(self.edits, dbt, self.findings) if dbt else None

    def take(self, results: NodeResults) -> None:
        """Take what dbt 2.0 has compiled. Its warehouse cannot be asked."""
        findings = self.findings
        findings.problems += results.faults
        for result in results.results:
            id = self.edits.ids[result.unique_id]
            findings.sql[id] = result.code or ""
            findings.unchecked.add(id)
            (findings.unchanged if self.edits.looks_unedited(id, result.code or "") else findings.edited).add(id)

    def visit(self, id: str, is_kept: Callable[[], object]) -> None:
        """Add the model to the match, if it may differ from production's. Its parents have been visited."""
        if self.rehearsal:
            self.rehearsal.visit(id, is_kept)
        if id in self.findings.sql and self._may_differ(id):
            self.findings.unchanged.discard(id)
            self.match.add(*self._tables.table(id))

    def finish(self) -> None:
        """Check what a build runs besides its models."""
        findings = self.findings
        if self.rehearsal:
            self.rehearsal.check_tests()
        why = "a hook is new or edited, and only a build runs it"
        findings.code_not_compared |= dict.fromkeys(with_new_hooks(self.edits), why)
        for id, new in self.edits.readers_of_new_tables():
            why = f"it reads the new {new.kind} {new.name} through a source, so dbt may build it before that exists"
            findings.code_not_compared[self.edits.nodes[id].unique_id] = why

    def _may_differ(self, id: str) -> bool:
        findings = self.findings
        if id in findings.edited or id in findings.relisted:
            return True
        if id in findings.queries:
            old, new = self.edits.before[id].columns, findings.queries[id]
            return [(c.name, c.type) for c in new] != [(c.name, c.type) for c in old]
        return bool(STAR.search(findings.sql[id])) and not self.match.built.keys().isdisjoint(self.edits.parents(id))


@contextlib.contextmanager
def with_warehouse(
    dbt: RunningDbt, listener: Listener, output: Callable[[], str], baseline: Graph
) -> Iterator[CompiledChange]:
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
        try:
            with _pool(context) as pool:
                yield CompiledChange(baseline, context, pool, WaitingDbt(channel))
        except UserError as error:
            raise UserError(f"Nothing was compared, because {error}") from None


@contextlib.contextmanager
def from_artifacts(source: Source, baseline: Graph) -> Iterator[CompiledChange]:
    context = next(part for part in source.parts if isinstance(part, RunContext))
    with _pool(context) as pool:
        change = CompiledChange(baseline, context, pool, None)
        for part in (part for part in source.parts if isinstance(part, NodeResults)):
            change.take(part)
        yield change


@contextlib.contextmanager
def _pool(context: RunContext) -> Iterator[AnalysisPool]:
    with (
        contextlib.closing(Cache(context.settings.state_folder)) as cache,
        contextlib.closing(AnalysisPool(cache)) as pool,
    ):
        yield pool


def _production_target(baseline: Graph, project: str) -> str | None:
    definitions = [table.definition for table in baseline.tables.values() if table.definition]
    own = [each for each in definitions if each.project == project and each.started_at]
    return max(own, key=attrgetter("started_at")).target if own else None
