"""The Python functions. They print nothing, set no signal handler and never exit."""

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

from dbt_oci_lineage.dbt.command import CLOUD_HOST, DbtCommand
from dbt_oci_lineage.dbt.runner.signals import StopSignals
from dbt_oci_lineage.events.secrets.known import remember_environment
from dbt_oci_lineage.events.secrets.masking import scrub
from dbt_oci_lineage.publish.report import RunReport
from dbt_oci_lineage.publish.send_events import CloudOptions, send_finished_run
from dbt_oci_lineage.publish.sync import sync_project
from dbt_oci_lineage.settings.keys import KEYS, flag
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.threads import carry_on

# With no handler at all, logging would print our warnings.
log = logging.getLogger("dbt_oci_lineage")
log.addHandler(logging.NullHandler())

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Report:
    """What became of the lineage. A problem is listed here, and not raised, so that it cannot fail a dbt job."""

    is_whole: bool  # all of it was built and delivered, as `strict` demands
    problems: tuple[str, ...]  # each with its cause and fix
    tables: int = 0
    accepted: int = 0  # this call's events
    unchanged: int = 0  # jobs that `send: changes` left out
    waiting: int = 0  # events in the outbox
    rejected: int = 0
    stale_jobs: tuple[str, ...] = ()  # from `sync`: in the catalog, and no longer in the project
    events_file: Path | None = None


def send_events(
    project_dir: PathLike,
    *,
    target: str | None = None,
    profile: str | None = None,
    profiles_dir: PathLike | None = None,
    target_path: PathLike | None = None,
    vars: Mapping[str, Any] | None = None,
    job_name: str | None = None,
    cloud_run: int | None = None,
    cloud_job: int | None = None,
    cloud_account: int | None = None,
    cloud_host: str | None = None,
    since: date | str | None = None,
    **settings: object,
) -> Report:
    """Send the lineage of the project's last dbt run, as `dbt-oci send-events` does.

    Any key of dbt_oci.yml may be given too, such as `send="changes"`. An unknown one raises TypeError.
    """
    options = {"target": target, "profile": profile, "target-path": target_path, "vars": vars}
    command = _command(project_dir, profiles_dir, options, job_name, settings)
    variable = os.getenv("DBT_CLOUD_ACCOUNT_ID", "")
    account = cloud_account or (int(variable) if variable.isdecimal() else None)
    host = cloud_host or os.getenv("DBT_CLOUD_HOST") or CLOUD_HOST
    cloud = CloudOptions(cloud_run, cloud_job, account, host, since)
    return _reported(lambda: send_finished_run(command, cloud, carry_on))


def sync(
    project_dir: PathLike,
    *,
    select: str | Sequence[str] = (),
    exclude_nodes: str | Sequence[str] = (),
    selector: str | None = None,
    all: bool = False,
    retire: bool = False,
    target: str | None = None,
    profile: str | None = None,
    profiles_dir: PathLike | None = None,
    target_path: PathLike | None = None,
    vars: Mapping[str, Any] | None = None,
    job_name: str | None = None,
    **settings: object,
) -> Report:
    """Publish the project as it stands and build nothing, as `dbt-oci sync` does. dbt runs in `project_dir`.

    `exclude_nodes` is dbt's `--exclude`. Any key of dbt_oci.yml may be given too. An unknown one raises TypeError.
    """
    options: dict[str, Any] = {"target": target, "profile": profile, "target-path": target_path, "vars": vars}
    for name, nodes in (("select", select), ("exclude", exclude_nodes), ("selector", selector or ())):
        options[name] = nodes if isinstance(nodes, str) else " ".join(nodes)
    command = replace(
        _command(project_dir, profiles_dir, options, job_name, settings), cwd=Path(project_dir).absolute()
    )
    return _reported(lambda: sync_project(command, StopSignals(), carry_on, sends_all=all, retires=retire))


def _command(
    project_dir: PathLike,
    profiles_dir: PathLike | None,
    options: Mapping[str, Any],
    job_name: str | None,
    settings: Mapping[str, object],
) -> DbtCommand:
    if unknown := sorted(settings.keys() - KEYS.keys()):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}, which is not a key of dbt_oci.yml")
    args = [f"--project-dir={Path(project_dir).absolute()}"]
    if profiles_dir:
        args.append(f"--profiles-dir={Path(profiles_dir).absolute()}")
    for name, value in options.items():
        if value:
            text = json.dumps(dict(value), default=str) if name == "vars" else value
            args.append(f"--{name}={text}")
    flags = {flag(k): list(v) if isinstance(v, tuple) else v for k, v in settings.items() if v is not None}
    return DbtCommand(tuple(args), flags=flags, job_name=job_name)


def _reported(operation: Callable[[], RunReport]) -> Report:
    remember_environment(os.environ)
    try:
        report = operation()
    except UserError as error:
        return Report(is_whole=False, problems=(scrub(str(error)),))
    for warning in report.warnings:
        log.warning("%s", scrub(warning))
    receipts = report.receipts
    problems = [
        *report.errors,
        *report.faults,
        *(f"No column lineage for {n}. {why}" for n, why in report.gaps.items()),
    ]
    problems += [each.problem for each in receipts if each.problem]
    problems += [warning for each in receipts for warning in (*each.warnings, *each.held_back)]
    problems += [each.problem for each in report.forwarded if each.problem]
    problems += [f"Rejected: {entry.job_name}. {entry.reason}" for each in receipts for entry in each.rejected]
    return Report(
        is_whole=report.is_whole,
        problems=tuple(map(scrub, problems)),
        tables=report.counts.tables,
        accepted=sum(each.accepted - each.earlier for each in receipts),
        unchanged=sum(each.unchanged for each in receipts),
        waiting=sum(each.waiting for each in receipts),
        rejected=sum(len(each.rejected) for each in receipts),
        stale_jobs=report.stale_jobs,
        events_file=report.events_file,
    )
