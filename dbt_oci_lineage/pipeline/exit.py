"""The one exit. Whoever produced an event, it reaches a sink only through here, and the outside only filtered."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.payload import JobKey, job_of
from dbt_oci_lineage.catalog.outbox.receipt import Receipt
from dbt_oci_lineage.events.event import RunEvent
from dbt_oci_lineage.events.facts import PublishedJob
from dbt_oci_lineage.events.files import read_events
from dbt_oci_lineage.events.latest import Line, line_of
from dbt_oci_lineage.pipeline.report import RunReport
from dbt_oci_lineage.privacy.filter import Filter
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.sinks.catalog import CatalogSink
from dbt_oci_lineage.sinks.jsonl import JsonlSink
from dbt_oci_lineage.sinks.openlineage import OpenLineageSink
from dbt_oci_lineage.sinks.results import Forwarded, Written
from dbt_oci_lineage.sinks.shared import SharedCatalogSink
from dbt_oci_lineage.sinks.sink import RunInfo, Sink
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.files import EVENTS_FILE
from dbt_oci_lineage.util.threads import Progress

log = logging.getLogger(__name__)


class Exit:
    def __init__(self, privacy: Filter, sinks: Sequence[Sink | None]) -> None:
        self.privacy, self.settings = privacy, privacy.settings
        self._sinks = [sink for sink in sinks if sink]
        self._excluded_jobs: set[JobKey] = set()  # of this run

    @classmethod
    def to_every_sink(cls, settings: Settings) -> "Exit":
        privacy = Filter(settings)
        return cls(privacy, [JsonlSink(), *_catalog_sinks(privacy), OpenLineageSink.open(settings)])

    @classmethod
    def to_the_catalog(cls, settings: Settings, names_every_producer: bool = False) -> "Exit":
        """For other producers, which may spread a run's datasets over its events, so that none counts as unchanged."""
        privacy = Filter(replace(settings, send="all", live=False))
        return cls(privacy, _catalog_sinks(privacy, names_every_producer))

    def learn_earlier_runs(self, target: str | None, target_dir: Path | None) -> bool:
        """False if other projects' tags matter, and cannot be read."""
        shared = next((sink for sink in self._sinks if isinstance(sink, SharedCatalogSink)), None)
        return teach(self.privacy, target_dir, (lambda: shared.lines_of_all_projects(target)) if shared else None)

    def begin_run(self, run: RunInfo) -> None:
        if not self.learn_earlier_runs(run.target, run.target_dir) and not run.project:
            cause = f"Shared state {self.settings.shared_state} cannot be used, and `exclude` needs its tags"
            raise UserError(f"{cause}, so nothing was sent. `dbt-oci doctor` says why.")
        for sink in self._sinks:
            sink.begin_run(run)

    def store_provisional(self, events: Sequence[RunEvent]) -> None:
        leaving = self.privacy.new(events)
        for sink in self._sinks:
            if sink.is_outside:
                sink.store_provisional(leaving)

    def send(self, events: Sequence[RunEvent]) -> list[RunEvent]:
        """Gives those that left."""
        leaving = self.privacy.new(events)
        if len(leaving) < len(events):
            self._excluded_jobs |= set(map(job_of, events)) - set(map(job_of, leaving))
        for sink in self._sinks:
            sink.send(leaving if sink.is_outside else events)
        return leaving

    def published_jobs(self) -> list[PublishedJob]:
        """From the ledger."""
        catalogs = [sink for sink in self._sinks if isinstance(sink, CatalogSink | SharedCatalogSink)]
        return [job for sink in catalogs for job in sink.published_jobs()]

    def flush(self, seconds: float) -> None:
        for sink in self._sinks:
            sink.flush(seconds)

    def end_run(self, run: RunInfo) -> None:
        run, self._excluded_jobs = structs.replace(run, excluded_jobs=self._excluded_jobs), set()
        for sink in self._sinks:
            sink.end_run(run)

    def close(self, progress: Progress, report: RunReport | None = None) -> RunReport:
        """Adds what became of the events to the report so far."""
        report = report or RunReport(self.settings)
        for sink in self._sinks:
            match result := sink.close(progress):
                case Receipt():
                    report = replace(report, receipts=(*report.receipts, result))
                case Forwarded():
                    report = replace(report, forwarded=(*report.forwarded, result))
                case Written(path, problem):
                    errors = (*report.errors, problem) if problem else report.errors
                    report = replace(report, events_file=report.events_file or path, errors=errors)
        excluded, unmatched = self.privacy.tables_excluded, self.privacy.unmatched_patterns
        return replace(report, settings=self.settings, excluded_tables=excluded, unmatched_patterns=unmatched)


def teach(privacy: Filter, target_dir: Path | None, read_shared: Callable[[], list[Line] | None] | None) -> bool:
    """Give the filter what it needs of earlier runs. False if other projects' tags matter, and cannot be read."""
    lines: list[Line] | None = []
    if read_shared and (privacy.needs_tags or privacy.needs_earlier_runs):
        lines = read_shared()
    elif privacy.needs_earlier_runs and target_dir and (target_dir / EVENTS_FILE).exists():
        lines = list(map(line_of, read_events([target_dir / EVENTS_FILE], log.warning)))
    privacy.learn_earlier_runs(lines)
    return lines is not None or not privacy.needs_tags


def _catalog_sinks(privacy: Filter, names_every_producer: bool = False) -> list[Sink | None]:
    if privacy.settings.shares_state and (to := Destination.of(privacy.settings)):
        shared = SharedCatalogSink(privacy, to, names_every_producer)
        return [shared.lineage, shared]  # in this order, so that one record holds an event for both
    return [CatalogSink.open(privacy, names_every_producer)]
