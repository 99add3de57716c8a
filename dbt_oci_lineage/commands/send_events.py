"""`send-events`: the lineage of a run that has ended, from dbt's artifacts or from dbt Cloud."""

import dataclasses
import logging
from datetime import date
from typing import NamedTuple

from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.dbt.project import find_project
from dbt_oci_lineage.dbt.sources.artifacts import latest_run
from dbt_oci_lineage.dbt.sources.cloud import CloudRuns
from dbt_oci_lineage.dbt.sources.cloud_api import Cloud
from dbt_oci_lineage.dbt.sources.parts import Source
from dbt_oci_lineage.events.event import parse_time
from dbt_oci_lineage.pipeline.publish import publish
from dbt_oci_lineage.pipeline.report import RunReport
from dbt_oci_lineage.shared.replay import cloud_runs_in
from dbt_oci_lineage.shared.state import SharedState, Unavailable
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.threads import Progress

log = logging.getLogger(__name__)


class CloudOptions(NamedTuple):
    run: int | None
    job: int | None
    account: int | None
    host: str
    since: date | str | None = None


def send_finished_run(command: DbtCommand, cloud: CloudOptions, progress: Progress) -> RunReport:
    if cloud.since is not None and not cloud.job:
        raise UserError("--since chooses among a dbt Cloud job's runs. Give --cloud-job too.")
    if not (cloud.run or cloud.job):
        return publish(latest_run(command), progress)
    if cloud.run and cloud.job:
        raise UserError("Give --cloud-run or --cloud-job, not both.")
    if not cloud.account:
        raise UserError("Give dbt Cloud's account as --cloud-account or DBT_CLOUD_ACCOUNT_ID.")
    project, since = find_project(command), parse_time("--since", cloud.since)
    shared = SharedState(project.settings) if cloud.job and project.settings.checked().shares_state else None
    try:
        sent = cloud_runs_in(shared.read()) if shared else []
    except Unavailable as error:
        log.warning("%s Runs that other machines have sent may be sent again.", error)
        sent, shared = [], None
    runs = CloudRuns(project, Cloud(cloud.host, cloud.account), cloud.run, cloud.job, since, sent)
    report = publish(Source(runs.settings, runs.parts(), project=project), progress)
    if any(receipt.is_stored for receipt in report.receipts):
        marks = runs.mark_sent(report.runs)
        try:
            if shared and marks:
                shared.note_cloud_runs(marks)
        except Unavailable as error:
            log.warning("%s Another machine may send these runs again.", error)
    return dataclasses.replace(report, errors=(*runs.skipped, *report.errors))
