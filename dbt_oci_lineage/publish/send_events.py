"""`send-events`: the lineage of a run that has ended, from dbt's artifacts or from dbt Cloud."""

import dataclasses
from datetime import date
from typing import NamedTuple

from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.dbt.profiles import learn_secrets
from dbt_oci_lineage.dbt.project import find_project
from dbt_oci_lineage.dbt.sources.artifacts import latest_run
from dbt_oci_lineage.dbt.sources.cloud import CloudRuns
from dbt_oci_lineage.dbt.sources.cloud_api import Cloud
from dbt_oci_lineage.dbt.sources.parts import Source
from dbt_oci_lineage.events.ages import time_or_age
from dbt_oci_lineage.publish.publication import publish
from dbt_oci_lineage.publish.report import RunReport
from dbt_oci_lineage.state.choice import state_of
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.threads import Progress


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
    project, since = find_project(command), time_or_age("--since", cloud.since)
    learn_secrets(project)
    state = state_of(project.settings.checked())
    runs = CloudRuns(project, Cloud(cloud.host, cloud.account), cloud.run, cloud.job, since, state.cloud_runs)
    report = publish(Source(runs.settings, runs.parts(), project=project), progress)
    if any(receipt.is_stored for receipt in report.receipts) and (sent := runs.behind_us(report.runs)):
        state.note_cloud_runs(runs.key, sent)
    return dataclasses.replace(report, errors=(*runs.skipped, *report.errors))
