"""Which event goes next. A job's events go one at a time, oldest first, and our own jobs come before the backlog's."""

import heapq
import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from dbt_oci_lineage.catalog.oci.payload import JobKey, Payload
from dbt_oci_lineage.catalog.outbox.resilient import ResilientOutbox
from dbt_oci_lineage.catalog.outbox.storage import Position

RECHECK_SECONDS = 0.2  # for an event that another process is sending, or may have added


class Next(NamedTuple):
    job: JobKey
    id: int


class SendingOrder:
    def __init__(self, outbox: ResilientOutbox) -> None:
        self.own_ids: set[int] = set()  # stored by this process, and not known to be accepted
        self.own_settled = self.own_total = 0  # settled by any process
        self.has_backlog = True
        self._outbox = outbox
        self._held: dict[JobKey, set[int]] = defaultdict(set)
        self._due_at: dict[JobKey, float] = {}  # of the jobs that must wait. It is infinite during a call.

        self._own_jobs: dict[JobKey, float] = {}  # the time of the newest own event of each that has any left
        self._provisional_jobs: dict[JobKey, float] = {}
        self._own_queue: list[tuple[float, int, JobKey]] = []  # a heap, by when each is due
        self._own_queued: set[JobKey] = set()
        self._own_heads: dict[JobKey, int] = {}  # the id that was next when each was last looked at
        self._turns = 0

        self._cursor: JobKey | None = None  # the backlog's jobs are taken in turn
        self._has_met_an_event = False  # in this pass over the backlog
        self._next_pass_at = 0.0

    @property
    def has_own(self) -> bool:
        return bool(self._own_jobs)

    @property
    def held_ids(self) -> Collection[int]:
        return [id for ids in self._held.values() for id in ids]

    def is_own(self, job: JobKey) -> bool:
        return job in self._own_jobs

    def add(self, payloads: Sequence[Payload], ids: Iterable[int], *, are_provisional: bool) -> None:
        self.own_ids.update(ids)
        jobs = self._provisional_jobs if are_provisional else self._own_jobs
        for payload in payloads:
            jobs[payload.job] = max(jobs.get(payload.job, -math.inf), payload.time.timestamp())
            if not are_provisional:
                self.own_total += 1
                self._provisional_jobs.pop(payload.job, None)
                self._queue(payload.job)

    def restart(self) -> None:
        """Forget every wait, and count provisional events as our own, since no final form of them is coming."""
        self._own_jobs, self._provisional_jobs = self._provisional_jobs | self._own_jobs, {}
        self._due_at = {job: at for job, at in self._due_at.items() if at == math.inf}
        self.has_backlog, self._cursor, self._next_pass_at = True, None, 0.0
        self._own_queue, self._own_queued = [], set()
        for job in self._own_jobs:
            self._queue(job)

    def take(self, *, of_backlog: bool) -> Next | None:
        """Take the next event to send. Its job offers no other until this one is given back."""
        if taken := self._next_own() or (self._next_in_backlog() if of_backlog else None):
            self._due_at[taken.job] = math.inf
        return taken

    def give_back(self, job: JobKey, wait_seconds: float = 0.0) -> None:
        del self._due_at[job]
        if wait_seconds:
            self._due_at[job] = time.monotonic() + wait_seconds
        self._turns += 1
        if job in self._own_jobs and self._own_head(job):
            self._queue(job)
        if not wait_seconds:
            self._next_pass_at = 0.0

    def rewind(self) -> None:
        """Start the pass over the backlog again."""
        self._cursor = None

    def hold(self, event: Next) -> None:
        """Leave it for some other process."""
        self._held[event.job].add(event.id)

    def _queue(self, job: JobKey) -> None:
        due_at = self._due_at.get(job, 0.0)
        if job not in self._own_queued and due_at != math.inf:
            self._own_queued.add(job)
            # Newest first among those that are due, so that a job with a backlog is finished before the next begins.
            heapq.heappush(self._own_queue, (due_at, -self._turns, job))

    def _oldest(self, job: JobKey) -> Position | None:
        return self._outbox.use(lambda outbox: outbox.oldest(self._outbox.to, job, self._held.get(job, ())))

    def _next_own(self) -> Next | None:
        while self._own_queue and self._own_queue[0][0] <= time.monotonic():
            job = heapq.heappop(self._own_queue)[2]
            self._own_queued.remove(job)
            if place := self._own_head(job):
                return Next(job, place.id)
        return None

    def _own_head(self, job: JobKey) -> Position | None:
        """Return the next event of one of our jobs, whichever process has sent those before it."""
        place, before = self._oldest(job), self._own_heads.pop(job, None)
        if before is not None and (place is None or place.id != before):
            self.own_settled += 1
        if place is None or place.time > self._own_jobs[job]:
            del self._own_jobs[job]
            self._due_at.pop(job, None)
            return None
        if place.id in self.own_ids:
            self._own_heads[job] = place.id
        return place

    def _next_in_backlog(self) -> Next | None:
        now = time.monotonic()
        while now >= self._next_pass_at:
            self._cursor = job = self._outbox.use(lambda outbox: outbox.job_after(self._outbox.to, self._cursor))
            if job is None:
                self.has_backlog, self._has_met_an_event = self._has_met_an_event, False
                self._next_pass_at = now + RECHECK_SECONDS
            elif job in self._own_jobs:
                continue
            elif self._due_at.get(job, 0.0) > now:
                self._has_met_an_event = True
            elif place := self._oldest(job):
                self._has_met_an_event = True
                return Next(job, place.id)
        return None
