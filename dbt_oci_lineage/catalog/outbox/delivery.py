"""The scheduler: it stores events, sends them in the background, and says at the end what became of them."""

import contextlib
import logging
import math
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.payload import JobKey, Payload, filtered
from dbt_oci_lineage.catalog.oci.replies import Reply, ReplyKind
from dbt_oci_lineage.catalog.oci.throttle import Throttle, back_off
from dbt_oci_lineage.catalog.outbox import order
from dbt_oci_lineage.catalog.outbox.receipt import Receipt
from dbt_oci_lineage.catalog.outbox.resilient import ResilientOutbox
from dbt_oci_lineage.catalog.outbox.storage import FAULTS, LOCK_SECONDS, EventState, Outbox, Put
from dbt_oci_lineage.events.facts import PublishedJob
from dbt_oci_lineage.events.privacy.filter import Filter, Held
from dbt_oci_lineage.events.secrets.masking import scrub
from dbt_oci_lineage.util.errors import HOW_TO_DEBUG, UserError, bug_message
from dbt_oci_lineage.util.text import one_line
from dbt_oci_lineage.util.threads import DaemonThreads, Progress, start_thread

if TYPE_CHECKING:  # the SDK is slow to import, and a run with nothing to send does without it
    from dbt_oci_lineage.catalog.oci.auth import Credentials
    from dbt_oci_lineage.catalog.oci.connection import Client

log = logging.getLogger(__name__)

MAX_FAILED_RUNS = 3
_POLL_SECONDS = 0.02
_RETRY_SETUP_SECONDS = 300.0  # a scheduler that lives for weeks must recover once the set-up is fixed


class _Failure(NamedTuple):
    id: int
    times: int
    reply: Reply


