"""`dbt-oci outbox`."""

import dataclasses
import sys

import click
import msgspec

from dbt_oci_lineage.cli import messages, summary
from dbt_oci_lineage.cli.options import SettingsCommand, in_project
from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.errors import INCOMPLETE, UserError, count


@click.group()
def outbox() -> None:
    """See, send or drop the events not yet accepted."""


@outbox.command("list", cls=SettingsCommand)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
@in_project
def list_(command: DbtCommand, as_json: bool) -> None:
    """Show what is waiting or was rejected, and why."""
    from dbt_oci_lineage.pipeline import backlog

    entries = backlog.entries(backlog.settings_for(command))
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(list(map(dataclasses.asdict, entries)))))
        return
    if not entries:
        messages.say("The outbox is empty.")
    for destination in dict.fromkeys(entry.destination for entry in entries):
        click.secho(f"For {destination}", bold=True)
        reason = None
        for entry in (entry for entry in entries if entry.destination == destination):
            line = f"{entry.id:>6}  {entry.state:<11}  {entry.time:%Y-%m-%d %H:%M}Z  {entry.type:<8}  {entry.job_name}"
            if entry.reason and (entry.state == "rejected" or entry.reason != reason):
                line += f"\n        {entry.reason}" + f" (opc-request-id {entry.request_id})" * bool(entry.request_id)
                reason = entry.reason
            click.echo(messages.printable(line))


@outbox.command(cls=SettingsCommand)
@click.option("--rejected", is_flag=True, help="Try the rejected events again too.")
@click.option(
    "--adopt", is_flag=True, help="Send events stored for other ids, such as mistyped ones, to the current ids."
)
@in_project
def flush(command: DbtCommand, rejected: bool, adopt: bool) -> None:
    """Send what is waiting, now."""
    from dbt_oci_lineage.pipeline import backlog

    settings = backlog.settings_for(command)
    with messages.progress_bar() as watcher:
        receipts = list(backlog.flush(settings, rejected, adopt, watcher))
    summary.say(line for receipt in receipts for line in summary.delivered(receipt))
    left = [entry for entry in backlog.entries(settings) if entry.state != "provisional"]
    if earlier := sum(entry.state == "rejected" for entry in left) - sum(len(receipt.rejected) for receipt in receipts):
        messages.say(f"{count(earlier, 'event')} rejected earlier. Add --rejected to try again, or drop them.", True)
    if not receipts:
        messages.say("The outbox is empty.")
    sys.exit(INCOMPLETE if left else 0)


@outbox.command(cls=SettingsCommand)
@click.argument("events", nargs=-1)
@click.option("--rejected", is_flag=True, help="Drop rejected events only.")
@click.option("--all", "everything", is_flag=True, help="Drop every event.")
@in_project
def drop(command: DbtCommand, events: tuple[str, ...], rejected: bool, everything: bool) -> None:
    """Delete events for good. EVENTS are ids, job names or patterns such as '*.orders'."""
    from dbt_oci_lineage.pipeline import backlog

    if not (events or rejected or everything):
        raise UserError("Say what to drop: ids or job names from `dbt-oci outbox list`, --rejected, or --all.")
    dropped = backlog.drop(backlog.settings_for(command), events, rejected)
    messages.say(f"Dropped {count(len(dropped), 'event')}.")
