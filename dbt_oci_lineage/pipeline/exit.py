"""The one exit. Whoever produced an event, it reaches a sink only through here, and the outside only filtered."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from dbt_oci_lineage.catalog.oci.payload import JobKey, job_of
from dbt_oci_lineage.catalog.outbox.receipt import Receipt
from dbt_oci_lineage.events.event import RunEvent
from dbt_oci_lineage.events.facts import PublishedJob
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.pipeline.report import RunReport
from dbt_oci_lineage.privacy.filter import Filter
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.sinks.jsonl import JsonlSink
from dbt_oci_lineage.sinks.openlineage import OpenLineageSink
from dbt_oci_lineage.sinks.sink import Forwarded, Recorded, RunInfo, Sink
from dbt_oci_lineage.state.choice import state_of, teach
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.threads import Progress

log = logging.getLogger(__name__)


class Exit:
    def __init__(
        self, settings: Settings, others: Sequence[Sink | None] = (), *, names_every_producer: bool = False
    ) -> None:
        """Open the sinks of the settings' state, and use these others too."""
        self.settings, self.privacy, self._state = settings, Filter(settings), state_of(settings)
        of_state = self._state.sinks(self.privacy, names_every_producer=names_every_producer)
        self._sinks = [sink for sink in (*of_state, *others) if sink]
        self._excluded_jobs: set[JobKey] = set()  # of this run

    @classmethod
    def to_every_sink(cls, settings: Settings) -> "Exit":
        return cls(settings, [JsonlSink(), OpenLineageSink.open(settings)])

    @classmethod
    def to_the_catalog(cls, settings: Settings, *, is_transport: bool = False) -> "Exit":
        """Open an exit for other producers, which may spread a run's datasets over its events, so none is unchanged."""
        return cls(replace(settings, send="all", live=is_transport), names_every_producer=is_transport)

    def learn_earlier_runs(self, target: str | None, target_dir: Path | None) -> str | None:
        """Teach the filter about earlier runs. If it still lacks tags that it needs, return why."""
        return teach(self.privacy, self._state, target, target_dir)

    def earlier_lines(self, run: RunInfo, *, are_needed: bool) -> list[StoredEvent]:
        """Return the latest events of the run's project, from shared state or else from `openlineage.jsonl`."""
        for sink in self._sinks:
            try:
                if (lines := sink.earlier_lines(run)) is not None:
                    return [line for line in lines if line.facts.project == run.project]
            except UserError as error:  # the sink reports it too, if it lasts until the run ends
                level = logging.WARNING if are_needed else logging.DEBUG
                log.log(level, "Origins that only an earlier build could see may be left out. %s", error)
        return []

    def begin_run(self, run: RunInfo) -> None:
        if (problem := self.learn_earlier_runs(run.target, run.target_dir)) and not run.project:
            raise UserError(f"Nothing was sent, because `exclude` needs the tags in shared state. {problem}")
        for sink in self._sinks:
            sink.begin_run(run)

    def store_provisional(self, events: Sequence[RunEvent]) -> None:
        leaving = self.privacy.new(events)
        for sink in self._sinks:
            if sink.is_outside:
                sink.store_provisional(leaving)

    def send(self, events: Sequence[RunEvent]) -> list[RunEvent]:
        """Send the events to every sink, and return those that left for the outside."""
        leaving = self.privacy.new(events)
        if len(leaving) < len(events):
            self._excluded_jobs |= set(map(job_of, events)) - set(map(job_of, leaving))
        for sink in self._sinks:
            sink.send(leaving if sink.is_outside else events)
        return leaving

    def published_jobs(self) -> list[PublishedJob]:
        """Return the jobs that the ledger has."""
        return [job for sink in self._sinks for job in sink.published_jobs()]

    def flush(self, seconds: float) -> None:
        for sink in self._sinks:
            sink.flush(seconds)

    def end_run(self, run: RunInfo) -> None:
        run, self._excluded_jobs = structs.replace(run, excluded_jobs=self._excluded_jobs), set()
        for sink in self._sinks:
            sink.end_run(run)

    def close(self, progress: Progress, report: RunReport | None = None) -> RunReport:
        """Close the sinks, and add what became of the events to the report so far."""
        report = report or RunReport(self.settings)
        for sink in self._sinks:
            match result := sink.close(progress):
                case Receipt():
                    report = replace(report, receipts=(*report.receipts, result))
                case Forwarded():
                    report = replace(report, forwarded=(*report.forwarded, result))
                case Recorded(path, problem):
                    errors = (*report.errors, problem) if problem else report.errors
                    report = replace(report, events_file=report.events_file or path, errors=errors)
        excluded, unmatched = self.privacy.tables_excluded, self.privacy.unmatched_patterns
        return replace(report, settings=self.settings, excluded_tables=excluded, unmatched_patterns=unmatched)
