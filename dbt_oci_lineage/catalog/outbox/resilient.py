"""One destination's outbox, kept usable when the disk is full, locked or damaged.

It uses one store at a time. After a fault that is a copy in memory, and what happens to the copy is done to the disk
once that can be written again.
"""

import contextlib
import logging
import sqlite3
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TypeVar

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.payload import Payload
from dbt_oci_lineage.catalog.outbox.file import check_next_time, distrust_ledger, is_damage
from dbt_oci_lineage.catalog.outbox.storage import FAULTS, FIRST_ID_IN_MEMORY, EventState, Outbox, OutboxFull, Put
from dbt_oci_lineage.settings.keys import how_to_set
from dbt_oci_lineage.util.errors import reason

log = logging.getLogger(__name__)
T = TypeVar("T")


class ResilientOutbox:
    def __init__(self, to: Destination, folder: Path, lock_seconds: float, outbox: Outbox | None = None) -> None:
        # `outbox` is in place of the one in the folder.
        self.to = to
        self.has_faulted = False
        self.is_unreadable = False  # so the copy started empty
        self._folder, self._lock_seconds = folder, lock_seconds
        self._place = "shared state" if outbox else folder
        self._disk = outbox
        self._changes: list[Callable[[Outbox], object]] = []  # made to the copy, and not yet to the disk
        try:
            self._store = self._disk = outbox or Outbox(folder, lock_seconds)
            self._disk.address(to)
        except FAULTS as error:
            self._move_to_memory(error)

    def use(self, action: Callable[[Outbox], T]) -> T:
        """Do a read, or a write that matters only to this process."""
        if self._store is self._disk:
            try:
                return action(self._store)
            except FAULTS as error:
                self._move_to_memory(error)
        return action(self._store)

    def change(self, action: Callable[[Outbox], object]) -> None:
        """Do a write that the disk must get in the end."""
        self.use(action)
        if self._disk and self._store is not self._disk:
            self._changes.append(action)

    def put(self, payloads: Sequence[Payload], how: Put) -> list[int]:
        # Events that the copy replaced would stay on the disk and arrive late, so there they are sent first.
        in_memory = Put.FINAL if how is Put.REPLACING else how
        ids = self.use(lambda outbox: outbox.put(self.to, payloads, how if outbox is self._disk else in_memory))
        if self._disk and self._store is not self._disk:
            replaced = [(payload.run_id, payload.type) for payload in payloads]
            self._changes.append(lambda disk: disk.withdraw(replaced))
        return ids

    def payload(self, id: int) -> Payload | None:
        """Return None if it has gone. Raise zlib.error or one of FAULTS if it is damaged."""
        is_on_disk = id < FIRST_ID_IN_MEMORY  # bodies are not copied, since they may not fit in memory
        return (self._disk if self._disk and is_on_disk else self._store).payload(id)

    def keep_alive(self) -> None:
        """Renew our lease, try the disk again if it failed, and take over what dead processes left."""
        if self._disk and self._disk.lease:
            self._disk.lease.renew()
        if self._store is not self._disk and not self._store.ids_from(FIRST_ID_IN_MEMORY):
            self._move_to_disk()
        self.use(Outbox.release_other_owners)

    def close(self, held: Collection[int]) -> tuple[int, int]:
        """Return how many events wait on disk and are not held back, and how many are lost with this process."""
        if self._store is not self._disk:
            self._move_to_disk()
        unsaved = [] if self._store is self._disk else self._store.entries(self._store.ids_from(FIRST_ID_IN_MEMORY))
        waiting = self.use(lambda outbox: outbox.counts(self.to))[EventState.WAITING]
        waiting -= len(held) + sum(entry.state is EventState.WAITING for entry in unsaved)
        if self._disk and self._store is not self._disk:
            if self._changes:
                distrust_ledger(self._folder)
            is_superseded = not unsaved and not self._store.entries(self._disk.provisional_ids)
            self._disk.close(is_superseded=bool(self._changes) and is_superseded)
        self._store.close()
        return max(waiting, 0), len(unsaved)

    def _move_to_memory(self, error: Exception) -> None:
        if not self.has_faulted:
            fix = f"Check its disk, or set {how_to_set('state_dir')}"
            if isinstance(error, OutboxFull):
                fix = "Run `dbt-oci outbox flush` or `dbt-oci outbox drop --all`"
            elif isinstance(error, TimeoutError) or "locked" in str(error):
                fix = "Another process has locked it"
            text = "The outbox in %s cannot be used (%s), so events are sent without being stored. %s."
            log.warning(text, self._place, reason(error), fix)
        if is_damage(error):
            check_next_time(self._folder)
        self.has_faulted = self.is_unreadable = True
        self._store = Outbox(None, first_id=FIRST_ID_IN_MEMORY)
        self._store.address(self.to)
        if self._disk:
            with contextlib.suppress(sqlite3.Error):  # `is_unreadable` stays set
                self._disk.wait_for_lock(0.02)  # the lock has been waited for once, which is enough
                self._store.copy_from(self._disk, self.to)
                self.is_unreadable = False

    def _move_to_disk(self) -> None:
        if not self._disk:
            return
        try:
            self._disk.address(self.to)
            while self._changes:
                self._changes[0](self._disk)
                del self._changes[0]
            if ids := self._store.ids_from(FIRST_ID_IN_MEMORY):
                self._disk.put(self.to, list(filter(None, map(self._store.payload, ids))))
            self._disk.wait_for_lock(min(self._lock_seconds, 1))
        except FAULTS as error:
            log.debug("The outbox still cannot be written: %s", error)  # its first fault has had a warning
            return
        self._store.close()
        self._store, self.is_unreadable = self._disk, False
