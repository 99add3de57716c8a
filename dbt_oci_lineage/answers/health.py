"""What is not healthy, grouped by its root cause, and what to build again."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

from dbt_oci_lineage.answers.graph.model import Check, Graph, Problem, RunError, Table, TableState, Verdict
from dbt_oci_lineage.answers.graph.states import is_always_current, state_of
from dbt_oci_lineage.answers.impact.subject import Subject, subject
from dbt_oci_lineage.events.ids import NodeId
from dbt_oci_lineage.events.project import SourceChange
from dbt_oci_lineage.util.errors import UserError


@dataclass(frozen=True)
class Unhealthy:
    """A table or an exposure."""

    id: str
    node: str | None
    name: str
    label: str
    owners: tuple[str, ...]
    problem: Problem
    exposure_type: str | None = None
    source_changes: tuple[SourceChange, ...] = ()  # upstream of it, since it was last built well


@dataclass(frozen=True)
class RootCause:
    table: Table
    own: Unhealthy | None  # None if it has been fixed, and what it held back has not been built since
    held_back: tuple[Unhealthy, ...]

    @property
    def is_only_skipped(self) -> bool:
        """Return whether it was skipped with no table at fault, as after a failed hook or under `--fail-fast`.

        A skip by a test has a cause to show.
        """
        if not self.own or self.own.problem.state is not TableState.SKIPPED:
            return False
        return not NodeId.of(self.own.problem.cause).is_test


@dataclass(frozen=True)
class Overdue:
    project: str | None
    table: Table | None  # None: the whole project
    built_at: datetime | None


@dataclass(frozen=True)
class Health:
    subject: str | None  # the table or exposure that was asked about
    target: str | None
    tables: int  # that were looked at
    last_built_at: datetime | None
    causes: tuple[RootCause, ...]
    errors: tuple[RunError, ...]
    rerun: Mapping[str, list[str]]  # unique ids, by project
    graph: Graph
    outdated: tuple[tuple[Table, Check], ...]  # tests that have not run since their tables were built again
    not_known: tuple[Table, ...]  # no build of them is recorded
    warnings: tuple[tuple[Table, Check], ...]
    tests_not_run: tuple[tuple[Table, Check], ...]
    behind: tuple[Table, ...]  # built before a parent was last rebuilt
    leftovers: tuple[Table, ...]
    overdue: tuple[Overdue, ...]

    @property
    def unhealthy(self) -> list[Unhealthy]:
        """Return all that is not healthy, with root causes first."""
        roots = [cause.own for cause in self.causes if cause.own]
        every = [*roots, *(each for cause in self.causes for each in cause.held_back)]
        return [each for each in every if each.problem == self.graph.problems[each.id]]

    @property
    def is_healthy(self) -> bool:
        return not (self.causes or self.errors or self.overdue)


def health_of(graph: Graph, name: str | None, built_since: datetime | None = None) -> Health:
    graph = graph.with_unwell_ephemeral()
    asked = None
    ids, readers, label = set(graph.tables), list(graph.readers), None
    if name:
        asked = subject(graph, name.strip().removeprefix("+"))
        ids, readers, label = asked.ids_above(), [asked.reader.key] if asked.reader else [], asked.table.label
    tables = [graph.tables[id] for id in graph.parents_first() if id in ids]
    unhealthy = [*_tables(graph, tables), *_exposures(graph, readers, is_asked_for=bool(name))]
    projects = {table.project for table in tables}
    errors = tuple(error for error in graph.errors if not name or error.project in projects)
    targets = {table.definition.target for table in tables if table.definition}
    targets = targets or {project.target for project in graph.projects}
    builds = _latest_builds(graph, asked) if built_since else ()
    overdue = [each for each in builds if not (each.built_at and built_since and each.built_at >= built_since)]
    leftovers = [each for each in graph.leftovers.values() if not asked or each.id in ids]
    return Health(
        subject=label,
        target=targets.pop() if len(targets) == 1 else None,
        tables=len(tables),
        last_built_at=max((table.built_at for table in tables if table.built_at), default=None),
        causes=_by_root(graph, unhealthy),
        errors=errors,
        rerun=_rerun(graph, tables),
        graph=graph,
        outdated=_checks(tables, lambda check: check.is_outdated),
        warnings=_checks(tables, lambda check: check.status is Verdict.WARN),
        tests_not_run=_checks(tables, lambda check: not check.has_verdict),
        behind=tuple(_behind(graph, tables)),
        leftovers=tuple(sorted(leftovers, key=lambda table: table.name)),
        overdue=tuple(overdue),
        not_known=tuple(
            t for t in tables if t.node_id.is_buildable and t.kind != "ephemeral" and not state_of(graph, t)
        ),
    )


def _checks(tables: Iterable[Table], is_wanted: Callable[[Check], bool]) -> tuple[tuple[Table, Check], ...]:
    return tuple((table, check) for table in tables for check in table.checks if is_wanted(check))


def _behind(graph: Graph, parents_first: Iterable[Table]) -> Iterator[Table]:
    changed_at: dict[str, datetime] = {}  # when each table's rows last changed. A view's change with its parents'.
    for table in parents_first:
        above = max((changed_at[id] for id in table.parents if id in changed_at), default=None)
        times = [table.built_at, above if is_always_current(table) else None]
        if table.node and any(times):  # a table with no node may be a log that a reader's own hook writes
            changed_at[table.id] = max(filter(None, times))
        is_judged = (
            table.status
            and table.node_id.is_buildable
            and not is_always_current(table)
            and table.id not in graph.problems
        )
        if is_judged and above and table.built_at and table.built_at < above:
            yield table


def _latest_builds(graph: Graph, asked: Subject | None) -> Iterator[Overdue]:
    """Yield each project's latest build, or that of the table that was asked about, or of an exposure's tables."""
    if asked and not (asked.reader or asked.table.built_at or asked.table.node_id.is_buildable):
        raise UserError(f"dbt does not build {asked.table.label}, so it has no age. Use `dbt-oci source freshness`.")
    if asked:
        tables = [graph.tables[id] for id in asked.table.parents] if asked.reader else [asked.table]
        yield from (Overdue(t.project, t, t.built_at) for t in tables if t.node_id.is_buildable or not asked.reader)
        return
    names: list[str | None] = [project.name for project in graph.projects]
    for name in names or [None]:
        own = (t for t in graph.tables.values() if name is None or (t.project == name and t.node_id.is_buildable))
        yield Overdue(name, None, max((table.built_at for table in own if table.built_at), default=None))


def _tables(graph: Graph, tables: Iterable[Table]) -> Iterator[Unhealthy]:
    for table in tables:
        if problem := graph.problems.get(table.id):
            changes = _source_changes(graph, table, problem)
            for each in (problem, *problem.also):
                yield Unhealthy(table.id, table.node, table.name, table.label, table.owners, each, None, changes)


def _source_changes(graph: Graph, table: Table, problem: Problem) -> tuple[SourceChange, ...]:
    # A build whose rows fail a test did not go well, so what its own run noticed counts too.
    since = table.built_at
    if problem.state is TableState.FAILING and table.definition:
        since = table.definition.started_at
    changes = [each for p in graph.projects for each in p.source_changes if not since or each.time >= since]
    above = {
        (graph.tables[id].namespace, graph.tables[id].name) for id in graph.upstream([table.id] if changes else [])
    }
    first_seen: dict[object, SourceChange] = {}  # several projects may notice one change
    for change in sorted(changes, key=lambda change: change.time):
        if (change.namespace, change.name) in above:
            first_seen.setdefault((change.namespace, change.name, change.what), change)
    return tuple(first_seen.values())


def _exposures(graph: Graph, keys: Iterable[str], *, is_asked_for: bool) -> Iterator[Unhealthy]:
    for key in keys:
        reader, _ = graph.readers[key]
        if (problem := graph.problems.get(key)) and (is_asked_for or not reader.is_metric):
            owners = graph.owners_of(reader)
            for each in (problem, *problem.also):
                yield Unhealthy(
                    key, reader.unique_id, reader.name, reader.name, owners, each, reader.type or "exposure"
                )


def _by_root(graph: Graph, unhealthy: Iterable[Unhealthy]) -> tuple[RootCause, ...]:
    groups: dict[str, list[Unhealthy]] = defaultdict(list)
    for each in unhealthy:
        groups[each.problem.root].append(each)
    causes = []
    for root, group in groups.items():
        own = next((each for each in group if each.id == root), None)
        causes.append(RootCause(graph.tables[root], own, tuple(each for each in group if each.id != root)))
    # What is still broken comes first, and of that, what holds back the most.
    return tuple(sorted(causes, key=lambda cause: (not cause.own, -len(cause.held_back), cause.table.label)))


def _rerun(graph: Graph, tables: list[Table]) -> dict[str, list[str]]:
    nodes: dict[str | None, dict[str | None, None]] = defaultdict(dict)  # by project
    for table in tables:
        problem = graph.problems.get(table.id)
        if not problem or (problem.state is TableState.STALE and is_always_current(table)):
            continue
        if table.kind == "ephemeral" and problem.state is TableState.FAILED:  # its readers were skipped, and are listed
            continue
        if (
            table.node_id.is_buildable
            and table.kind != "ephemeral"
            and not (problem.state is TableState.FAILING and _is_tested_elsewhere(table))
        ):
            is_replaced = table.kind not in ("incremental", "snapshot", "seed")
            for id in (table.id, *sorted(graph.views_dropped_with([table.id] if is_replaced else []))):
                nodes[graph.tables[id].project][graph.tables[id].node] = None
        else:  # dbt does not build it, but can test it again
            for check in table.checks:
                if check.has_failed and not check.is_freshness:
                    nodes[check.project][check.node] = None
    return {
        project: list(filter(None, unique_ids)) for project, unique_ids in nodes.items() if project and any(unique_ids)
    }


def _is_tested_elsewhere(table: Table) -> bool:
    # Another project may test it as a source.
    return all(check.project != table.project for check in table.checks if check.has_failed)
