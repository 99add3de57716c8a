"""`dbt-oci shared-state`."""

import click

from dbt_oci_lineage.cli import messages, summary
from dbt_oci_lineage.cli.options import SettingsCommand, in_project
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.events.ages import time_or_age
from dbt_oci_lineage.events.event import is_future, parse_time
from dbt_oci_lineage.settings.keys import how_to_set
from dbt_oci_lineage.state.shared.store import SharedStore
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import count


@click.group("shared-state")
def shared_state() -> None:
    """Delete old history, or a project, from shared state."""


@shared_state.command(cls=SettingsCommand)
@click.option("--before", metavar="TIME", help="An ISO date or time, or an age such as 90d.")
@click.option("--accept-loss", metavar="TIME", help="Clear a loss that you have made good. Its message gives the time.")
@in_project
def prune(project: Project, before: str | None, accept_loss: str | None) -> None:
    """Delete history from before a time.

    The latest lineage, the ledger and undelivered events stay, however old they are. It is safe while others write.
    """
    old, lost = time_or_age("--before", before), parse_time("--accept-loss", accept_loss)
    if not (old or lost):
        raise UserError("Give --before, with a time or an age such as 90d. Older history is deleted.")
    if lost and is_future(lost):
        raise UserError("--accept-loss would also hide losses to come. Give the time from the message about the loss.")
    store = _store(project)
    if lost:
        outcome = "no longer reports the loss that was" if store.accept_losses(lost) else "has no loss that was"
        messages.say(f"Shared state {store} {outcome} noticed by {accept_loss}.")
    if old:
        messages.say(f"Deleted {count(store.prune(old), 'object')} from shared state {store}.")
    summary.show_problems(store.warnings)


@shared_state.command(cls=SettingsCommand)
@click.argument("name", metavar="PROJECT")
@in_project
def forget(project: Project, name: str) -> None:
    """Drop a renamed or closed project from every answer. Nothing is sent to the catalog."""
    store = _store(project)
    store.forget(name)
    messages.say(f"Shared state {store} has forgotten project {name}. The catalog still has the lineage that it sent.")
    summary.show_problems(store.warnings)


def _store(project: Project) -> SharedStore:
    of_targets = (each.settings.checked() for each in project.under_publishing_targets())
    by_place = {settings.shared_state: settings for settings in of_targets if settings.shares_state}
    if not by_place:
        raise UserError(
            f"There is no shared state. Set {how_to_set('shared_state')}, and give a --target that publishes."
        )
    if len(by_place) > 1:
        targets = " or ".join(str(settings.target) for settings in by_place.values())
        raise UserError(f"The targets have different shared states. Give --target {targets}.")
    return SharedStore(*by_place.values())
