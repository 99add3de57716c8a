"""`dbt-oci outbox`."""

import contextlib
import logging
import sys
from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial

import click
import msgspec

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.outbox.delivery import Delivery
from dbt_oci_lineage.catalog.outbox.receipt import Receipt
from dbt_oci_lineage.catalog.outbox.storage import EventState, Outbox
from dbt_oci_lineage.cli import messages, summary
from dbt_oci_lineage.cli.options import SettingsCommand, formats, in_project
from dbt_oci_lineage.dbt.profiles import learn_secrets_in_code
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.events.privacy.filter import Filter
from dbt_oci_lineage.settings.keys import HOW_TO_SET_IDS, Settings
from dbt_oci_lineage.state.choice import state_of, teach
from dbt_oci_lineage.state.interface import State, Unavailable
from dbt_oci_lineage.state.local import LocalState
from dbt_oci_lineage.util.errors import INCOMPLETE, UserError
from dbt_oci_lineage.util.text import count
from dbt_oci_lineage.util.threads import Progress

log = logging.getLogger(__name__)


@dataclass
class Flushed:
    receipts: list[Receipt] = field(default_factory=list)
    left: Counter[EventState] = field(default_factory=Counter)
    outdated: int = 0  # rejected events that were not tried again
    problems: list[str] = field(default_factory=list)  # with shared state


@click.group()
def outbox() -> None:
    """List, send or delete undelivered events."""


@outbox.command("list", cls=SettingsCommand)
@formats("text", "json")
@in_project
def list_(project: Project, form: str) -> None:
    """Show what is waiting or was rejected, and why."""

    entries = []
    for state in states_of(project):
        with state.outbox(project.name_if_found) as stored:
            entries += stored.entries()
    if form == "json":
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

    if origin and not adopt:
        raise UserError("--from works only with --adopt, so add that.")
    with messages.progress_bar() as progress:
        flushed = _flush(project, origin, progress, rejected=rejected, adopts=adopt)
    receipts, left, outdated = flushed.receipts, flushed.left, flushed.outdated
    summary.say(line for receipt in receipts for line in summary.delivered(receipt, counts_apart=False))
    if outdated:
        why = f"Skipped {count(outdated, 'rejected event')}, because the catalog has newer lineage of the same jobs"
        messages.say(f"{why}. To delete them, run `dbt-oci outbox drop --rejected`.", is_warning=True)
    elif (earlier := left[EventState.REJECTED] - sum(len(receipt.rejected) for receipt in receipts)) > 0:
        fix = "Add --rejected to try again, or run `dbt-oci outbox drop --rejected`"
        messages.say(f"The outbox still has {count(earlier, 'rejected event')}. {fix}.", is_warning=True)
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


def states_of(project: Project) -> list[State]:
    """Return the state of the chosen target, or else those of the targets that publish, each once."""
    states = (state_of(each.settings.checked()) for each in project.under_publishing_targets())
    return list({str(state): state for state in states}.values())


def _flush(project: Project, origin: str | None, progress: Progress, *, rejected: bool, adopts: bool) -> Flushed:
    """Send shared state's events for each target's destination, and then all that `state_dir` holds."""
    targets, name, flushed = project.under_publishing_targets(), project.name_if_found, Flushed()
    settings = (targets[0] if len(targets) == 1 else project).settings.checked()
    if settings.dry_run or settings.sandbox:
        raise UserError("Nothing was sent, because dry_run or sandbox is on. Turn it off to flush the outbox.")
    shared = {(each.settings.shared_state, each.settings.route): each.settings.checked() for each in targets}
    folders = {each.settings.outbox_folder: each.settings for each in targets} | {settings.outbox_folder: settings}
    states = [state_of(each) for each in shared.values() if each.shares_state]
    for state in (*states, *map(LocalState, folders.values())):
        try:
            with state.outbox(name, must_save=True) as outbox:
                has_others = any(backlog.to.key != settings.route for backlog in outbox.backlogs())
                if adopts and (has_others or state not in states):
                    _adopt(outbox, settings, origin)
                    adopts = False
                flushed.outdated += outbox.retry_rejected() if rejected else 0
            flushed.receipts += state.send_backlog(name, partial(_send, project, state, progress))
            with state.outbox(name) as outbox:
                flushed.left += outbox.counts(Destination.of(state.settings) if state in states else None)
        except Unavailable as error:
            flushed.problems.append(str(error))
    return flushed


def filter_for(to: Destination, project: Project, state: State) -> Filter:
    """Return a filter with the settings of the target that publishes there, and the tags of its latest runs."""
    project = next((each for each in project.under_publishing_targets() if each.settings.route == to.key), project)
    settings, target = project.settings.checked(), project.target_if_known()
    privacy = Filter(settings, is_flush=True)
    privacy.speak_for(project.name_if_found, target, or_any_project=True)
    teach(privacy, state if state.has_other_projects else state_of(settings), target, project.target_dir_if_found)
    return privacy


def _send(project: Project, state: State, progress: Progress, to: Destination, outbox: Outbox | None) -> Receipt:
    for each in project.under_publishing_targets():
        learn_secrets_in_code(each)
    privacy = filter_for(to, project, state)
    delivery = Delivery(to, privacy, outbox=outbox, folder=state.settings.outbox_folder)
    delivery.wait(privacy.settings.timeout, progress, drains=True)
    return delivery.close()


def _adopt(stored: Outbox, settings: Settings, origin: str | None) -> None:
    if (current := Destination.of(settings)) is None:
        raise UserError(f"--adopt needs a destination. {HOW_TO_SET_IDS} Then give that --target.")
    others = [backlog for backlog in stored.backlogs() if backlog.to.key != current.key]
    if origin:
        chosen = [b for b in others if origin.strip().lower() in (b.to.key, b.to.catalog_id, b.to.data_asset_key)]
    else:  # only what looks like a typo in one of the two ids
        chosen = [b for b in others if not b.has_accepted and set(b.to.key.split("/")) & set(current.key.split("/"))]
    if len(chosen) != 1 and (others or origin):
        listed = "".join(f"\n  {b.to.key}: {count(b.events, 'event')}" for b in others) or " none"
        raise UserError(f"Nothing was moved. Give --from one of the other destinations that have events:{listed}")
    for backlog in chosen:
        log.info("Moving %s from %s to %s.", count(backlog.events, "event"), backlog.to.key, current.key)
        stored.readdress(backlog.to, current)
