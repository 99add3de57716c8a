"""Our own commands. Each imports what it needs when it runs, so that help and completion are quick."""

import dataclasses
import io
import os
import sys
from pathlib import Path

import click

from dbt_oci_lineage import __version__
from dbt_oci_lineage.cli import messages, summary
from dbt_oci_lineage.cli.annotate import annotate
from dbt_oci_lineage.cli.changes import changes
from dbt_oci_lineage.cli.graph import graph
from dbt_oci_lineage.cli.health import health
from dbt_oci_lineage.cli.impact import impact
from dbt_oci_lineage.cli.options import ARGUMENTS, SettingsCommand, in_project
from dbt_oci_lineage.cli.outbox import outbox
from dbt_oci_lineage.cli.setup import setup
from dbt_oci_lineage.cli.shared_state import shared_state
from dbt_oci_lineage.cli.status import status
from dbt_oci_lineage.dbt.command import CLOUD_HOST, WRAPPED_COMMANDS
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.dbt.runner.signals import StopSignals
from dbt_oci_lineage.events import secrets
from dbt_oci_lineage.util.errors import BAD_INPUT, CHECK_FAILED, INCOMPLETE, UserError

_SECTIONS = {
    "Run dbt, and deliver its lineage": [name.split()[0] for name in WRAPPED_COMMANDS],
    "Ask": ["health", "changes", "impact", "graph"],
    "Publish": ["sync", "annotate", "send-events", "publish", "status", "outbox"],
    "Set up": ["setup", "doctor", "shared-state"],
}


class _GroupWithSections(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name, self.commands[name].get_short_help_str(90)) for name in names])


@click.group(cls=_GroupWithSections, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="dbt-oci %(version)s")
def dbt_oci() -> None:
    """Run dbt, and deliver its lineage to OCI Data Catalog.

    Type dbt-oci in place of dbt. Any dbt command that is not listed here goes to dbt alone.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a console's code page may lack a column's letters
    secrets.remember_environment(os.environ)
    messages.listen()


# Listed for help and completion. The script hands these to dbt before click sees them.
for _name in WRAPPED_COMMANDS:
    dbt_oci.add_command(SettingsCommand(_name.split()[0], help=f"Run `dbt {_name}`, then deliver its lineage."))
for _command in (annotate, changes, outbox, graph, health, impact, setup, shared_state, status):
    dbt_oci.add_command(_command)


@dbt_oci.command(cls=SettingsCommand)
@click.option("--cloud-run", type=click.IntRange(1), metavar="ID", help="Send this dbt Cloud run.")
@click.option("--cloud-job", type=click.IntRange(1), metavar="ID", help="Send this dbt Cloud job's runs not yet sent.")
@click.option("--since", metavar="TIME", help="Of those, only runs that finished at or after this ISO date or time.")
@click.option("--cloud-account", type=int, metavar="ID", envvar="DBT_CLOUD_ACCOUNT_ID", show_envvar=True)
@click.option("--cloud-host", default=CLOUD_HOST, envvar="DBT_CLOUD_HOST", show_default=True, show_envvar=True)
@in_project
def send_events(
    project: Project,
    cloud_run: int | None,
    cloud_job: int | None,
    since: str | None,
    cloud_account: int | None,
    cloud_host: str,
) -> None:
    """Send the lineage of a finished run.

    It is read from dbt's artifacts, or from dbt Cloud. dbt Cloud's token is read from DBT_CLOUD_API_TOKEN.
    """
    from dbt_oci_lineage.commands.send_events import CloudOptions, send_finished_run

    with messages.progress_bar() as progress:
        cloud = CloudOptions(cloud_run, cloud_job, cloud_account, cloud_host, since)
        report = send_finished_run(project.command, cloud, progress)
    summary.show(report)
    sys.exit(0 if report.is_success else INCOMPLETE)


@dbt_oci.command(cls=SettingsCommand, context_settings={"ignore_unknown_options": True})
@click.argument("options", nargs=-1, type=click.UNPROCESSED, metavar="[DBT OPTIONS]")
@click.option("--all", "sends_all", is_flag=True, help="Send unchanged jobs too.")
@click.option("--retire", is_flag=True, help="Retire the catalog's jobs of deleted, moved and excluded models.")
def sync(options: tuple[str, ...], *, sends_all: bool, retire: bool) -> None:
    """Publish the project as it stands, building nothing.

    It compiles the project, asks the warehouse for columns, and sends each model, seed and snapshot that exists there
    and has changed. Other options, such as --select and --target, go to `dbt compile`.
    """
    from dbt_oci_lineage.commands.sync import sync_project

    command = dataclasses.replace(click.get_current_context().meta[ARGUMENTS], args=options)
    signals = StopSignals().listening()
    try:
        with messages.progress_bar() as progress:
            report = sync_project(command, signals, progress, sends_all=sends_all, retires=retire)
    except UserError as error:
        if not signals.received:
            raise
        messages.say(str(error), is_trouble=True)
        sys.exit(128 + signals.received[0])
    summary.show(report, summary.synced(report, retires=retire))
    if signals.received:
        os._exit(128 + signals.received[0])
    os._exit(0 if report.is_success else INCOMPLETE)


@dbt_oci.command(cls=SettingsCommand)
@click.argument("files", nargs=-1, required=True, type=click.Path(allow_dash=True, path_type=Path))
@in_project
def publish(project: Project, files: tuple[Path, ...]) -> None:
    """Send any producer's OpenLineage events to the catalog.

    FILES hold JSON, a JSON array or JSON Lines. A folder stands for its files, and - for standard input.
    """
    from dbt_oci_lineage.commands.publish import publish_files

    settings = project.settings.checked()
    if not (settings.catalog_id or settings.sandbox or settings.dry_run):
        raise UserError(f"There is nowhere to publish to. {summary.how_to_publish(settings)}")
    with messages.progress_bar() as progress:
        published = publish_files(files, project, progress)
    summary.show_problems(published.problems)
    if published.read or published.without_a_run:
        summary.say(summary.of_files(published))
    if not (published.read or published.problems):
        raise UserError(f"There are no run events in {', '.join(map(str, files))}.")
    if not published.report.is_delivered:
        sys.exit(INCOMPLETE)
    sys.exit(BAD_INPUT if published.problems else 0)


@dbt_oci.command(cls=SettingsCommand)
@click.option("--probe", is_flag=True, help="Also send one test event, and follow its import job.")
@in_project
def doctor(project: Project, *, probe: bool) -> None:
    """Check the set-up, and name each fix."""
    from dbt_oci_lineage.commands.doctor import examine
    from dbt_oci_lineage.commands.doctor_catalog import Level

    colours = {Level.OK: "green", Level.NOTE: "yellow", Level.FAIL: "red"}
    has_failed = False
    for finding in examine(project, probes=probe):
        mark = click.style(f"{finding.level.value:<4}", fg=colours[finding.level])
        click.echo(f"{mark}  {finding.subject:<11}  {messages.printable(finding.text)}")
        has_failed |= finding.level is Level.FAIL
    sys.exit(CHECK_FAILED if has_failed else 0)
