"""The failures that belong to no table, such as a parse error or a failed `on-run-start` hook."""

from collections.abc import Iterable

from dbt_oci_lineage.events.event import RunEvent
from dbt_oci_lineage.graph.facets import Facets
from dbt_oci_lineage.graph.model import RunError
from dbt_oci_lineage.util.enums import EventType

_BAD_ENDINGS = {EventType.FAIL: "It failed, and gave no error.", EventType.ABORT: "It was stopped before it ended."}


class ErrorReader:
    def __init__(self) -> None:
        self.before_any_node: str | None = None  # why the latest invocation failed, if it ran no node
        self._of_latest_runs: dict[str | None, list[RunError]] = {}  # by project
        self._of_jobs: dict[str | None, list[RunError]] = {}  # by their invocation's run id
        self._with_jobs: set[str | None] = set()  # run ids of invocations
        self._with_failed_jobs: set[str | None] = set()

    def errors(self) -> Iterable[RunError]:
        return (error for errors in self._of_latest_runs.values() for error in errors)

    def note(self, event: RunEvent, run: Facets) -> None:
        facts, has_failed = event.facts, event.event_type in _BAD_ENDINGS
        message = run.error_message.message or _BAD_ENDINGS.get(event.event_type, "")

        def error(node: str | None, text: str) -> RunError:
            return RunError(facts.project, facts.target, node, text, event.event_time)

        if not facts.is_invocation:
            self._with_jobs.add(facts.parent_run)
            if has_failed:
                self._with_failed_jobs.add(facts.parent_run)
            # A function, or a test that reads no table.
            if has_failed and not (facts.builds or event.inputs or (facts.node or "").startswith("unit_test.")):
                self._of_jobs.setdefault(facts.parent_run, []).append(error(facts.node, message))
        elif has_failed or event.event_type is EventType.COMPLETE:
            run_id = event.run.run_id
            self.before_any_node = None if run_id in self._with_jobs else run.error_message.message
            errors = [error(hook, text) for hook, text in (run.project.failed_hooks if run.project else {}).items()]
            if has_failed and not errors and run_id not in self._with_failed_jobs:
                errors = [error(None, message)]
            if facts.did_run:  # `sync` does not fix a failure
                self._of_latest_runs[facts.project] = [*errors, *self._of_jobs.get(run_id, ())]
