"""The one way to the sinks. Whoever produced an event, it goes through here, and to the outside only filtered."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from dbt_oci_lineage.catalog.oci.payload import JobKey, job_of
from dbt_oci_lineage.catalog.outbox.receipt import Receipt
from dbt_oci_lineage.events.event import RunEvent
from dbt_oci_lineage.events.privacy.filter import Filter
from dbt_oci_lineage.publish.report import RunReport
from dbt_oci_lineage.publish.sinks.catalog import CatalogSink
from dbt_oci_lineage.publish.sinks.jsonl import JsonlSink
from dbt_oci_lineage.publish.sinks.shared import SharedCatalogSink
from dbt_oci_lineage.publish.sinks.sink import Forwarded, Recorded, RunInfo, Sink
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.state.choice import state_of, teach
from dbt_oci_lineage.state.interface import State
from dbt_oci_lineage.state.local import LocalState
from dbt_oci_lineage.state.shared_state import SharedState
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.threads import Progress


class Dispatcher:
    def __init__(self, state: State, others: Sequence[Sink | None] = (), *, names_every_producer: bool = False) -> None:
        """Open the sinks through which events reach this state and the catalog, and use these others too."""
        self.state, self.settings, self.privacy = state, state.settings, Filter(state.settings)
        of_state = _sinks_of(state, self.privacy, names_every_producer=names_every_producer)
        self._sinks = [sink for sink in (*of_state, *others) if sink]
        self._excluded_jobs: set[JobKey] = set()  # of this run

    @classmethod
    def to_every_sink(cls, settings: Settings) -> "Dispatcher":
        from dbt_oci_lineage.publish.sinks.openlineage import OpenLineageSink  # slow to import

        state = state_of(settings)
        return cls(state, [JsonlSink(state.events_file), OpenLineageSink.open(settings)])

    @classmethod
    def to_the_catalog(cls, settings: Settings, *, is_transport: bool = False) -> "Dispatcher":
        """Open it for other producers, which may spread a run's datasets over its events, so none is unchanged."""
        return cls(state_of(replace(settings, send="all", live=is_transport)), names_every_producer=is_transport)

    def learn_earlier_runs(self, target: str | None, target_dir: Path | None) -> str | None:
        """Teach the filter about earlier runs. If it still lacks tags that it needs, return why."""
        return teach(self.privacy, self.state, target, target_dir)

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
        return replace(
            report,
            settings=self.settings,
            excluded_tables=excluded,
            unmatched_patterns=unmatched,
            withheld=self.privacy.withheld,
        )


def _sinks_of(state: State, privacy: Filter, *, names_every_producer: bool) -> list[Sink]:
    if isinstance(state, SharedState):
        sink = SharedCatalogSink(state.start_session(privacy), names_every_producer=names_every_producer)
        return [sink.lineage, sink]  # in this order, so that one record holds an event for both
    delivery = state.start_delivery(privacy) if isinstance(state, LocalState) else None
    return [CatalogSink(delivery, state.settings, names_every_producer=names_every_producer)] if delivery else []
