"""The group of commands, and the two that the Python API shares.

Every other command is the function of its name in the file of its name. That is imported only when it is used, so that
help and completion are quick.
"""

import dataclasses
import importlib
import io
import os
import sys

import click
from click.shell_completion import CompletionItem

from dbt_oci_lineage import __version__
from dbt_oci_lineage.cli import messages, summary
from dbt_oci_lineage.cli.names import DBT_COMMANDS, SECTIONS, SUMMARIES
from dbt_oci_lineage.cli.options import ARGUMENTS, SettingsCommand, in_project
from dbt_oci_lineage.dbt.command import CLOUD_HOST
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.dbt.runner.signals import StopSignals
from dbt_oci_lineage.events.secrets.known import remember_environment
from dbt_oci_lineage.util.errors import INCOMPLETE, UserError


class _Commands(click.Group):
    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name in self.commands or name not in SUMMARIES:
            return self.commands.get(name)
        module = name.replace("-", "_")
        command: click.Command = getattr(importlib.import_module(f"dbt_oci_lineage.cli.{module}"), module)
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [CompletionItem(name, help=text) for name, text in SUMMARIES.items() if name.startswith(incomplete)]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(list(section.items()))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="dbt-oci %(version)s")
def dbt_oci() -> None:
    """Run dbt, and deliver its lineage to OCI Data Catalog.

    Type dbt-oci in place of dbt. Any dbt command that is not listed here goes to dbt alone.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a console's code page may lack a column's letters
    remember_environment(os.environ)
    messages.listen()


# Listed for help and completion. The script hands these to dbt before click sees them.
for _name, _summary in DBT_COMMANDS.items():
    dbt_oci.add_command(SettingsCommand(_name, help=_summary))


@dbt_oci.command(cls=SettingsCommand)
@click.option("--cloud-run", type=click.IntRange(1), metavar="ID", help="Send this dbt Cloud run.")
@click.option("--cloud-job", type=click.IntRange(1), metavar="ID", help="Send this dbt Cloud job's runs not yet sent.")
@click.option("--since", metavar="TIME", help="Of those, only runs since this ISO time, or this age, such as 7d.")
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
    from dbt_oci_lineage.publish.send_events import CloudOptions, send_finished_run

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
    from dbt_oci_lineage.publish.sync import sync_project

    command = dataclasses.replace(click.get_current_context().meta[ARGUMENTS], args=options)
    signals = StopSignals().listening()
    try:
        with messages.progress_bar() as progress:
            report = sync_project(command, signals, progress, sends_all=sends_all, retires=retire)
    except UserError as error:
        if not signals.received:
            raise
        messages.say(str(error), is_warning=True)
        sys.exit(128 + signals.received[0])
    summary.show(report, summary.synced(report, retires=retire))
    if signals.received:
        os._exit(128 + signals.received[0])
    os._exit(0 if report.is_success else INCOMPLETE)
