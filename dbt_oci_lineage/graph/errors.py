"""The failures that belong to no table, such as a parse error or a failed `on-run-start` hook."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dbt_oci_lineage.events.event import RunEvent
from dbt_oci_lineage.events.facts import JobFacts
from dbt_oci_lineage.graph.facets import Facets
from dbt_oci_lineage.graph.model import ProjectListing, RunError
from dbt_oci_lineage.util.enums import EventType

_BAD_ENDINGS = {EventType.FAIL: "It failed, and gave no error.", EventType.ABORT: "It was stopped before it ended."}
_BUILDING = ("build", "retry", "run", "seed", "snapshot", "test", "clone")
# The other commands whose work each one does again.
_ALSO_REPEATS = {"build": _BUILDING, "retry": _BUILDING, "run": ("build", "retry"), "freshness": ("source freshness",)}


class _Invocation(NamedTuple):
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
        return repeats and (later.reads_all_rows or not own.reads_all_rows)


class ErrorReader:
    def __init__(self) -> None:
        self.before_any_node: str | None = None  # why the latest invocation failed, if it ran no node
        self._invocations: list[_Invocation] = []
        self._of_jobs: dict[str, RunError] = {}  # by job
        self._with_jobs: set[str | None] = set()  # run ids of invocations
        self._with_failed_jobs: set[str | None] = set()

    def errors(self, projects: Mapping[str, ProjectListing]) -> Iterator[RunError]:
        yield from (error for invocation in self._invocations for error in invocation.errors)
        for error in self._of_jobs.values():
            project = projects.get(error.project or "")
            checks = project.checks if project else None
            if checks is None or error.node in checks or not (error.node or "").startswith("test."):
                yield error

    def note(self, event: RunEvent, run: Facets) -> None:
        facts, has_failed = event.facts, event.event_type in _BAD_ENDINGS
        message = run.error_message.error or _BAD_ENDINGS.get(event.event_type, "")

        def error(node: str | None, text: str) -> RunError:
            return RunError(facts.project, facts.target, node, text, event.event_time, facts.command)

        if not facts.is_invocation:
            self._with_jobs.add(facts.parent_run)
            if has_failed:
                self._with_failed_jobs.add(facts.parent_run)
            is_of_a_table = facts.builds or event.inputs or run.own.tested_node
            if has_failed and not (is_of_a_table or (facts.node or "").startswith("unit_test.")):
                self._of_jobs[event.job.name] = error(facts.node, message)  # a function, or a test that reads no table
            elif event.event_type is EventType.COMPLETE:
                self._of_jobs.pop(event.job.name, None)
        elif has_failed or event.event_type is EventType.COMPLETE:
            run_id, project = event.run.run_id, run.project
            is_explained = run_id in self._with_failed_jobs or (project and project.has_failed_nodes)
            has_run_nodes = run_id in self._with_jobs or (project and any(each.error for each in project.skipped))
            self.before_any_node = None if has_run_nodes else run.error_message.error
            errors = [error(hook, text) for hook, text in (project.failed_hooks if project else {}).items()]
            if has_failed and not errors and not is_explained:
                errors = [error(None, message)]
            if facts.did_run:  # `sync` does not fix a failure
                earlier = (each for each in self._invocations if each.errors and not each.is_repeated_by(facts))
                self._invocations = [*earlier, _Invocation(facts, errors)]
