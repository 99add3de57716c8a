"""Which event goes to the catalog next, and what each reply means for it.

A job's events go one at a time, oldest first. The jobs of this process's own events come before the backlog's.
Only one thread may use a Sender. Calls run on threads of their own, which post their replies back to it.
"""

import heapq
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.payload import JobKey, Payload
from dbt_oci_lineage.catalog.oci.replies import Reply, Verdict
from dbt_oci_lineage.catalog.oci.throttle import Throttle, back_off
from dbt_oci_lineage.catalog.outbox.backlog import Review
from dbt_oci_lineage.catalog.outbox.resilient import ResilientOutbox
from dbt_oci_lineage.catalog.outbox.storage import Entry, Place, Put, State
from dbt_oci_lineage.events import secrets
from dbt_oci_lineage.util.errors import HOW_TO_DEBUG
from dbt_oci_lineage.util.text import one_line
from dbt_oci_lineage.util.threads import start_thread

if TYPE_CHECKING:  # the SDK is slow to import, and a run with nothing to send does without it
    from dbt_oci_lineage.catalog.oci.client import Client

log = logging.getLogger(__name__)

MAX_FAILED_RUNS = 3
_RECHECK_SECONDS = 0.2  # for an event that another process is sending, or may have added
_RETRY_SETUP_SECONDS = 300.0  # a scheduler that lives for weeks must recover once the set-up is fixed

Task = Callable[[], object]


class Receipt(Struct, frozen=True):
    to: Destination
    is_sandbox: bool
    is_stored: bool  # every event reached the outbox on disk
    accepted: int  # this process's own events count whichever process sent them
    earlier: int  # of those, the ones that earlier runs left
    skipped: Mapping[str, int]  # events of targets that no longer publish, by target
    waiting: int  # in the outbox, earlier runs' too
    unsaved: int  # neither accepted nor on disk
    rejected: tuple[Entry, ...]  # since this delivery began
    problem: str | None
    has_own_left: bool
    unchanged: int = 0  # jobs
    shared_state: str | None = None  # where the waiting events are, if not in `state_dir`
    warnings: tuple[str, ...] = ()  # about shared state


class Status(NamedTuple):
    settled: int  # events accepted or rejected
    own_settled: int  # by any process
    own_total: int
    has_own: bool
    has_backlog: bool
    not_before: float  # when the next call may be made


class _Failure(NamedTuple):
    id: int
    times: int
    due_at: float
    reply: Reply


