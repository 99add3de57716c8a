"""The journal's records, turned into the same values that artifacts give."""

import dataclasses
import logging
from datetime import datetime, timezone
from pathlib import Path

from msgspec.structs import replace

from dbt_oci_lineage.dbt import artifacts, journal, profiles, results
from dbt_oci_lineage.dbt.model import Ending, Invocation, Measured, NodeResult, Outcome
from dbt_oci_lineage.dbt.process import StopSignals
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.errors import one_line
from dbt_oci_lineage.events import in_utc

log = logging.getLogger(__name__)


def project_used(began: journal.Began, guess: Project) -> Project:
    return dataclasses.replace(
        guess,
        chosen_target=began.target,
        profile_name=began.profile,
        profiles_file=Path(began.profiles_dir, "profiles.yml"),
        target_dir=Path(began.target_dir),
        variables=began.variables,
    )


def invocation_of(began: journal.Began, project: Project) -> Invocation:
    metadata = began.manifest.metadata
    invocation = Invocation(
        id=metadata.invocation_id or "",
        started_at=in_utc(metadata.invocation_started_at or metadata.generated_at or datetime.now(timezone.utc)),
        command=artifacts.FRESHNESS if began.command == "freshness" else began.command,
        project_name=metadata.project_name or project.name,
        adapter=metadata.adapter_type or "",
        dbt_version=metadata.dbt_version,
        full_refresh=began.full_refresh,
    )
    return profiles.describe(invocation, project)


class Progress:
    """What has happened so far in one observed run."""

    def __init__(self, signals: StopSignals) -> None:
        self.completed: journal.Completed | None = None
        self._signals = signals
        self._running: dict[str, datetime] = {}
        self._column_rows: set[tuple[str, str, str, str, int, str]] = set()
        self._warehouse_error: str | None = None

    def note(self, record: journal.Record) -> NodeResult | None:
        match record:
            case journal.NodeStarted():
                self._running[record.unique_id] = record.at
            case journal.NodeFinished() if result := results.parse(record.row, record.at):
                self._running.pop(result.unique_id, None)
                # dbt calls a query that it cancelled an error.
                was_cancelled = self._signals.came_before(record.at) and result.status in ("error", "runtime error")
                return replace(result, outcome=Outcome.ABORT) if was_cancelled else result
            case journal.ColumnRows():
                self._column_rows.update(record.rows)
                self._warehouse_error = record.error or self._warehouse_error
            case journal.Completed():
                self.completed = record
        return None

    @property
    def exit_code(self) -> int:
        """What dbt is about to exit with, once it has completed."""
        return self.completed.exit_code if self.completed else 2

    def unfinished(self) -> list[NodeResult]:
        now = datetime.now(timezone.utc)
        return [
            NodeResult(unique_id=unique_id, status="aborted", outcome=Outcome.ABORT, started_at=at, ended_at=now)
            for unique_id, at in self._running.items()
        ]

    def ending(self, exit_code: int, target_dir: Path) -> Ending:
        if self._warehouse_error and not self._column_rows:
            reason = one_line(self._warehouse_error)
            log.warning("The warehouse did not list its columns, so they are inferred from the SQL: %s", reason)
        answered = results.group_columns(self._column_rows)
        measured = Measured(answered) if answered else artifacts.read_catalog(target_dir)
        at = self.completed.at if self.completed else datetime.now(timezone.utc)
        if exit_code == 0:
            return Ending(Outcome.COMPLETE, at, measured=measured)
        if self._signals.received or exit_code > 128:
            return Ending(Outcome.ABORT, at, measured=measured)
        error = self.completed.error if self.completed else None
        return Ending(Outcome.FAIL, at, error or f"dbt exited with code {exit_code}", measured)
