"""Lineage of a run that has already ended, from the artifacts in its target folder."""

import contextlib

from msgspec.structs import replace

from dbt_oci_lineage import settings
from dbt_oci_lineage.catalog.delivery import Watcher
from dbt_oci_lineage.dbt import artifacts, profiles, project
from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.dbt.model import FinishedRun
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.errors import UserError
from dbt_oci_lineage.lineage.identity import Identity, identify
from dbt_oci_lineage.pipeline import other_transports
from dbt_oci_lineage.pipeline.configuration import checked
from dbt_oci_lineage.pipeline.run_lineage import RunLineage
from dbt_oci_lineage.pipeline.summary import Summary
from dbt_oci_lineage.pipeline.workshop import Workshop


def send(command: DbtCommand, watcher: Watcher) -> Summary:
    raw = artifacts.read_latest_results(project.find(command).target_dir)
    found = project.find(command, raw.args)
    target = target_if_known(found)
    transports = other_transports.configured()
    summary = Summary(checked(settings.load(command.flags, found.folder, lambda: target, transports.own)))
    run = artifacts.read_run(found.target_dir, raw, found.folder)
    workshop = Workshop(summary, transports.others)
    try:
        run = described(run, found, workshop)
        tell(run, identify(run.invocation, command.job_name, ()), workshop)
        workshop.outlets.record(found.target_dir, target, run.manifest)
    finally:
        workshop.put_tools_away()
    workshop.outlets.close(watcher)
    return summary


def tell(run: FinishedRun, identity: Identity, workshop: Workshop) -> None:
    RunLineage(identity, run.manifest, (), workshop).finish(run.results, run.ending)


def described(run: FinishedRun, found: Project, workshop: Workshop) -> FinishedRun:
    """With the connection that names its tables. A `namespace` can stand in for a profile that is not at hand."""
    if workshop.summary.settings.namespace and not found.profiles_file.exists():
        name = run.invocation.project_name or found.name
        return replace(run, invocation=replace(run.invocation, project_name=name, project_dir=found.folder))
    return replace(run, invocation=profiles.describe(run.invocation, found))


def target_if_known(found: Project) -> str | None:
    with contextlib.suppress(UserError):
        return found.target()
    return None
