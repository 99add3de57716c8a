"""What became of the events for one destination."""

from collections.abc import Mapping

from msgspec import Struct

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.outbox.storage import Entry
from dbt_oci_lineage.util.text import count


class Receipt(Struct, frozen=True):
    to: Destination
    is_sandbox: bool
    is_stored: bool  # every event reached the outbox on disk
    accepted: int  # this process's own events count whichever process sent them
    earlier: int  # of those, the ones that earlier runs left
    held: Mapping[str, int]  # stored events that the filter could not judge, by its reason
    waiting: int  # others in the outbox, earlier runs' too
    unsaved: int  # neither accepted nor on disk
    rejected: tuple[Entry, ...]  # since this delivery began
    problem: str | None
    has_own_left: bool
    unchanged: int = 0  # jobs
    shared_state: str | None = None  # where the waiting events are, if not in `state_dir`
    warnings: tuple[str, ...] = ()  # about shared state

    @property
    def held_back(self) -> list[str]:
        return [f"Did not send {count(events, 'event')} {why}" for why, events in self.held.items()]
