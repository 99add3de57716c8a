"""Moving into shared state what `state_dir` holds from before it was turned on, or from when it was down."""

import logging
import zlib
from collections.abc import Sequence

from msgspec.structs import replace

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.outbox.file import FILE_NAME
from dbt_oci_lineage.catalog.outbox.storage import EventState, OutboxFull, Put, opened
from dbt_oci_lineage.catalog.outbox.tables import EventRow, LedgerRow, Row, RunRow
from dbt_oci_lineage.events.facts import job_key
from dbt_oci_lineage.events.latest import Line
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.shared.outbox import SharedOutbox
from dbt_oci_lineage.util.errors import UserError

log = logging.getLogger(__name__)


def copy_local_rows(shared: SharedOutbox, to: Destination, project: str | None, settings: Settings) -> list[Row]:
    """Copy this project's rows, and return them.

    Another project on this machine may not use shared state, so its rows stay.
    """
    if not (settings.outbox_folder / FILE_NAME).exists():
        return []
    offset = shared.clock_offset or 0.0
    copied: list[Row] = []
    try:
        with opened(settings.outbox_folder) as local:
            for job in local.tables.rows(LedgerRow, destination=to.key):
                if _may_take(job, project):
                    shared.learn(replace(job, accepted_at=job.accepted_at + offset, newest_at=job.newest_at + offset))
                    copied.append(job)
            for run in local.tables.rows(RunRow, destination=to.key):
                if run.project in (None, project):
                    shared.learn_run(replace(run, started_at=run.started_at + offset))
                    copied.append(run)
            events = local.tables.rows(EventRow, destination=to.key)
            for event in sorted(events, key=lambda event: (event.time, event.id)):
                if event.state != EventState.PROVISIONAL and _may_take(event, project):
                    replaces = settings.send == "changes" and event.fingerprint and event.state == EventState.WAITING
                    payload = replace(event, time=event.time + offset).payload(*local.tables.body(event.id))
                    shared.put(to, [payload], Put.REPLACING if replaces else Put.FINAL)
                    shared.set_state(event)
                    copied.append(event)
    except (UserError, OutboxFull, zlib.error, ValueError) as error:
        log.warning("Some local events were not moved to shared state. `dbt-oci outbox flush` sends them. %s", error)
    return copied


def delete_local_rows(rows: Sequence[Row], settings: Settings) -> None:
    """Once shared state has them."""
    try:
        with opened(settings.outbox_folder) as local:
            local.tables.delete(rows)
    except UserError as error:
        log.warning("%s Its events are in shared state, and may be sent twice.", error)


def drop_replaced_events(shared: SharedOutbox, to: Destination, lines: Sequence[Line], settings: Settings) -> None:
    """Drop waiting events that newer ones replace, under `send: changes`.

    A newer event that changed nothing was never stored, but it has a line.
    """
    newest = {}
    for line in sorted(lines, key=lambda line: line.time):
        if line.type in settings.event_types:
            newest[job_key(line.job_name, line.facts.writes), line.job_namespace, line.facts.target] = line
    for event in shared.tables.rows(EventRow, destination=to.key):
        newer = newest.get((*event.job, node.target)) if (node := event.published_node) else None
        if newer and newer.run_id != event.run_id and newer.time.timestamp() > event.time:
            shared.tables.delete([event])
            shared.learn(LedgerRow(to.key, *event.job, accepted_at=0.0))  # the catalog may have imported it


def _may_take(row: LedgerRow | EventRow, project: str | None) -> bool:
    return (node := row.published_node) is None or node.project == project
