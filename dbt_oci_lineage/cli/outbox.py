"""`dbt-oci outbox`."""

import sys
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING

import click
import msgspec

from dbt_oci_lineage.cli import messages, summary
from dbt_oci_lineage.cli.options import SettingsCommand, with_settings
from dbt_oci_lineage.settings.keys import HOW_TO_SET_IDS, Settings
from dbt_oci_lineage.util.errors import INCOMPLETE, UserError
from dbt_oci_lineage.util.text import count

if TYPE_CHECKING:
    from dbt_oci_lineage.catalog.outbox.storage import Outbox


@click.group()
def outbox() -> None:
    """See, send or drop the events not yet accepted."""


@outbox.command("list", cls=SettingsCommand)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
@with_settings
def list_(settings: Settings, as_json: bool) -> None:
    """Show what is waiting or was rejected, and why."""
    from dbt_oci_lineage.catalog.outbox.storage import State, opened

    with opened(settings.outbox_folder) as stored:
        entries = stored.entries()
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
            if entry.reason and (entry.state is State.REJECTED or entry.reason != reason):
                line += f"\n        {entry.reason}"
                if entry.request_id:
                    line += f" (opc-request-id {entry.request_id})"
                reason = entry.reason
            click.echo(messages.printable(line))


@outbox.command(cls=SettingsCommand)
@click.option("--rejected", is_flag=True, help="Try the rejected events again too.")
@click.option("--adopt", is_flag=True, help="Send events stored for mistyped ids to the current ids.")
@click.option("--from", "origin", metavar="ID", help="With --adopt: the catalog_id or data_asset_key that they have.")
@with_settings
def flush(settings: Settings, rejected: bool, adopt: bool, origin: str | None) -> None:
    """Send what is waiting, now."""
    from dbt_oci_lineage.catalog.outbox.backlog import review
    from dbt_oci_lineage.catalog.outbox.delivery import Delivery
    from dbt_oci_lineage.catalog.outbox.storage import State, opened
    from dbt_oci_lineage.pipeline.exclusion import Exclusion

    if origin and not adopt:
        raise UserError("--from says whose events to adopt, so add --adopt.")
    if settings.dry_run or settings.sandbox:
        raise UserError("dry_run or sandbox is on, so the outbox is left as it is. Turn it off to flush.")
    with opened(settings.outbox_folder) as stored:
        if adopt:
            _adopt(stored, settings, origin)
        outdated = stored.retry_rejected() if rejected else 0
        backlogs = stored.backlogs()
    receipts = []
    with messages.progress_bar() as progress:
        for backlog in backlogs:
            delivery = Delivery(backlog.to.reached_by(settings), settings)
            exclude = Exclusion(settings.exclude).apply if settings.exclude else None
            delivery.review_backlog(partial(review, settings, None, None, exclude))
            delivery.wait(settings.timeout, progress, drains=True)
            receipts.append(delivery.close())
    summary.say(line for receipt in receipts for line in summary.delivered(receipt, counts_apart=False))
    with opened(settings.outbox_folder) as stored:
        left = stored.counts()
    if outdated:
        why = "not tried, since the catalog has newer lineage of the same jobs"
        messages.say(f"{count(outdated, 'rejected event')} {why}. Run `dbt-oci outbox drop --rejected`.", True)
    elif (earlier := left[State.REJECTED] - sum(len(receipt.rejected) for receipt in receipts)) > 0:
        messages.say(f"{count(earlier, 'event')} rejected earlier. Add --rejected to try again, or drop them.", True)
    if not receipts:
        messages.say("The outbox is empty.")
    sys.exit(INCOMPLETE if left[State.WAITING] or left[State.REJECTED] else 0)


def _adopt(stored: "Outbox", settings: Settings, origin: str | None) -> None:
    from dbt_oci_lineage.catalog.oci.destination import Destination

    if (current := Destination.of(settings)) is None:
        raise UserError(f"--adopt needs a destination. {HOW_TO_SET_IDS} Then give that --target.")
    others = [backlog for backlog in stored.backlogs() if backlog.to.key != current.key]
    if origin:
        chosen = [b for b in others if origin.strip().lower() in (b.to.key, b.to.catalog_id, b.to.data_asset_key)]
    else:  # only what looks like a slip in one of the two ids
        chosen = [b for b in others if not b.has_accepted and set(b.to.key.split("/")) & set(current.key.split("/"))]
    if len(chosen) != 1 and (others or origin):
        listed = "".join(f"\n  {b.to.key}: {count(b.events, 'event')}" for b in others) or " none"
        raise UserError(f"Nothing was moved. Give --from one of the other destinations that have events:{listed}")
    for backlog in chosen:
        messages.say(f"Moving {count(backlog.events, 'event')} from {backlog.to.key} to {current.key}.")
        stored.readdress(backlog.to, current)


@outbox.command(cls=SettingsCommand)
@click.argument("events", nargs=-1)
@click.option("--rejected", is_flag=True, help="Drop rejected events only.")
@click.option("--all", "everything", is_flag=True, help="Drop every event.")
@with_settings
def drop(settings: Settings, events: tuple[str, ...], rejected: bool, everything: bool) -> None:
    """Delete events for good. EVENTS are ids, job names or patterns such as '*.orders'."""
    from dbt_oci_lineage.catalog.outbox.storage import State, opened

    if not (events or rejected or everything):
        raise UserError("Say what to drop: ids or job names from `dbt-oci outbox list`, --rejected, or --all.")
    with opened(settings.outbox_folder) as stored:
        found = [
            e for e in stored.entries() if e.state is State.REJECTED or (e.state is State.WAITING and not rejected)
        ]
        chosen = set() if events else {entry.id for entry in found}
        for word in events:
            if not (ids := {e.id for e in found if word in (str(e.id), e.job_name) or fnmatchcase(e.job_name, word)}):
                raise UserError(f"Nothing in the outbox matches {word!r}. See `dbt-oci outbox list`.")
            chosen |= ids
        stored.remove(chosen)
    messages.say(f"Dropped {count(len(chosen), 'event')}.")
