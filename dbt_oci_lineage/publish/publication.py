"""From a source of dbt's results, through events, to the dispatcher."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from itertools import islice

from dbt_oci_lineage.dbt.model import Ending, Manifest, Outcome
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.dbt.sources.parts import NodeResults, OpenConnection, RunContext, RunPart, Source
from dbt_oci_lineage.events.event import RunEvent
from dbt_oci_lineage.events.facts import CHECKS, JobType, PublishedJob
from dbt_oci_lineage.events.ids import NodeId
from dbt_oci_lineage.events.project import SourceChange
from dbt_oci_lineage.events.source_changes import SourceWatch
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.lineage.cache import Cache
from dbt_oci_lineage.lineage.event_builder import JobEvents
from dbt_oci_lineage.lineage.facets.run import has_verdict
from dbt_oci_lineage.lineage.jobs import JobRun, is_stale
from dbt_oci_lineage.lineage.run_lineage import RunLineage, SyncLineage
from dbt_oci_lineage.lineage.sql.pool import AnalysisPool
from dbt_oci_lineage.publish.dispatcher import Dispatcher
from dbt_oci_lineage.publish.report import ChangedSource, Counts, LeftOut, RunReport
from dbt_oci_lineage.publish.sinks.sink import RunInfo
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.util.errors import STOPPED, UserError, bug_message
from dbt_oci_lineage.util.threads import Progress, carry_on

log = logging.getLogger(__name__)

_JOBS_AT_ONCE = 16


def publish(source: Source, progress: Progress = carry_on) -> RunReport:
    """Publish the source's lineage. Raise UserError if no invocation could begin; later faults are in the report."""
    return Publication(source, progress).run()


