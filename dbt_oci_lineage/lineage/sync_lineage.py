"""The lineage of a project as it stands, for `sync`. Nothing was built, so only the warehouse can say what exists."""

from collections.abc import Collection, Iterator
from datetime import datetime, timezone

from dbt_oci_lineage.dbt.model import ResourceType, WarehouseColumns
from dbt_oci_lineage.events.event import RunEvent
from dbt_oci_lineage.events.facts import PublishedJob, RelationParts
from dbt_oci_lineage.lineage.builds import BUILT_IN
from dbt_oci_lineage.lineage.event_builder import JobEvents
from dbt_oci_lineage.lineage.run_lineage import RunLineage


class SyncLineage(RunLineage):
    verb = "sync"
    did_run = False
    _dropped: Collection[RelationParts] = ()

    def final_jobs(self, columns: WarehouseColumns) -> Iterator[JobEvents]:
        """Their columns are not cached, since a table that was not built may be older than its code."""
        self._dropped = columns.dropped
        runs = self._collector.runs()
        tracer = self._tracer(columns, runs)
        schemas, namer = tracer.schemas, tracer.analyzer.namer
        for job in self._jobs(runs, tracer, {}):
            node, code = job.run.job.node, job.run.results[0].code or ""
            if schemas.reported(namer.of(node)):
                parents = self.context.manifest.ancestors(node)
                read = [namer.read_by(code, parent) for parent in parents if parent.kind is not ResourceType.SOURCE]
                unbuilt = [table for table in read if not schemas.reported(table)]
                yield job.without(unbuilt) if unbuilt else job
            elif not columns.fault:  # a fault is reported in its place
                self.not_run["not in the warehouse"] += 1
                if node.materialized in BUILT_IN:
                    self._missing[node.unique_id] = None

    def retired(self, job: PublishedJob) -> tuple[RunEvent, RunEvent]:
        return self._events.of_retired(job, datetime.now(timezone.utc), is_dropped=job.node.relation in self._dropped)
