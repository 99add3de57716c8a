"""What is not healthy, and why: tables, exposures, and failures that belong to no table, such as a parse error.

Every command and the page take a table's state from here.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from dbt_oci_lineage.answers.graph.listing import ProjectListing
from dbt_oci_lineage.answers.graph.model import Check, Graph, Problem, RunError, Status, Table, TableState
from dbt_oci_lineage.events.facts import JobFacts
from dbt_oci_lineage.events.ids import NodeId, ResourceType
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.util.enums import EventType

HAPPENED = {
    TableState.FAILED: "failed",
    TableState.STOPPED: "was stopped",
    TableState.SKIPPED: "was skipped",
    TableState.MISSING: "is missing from the warehouse",
    TableState.FAILING: "has a failing test",
    TableState.LATE: "is late",
}

_BAD_ENDINGS = {EventType.FAIL: "It failed, and gave no error.", EventType.ABORT: "It was stopped before it ended."}
_BUILDING = ("build", "retry", "run", "seed", "snapshot", "test", "clone")
# The other commands whose work each one does again.
_ALSO_REPEATS = {"build": _BUILDING, "retry": _BUILDING, "run": ("build", "retry"), "freshness": ("source freshness",)}


def problems(graph: Graph) -> dict[str, Problem]:
    """Return each problem by a table's id, or an exposure's key."""
    return _Judge(graph).problems()


def state_of(graph: Graph, table: Table) -> str | None:
    """Return None if nothing is recorded: no build, and no test or freshness check that ran."""
    if problem := graph.problems.get(table.id):
        return problem.state
    if table.is_leftover:
        return "left behind"
    is_checked = not table.node_id.is_buildable and any(check.has_verdict for check in table.checks)
    return "healthy" if table.built_at or is_checked else None


def is_always_current(table: Table) -> bool:
    # A view has no rows of its own, and a stream writes all the time.
    return table.kind == "view" or table.status is Status.RUNNING


class _Judge:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._passed_down: dict[str, list[Problem]] = {}  # by table: what it makes of its readers
        self._last_fixed: dict[str, tuple[datetime, str]] = {}  # by table: the latest recovery at it or above it
        self._places: dict[str, Table] = {}  # by the unique id of a node or a test
        for table in graph.tables.values():
            self._places |= {check.node: table for check in table.checks if check.node}
        self._places |= {table.node: table for table in graph.tables.values() if table.node}

    def problems(self) -> dict[str, Problem]:
        problems = {id: self._of_table(self._graph.tables[id]) for id in self._graph.parents_first()}
        for key, (_, tables) in self._graph.readers.items():
            problems[key] = _as_one(self._from_above(tables))
        return {key: problem for key, problem in problems.items() if problem}

    def _of_table(self, table: Table) -> Problem | None:
        fixes = [self._last_fixed[id] for id in table.parents if id in self._last_fixed]
        stale = self._from_above(table.parents)
        if not stale and (not_rebuilt := self._not_rebuilt(table, max(fixes, default=None))):
            stale = [not_rebuilt]
        if table.recovered_at:
            fixes.append((table.recovered_at, table.id))
        if fixes:
            self._last_fixed[table.id] = max(fixes)

        own = self._own(table, stale[0] if stale else None)
        if table.kind == "ephemeral" and not own:  # it has no rows to be stale
            return _failing(table)
        if own:
            message = f"{table.label} {HAPPENED[own.state]}."
            if own.state is TableState.SKIPPED and (own.root != table.id or own.cause != _name(table)):
                message = own.message
            self._passed_down[table.id] = [Problem(TableState.STALE, own.cause, own.root, message), *stale]
        elif stale:
            self._passed_down[table.id] = stale
        # A failing test holds back no data, unless dbt skips something because of it.
        return _as_one([own, _failing(table), *stale])

    def _from_above(self, parents: tuple[str, ...] | list[str]) -> list[Problem]:
        return _by_root(each for id in parents for each in self._passed_down.get(id, ()))

    def _not_rebuilt(self, table: Table, fix: tuple[datetime, str] | None) -> Problem | None:
        def is_since_its_build(at: datetime | None) -> bool:
            return at is not None and (table.built_at is None or table.built_at < at)

        can_be_built = table.status is not None or table.node_id.is_buildable
        if not (fix and is_since_its_build(fix[0]) and can_be_built) or is_always_current(table):
            return None
        # What was skipped below a failure recovers with it, so the root is the furthest up of those that recovered.
        path = [fix[1]]
        tables = self._graph.tables
        while above := [id for id in tables[path[-1]].parents if is_since_its_build(tables[id].recovered_at)]:
            if above[0] in path:
                break
            path.append(above[0])
        root = tables[path[-1]]
        return Problem(TableState.STALE, _name(root), root.id, f"It has not been built since {root.label} was fixed.")

    def _own(self, table: Table, stale: Problem | None) -> Problem | None:
        def problem(state: TableState, message: str) -> Problem:
            return Problem(state, _name(table), table.id, message)

        if table.status is Status.FAILED:
            return problem(TableState.FAILED, table.error or "Its latest run failed, and gave no error.")
        if table.status is Status.STOPPED:
            return problem(TableState.STOPPED, "Its latest run was stopped.")
        if table.status is Status.MISSING:
            how = f"dbt dropped it when it rebuilt {NodeId.of(table.skipped_for).label}." if table.skipped_for else ""
            return problem(TableState.MISSING, how or "`dbt-oci sync` did not find it.")
        if table.status is Status.SKIPPED:
            if cause := table.skipped_for:
                root = self._places.get(cause, table)
                is_own_unit_test = root is table and NodeId.of(cause).kind is ResourceType.UNIT_TEST
                if is_own_unit_test and (failing := _failing(table)):  # dbt runs it first, and then skips the model
                    return failing
                return Problem(
                    TableState.SKIPPED, cause, root.id, f"dbt skipped {table.label} because {_failed(cause, root)}."
                )
            if stale:  # dbt named no cause, as under `--fail-fast`
                return Problem(
                    TableState.SKIPPED, stale.cause, stale.root, f"dbt skipped {table.label}. {stale.message}"
                )
            return problem(TableState.SKIPPED, "dbt skipped it in its latest run.")
        late = next((check for check in table.checks if check.is_freshness and check.has_failed), None)
        return problem(TableState.LATE, late.reason or "It failed its freshness check.") if late else None


def _by_root(problems: Iterable[Problem]) -> list[Problem]:
    first: dict[str, Problem] = {}
    for problem in problems:
        first.setdefault(problem.root, problem)
    return list(first.values())


def _as_one(problems: Iterable[Problem | None]) -> Problem | None:
    """Return the first problem, with those that it would hide."""
    if not (distinct := list(dict.fromkeys(filter(None, problems)))):
        return None
    first, *others = distinct
    # That a skipped table is stale from the same root says nothing more.
    return replace(first, also=tuple(p for p in others if (p.root, p.state) != (first.root, TableState.STALE)))


def _failing(table: Table) -> Problem | None:
    failed = [check for check in table.checks if check.has_failed]
    if not failed:
        return None
    return Problem(TableState.FAILING, failed[0].node or _name(table), table.id, "\n".join(map(_verdict, failed)))


def _verdict(check: Check) -> str:
    name = check.test or check.name
    return f"{name}: {check.reason}" if check.reason else f"{name} failed."


def _failed(cause: str, root: Table) -> str:
    if not NodeId.of(cause).is_test:
        return f"{NodeId.of(cause).label} failed"
    is_on_root = any(check.node == cause for check in root.checks)
    return f"the test {NodeId.of(cause).name} failed" + (f" on {root.label}" if is_on_root else "")


def _name(table: Table) -> str:
    return table.node or table.name


class _InvocationFacts(NamedTuple):
    facts: JobFacts
    errors: list[RunError]

    def is_repeated_by(self, later: JobFacts) -> bool:
        """Return whether the later invocation does this one's work again, and so says something of its errors."""
        own = self.facts
        if own.project != later.project or (own.target and later.target and own.target != later.target):
            return False
        if own.command is None or later.command is None:
            return True
        repeats = own.command == later.command or own.command in _ALSO_REPEATS.get(later.command, ())
        return repeats and later.selection in (None, own.selection) and (later.reads_all_rows or not own.reads_all_rows)