class Publication:
    """Publishes what dbt ran. `sync` has a subclass."""

    lineage_type = RunLineage

    def __init__(self, source: Source, progress: Progress) -> None:
        self._source, self._progress = source, progress
        self._cache = Cache(source.settings.state_folder)
        self._pool = AnalysisPool(self._cache)
        # A script may call dbt under several targets, each with its own settings.
        self._dispatchers: list[Dispatcher] = []
        self._invocations: list[RunLineage] = []  # those not yet ended, each the parent of the next
        self._runs = 0
        self._counts: Counter[str] = Counter()
        self._tables: set[object] = set()
        self._left_out = LeftOut()
        self._not_run: Counter[str] = Counter()
        self._gaps: dict[str, str] = {}
        self._faults: list[str] = []
        self._misspelt_targets: Mapping[str, str] = {}
        self._resent: set[str] = set()  # the keys of jobs
        self._still_published: set[str] = set()  # excluded tables
        self._sources = SourceWatch((), datetime.now(timezone.utc))
        self._changed_sources: list[ChangedSource] = []
        self._deleted_models: list[str] = []

    @property
    def dispatcher(self) -> Dispatcher:
        return self._dispatchers[-1]

    def run(self) -> RunReport:
        errors = []
        try:
            if self._source.is_settled:  # so the backlog is sent even if the source is empty
                self._open(self._source.settings)
            for part in self._source.parts:
                self._add(part)
            if not self._runs and self._dispatchers and (project := self._source.project):
                self._judge_backlog_without_a_run(project)
        except UserError as error:
            if not (self._runs or self._invocations):
                self._close([], lambda *_: False)
                raise
            errors.append(str(error))
        except Exception as error:
            log.debug("Lineage failed", exc_info=True)
            errors.append(bug_message(error))
        return self._close(errors, self._progress)

    def while_running(self, lineage: RunLineage, runs: Sequence[JobRun]) -> None:
        if self.dispatcher.settings.live:
            self._send_jobs(lineage.early_jobs(runs, are_final=True))
        else:
            self.dispatcher.store_provisional(_events(lineage.early_jobs(runs, are_final=False)))

    def look_up(self, lineage: RunLineage, connection: OpenConnection) -> None:
        connection.ask(lineage.undeclared_tables(), lineage.left_relations())

    def end(self, lineage: RunLineage, ending: Ending) -> None:
        if self.dispatcher.settings.exclude:
            self._still_published.update(*self.jobs_with_excluded_tables(lineage).values())
        if lineage.did_run:  # `sync` names every job that is stale
            self._deleted_models += self._newly_deleted(lineage)
        self.dispatcher.send([lineage.end(ending, self._sources.all_changes())])
        self._not_run += lineage.not_run
        self._counts.update(empty_passes=lineage.empty_passes)
        if not self._invocations:
            self._runs += 1
            self._changed_sources += _by_source(self._sources.changes, lineage.context.manifest)
            self.dispatcher.end_run(_run_info(lineage.context))

    def send(self, events: Sequence[RunEvent]) -> None:
        self._sources.note(events)
        self._resent.update(
            event.job_key for event in self.dispatcher.send(events) if event.event_type is EventType.COMPLETE
        )

    def jobs_with_excluded_tables(self, lineage: RunLineage) -> dict[PublishedJob, list[str]]:
        """Find the jobs that the catalog got before their tables were excluded, and has not been sent again."""
        privacy, jobs = self.dispatcher.privacy, {}
        for job in lineage.own_jobs(self.dispatcher.state.published_jobs()):
            names = [name for namespace, name in job.tables if privacy.excludes_table(namespace, name)]
            if job.key not in self._resent and (names or privacy.excludes_node(job.unique_id)):
                jobs[job] = names
        return jobs

    def _newly_deleted(self, lineage: RunLineage) -> list[str]:
        """Name the published models that the project's previous run had, and this one has not."""
        manifest = lineage.context.manifest
        gone = self._sources.earlier_nodes - manifest.nodes.keys() - manifest.left_out if manifest.nodes else set()
        published = (
            lineage.own_jobs(self.dispatcher.state.published_jobs())
            if any(NodeId.of(id).is_buildable for id in gone)
            else []
        )
        return sorted(
            {NodeId.of(id).label for job in published if (id := job.unique_id) in gone and NodeId.of(id).is_buildable}
        )

    def _judge_backlog_without_a_run(self, project: Project) -> None:
        target = project.target_if_known()
        self.dispatcher.privacy.speak_for(project.name_if_found, target, or_any_project=True)
        self.dispatcher.learn_earlier_runs(target, project.target_dir_if_found)

    def _open(self, settings: Settings) -> None:
        if not self._dispatchers or settings != self.dispatcher.settings:
            self._dispatchers.append(Dispatcher.to_every_sink(settings))

    def _add(self, part: RunPart) -> None:
        if isinstance(part, RunContext):
            self._begin(part)
        elif isinstance(part, NodeResults):
            self._add_results(self._invocations[-1], part)
        elif isinstance(part, OpenConnection):
            self.look_up(self._invocations[-1], part)
        else:
            self.end(self._invocations.pop(), part)

    def _begin(self, context: RunContext) -> None:
        parent = self._invocations[-1].identity if self._invocations else None
        lineage = self.lineage_type(context, parent, self._pool, self._cache)
        self._open(context.settings)
        self.dispatcher.privacy.speak_for(context.invocation.project_name or None, context.invocation.target)
        self.dispatcher.privacy.learn_manifest(lineage.nodes())
        if not parent:
            self.dispatcher.begin_run(_run_info(context))
        earlier = self._earlier_events(context, are_needed=lineage.needs_earlier_builds)
        lineage.recall(earlier)
        self.dispatcher.privacy.learn_leftovers(lineage.leftovers)
        if not parent:
            self._sources = SourceWatch(earlier, context.invocation.started_at)
        self._invocations.append(lineage)
        self._faults += context.manifest.faults
        self._misspelt_targets = context.settings.misspelt_targets(context.invocation.profile_targets)
        self.dispatcher.send([lineage.start()])

    def _earlier_events(self, context: RunContext, *, are_needed: bool) -> list[StoredEvent]:
        """Return the latest events of the run's project, from shared state or else from `openlineage.jsonl`."""
        state, run = self.dispatcher.state, _run_info(context)
        try:
            events = state.earlier_events(run.target, context.target_dir)
        except UserError as error:  # the sink reports it too, if it lasts until the run ends
            level = logging.WARNING if are_needed else logging.DEBUG
            log.log(level, "Origins that only an earlier build could see may be left out. %s", error)
            events = state.events_file.read(context.target_dir, run.target)
        return [event for event in events if event.facts.project == run.project]

    def _add_results(self, lineage: RunLineage, part: NodeResults) -> None:
        runs = lineage.collect(part.results)
        self._faults += part.faults
        if part.columns is None:
            self.while_running(lineage, runs)
            return
        if part.columns.fault:
            self._faults.append(part.columns.fault)
        jobs = lineage.final_jobs(part.columns)
        if self.dispatcher.privacy.follows_data:  # a later job may show that an earlier one is downstream
            all_jobs = list(jobs)
            self.dispatcher.privacy.learn_events(_events(all_jobs))
            jobs = iter(all_jobs)
        self._send_jobs(jobs)

    def _send_jobs(self, jobs: Iterator[JobEvents]) -> None:
        while batch := list(islice(jobs, _JOBS_AT_ONCE)):
            self.send(_events(batch))
            for each in batch:
                self._count(each)
            if not self._progress(0, 0):
                raise UserError(STOPPED)

    def _count(self, events: JobEvents) -> None:
        job, left_out = events.run.job, self._left_out
        label = job.node.node_id.label
        self._counts.update(_counts(events))
        self._tables.update(_tables(events))
        left_out.untraced.update([label] * events.untraced)
        left_out.unread.update([label] * events.unread)
        # A test, or an excluded package such as Elementary, may make a new work table in each run.
        if job.kind is not JobType.TEST and not self.dispatcher.privacy.excludes_node(job.node.unique_id):
            left_out.absent.update((table, label) for table in events.absent)
        if events.gap:
            self._gaps[job.name if job.runs_statements else job.node.unique_id] = events.gap

    def _close(self, errors: Sequence[str], progress: Progress) -> RunReport:
        self._pool.close()
        self._cache.close()
        report = RunReport(
            settings=self._source.settings,
            counts=Counts(tables=len(self._tables), **self._counts),
            left_out=self._left_out,
            misspelt_targets=self._misspelt_targets,
            still_published=tuple(sorted(self._still_published)),
            changed_sources=tuple(self._changed_sources),
            deleted_models=tuple(dict.fromkeys(self._deleted_models)),
            runs=self._runs,
            not_run=dict(self._not_run),
            gaps=self._gaps,
            faults=tuple(dict.fromkeys(self._faults)),
            errors=tuple(errors),
        )
        for each in self._dispatchers:
            report = each.close(progress, report)
        return report


