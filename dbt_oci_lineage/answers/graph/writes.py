"""What one job does to one table, as its events say."""

import re
from datetime import datetime, timezone
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.answers.graph.column_lineage import JobColumnLineage
from dbt_oci_lineage.answers.graph.model import NOT_BUILT, Definition, Status, Table
from dbt_oci_lineage.events.declared import Facets
from dbt_oci_lineage.events.ids import NodeId
from dbt_oci_lineage.events.stored import StoredDataset, StoredEvent
from dbt_oci_lineage.util.enums import EventType

STATUSES = {EventType.COMPLETE: Status.BUILT, EventType.FAIL: Status.FAILED, EventType.ABORT: Status.STOPPED}


class JobWrite(Struct, frozen=True):
    """What one job does to one table."""

    status: Status
    first_at: datetime
    at: datetime
    error: str | None = None
    sql: str | None = None
    parents: tuple[str, ...] = ()
    lineage: JobColumnLineage | None = None
    was_analysed: bool = False  # so with no lineage, no column has an origin
    has_completed: bool = False
    failed_on_all_rows: bool = False  # which a run on a few rows does not mend
    is_ours: bool = True

    def only_wraps(self, build: "JobWrite | None") -> bool:
        """Return whether it is another producer's account of dbt's build, as that of an Airflow task is."""
        return bool(build and not (self.is_ours or self.lineage) and set(self.parents) <= set(build.parents))

    def is_replaced_by(self, other: "JobWrite") -> bool:
        """Return whether this job failed, and then went on under the other's name.

        Jobs that read quite different tables are taken to be two writers, and not one that was renamed.
        """
        reads_alike = not (self.parents and other.parents) or not set(self.parents).isdisjoint(other.parents)
        return self.status in NOT_BUILT and other.status is Status.BUILT and self.at < other.first_at and reads_alike


class Output(NamedTuple):
    """One output of an event."""

    id: str  # the table's
    dataset: StoredDataset
    event: StoredEvent
    job: Facets  # the event's, decoded once

    @property
    def status(self) -> Status:
        return STATUSES.get(self.event.event_type, Status.RUNNING)

    @property
    def node(self) -> str | None:
        """Return the dbt node that the job builds, if it builds one."""
        return self.event.facts.node if self.event.facts.builds else None


def with_outcome(write: JobWrite, output: Output) -> JobWrite:
    """Return the write with this event's status, error and code."""
    event, status, reads_all_rows = output.event, output.status, output.event.facts.reads_all_rows
    # Neither a description from `sync` nor a success on a few rows mends a failure.
    if event.facts.did_run and (reads_all_rows or status is not Status.BUILT or not write.failed_on_all_rows):
        failed_on_all_rows = status in NOT_BUILT and (reads_all_rows or write.failed_on_all_rows)
        write = replace(write, status=status, at=event.event_time, failed_on_all_rows=failed_on_all_rows)
        write = replace(write, error=event.run.error_message.error)
    if write.at == event.event_time or write.status is Status.BUILT:
        code = output.job.sql.query or output.job.source_code.source_code
        write = replace(write, sql=code or (write.sql if status is Status.RUNNING else None))
    return write


def with_node(table: Table, node: str, output: Output) -> Table:
    """Return the table with what the event says of the dbt node that builds it."""
    if not output.dataset.own.unique_id and table.node != node:  # it failed, so has no facets
        table = replace(table, node=node, kind=NodeId.of(node).kind)
    file, url = output.job.dbt_node.original_file_path, output.job.source_code_location.url
    table = replace(table, project=output.event.facts.project, file=file, url=url)
    return replace(table, definition=_definition(output)) if output.status is Status.BUILT else table


def _started_at(event: StoredEvent) -> datetime:
    # Our run ids are UUIDv7s, which begin with the time at which dbt started.
    if match := re.match(r"([0-9a-f]{8})-([0-9a-f]{4})-7", event.run_id):
        return datetime.fromtimestamp(int(match[1] + match[2], 16) / 1000, timezone.utc)
    return event.event_time


def _definition(output: Output) -> Definition:
    event, job, run = output.event, output.job, output.event.run
    incremental = (output.dataset.dbt_model.config or {}).get("incremental")
    return Definition(
        project=event.facts.project,
        target=event.facts.target,
        adapter=job.sql.dialect,
        checksum=job.own.checksum,
        code_hash=job.own.code_hash,
        variables_hash=job.own.variables_hash,
        sql=job.sql.query,
        python=job.source_code.source_code,
        incremental=incremental if isinstance(incremental, dict) else {},
        invocation_id=run.dbt_run.invocation_id,
        started_at=_started_at(event) if event.is_ours else event.event_time,
    )
