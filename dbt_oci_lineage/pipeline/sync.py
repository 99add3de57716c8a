"""The publication of a project as it stands. It asks the ledger which jobs are stale, and retires them itself."""

from collections.abc import Sequence
from dataclasses import replace

from dbt_oci_lineage.dbt.model import Ending, Outcome
from dbt_oci_lineage.dbt.sources.parts import OpenConnection, Source
from dbt_oci_lineage.events.facts import PublishedJob
from dbt_oci_lineage.lineage.jobs import JobRun, is_stale
from dbt_oci_lineage.lineage.run_lineage import RunLineage
from dbt_oci_lineage.lineage.sync_lineage import SyncLineage
from dbt_oci_lineage.pipeline.publish import Publication
from dbt_oci_lineage.pipeline.report import RunReport
from dbt_oci_lineage.util.threads import Progress


class SyncPublication(Publication):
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
        """The SQL is analysed now. Nothing is stored, since the tables are not yet known to exist."""
        list(lineage.early_jobs(runs, are_final=False))

    def look_up(self, lineage: RunLineage, connection: OpenConnection) -> None:
        jobs = lineage.own_jobs(self.exit.published_jobs()) if self._retires else []
        published = [job.node.relation for job in jobs if job.node.relation]
        connection.ask(lineage.undeclared_tables(), published)

    def end(self, lineage: RunLineage, ending: Ending) -> None:
        assert isinstance(lineage, SyncLineage)
        if ending.outcome is not Outcome.ABORT:
            published = lineage.own_jobs(self.exit.published_jobs())
            self._stale = [job for job in published if is_stale(job, lineage.context.manifest)]
            if self._retires:
                excluded = self.jobs_with_excluded_tables(lineage)
                self._withdrawn = [job for job in excluded if job not in self._stale]
                self.send([event for job in (*self._stale, *self._withdrawn) for event in lineage.retired(job)])
        super().end(lineage, ending)
