"""The outboxes that a command acts on, and `outbox flush`."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.outbox import storage
from dbt_oci_lineage.catalog.outbox.delivery import Delivery
from dbt_oci_lineage.catalog.outbox.receipt import Receipt
from dbt_oci_lineage.catalog.outbox.storage import Outbox
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.privacy.filter import Filter
from dbt_oci_lineage.settings.keys import HOW_TO_SET_IDS, Settings
from dbt_oci_lineage.shared.store import Unavailable
from dbt_oci_lineage.state.choice import state_of, teach
from dbt_oci_lineage.state.interface import State
from dbt_oci_lineage.state.local import LocalState
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import count
from dbt_oci_lineage.util.threads import Progress

log = logging.getLogger(__name__)


@dataclass
class Flushed:
    receipts: list[Receipt] = field(default_factory=list)
    left: Counter[storage.EventState] = field(default_factory=Counter)
    outdated: int = 0  # rejected events that were not tried again
    problems: list[str] = field(default_factory=list)  # with shared state


def states_of(project: Project) -> list[State]:
    """That of the chosen target, or else those of the targets that publish, each once."""
    states = (state_of(each.settings.checked()) for each in project.under_publishing_targets())
    return list({str(state): state for state in states}.values())


def flush(project: Project, origin: str | None, progress: Progress, *, rejected: bool, adopts: bool) -> Flushed:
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