class Sender:
    def __init__(
        self, outbox: ResilientOutbox, connect: "Callable[[], Client]", limit: int, post: Callable[[Task], None]
    ) -> None:
        self.sends_own = self.sends_backlog = False
        self.review: Review = lambda payload: payload
        self._skipped: Counter[str] = Counter()
        self._outbox, self._connect, self._post = outbox, connect, post
        self._throttle = Throttle(limit)
        self._client: Client | None = None
        self._is_signing_in = False
        self._wrong_setup: Reply | None = None
        self._halted_at = self._kept_alive_at = self._replied_at = -math.inf
        self._in_flight: dict[JobKey, float] = {}  # since when
        self._failures: dict[JobKey, _Failure] = {}
        self._accepted = self._earlier = 0
        self._rejected: set[int] = set()

        self._own_ids: set[int] = set()
        self._own_settled = self._own_total = 0
        self._own_jobs: dict[JobKey, float] = {}  # the time of the newest own event of each that has any left
        self._provisional_jobs: dict[JobKey, float] = {}
        self._own_queue: list[tuple[float, int, JobKey]] = []  # a heap, by when each is due
        self._own_queued: set[JobKey] = set()
        self._own_heads: dict[JobKey, int] = {}  # the id that was next when each was last looked at

        self._cursor: JobKey | None = None  # the backlog's jobs are taken in turn
        self._has_backlog = True
        self._pass_found = False  # this pass over the backlog has met a waiting event
        self._next_pass_at = 0.0

    def add(self, payloads: Sequence[Payload], how: Put) -> None:
        is_provisional = how is Put.PROVISIONAL
        self._own_ids.update(self._outbox.put(payloads, how))
        if not is_provisional:
            self._own_total += len(payloads)
        jobs = self._provisional_jobs if is_provisional else self._own_jobs
        for payload in payloads:
            jobs[payload.job] = max(jobs.get(payload.job, -math.inf), payload.time.timestamp())
            if not is_provisional:
                self._provisional_jobs.pop(payload.job, None)
                self._queue(payload.job)
        if self.sends_own:
            self._sign_in()  # while dbt runs, rather than after it

    def retry_now(self) -> None:
        """Nothing more will be added soon. Forget back-offs, and try again a set-up that may have been fixed."""
        self._outbox.confirm()
        self._own_jobs, self._provisional_jobs = self._provisional_jobs | self._own_jobs, {}
        self.sends_own = self.sends_backlog = self._has_backlog = True
        self._wrong_setup, self._kept_alive_at, self._next_pass_at = None, -math.inf, 0.0
        self._cursor = None
        self._throttle.reset()
        self._failures = {job: failure._replace(times=0, due_at=0.0) for job, failure in self._failures.items()}
        self._own_queue, self._own_queued = [], set()
        for job in self._own_jobs:
            self._queue(job)

    def step(self) -> None:
        """Start every call that may start now."""
        now = time.monotonic()
        if now > self._kept_alive_at + 1:
            self._outbox.keep_alive()
            self._kept_alive_at = now
        if self._wrong_setup and now > self._halted_at + _RETRY_SETUP_SECONDS:
            self._wrong_setup = None
        # A bounded number, so that calls which are made on this thread do not keep it from its tasks.
        for _ in range(self._throttle.calls_allowed - len(self._in_flight)):
            if self._wrong_setup or self._is_signing_in or not (found := self._next_own() or self._next_in_backlog()):
                return
            job, place = found
            if self._client is None:
                self._sign_in()
                self._queue(job)
                self._cursor = None
            elif not (payload := self._outbox.claim(job, place.id)):
                self._queue(job, now + _RECHECK_SECONDS)
            elif allowed := self._reviewed(place.id, payload):
                self._in_flight[job] = now
                if not self._start(self._call, self._client, place.id, allowed):
                    return

    def status(self) -> Status:
        has_given_up = self._wrong_setup is not None and not self._in_flight
        has_own = bool(self._own_jobs)
        not_before = math.inf if has_given_up else self._throttle.asked_to_wait_until
        settled = self._accepted + len(self._rejected)
        return Status(settled, self._own_settled, self._own_total, has_own, self._has_backlog, not_before)

    def waiting(self) -> int:
        return self._outbox.waiting()

    def close(self, idle_timeout: float, is_sandbox: bool) -> Receipt:
        self._set_aside_persistent_failures()
        self._outbox.keep_alive()
        entries = self._outbox.entries(self._own_ids | self._rejected | self._outbox.corrupt)
        by_others = self._outbox.count_accepted(self._own_ids)
        is_stored = not (is_sandbox or self._outbox.has_faulted)
        waiting, unsaved = self._outbox.close()
        return Receipt(
            to=self._outbox.to,
            is_sandbox=is_sandbox,
            is_stored=is_stored,
            accepted=self._accepted + by_others,
            earlier=self._earlier,
            skipped=dict(self._skipped),
            waiting=waiting,
            unsaved=unsaved,
            rejected=tuple(entry for entry in entries if entry.state is State.REJECTED),
            problem=self._problem(idle_timeout) if waiting or unsaved else None,
            has_own_left=any(entry.id in self._own_ids for entry in entries),
        )

    def halt(self, why: str) -> None:
        self._wrong_setup, self._halted_at = Reply(Verdict.WRONG_SETUP, secrets.scrub(why)), time.monotonic()
        self._client = None

    def _reviewed(self, id: int, payload: Payload) -> Payload | None:
        found = payload if id in self._own_ids else self.review(payload)
        if isinstance(found, Payload):
            return found
        if found:
            self._outbox.skip(payload.job, id)
            self._skipped[found.target] += 1
        else:
            self._outbox.reject(payload.job, id, "It was not sent, because `exclude` now covers its job.", None)
            self._rejected.add(id)
        self._queue(payload.job)
        return None

    def _queue(self, job: JobKey, due_at: float = 0.0) -> None:
        if job in self._own_jobs and job not in self._own_queued and job not in self._in_flight:
            self._own_queued.add(job)
            # Newest first among those that are due, so that a job with a backlog is finished before the next begins.
            heapq.heappush(self._own_queue, (due_at, -self._accepted, job))

    def _next_own(self) -> tuple[JobKey, Place] | None:
        while self.sends_own and self._own_queue and self._own_queue[0][0] <= time.monotonic():
            job = heapq.heappop(self._own_queue)[2]
            self._own_queued.remove(job)
            if place := self._own_head(job):
                return job, place
        return None

    def _own_head(self, job: JobKey) -> Place | None:
        """The next event of one of our jobs, whichever process has sent those before it."""
        place, before = self._outbox.oldest(job), self._own_heads.pop(job, None)
        if before is not None and (place is None or place.id != before):
            self._own_settled += 1
        if place is None or place.time > self._own_jobs[job]:
            del self._own_jobs[job]
            self._failures.pop(job, None)
            return None
        if place.id in self._own_ids:
            self._own_heads[job] = place.id
        return place

    def _next_in_backlog(self) -> tuple[JobKey, Place] | None:
        now = time.monotonic()
        while self.sends_backlog and now >= self._next_pass_at:
            self._cursor = job = self._outbox.job_after(self._cursor)
            if job is None:
                self._has_backlog, self._pass_found = self._pass_found, False
                self._next_pass_at = now + _RECHECK_SECONDS
            elif job in self._own_jobs:
                continue
            elif job in self._in_flight or (job in self._failures and self._failures[job].due_at > now):
                self._pass_found = True
            elif place := self._outbox.oldest(job):
                self._pass_found = True
                return job, place
        return None

    def _start(self, work: Callable[..., None], *arguments: object) -> bool:
        """False if it had to be done on this thread."""
        if not (has_thread := start_thread(lambda: work(*arguments))):
            work(*arguments)
        return has_thread

    def _sign_in(self) -> None:
        def signed_in(outcome: "Client | str") -> None:
            self._is_signing_in = False
            if isinstance(outcome, str):
                self.halt(outcome)
            else:
                self._client = outcome

        def connect() -> None:
            try:
                outcome: Client | str = self._connect()
            except Exception as error:
                log.debug("No client", exc_info=True)
                outcome = one_line(error, 1000)
            self._post(lambda: signed_in(outcome))

        if not (self._client or self._is_signing_in or self._wrong_setup):
            self._is_signing_in = True
            self._start(connect)

    def _call(self, client: "Client", id: int, payload: Payload) -> None:
        try:
            reply = client.send(payload)
        except Exception as error:
            log.debug("The call failed", exc_info=True)
            why = f"The call to the catalog failed with {type(error).__name__}."  # its text may quote a token
            reply = Reply(Verdict.LATER, f"{why} {HOW_TO_DEBUG}")
        self._post(lambda: self._settle(id, payload, reply))

    def _settle(self, id: int, payload: Payload, reply: Reply) -> None:
        job, due_at = payload.job, 0.0
        self._replied_at = time.monotonic()
        self._throttle.note(reply, self._in_flight.pop(job))
        failure = self._failures.pop(job, None)
        if reply.verdict is Verdict.ACCEPTED:
            self._outbox.accept(id, payload, reply)
            if id not in self._own_ids:
                self._earlier += 1
            self._own_ids.discard(id)
            self._accepted += 1
        elif reply.verdict is Verdict.REFUSED:
            self._outbox.reject(job, id, reply.reason, reply.request_id)
            self._rejected.add(id)
        else:
            self._outbox.postpone(id, reply.reason, reply.request_id)
            times = failure.times + 1 if failure and failure.id == id else 1
            due_at = time.monotonic() + back_off(times)
            self._failures[job] = _Failure(id, times, due_at, reply)
        if reply.verdict is Verdict.WRONG_SETUP:
            self.halt(reply.reason)
        if job in self._own_jobs and self._own_head(job):
            self._queue(job, due_at)
        self._next_pass_at = 0.0

    def _set_aside_persistent_failures(self) -> None:
        """An event that keeps failing while others are accepted would block its job for ever."""
        if not self._accepted:
            return
        for job, (id, times, _, reply) in self._failures.items():
            is_suspect = times > 1 and reply.verdict is Verdict.LATER and reply.status != 429
            if is_suspect and self._outbox.count_failed_run(id) >= MAX_FAILED_RUNS:
                why = f"{reply.reason} It failed in {MAX_FAILED_RUNS} runs in which other events were accepted."
                self._outbox.reject(job, id, why, reply.request_id)
                self._rejected.add(id)

    def _problem(self, idle_timeout: float) -> str | None:
        failures = (failure.reply for failure in reversed(self._failures.values()) if failure.id not in self._rejected)
        if reply := self._wrong_setup or next(failures, None):
            return reply.reason
        if self._is_signing_in:
            return "Signing in to OCI did not finish in time. Check the network and `auth_type`, or increase `timeout`."
        is_silent = self._in_flight and time.monotonic() - self._replied_at > idle_timeout / 2
        return "The catalog did not answer in time. Check the network, or increase `timeout`." if is_silent else None