def _run_info(context: RunContext) -> RunInfo:
    run = context.invocation
    return RunInfo(
        run.started_at, run.command, run.target, run.project_name or None, context.target_dir, context.manifest.nodes
    )


def _by_source(changes: Sequence[SourceChange], manifest: Manifest) -> Iterator[ChangedSource]:
    for unique_id in dict.fromkeys(change.unique_id for change in changes):
        models = (node for node in manifest.nodes.values() if node.is_dataset)
        readers = sum(any(parent.unique_id == unique_id for parent in manifest.ancestors(node)) for node in models)
        yield ChangedSource(
            NodeId.of(unique_id).label, [each.what for each in changes if each.unique_id == unique_id], readers
        )


def _events(jobs: Iterable[JobEvents]) -> list[RunEvent]:
    return [event for job in jobs for event in job.events]


def _tables(job: JobEvents) -> set[object]:
    """Return the tables that the job wrote. A model's file counts with its view."""
    if job.run.job.builds and job.run.outcome is not Outcome.COMPLETE:
        return set()
    if job.run.job.builds and not job.events:
        return {job.run.job.id}
    return {event.facts.outputs[0].dataset_id for event in job.events if event.outputs}


def _counts(job: JobEvents) -> dict[str, int]:
    if job.run.job.kind in CHECKS:
        broken = sum(result.outcome is Outcome.FAIL and not has_verdict(result) for result in job.run.results)
        return {"checks": len(job.run.results), "broken_checks": broken}
    if job.run.outcome is not Outcome.COMPLETE:
        return {"failed": 1}
    if not job.run.job.builds or (job.events and not job.events[-1].outputs):
        return {}
    columns = {"columns": job.columns or job.traced, "traced": job.traced}
    inferred = {} if job.untyped is None else {"inferred": 1, "untyped": job.untyped}
    return {"tables_without_columns": int(job.columns is None)} | columns | inferred


class SyncPublication(Publication):
    """Publishes a project as it stands. It asks the ledger which jobs are stale, and retires them itself."""

    lineage_type = SyncLineage

    def __init__(self, source: Source, progress: Progress, *, retires: bool) -> None:
        super().__init__(source, progress)
        self._retires = retires
        self._stale: list[PublishedJob] = []
        self._withdrawn: list[PublishedJob] = []

    def run(self) -> RunReport:
        report = super().run()
        return replace(
            report,
            stale_jobs=tuple(job.key for job in self._stale),
            withdrawn_jobs=tuple(job.key for job in self._withdrawn),
        )

    def while_running(self, lineage: RunLineage, runs: Sequence[JobRun]) -> None:
        # The SQL is analysed now. Nothing is stored, since the tables are not yet known to exist.
        list(lineage.early_jobs(runs, are_final=False))

    def look_up(self, lineage: RunLineage, connection: OpenConnection) -> None:
        jobs = lineage.own_jobs(self.dispatcher.state.published_jobs()) if self._retires else []
        published = [job.relation for job in jobs if job.relation]
        connection.ask(lineage.undeclared_tables(), {*published, *lineage.left_relations()})

    def end(self, lineage: RunLineage, ending: Ending) -> None:
        assert isinstance(lineage, SyncLineage)
        if ending.outcome is not Outcome.ABORT:
            published = lineage.own_jobs(self.dispatcher.state.published_jobs())
            self._stale = [job for job in published if is_stale(job, lineage.context.manifest)]
            if self._retires:
                excluded = self.jobs_with_excluded_tables(lineage)
                self._withdrawn = [job for job in excluded if job not in self._stale]
                self.send([event for job in (*self._stale, *self._withdrawn) for event in lineage.retired(job)])
        super().end(lineage, ending)
