"""`dbt-oci outbox`."""

import contextlib
import sys
from fnmatch import fnmatchcase

import click
import msgspec

from dbt_oci_lineage.cli import messages, summary
from dbt_oci_lineage.cli.options import SettingsCommand, in_project
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.util.errors import INCOMPLETE, UserError
from dbt_oci_lineage.util.text import count


@click.group()
def outbox() -> None:
    """List, send or delete undelivered events."""


@outbox.command("list", cls=SettingsCommand)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
@in_project
def list_(project: Project, *, as_json: bool) -> None:
    """Show what is waiting or was rejected, and why."""
    from dbt_oci_lineage.catalog.outbox.storage import EventState
    from dbt_oci_lineage.commands.outbox import states_of

    entries = []
    for state in states_of(project):
        with state.outbox(project.name_if_found) as stored:
            entries += stored.entries()
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(entries)))
        return
    if not entries:
        messages.say("The outbox is empty.")
    for destination in dict.fromkeys(entry.destination for entry in entries):
        click.secho(f"For {destination}", bold=True)
        reason = None
        for entry in (entry for entry in entries if entry.destination == destination):
            line = f"{entry.id:>6}  {entry.state:<11}  {entry.time:%Y-%m-%d %H:%M}Z  {entry.type:<8}  {entry.job_name}"
            if entry.reason and (entry.state is EventState.REJECTED or entry.reason != reason):
                line += f"\n        {entry.reason}"
                if entry.request_id:
                    line += f" (opc-request-id {entry.request_id})"
                reason = entry.reason
            click.echo(messages.printable(line))


@outbox.command(cls=SettingsCommand)
@click.option("--rejected", is_flag=True, help="Try the rejected events again too.")
@click.option("--adopt", is_flag=True, help="Send events stored for mistyped ids to the current ids.")
@click.option("--from", "origin", metavar="ID", help="With --adopt: the catalog_id or data_asset_key that they have.")
@in_project
def flush(project: Project, origin: str | None, *, rejected: bool, adopt: bool) -> None:
    """Send the waiting events now."""
    from dbt_oci_lineage.catalog.outbox.storage import EventState
    from dbt_oci_lineage.commands import outbox

    if origin and not adopt:
        raise UserError("--from works only with --adopt, so add that.")
    with messages.progress_bar() as progress:
        flushed = outbox.flush(project, origin, progress, rejected=rejected, adopts=adopt)
    receipts, left, outdated = flushed.receipts, flushed.left, flushed.outdated
    summary.say(line for receipt in receipts for line in summary.delivered(receipt, counts_apart=False))
    if outdated:
        why = f"Skipped {count(outdated, 'rejected event')}, because the catalog has newer lineage of the same jobs"
        messages.say(f"{why}. To delete them, run `dbt-oci outbox drop --rejected`.", is_trouble=True)
    elif (earlier := left[EventState.REJECTED] - sum(len(receipt.rejected) for receipt in receipts)) > 0:
        fix = "Add --rejected to try again, or run `dbt-oci outbox drop --rejected`"
        messages.say(f"The outbox still has {count(earlier, 'rejected event')}. {fix}.", is_trouble=True)
    summary.show_problems(flushed.problems)
    if not (flushed.problems or receipts or left):
        messages.say("The outbox is empty.")
    sys.exit(INCOMPLETE if flushed.problems or left[EventState.WAITING] or left[EventState.REJECTED] else 0)


@outbox.command(cls=SettingsCommand)
@click.argument("events", nargs=-1)
@click.option("--rejected", is_flag=True, help="Delete only rejected events.")
@click.option("--all", "everything", is_flag=True, help="Delete every event.")
@in_project
def drop(project: Project, events: tuple[str, ...], *, rejected: bool, everything: bool) -> None:
    """Delete events for good. EVENTS are ids, job names or patterns such as '*.orders'."""
    from dbt_oci_lineage.catalog.outbox.storage import EventState
    from dbt_oci_lineage.commands.outbox import states_of

    if not (events or rejected or everything):
        raise UserError("Say what to delete: ids or job names from `dbt-oci outbox list`, --rejected, or --all.")
    kinds = (EventState.REJECTED,) if rejected else (EventState.REJECTED, EventState.WAITING)
    with contextlib.ExitStack() as stack:
        outboxes = [stack.enter_context(s.outbox(project.name_if_found, must_save=True)) for s in states_of(project)]
        stored = [(outbox, entry) for outbox in outboxes for entry in outbox.entries() if entry.state in kinds]
        chosen = set() if events else set(stored)
        for word in events:
            by_id = [(outbox, e) for outbox, e in stored if word == str(e.id)]
            by_job = [(outbox, e) for outbox, e in stored if word == e.job_name or fnmatchcase(e.job_name, word)]
            if len(by_id) > 1:
                raise UserError(f"Several targets have an event {word}. Give the --target to delete it from.")
            if not (by_id or by_job):
                raise UserError(f"Nothing in the outbox matches {word!r}. See `dbt-oci outbox list`.")
            chosen.update(by_id, by_job)
        for outbox in outboxes:
            outbox.remove(entry.id for holder, entry in chosen if holder is outbox)
    messages.say(f"Deleted {count(len(chosen), 'event')}.")
