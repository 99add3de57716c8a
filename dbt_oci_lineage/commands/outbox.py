"""The outbox that commands act on, which is shared state's under a target that has it, and `outbox flush`."""

import contextlib
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.outbox.delivery import Delivery
from dbt_oci_lineage.catalog.outbox.receipt import Receipt
from dbt_oci_lineage.catalog.outbox.storage import Outbox, State, opened
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.events.latest import Line
from dbt_oci_lineage.pipeline.exit import teach
from dbt_oci_lineage.privacy.filter import Filter
from dbt_oci_lineage.settings.keys import HOW_TO_SET_IDS, Settings
from dbt_oci_lineage.shared.state import SharedState, Unavailable
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import count
from dbt_oci_lineage.util.threads import Progress

log = logging.getLogger(__name__)


@dataclass
class Flushed:
    receipts: list[Receipt] = field(default_factory=list)
    left: Counter[State] = field(default_factory=Counter)
    outdated: int = 0  # rejected events that were not tried again
    problem: str | None = None  # with shared state


@contextlib.contextmanager
def outbox_of(settings: Settings, project: str | None, must_save: bool = False) -> Iterator[Outbox]:
    """A command that only looks saves what it learned if it can, since its user may have only the right to read."""
    if not (settings.shares_state and (to := Destination.of(settings))):
        with opened(settings.outbox_folder) as local:
            yield local
        return
    state = SharedState(settings)
    outbox = state.open_outbox(to, project)
    yield outbox
    for warning in state.warnings:
        log.warning("%s", warning)
    try:
        if not (record := outbox.next_record(None)).is_empty:
            state.write(record)
            state.summarise_if_due()
    except Unavailable as error:
        if must_save:
            raise
        log.info("The result of this command could not be saved. %s", error)


def flush(project: Project, rejected: bool, adopts: bool, origin: str | None, progress: Progress) -> Flushed:
    """Shared state's events for this target's destination, then all that `state_dir` holds."""
    settings, flushed = project.settings.checked(), Flushed()
    if settings.dry_run or settings.sandbox:
        raise UserError("Nothing was sent, because dry_run or sandbox is on. Turn it off to flush the outbox.")
    if settings.shares_state and (to := Destination.of(settings)):
        try:
            state = SharedState(settings)
            shared = state.open_outbox(to, project.name_if_found)
            if adopts and any(backlog.to.key != to.key for backlog in shared.backlogs()):
                _adopt(shared, settings, origin)
                adopts = False
            flushed.outdated = shared.retry_rejected() if rejected else 0
            if not (record := shared.next_record(to)).is_empty:
                state.write(record)
            if shared.counts(to)[State.WAITING]:
                flushed.receipts.append(replace(_send(to, project, shared, progress), shared_state=str(state)))
                state.write(shared.next_record(None))
            flushed.left = shared.counts(to)
        except Unavailable as error:
            flushed.problem = str(error)
    with opened(settings.outbox_folder) as local:
        if adopts:
            _adopt(local, settings, origin)
        flushed.outdated += local.retry_rejected() if rejected else 0
        backlogs = local.backlogs()
    flushed.receipts += [_send(backlog.to.reached_by(settings), project, None, progress) for backlog in backlogs]
    with opened(settings.outbox_folder) as local:
        flushed.left += local.counts()
    return flushed


def filter_for(to: Destination, project: Project) -> Filter:
    """With the settings of the target that publishes there, and the tags that its latest runs recorded."""
    publishing = [target for target, route in project.settings.routes.items() if target and route == to.key]
    if publishing and project.settings.route != to.key and not project.chosen_target:
        project = project.under(publishing[0])
    settings, target = project.settings.checked(), project.target_if_known()

    def read_shared() -> list[Line] | None:
        try:
            return SharedState(settings).lines(target)
        except Unavailable as error:
            log.warning("%s", error)
            return None

    privacy = Filter(settings, is_flush=True)
    privacy.speak_for(project.name_if_found, target, or_any_project=True)
    teach(privacy, project.target_dir_if_found, read_shared if settings.shares_state else None)
    return privacy


def _send(to: Destination, project: Project, outbox: Outbox | None, progress: Progress) -> Receipt:
    delivery = Delivery(to, filter_for(to, project), outbox=outbox)
    delivery.wait(project.settings.timeout, progress, drains=True)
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
