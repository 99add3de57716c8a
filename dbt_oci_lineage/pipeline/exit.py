"""The one exit. Whoever produced an event, it reaches a sink only through here, with `exclude` and `omit_facets`."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import msgspec
from msgspec import structs

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.outbox.sender import Receipt
from dbt_oci_lineage.events.event import RunEvent, with_run_facet, without_facets
from dbt_oci_lineage.events.facets import FACTS_FACET, PROJECT_FACET, own_facet, without_our_own
from dbt_oci_lineage.events.facts import PublishedJob
from dbt_oci_lineage.events.files import read_events
from dbt_oci_lineage.events.latest import Line, line_of
from dbt_oci_lineage.pipeline.exclusion import Exclusion
from dbt_oci_lineage.pipeline.report import RunReport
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

_ONLY_FOR_US = (PROJECT_FACET, FACTS_FACET)  # they name excluded tables, and are of no use elsewhere


class Exit:
    def __init__(self, settings: Settings, sinks: Sequence[Sink | None]) -> None:
        self.settings = settings
        self.exclusion = Exclusion(settings.exclude)
        self._sinks = [sink for sink in sinks if sink]

    @classmethod
    def to_every_sink(cls, settings: Settings) -> "Exit":
        return cls(settings, [JsonlSink(), *_catalog_sinks(settings), OpenLineageSink.open(settings)])

    @classmethod
    def to_the_catalog(cls, settings: Settings, names_every_producer: bool = False) -> "Exit":
        """For other producers, which may spread a run's datasets over its events, so that none counts as unchanged."""
        return cls(settings, _catalog_sinks(replace(settings, send="all", live=False), names_every_producer))

    def begin_run(self, run: RunInfo) -> None:
        if self.settings.exclude:
            knows_all = self._learn_from_earlier_runs(run)
            run = structs.replace(run, exclude=deepcopy(self.exclusion).apply)  # a copy, for the sender's thread
            if not knows_all and not run.project:
                cause = f"Shared state {self.settings.shared_state} cannot be used, and `exclude` needs its tags"
                raise UserError(f"{cause}, so nothing was sent. `dbt-oci doctor` says why.")
            if not knows_all:
                self.exclusion.exclude_what_others_build()
        for sink in self._sinks:
            sink.begin_run(run)

    def store_provisional(self, events: Sequence[RunEvent]) -> None:
        leaving = self.filtered(events)
        for sink in self._sinks:
            if sink.is_outside:
                sink.store_provisional(leaving)

    def send(self, events: Sequence[RunEvent]) -> list[RunEvent]:
        """Gives those that left."""
        leaving = self.filtered(events)
        for sink in self._sinks:
            sink.send(leaving if sink.is_outside else list(map(self._for_our_records, events)))
        return leaving

    def published_jobs(self) -> list[PublishedJob]:
        """From the ledger."""
        catalogs = [sink for sink in self._sinks if isinstance(sink, CatalogSink | SharedCatalogSink)]
        return [job for sink in catalogs for job in sink.published_jobs()]

    def flush(self, seconds: float) -> None:
        for sink in self._sinks:
            sink.flush(seconds)

    def end_run(self, run: RunInfo) -> None:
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
        excluded, unmatched = len(self.exclusion.tables_met), tuple(map(str, self.exclusion.unmatched))
        return replace(report, settings=self.settings, excluded_tables=excluded, unmatched_patterns=unmatched)

    def filtered(self, events: Sequence[RunEvent]) -> list[RunEvent]:
        """As they leave."""
        for event in events:
            self.exclusion.learn_event(event)
        leaving = []
        for event in events:
            unwanted = [*self.settings.omit_facets, *(name for name in _ONLY_FOR_US if name in event.run.facets)]
            if allowed := self.exclusion.apply(without_facets(event, unwanted)):
                leaving.append(allowed)
        return leaving

    def _learn_from_earlier_runs(self, run: RunInfo) -> bool:
        """False if other projects' tags matter, and cannot be read."""
        lines: list[Line] | None = []
        shared = next((sink for sink in self._sinks if isinstance(sink, SharedCatalogSink)), None)
        if shared and not self.exclusion.needs_only_names:
            lines = shared.lines_of_all_projects(run.target)
        elif self.exclusion.follows_data and run.target_dir and (run.target_dir / EVENTS_FILE).exists():
            # Only SQL shows what reads a table without `ref`, and this run may not include that model.
            lines = list(map(line_of, read_events([run.target_dir / EVENTS_FILE], log.warning)))
        for line in lines or ():
            # This project's tags are in its manifest, and those in its earlier events may have been removed.
            self.exclusion.learn_line(line, with_tags=not run.project or line.facts.project != run.project)
        return lines is not None

    def _for_our_records(self, event: RunEvent) -> RunEvent:
        """Our own facets stay, and the facts go into one, since they could no longer be read from the others."""
        omitted = without_our_own(self.settings.omit_facets)
        if not omitted:
            return event
        facts = own_facet("facts", **msgspec.to_builtins(event.facts))
        return with_run_facet(without_facets(event, omitted), FACTS_FACET, facts)


def _catalog_sinks(settings: Settings, names_every_producer: bool = False) -> list[Sink | None]:
    if settings.shares_state and (to := Destination.of(settings)):
        shared = SharedCatalogSink(settings, to, names_every_producer)
        return [shared.lineage, shared]  # in this order, so that one record holds an event for both
    return [CatalogSink.open(settings, names_every_producer)]
