"""One destination's outbox, kept usable when the disk is full, locked or damaged.

New events then go to an outbox in memory, and changes to stored ones are made when the disk can be written again.
"""

import contextlib
import logging
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.payload import JobKey, Payload
from dbt_oci_lineage.catalog.oci.replies import Reply
from dbt_oci_lineage.catalog.outbox.file import check_next_time, distrust_ledger, is_damage
from dbt_oci_lineage.catalog.outbox.ledger import RunStart
from dbt_oci_lineage.catalog.outbox.storage import (
    FAULTS,
    FIRST_ID_IN_MEMORY,
    Entry,
    Outbox,
    OutboxFull,
    Place,
    Put,
    State,
)
from dbt_oci_lineage.events.facts import PublishedJob
from dbt_oci_lineage.settings.keys import how_to_set
from dbt_oci_lineage.util.errors import reason

log = logging.getLogger(__name__)
T = TypeVar("T")


class ResilientOutbox:
    def __init__(self, to: Destination, folder: Path, lock_seconds: float, outbox: Outbox | None = None) -> None:
        self.to = to
        self.has_faulted = False
        self.corrupt: set[int] = set()  # events that `claim` has rejected
        self._folder, self._lock_seconds = folder, lock_seconds
        self._memory = Outbox(None, first_id=FIRST_ID_IN_MEMORY)
        self._memory.address(to)
        self._disk = outbox
        self._place = "shared state" if outbox else folder
        self._is_writable = True
        self._deferred: list[Callable[[], object]] = []
        self._settled: dict[JobKey, set[int]] = defaultdict(set)  # accepted or rejected, which the disk does not know
        self._skipped: dict[JobKey, set[int]] = defaultdict(set)
        self._provisional: set[tuple[str, str]] = set()  # runs and types that have no final form yet
        with self._noting_faults():
            self._disk = outbox or Outbox(folder, lock_seconds)
        if self._disk:
            self._write_or_defer(self._disk, partial(self._disk.address, to))

    def put(self, payloads: Sequence[Payload], how: Put) -> list[int]:
        keys = [(payload.run_id, payload.type) for payload in payloads]
        if how is Put.PROVISIONAL:
            self._provisional.update(keys)
        else:
            self._provisional.difference_update(keys)
        if self._disk and self._is_writable:
            with self._noting_faults():
                ids = self._disk.put(self.to, payloads, how)
                self._memory.withdraw(keys)
                return ids
        if self._disk:
            self._write_or_defer(self._disk, partial(self._disk.withdraw, keys))
        return self._memory.put(self.to, payloads, how)

    def withdraw(self, events: Iterable[tuple[str, str]]) -> None:
        """Forget the provisional events with these run ids and types."""
        if stored := self._provisional.intersection(events):
            self._provisional -= stored
            for outbox in self._outboxes:
                self._write_or_defer(outbox, partial(outbox.withdraw, stored))

    def holds(self, job: JobKey, fingerprint: bytes, seconds: float) -> bool:
        """A ledger that cannot be kept up to date is not trusted."""
        with self._noting_faults():
            return bool(
                self._disk and self._is_writable and self._disk.ledger.holds(self.to, job, fingerprint, seconds)
            )
        return False

    def published_jobs(self) -> list[PublishedJob]:
        with self._noting_faults():
            if self._disk:
                return self._disk.ledger.jobs(self.to)
        log.warning(
            "The outbox cannot be read, so dbt-oci cannot tell whether the catalog has deleted or excluded models."
        )
        return []

    def has_failed_import(self, job: JobKey) -> bool:
        with self._noting_faults():
            return bool(self._disk and self._disk.ledger.has_failed_import(self.to, job))
        return False

    def note_run(self, run: RunStart) -> None:
        if self._disk:
            self._write_or_defer(self._disk, partial(self._disk.note_run, self.to, run))

    def note_unchanged(self, jobs: int) -> None:
        if self._disk:
            self._write_or_defer(self._disk, partial(self._disk.note_unchanged, jobs))

    def skip(self, job: JobKey, id: int) -> None:
        """Leave a waiting event for some other process."""
        self._skipped[job].add(id)
        self.postpone(id, "Its target does not publish to this asset any more.", None)

    def confirm(self) -> None:
        for outbox in self._outboxes:
            self._write_or_defer(outbox, outbox.confirm)

    def keep_alive(self) -> None:
        """Every second: renew our lease, try the disk again if it failed, and take over what dead processes left."""
        if not (self._disk and self._disk.lease):
            return
        self._disk.lease.renew()
        with self._noting_faults():
            if not self._is_writable:
                self._disk.address(self.to)
                while self._deferred:
                    self._deferred[0]()
                    del self._deferred[0]
                self._settled.clear()
                self._is_writable = True
                self._disk.wait_for_lock(min(self._lock_seconds, 1))
            self._disk.release_other_owners()

    def job_after(self, job: JobKey | None) -> JobKey | None:
        return min(self._from_each(lambda outbox: outbox.job_after(self.to, job)), default=None)

    def oldest(self, job: JobKey) -> Place | None:
        skipped = [*self._settled.get(job, ()), *self._skipped.get(job, ())]
        return min(self._from_each(lambda outbox: outbox.oldest(self.to, job, skipped)), default=None)

    def claim(self, job: JobKey, id: int) -> Payload | None:
        """A claim only saves work, since a repeated call has the same retry token. So one that fails is ignored."""
        outbox = self._holding(id)
        with self._noting_faults():
            if (self._is_writable or outbox is self._memory) and not outbox.claim(id):
                return None
        try:
            return outbox.payload(id)
        except (zlib.error, *FAULTS):
            self.reject(job, id, "It was not sent, because its copy in the outbox is corrupt.", None)
            self.corrupt.add(id)
            return None

    def accept(self, id: int, payload: Payload, reply: Reply) -> None:
        self._settle(payload.job, id, partial(self._holding(id).accept, self.to, id, payload, reply))
        if self._disk and id >= FIRST_ID_IN_MEMORY:  # the ledger is on the disk
            self._write_or_defer(self._disk, partial(self._disk.accept, self.to, id, payload, reply))

    def reject(self, job: JobKey, id: int, why: str, request_id: str | None) -> None:
        self._settle(job, id, partial(self._holding(id).reject, id, why, request_id))

    def postpone(self, id: int, why: str, request_id: str | None) -> None:
        outbox = self._holding(id)
        self._write_or_defer(outbox, partial(outbox.postpone, id, why, request_id))

    def count_failed_run(self, id: int) -> int:
        with self._noting_faults():
            return self._holding(id).count_failed_run(id) if self._is_writable else 0
        return 0

    def entries(self, ids: Collection[int]) -> list[Entry]:
        """Without provisional events that have been replaced, though the disk may still hold them."""
        stored = (entry for found in self._from_each(lambda outbox: outbox.entries(ids)) for entry in found)
        return [e for e in stored if e.state is not State.PROVISIONAL or (e.run_id, e.type) in self._provisional]

    def count_accepted(self, ids: Collection[int]) -> int:
        return sum(self._from_each(lambda outbox: outbox.count_accepted(ids)))

    def waiting(self) -> int:
        counts = self._from_each(lambda outbox: outbox.counts(self.to))
        not_waiting = sum(map(len, (*self._settled.values(), *self._skipped.values())))
        return sum(each[State.WAITING] for each in counts) - not_waiting

    def close(self) -> tuple[int, int]:
        """How many events wait on disk, and how many are lost with this process."""
        self.keep_alive()
        in_memory = self._memory.entries()
        on_disk = self.waiting() - sum(entry.state is State.WAITING for entry in in_memory)
        unsaved = len(in_memory)
        if self._disk:
            with self._noting_faults():
                if self._is_writable and in_memory:
                    self._disk.put(self.to, list(filter(None, (self._memory.payload(e.id) for e in in_memory))))
                    on_disk, unsaved = on_disk + unsaved, 0
            if self._deferred:
                distrust_ledger(self._folder)
            self._disk.close(is_superseded=bool(self._deferred) and not unsaved and not self._provisional)
        self._memory.close()
        return max(on_disk, 0), unsaved

    @property
    def _outboxes(self) -> list[Outbox]:
        return [outbox for outbox in (self._disk, self._memory) if outbox]

    def _holding(self, id: int) -> Outbox:
        return self._disk if self._disk and id < FIRST_ID_IN_MEMORY else self._memory

    def _from_each(self, read: Callable[[Outbox], T | None]) -> Iterator[T]:
        for outbox in self._outboxes:
            found = None
            with self._noting_faults():
                found = read(outbox)
            if found is not None:
                yield found

    def _settle(self, job: JobKey, id: int, write: Callable[[], object]) -> None:
        if not self._write_or_defer(self._holding(id), write):
            self._settled[job].add(id)

    def _write_or_defer(self, outbox: Outbox, write: Callable[[], object]) -> bool:
        if self._is_writable or outbox is self._memory:
            with self._noting_faults():
                write()
                return True
        self._deferred.append(write)
        return False

    @contextlib.contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except FAULTS as error:
            if not self.has_faulted:
                fix = f"Check its disk, or set {how_to_set('state_dir')}"
                if isinstance(error, OutboxFull):
                    fix = "Run `dbt-oci outbox flush` or `drop`"
                elif isinstance(error, TimeoutError) or "locked" in str(error):
                    fix = "Another process has locked it"
                text = "The outbox in %s cannot be used (%s), so events are sent without being stored. %s."
                log.warning(text, self._place, reason(error), fix)
            self.has_faulted = True
            if is_damage(error):
                check_next_time(self._folder)
            if self._disk and not isinstance(error, OutboxFull):
                self._is_writable = False
                with contextlib.suppress(sqlite3.Error):
                    self._disk.wait_for_lock(0.02)  # the lock has been waited for once, which is enough