class Delivery:
    """Sends the outbox's events to the catalog in the background.

    One lock guards all of its state. Each call to the catalog has a thread of its own, which does not hold the lock.
    """

    def __init__(
        self,
        to: Destination,
        privacy: Filter,
        sandbox: "Credentials | None" = None,
        outbox: Outbox | None = None,
        folder: Path | None = None,
    ) -> None:
        # `outbox`, or the one in `folder`, is in place of the one in `state_dir`.
        self._privacy, self._settings, self._sandbox = privacy, privacy.settings, sandbox
        lock_seconds = min(self._settings.timeout, LOCK_SECONDS)
        self._outbox = ResilientOutbox(to, folder or self._settings.outbox_folder, lock_seconds, outbox)
        self._order = order.SendingOrder(self._outbox)
        self._throttle = Throttle(self._settings.concurrency)
        self._lock, self._has_work = threading.RLock(), threading.Event()
        self._sends = self._sends_backlog = self._is_signing_in = self._is_closed = False
        self._client: Client | None = None
        self._wrong_setup: Reply | None = None
        self._halted_at = self._kept_alive_at = self._replied_at = -math.inf
        self._in_flight: dict[JobKey, float] = {}  # since when
        self._failures: dict[JobKey, _Failure] = {}
        self._accepted = self._earlier = 0
        self._rejected: set[int] = set()
        self._held: Counter[str] = Counter()
        self._threads = DaemonThreads()
        self._has_thread = start_thread(self._loop)

    @contextlib.contextmanager
    def outbox(self) -> Iterator[ResilientOutbox]:
        with self._lock:
            yield self._outbox

    def published_jobs(self) -> list[PublishedJob]:
        """Return the jobs of dbt's nodes that the ledger has."""
        with self.outbox() as outbox:
            jobs = outbox.use(lambda store: store.ledger.jobs(outbox.to))
            if outbox.is_unreadable:
                cost = "dbt-oci cannot tell whether the catalog has deleted or excluded models"
                log.warning("The outbox cannot be read, so %s.", cost)
        return jobs

    def start(self) -> None:
        """Send now, and not only in `wait`."""
        with self._lock:
            self._sends = self._sends_backlog = True
        self._has_work.set()

    def pause(self) -> None:
        with self._lock:
            self._sends = False

    def store(self, payloads: Sequence[Payload], how: Put) -> None:
        """Take events that the filter has just let through."""
        if not payloads:
            return
        with self._lock:
            self._order.add(payloads, self._outbox.put(payloads, how), are_provisional=how is Put.PROVISIONAL)
            if self._sends:
                self._sign_in()  # while dbt runs, rather than after it
        self._has_work.set()

    def wait(self, idle_timeout: float, progress: Progress, *, drains: bool = False) -> None:
        """Wait while one of our own events goes every `idle_timeout` seconds. The backlog gets that long in all.

        With `drains`, the backlog is treated as our own.
        """
        self._try_all_again()
        backlog = left = self._waiting() if drains else 0
        self._locked(self._start_calls)  # if the outbox is empty, this finds out with no wait for the other thread
        backlog_deadline = deadline = time.monotonic() + idle_timeout
        done = -1
        while self._order.has_own or self._order.has_backlog:
            now, done_before = time.monotonic(), done
            done = self._accepted + len(self._rejected) if drains else self._order.own_settled
            if done != done_before:
                deadline = now + idle_timeout
            elif drains and now > deadline:
                left_before, left = left, self._waiting()
                if left < left_before:  # other processes are sending them
                    deadline = now + idle_timeout
            with self._lock:
                self._sends_backlog = drains or now <= backlog_deadline
                has_given_up = self._wrong_setup is not None and not self._in_flight
                next_call_at = max(now, self._throttle.asked_to_wait_until)
                is_late = next_call_at > (deadline if self._order.has_own or drains else backlog_deadline)
            if has_given_up or is_late or not progress(done, backlog or self._order.own_total):
                return
            if self._has_thread:
                time.sleep(_POLL_SECONDS)
            else:
                self._turn(_POLL_SECONDS)

    def close(self) -> Receipt:
        with self._lock:
            self._is_closed = True
            self._threads.close()
            self._set_aside_persistent_failures()
            self._outbox.keep_alive()
            own_ids = self._order.own_ids
            entries = self._outbox.use(lambda outbox: outbox.entries(own_ids | self._rejected))
            by_others = self._outbox.use(lambda outbox: outbox.count_accepted(own_ids))
            waiting, unsaved = self._outbox.close(self._order.held_ids)
            return Receipt(
                to=self._outbox.to,
                is_sandbox=self._settings.sandbox,
                is_stored=not (self._settings.sandbox or self._outbox.has_faulted),
                accepted=self._accepted + by_others,
                earlier=self._earlier,
                held=dict(self._held),
                waiting=waiting,
                unsaved=unsaved,
                rejected=tuple(entry for entry in entries if entry.state is EventState.REJECTED),
                problem=self._problem() if waiting or unsaved else None,
                has_own_left=any(entry.id in own_ids for entry in entries),
            )

    def _try_all_again(self) -> None:
        # Nothing more will be added soon, so forget back-offs, and try a set-up that may have been fixed.
        with self._lock:
            self._outbox.change(Outbox.confirm)
            self._order.restart()
            self._throttle.reset()
            self._wrong_setup, self._kept_alive_at = None, -math.inf
            self._failures = {job: failure._replace(times=0) for job, failure in self._failures.items()}
        self.start()

    def _waiting(self) -> int:
        with self._lock:
            return self._outbox.use(lambda outbox: outbox.counts(self._outbox.to))[EventState.WAITING]

    def _loop(self) -> None:
        while not self._is_closed:
            self._turn(0.1)

    def _turn(self, idle_seconds: float) -> None:
        self._has_work.clear()
        self._locked(self._start_calls)
        self._has_work.wait(idle_seconds)

    def _locked(self, work: Callable[[], None]) -> None:
        """Run background work under the lock, where there is nobody to raise an error to."""
        with self._lock:
            try:
                if not self._is_closed:
                    work()
            except Exception as error:
                log.debug("Sending failed", exc_info=True)
                self._halt(bug_message(error))

    def _start_calls(self) -> None:
        now = time.monotonic()
        if now > self._kept_alive_at + 1:
            self._outbox.keep_alive()
            self._kept_alive_at = now
        if self._wrong_setup and now > self._halted_at + _RETRY_SETUP_SECONDS:
            self._wrong_setup = None
        # A bounded number, so that the lock is soon free for others.
        for _ in range(self._throttle.calls_allowed - len(self._in_flight)):
            may_call = self._sends and not (self._wrong_setup or self._is_signing_in)
            if not (may_call and (event := self._order.take(of_backlog=self._sends_backlog))):
                return
            if not self._start_call(event):
                return

    def _start_call(self, event: order.Next) -> bool:
        """Start the call, and return False if it had to be made on this thread."""
        if not (client := self._client):
            self._order.give_back(event.job)
            self._order.rewind()
            self._sign_in()
        elif not self._outbox.use(lambda outbox: outbox.claim(event.id)):
            self._order.give_back(event.job, order.RECHECK_SECONDS)
        elif payload := self._allowed(event):
            self._in_flight[event.job] = time.monotonic()
            return self._threads.run(lambda: self._call(client, event.id, payload))
        else:
            self._order.give_back(event.job)
            self._has_work.set()
        return True

    def _allowed(self, event: order.Next) -> Payload | None:
        """Return what may be sent of it now, if anything."""
        try:
            if not (stored := self._outbox.payload(event.id)):  # another process has sent it
                self._outbox.use(lambda outbox: outbox.remove([event.id]))
                return None
            if event.id in self._order.own_ids:
                return stored
            allowed = filtered(stored, self._privacy, is_followed=self._order.is_own(event.job))
        except (zlib.error, ValueError, UserError, *FAULTS):
            self._reject(event.id, "It was not sent, because its copy in the outbox is corrupt.")
            return None
        if isinstance(allowed, Held):
            why = allowed.why
            self._order.hold(event)
            self._held[why] += 1
            self._outbox.change(lambda outbox: outbox.postpone(event.id, f"A run did not send events {why}", None))
            return None
        if allowed is None:
            self._reject(event.id, "It was not sent, because `exclude` now covers its job.")
        return allowed

    def _sign_in(self) -> None:
        def signed_in(outcome: "Client | str") -> None:
            self._is_signing_in = False
            if isinstance(outcome, str):
                self._halt(outcome)
            else:
                self._client = outcome

        def connect() -> None:
            try:
                outcome: Client | str = _connect(self._outbox.to, self._settings.concurrency, self._sandbox)
            except Exception as error:
                log.debug("No client", exc_info=True)
                outcome = one_line(error, 1000)
            self._locked(lambda: signed_in(outcome))
            self._has_work.set()

        if not (self._client or self._is_signing_in or self._wrong_setup):
            self._is_signing_in = True
            self._threads.run(connect)

    def _call(self, client: "Client", id: int, payload: Payload) -> None:
        try:
            reply = client.send(payload)
        except Exception as error:
            log.debug("The call failed", exc_info=True)
            why = f"The call to the catalog failed with {type(error).__name__}."  # its text may quote a token
            reply = Reply(ReplyKind.LATER, f"{why} {HOW_TO_DEBUG}")
        self._locked(lambda: self._settle(id, replace(payload, body=b""), reply))
        self._has_work.set()

    def _settle(self, id: int, payload: Payload, reply: Reply) -> None:
        job, wait_seconds = payload.job, 0.0
        self._replied_at = time.monotonic()
        self._throttle.note(reply, self._in_flight.pop(job))
        failure = self._failures.pop(job, None)
        if reply.verdict is ReplyKind.ACCEPTED:
            self._outbox.change(lambda outbox: outbox.accept(self._outbox.to, id, payload, reply))
            self._accepted += 1
            if id not in self._order.own_ids:
                self._earlier += 1
            self._order.own_ids.discard(id)
        elif reply.verdict is ReplyKind.REFUSED:
            self._reject(id, reply.reason, reply.request_id)
        else:
            self._outbox.use(lambda outbox: outbox.postpone(id, reply.reason, reply.request_id))
            self._failures[job] = _Failure(id, failure.times + 1 if failure and failure.id == id else 1, reply)
            wait_seconds = back_off(self._failures[job].times)
        if reply.verdict is ReplyKind.WRONG_SETUP:
            self._halt(reply.reason)
        self._order.give_back(job, wait_seconds)

    def _reject(self, id: int, why: str, request_id: str | None = None) -> None:
        self._outbox.change(lambda outbox: outbox.reject(id, why, request_id))
        self._rejected.add(id)

    def _halt(self, why: str) -> None:
        self._wrong_setup, self._halted_at = Reply(ReplyKind.WRONG_SETUP, scrub(why)), time.monotonic()
        self._client = None

    def _set_aside_persistent_failures(self) -> None:
        # An event that keeps failing while others are accepted would block its job for ever.
        for id, times, reply in self._failures.values() if self._accepted else ():
            is_suspect = times > 1 and reply.verdict is ReplyKind.LATER and reply.status != 429
            if is_suspect and self._outbox.use(partial(Outbox.count_failed_run, id=id)) >= MAX_FAILED_RUNS:
                why = f"{reply.reason} It failed in {MAX_FAILED_RUNS} runs in which other events were accepted."
                self._reject(id, why, reply.request_id)

    def _problem(self) -> str | None:
        failures = (failure.reply for failure in reversed(self._failures.values()) if failure.id not in self._rejected)
        if reply := self._wrong_setup or next(failures, None):
            return reply.reason
        if self._is_signing_in:
            return "Signing in to OCI did not finish in time. Check the network and `auth_type`, or increase `timeout`."
        is_silent = self._in_flight and time.monotonic() - self._replied_at > self._settings.timeout / 2
        return "The catalog did not answer in time. Check the network, or increase `timeout`." if is_silent else None


def _connect(to: Destination, connections: int, sandbox: "Credentials | None") -> "Client":
    from dbt_oci_lineage.catalog.oci.connection import Client

    return Client(to, connections, sandbox)
