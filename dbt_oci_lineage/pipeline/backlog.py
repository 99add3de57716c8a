"""Commands that only move events: `publish`, and the care of the outbox."""

import contextlib
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from dbt_oci_lineage import event_files
from dbt_oci_lineage.catalog import payload
from dbt_oci_lineage.catalog.delivery import Delivery, Receipt, Watcher
from dbt_oci_lineage.catalog.destination import Destination
from dbt_oci_lineage.catalog.outbox import FAULTS, Entry, Outbox
from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.errors import UserError, one_line
from dbt_oci_lineage.pipeline import configuration, other_transports
from dbt_oci_lineage.settings import Settings, how_to_set

_EVENTS_AT_ONCE = 200
_ACCESS = ("auth_type", "auth_profile", "config_file", "region", "endpoint", "payload_encoding")


def settings_for(command: DbtCommand) -> Settings:
    return configuration.checked(configuration.for_command(command, other_transports.configured().own))


def publish(
    paths: Sequence[Path], settings: Settings, complain: event_files.Complain, watcher: Watcher
) -> tuple[int, int, Receipt | None]:
    """How many events were read, how many of them are for the catalog, and what became of those."""
    if not (settings.catalog_id or settings.sandbox or settings.dry_run):
        raise UserError(f"There is nowhere to publish to. Set {how_to_set('catalog_id')}, and data_asset_key.")
    # In time order, or a job's newer event could leave before its older one is read.
    events = sorted(event_files.read(paths, complain), key=lambda event: event.time)
    if (delivery := Delivery.open(settings)) is None:
        return len(events), sum(1 for _ in payload.prepare(events, settings)), None
    wanted = sum(delivery.store(events[at : at + _EVENTS_AT_ONCE]) for at in range(0, len(events), _EVENTS_AT_ONCE))
    delivery.wait(settings.timeout, watcher)
    return len(events), wanted, delivery.close()


def entries(settings: Settings) -> list[Entry]:
    with _outbox(settings) as outbox:
        return outbox.entries()


def flush(settings: Settings, with_rejected: bool, adopts: bool, watcher: Watcher) -> Iterator[Receipt]:
    current = Destination.of(settings)
    if adopts and not current:
        raise UserError(f"--adopt needs a destination. Set {how_to_set('catalog_id')}, and data_asset_key.")
    if settings.dry_run or settings.sandbox:
        raise UserError("dry_run or sandbox is on, so the outbox is left as it is. Turn it off to flush.")
    with _outbox(settings) as outbox:
        if with_rejected:
            outbox.try_again(entry.id for entry in outbox.entries())
        if adopts and current:
            outbox.readdress(current)
        destinations = outbox.destinations()
    for stored in destinations:
        # What is set now wins, but never sends another catalog's events by this one's route.
        given = {name: getattr(settings, name) for name in _ACCESS if name in settings.origins}
        if current is None or current.key == stored.key:
            stored = msgspec.structs.replace(stored, **{name: value and str(value) for name, value in given.items()})
        delivery = Delivery(stored, settings)
        delivery.wait(settings.timeout, watcher)
        yield delivery.close()


def drop(settings: Settings, wanted: Sequence[str], only_rejected: bool) -> list[Entry]:
    """`wanted` holds ids, job names or patterns; with none, every event is."""
    with _outbox(settings) as outbox:
        found = [e for e in outbox.entries() if e.state == "rejected" or (e.state == "waiting" and not only_rejected)]
        matches = {
            word: [e for e in found if word in (str(e.id), e.job_name) or fnmatchcase(e.job_name, word)]
            for word in wanted
        }
        if missing := [word for word, matching in matches.items() if not matching]:
            raise UserError(f"Nothing in the outbox matches {missing[0]!r}. See `dbt-oci outbox list`.")
        chosen = list(dict.fromkeys(entry for matching in matches.values() for entry in matching)) if wanted else found
        outbox.remove(entry.id for entry in chosen)
        return chosen


@contextlib.contextmanager
def _outbox(settings: Settings) -> Iterator[Outbox]:
    try:
        with contextlib.closing(Outbox(settings.state_folder)) as outbox:
            outbox.inherit()
            yield outbox
    except FAULTS as error:
        reason = one_line(getattr(error, "strerror", None) or error)
        raise UserError(f"The outbox in {settings.state_folder} cannot be used: {reason}. Check state_dir.") from None