class ErrorReader:
    def __init__(self) -> None:
        self.before_any_node: str | None = None  # why the latest invocation failed, if it ran no node
        self._invocations: list[_InvocationFacts] = []
        self._of_jobs: dict[str, RunError] = {}  # by job
        self._with_jobs: set[str | None] = set()  # run ids of invocations
        self._with_failed_jobs: set[str | None] = set()

    def errors(self, projects: Mapping[str, ProjectListing]) -> Iterator[RunError]:
        yield from (error for invocation in self._invocations for error in invocation.errors)
        for error in self._of_jobs.values():
            project = projects.get(error.project or "")
            checks = project.checks if project else None
            if checks is None or error.node in checks or NodeId.of(error.node).kind is not ResourceType.TEST:
                yield error

    def note(self, event: StoredEvent) -> None:
        facts, run, has_failed = event.facts, event.run, event.event_type in _BAD_ENDINGS
        message = run.error_message.error or _BAD_ENDINGS.get(event.event_type, "")

        def error(node: str | None, text: str) -> RunError:
            return RunError(facts.project, facts.target, node, text, event.event_time, facts.command)

        if not facts.is_invocation:
            self._with_jobs.add(facts.parent_run)
            if has_failed:
                self._with_failed_jobs.add(facts.parent_run)
            is_of_a_table = facts.builds or facts.inputs or run.own.tested_node
            if has_failed and not (is_of_a_table or facts.node_id.kind is ResourceType.UNIT_TEST):
                self._of_jobs[event.job_name] = error(facts.node, message)  # a function, or a test that reads no table
            elif event.event_type is EventType.COMPLETE:
                self._of_jobs.pop(event.job_name, None)
        elif has_failed or event.event_type is EventType.COMPLETE:
            run_id, project = event.run_id, run.project
            is_explained = run_id in self._with_failed_jobs or (project and project.has_failed_nodes)
            has_run_nodes = run_id in self._with_jobs or (project and any(each.error for each in project.skipped))
            self.before_any_node = None if has_run_nodes else run.error_message.error
            errors = [error(hook, text) for hook, text in (project.failed_hooks if project else {}).items()]
            if has_failed and not errors and not is_explained:
                errors = [error(None, message)]
            if facts.did_run:  # `sync` does not fix a failure
                earlier = (each for each in self._invocations if each.errors and not each.is_repeated_by(facts))
                self._invocations = [*earlier, _InvocationFacts(facts, errors)]
