"""Lineage of dbt Cloud's runs: each step under one parent run, and each run once."""

import contextlib
import dataclasses
import hashlib
import logging
from datetime import datetime, timezone
from pathlib import Path

from dbt_oci_lineage.catalog.delivery import Watcher
from dbt_oci_lineage.dbt import project
from dbt_oci_lineage.dbt.cloud import Cloud, CloudRun
from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.dbt.model import Ending, Invocation, Manifest, Outcome
from dbt_oci_lineage.errors import UserError, count
from dbt_oci_lineage.events import in_utc
from dbt_oci_lineage.files import private_file
from dbt_oci_lineage.lineage.identity import identify
from dbt_oci_lineage.pipeline import configuration, finished, other_transports
from dbt_oci_lineage.pipeline.run_lineage import RunLineage
from dbt_oci_lineage.pipeline.summary import Summary
from dbt_oci_lineage.pipeline.workshop import Workshop
from dbt_oci_lineage.settings import Settings, how_to_set

log = logging.getLogger(__name__)


def send(command: DbtCommand, cloud: Cloud, run_id: int | None, job_id: int | None, watcher: Watcher) -> Summary:
    transports = other_transports.configured()
    summary = Summary(configuration.checked(configuration.for_command(command, transports.own)))
    ledger = _ledger(summary.settings, cloud)
    sent = {int(word) for word in ledger.read_text().split() if word.isdecimal()} if ledger.exists() else set()
    run_ids = cloud.finished_runs(job_id, sent) if job_id else list(filter(None, [run_id]))
    log.info("%s to send from dbt Cloud.", count(len(run_ids), "run"))
    in_project = project.find_folder(command) is not None
    target_dir = project.find(command).target_dir if in_project else Path(command.setting("--target-path") or "target")
    workshop = Workshop(summary, transports.others)
    try:
        for run in map(cloud.run, run_ids):
            workshop.outlets.record(target_dir, None, _tell(run, cloud, command, workshop))
            if job_id and workshop.outlets.is_durable:
                with contextlib.suppress(OSError), private_file(ledger).open("a") as file:
                    print(run.id, file=file)
    except UserError as error:
        if not summary.events_file:
            raise
        summary.errors.append(str(error))  # the earlier runs are stored, and still worth sending
    finally:
        workshop.put_tools_away()
    workshop.outlets.close(watcher)
    return summary


def _tell(run: CloudRun, cloud: Cloud, command: DbtCommand, workshop: Workshop) -> Manifest:
    if run.outcome is None:
        raise UserError(f"Run {run.id} has not finished. Send it when it has.")
    steps = list(cloud.steps(run))
    is_named = all(step.invocation.connection or step.invocation.adapter == "bigquery" for step in steps)
    if not is_named and not workshop.summary.settings.namespace:
        raise UserError(
            f"The token may not read the connection of run {run.id}, so its tables cannot be named. "
            f"Allow that, or set {how_to_set('namespace')} to what a local run would use."
        )
    ended_at = in_utc(run.finished_at or run.created_at or datetime.now(timezone.utc))
    whole = Invocation(
        id=f"{cloud.origin}/{cloud.account}/{run.id}",
        started_at=in_utc(run.started_at or run.created_at or ended_at),
        command="job",
        project_name=steps[0].invocation.project_name if steps else "",
        runtime="cloud",
    )
    parent = identify(whole, command.job_name or f"dbt-cloud-{run.job.name if run.job else 'job'}", ())
    lineage = RunLineage(parent, Manifest(), (), workshop)
    for step in steps:
        identity = identify(step.invocation, f"dbt-run-{step.invocation.project_name}", ())
        finished.tell(step, dataclasses.replace(identity, parent=parent.as_parent()), workshop)
    error = run.status_message or "The dbt Cloud run failed." if run.outcome is Outcome.FAIL else None
    lineage.finish((), Ending(run.outcome, ended_at, error))
    return steps[-1].manifest if steps else Manifest()


def _ledger(settings: Settings, cloud: Cloud) -> Path:
    """The ids of the runs that have reached the outbox of this destination."""
    key = f"{cloud.origin} {cloud.account} {settings.catalog_id} {settings.data_asset_key}"
    return settings.state_folder / f"cloud-runs-{hashlib.sha256(key.encode()).hexdigest()[:16]}.txt"
