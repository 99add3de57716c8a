"""Follows a running dbt through the observer's journal, or failing that through the artifacts that it leaves."""

import contextlib
import logging
import uuid
from datetime import datetime
from queue import SimpleQueue

from msgspec.structs import replace

from dbt_oci_lineage import settings
from dbt_oci_lineage.dbt import artifacts, journal, manifest, observed, profiles, project
from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.dbt.model import Ending, FinishedRun, Invocation, Manifest, NodeResult
from dbt_oci_lineage.dbt.process import StopSignals
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.errors import UserError
from dbt_oci_lineage.lineage.identity import identify
from dbt_oci_lineage.pipeline import finished, other_transports
from dbt_oci_lineage.pipeline.run_lineage import RunLineage
from dbt_oci_lineage.pipeline.summary import Summary
from dbt_oci_lineage.pipeline.workshop import Workshop

log = logging.getLogger(__name__)


class Follower:
    def __init__(self, command: DbtCommand, summary: Summary, signals: StopSignals, started_at: datetime) -> None:
        self.workshop: Workshop | None = None
        self._command, self._summary, self._started_at = command, summary, started_at
        self._progress = observed.Progress(signals)
        self._transports = other_transports.configured()

    def follow(self, records: SimpleQueue[journal.Record | int]) -> None:
        try:
            while not isinstance(record := records.get(), journal.Began | int):
                self._progress.note(record)
            if isinstance(record, journal.Began):
                self._follow_journal(record, records)
            else:
                self._follow_artifacts(record)
        finally:
            if self.workshop:
                self.workshop.put_tools_away()

    def _follow_journal(self, began: journal.Began, records: SimpleQueue[journal.Record | int]) -> None:
        used = observed.project_used(began, project.find(self._command))
        workshop = self._open(used, began.target)
        invocation = observed.invocation_of(began, used)
        nodes = manifest.parse(began.manifest)
        identity = identify(invocation, self._command.job_name, self._command.selection)
        lineage = RunLineage(identity, nodes, began.selected, workshop)
        if not began.writes_json:
            log.info("With --no-write-json, this run's lineage is whole, but `send-events` cannot build it again.")
        results: list[NodeResult] = []
        while not isinstance(record := records.get(), journal.Done | int):
            results += filter(None, [self._progress.note(record)])
            if results and records.empty():
                lineage.advance(results)
                results = []
        exit_code = record if isinstance(record, int) else self._progress.exit_code
        lineage.finish([*results, *self._progress.unfinished()], self._progress.ending(exit_code, used.target_dir))
        workshop.outlets.record(used.target_dir, invocation.target, nodes)

    def _follow_artifacts(self, exit_code: int) -> None:
        try:
            found = project.find(self._command)
        except UserError:
            if exit_code:
                return  # dbt has said why
            raise
        raw = artifacts.read_if_written_by(self._command, found.target_dir, self._started_at)
        found = project.find(self._command, raw.args) if raw else project.find_for_run(self._command)
        ending = self._progress.ending(exit_code, found.target_dir)
        workshop = self._open(found, target := finished.target_if_known(found))
        if raw and raw.results:
            log.info("This dbt did not load the observer, so lineage comes from its artifacts, with inferred columns.")
            run = finished.described(artifacts.read_run(found.target_dir, raw, found.folder), found, workshop)
            run = replace(run, ending=ending)
        else:
            run = self._run_with_no_nodes(found, target, ending)
            if exit_code == 0 and not raw and not self._progress.completed:
                self._summary.errors.append("No lineage: this dbt did not load the observer, and wrote no run results.")
        finished.tell(run, identify(run.invocation, self._command.job_name, self._command.selection), workshop)
        workshop.outlets.record(found.target_dir, target, run.manifest)

    def _run_with_no_nodes(self, found: Project, target: str | None, ending: Ending) -> FinishedRun:
        invocation = Invocation(
            id=str(uuid.uuid4()),
            started_at=self._started_at,
            command=self._command.name,
            project_name=found.name,
            profile_name=found.profile_name,
            target=target,
        )
        with contextlib.suppress(UserError):  # this learns the profile's secrets, which dbt's error may quote
            profiles.describe(invocation, found)
        return FinishedRun(invocation, Manifest(), (), ending)

    def _open(self, used: Project, target: str | None) -> Workshop:
        """Only now is the target certain, and with it the settings."""
        self._summary.settings = settings.load(self._command.flags, used.folder, lambda: target, self._transports.own)
        self.workshop = Workshop(self._summary, self._transports.others)
        return self.workshop
