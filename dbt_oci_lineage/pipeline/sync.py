"""The publication of a project as it stands. It asks the ledger which jobs are stale, and retires them itself."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.outbox.storage import opened
from dbt_oci_lineage.dbt.model import Ending, Outcome
from dbt_oci_lineage.dbt.sources.parts import OpenConnection, Source
from dbt_oci_lineage.events.facts import PublishedJob
from dbt_oci_lineage.lineage.jobs import JobRun, is_stale
from dbt_oci_lineage.lineage.run_lineage import RunLineage
from dbt_oci_lineage.lineage.sync_lineage import SyncLineage
from dbt_oci_lineage.pipeline.publish import Publication
from dbt_oci_lineage.pipeline.report import RunReport
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.threads import Progress

log = logging.getLogger(__name__)


class SyncPublication(Publication):
    lineage_type = SyncLineage

    def __init__(self, source: Source, progress: Progress, retires: bool) -> None:
        super().__init__(source, progress)
        self._retires = retires
        self._stale: list[PublishedJob] = []

    def run(self) -> RunReport:
        return replace(super().run(), stale_jobs=tuple(job.key for job in self._stale))

    def while_running(self, lineage: RunLineage, runs: Sequence[JobRun]) -> None:
        """The SQL is analysed now. Nothing is stored, since the tables are not yet known to exist."""
        list(lineage.early_jobs(runs, are_final=False))

    def look_up(self, lineage: RunLineage, connection: OpenConnection) -> None:
        published = [job.node.relation for job in self._published if job.node.relation] if self._retires else []
        connection.ask(lineage.undeclared_tables(), published)

    def end(self, lineage: RunLineage, ending: Ending) -> None:
        assert isinstance(lineage, SyncLineage)
        if ending.outcome is not Outcome.ABORT:
            self._stale = [job for job in self._published if is_stale(job, lineage.identity, lineage.context.manifest)]
        if self._retires:
            self.exit.send(list(map(lineage.retired, self._stale)))
        super().end(lineage, ending)

    @cached_property
    def _published(self) -> Sequence[PublishedJob]:
        settings = self.exit.settings
        if settings.dry_run or not (to := Destination.in_use(settings)):
            return ()
        try:
            with opened(settings.outbox_folder) as outbox:
                return outbox.ledger.jobs(to)
        except UserError as error:
            log.warning("%s So it is not known whether the catalog holds deleted models.", error)
            return ()
