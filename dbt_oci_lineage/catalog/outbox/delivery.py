"""Store events, send them in the background, and say at the end what became of them."""

import contextlib
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, TypeVar

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.payload import JobKey, Payload
from dbt_oci_lineage.catalog.outbox.backlog import Review
from dbt_oci_lineage.catalog.outbox.ledger import RunStart
from dbt_oci_lineage.catalog.outbox.resilient import ResilientOutbox
from dbt_oci_lineage.catalog.outbox.sender import Receipt, Sender, Task
from dbt_oci_lineage.catalog.outbox.storage import LOCK_SECONDS, Outbox, Put
from dbt_oci_lineage.events.facts import PublishedJob
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.util.errors import bug_message
from dbt_oci_lineage.util.threads import Progress, settling, start_thread

if TYPE_CHECKING:
    from dbt_oci_lineage.catalog.oci.auth import Credentials
    from dbt_oci_lineage.catalog.oci.client import Client

log = logging.getLogger(__name__)
T = TypeVar("T")

_POLL_SECONDS = 0.02


class Delivery:
    """Its thread alone uses the sender and the outbox. Each method hands that thread a task, and waits for it."""

    def __init__(
        self, to: Destination, settings: Settings, sandbox: "Credentials | None" = None, outbox: Outbox | None = None
    ) -> None:
        """`outbox` is in place of the one in `state_dir`."""
        self._settings = settings
        self._tasks: SimpleQueue[Task] = SimpleQueue()
        self._outbox = ResilientOutbox(to, settings.outbox_folder, min(settings.timeout, LOCK_SECONDS), outbox)
        connect = partial(_connect, to, settings.concurrency, sandbox)
        self._sender = Sender(self._outbox, connect, settings.concurrency, self._tasks.put)
        self._is_closed = False
        self._has_thread = start_thread(self._loop)

    def start(self) -> None:
        """Send now, and not only in `wait`."""
        self.on_its_thread(partial(self._set_sending, True))

    def pause(self) -> None:
        self.on_its_thread(partial(self._set_sending, False))

    def review_backlog(self, review: Review) -> None:
        self.on_its_thread(lambda: setattr(self._sender, "review", review))

    def note_run(self, run: RunStart) -> None:
        """The events stored from now on are this run's."""
        self.on_its_thread(lambda: self._outbox.note_run(run))

    def note_unchanged(self, jobs: int) -> None:
        self.on_its_thread(lambda: self._outbox.note_unchanged(jobs))

    def published_jobs(self) -> list[PublishedJob]:
        return self.on_its_thread(self._outbox.published_jobs)

    def has_failed_import(self, job: JobKey) -> bool:
        return self.on_its_thread(lambda: self._outbox.has_failed_import(job))

    def store(self, payloads: Sequence[Payload], how: Put) -> None:
        if payloads:
            self.on_its_thread(lambda: self._sender.add(payloads, how))

    def unchanged(self, fingerprints: Mapping[JobKey, bytes]) -> set[JobKey]:
        """The jobs of which the catalog already has the same."""
        seconds = self._settings.resend_after * 86_400
        return self.on_its_thread(
            lambda: {job for job, each in fingerprints.items() if self._outbox.holds(job, each, seconds)}
        )

    def withdraw(self, events: Sequence[tuple[str, str]]) -> None:
        """Forget the provisional events with these run ids and types."""
        self.on_its_thread(lambda: self._outbox.withdraw(events))

    def wait(self, idle_timeout: float, progress: Progress, drains: bool = False) -> None:
        """Waits while one of our own events goes every `idle_timeout` seconds. The backlog gets that long in all.

        With `drains`, the backlog is treated as our own.
        """
        self.on_its_thread(self._sender.retry_now)
        backlog = left = self.on_its_thread(self._sender.waiting) if drains else 0
        backlog_deadline = deadline = time.monotonic() + idle_timeout
        done = -1
        while (status := self.on_its_thread(self._sender.status)).has_own or status.has_backlog:
            now = time.monotonic()
            done_before = done
            done = status.settled if drains else status.own_settled
            if done != done_before:
                deadline = now + idle_timeout
            elif drains and now > deadline:
                left_before, left = left, self.on_its_thread(self._sender.waiting)
                if left < left_before:  # other processes are sending them
                    deadline = now + idle_timeout
            if now > backlog_deadline and not drains:
                self.on_its_thread(self._stop_backlog)
            is_late = max(now, status.not_before) > (deadline if status.has_own or drains else backlog_deadline)
            if is_late or not progress(done, backlog or status.own_total):
                return
            self._idle(_POLL_SECONDS)

    def close(self) -> Receipt:
        def close() -> Receipt:
            self._is_closed = True
            return self._sender.close(self._settings.timeout, self._settings.sandbox)

        return self.on_its_thread(close)

    def _set_sending(self, is_sending: bool) -> None:
        self._sender.sends_own = self._sender.sends_backlog = is_sending

    def _stop_backlog(self) -> None:
        self._sender.sends_backlog = False

    def on_its_thread(self, task: Callable[[], T]) -> T:
        if self._is_closed or not self._has_thread:
            return task()
        result: Future[T] = Future()
        self._tasks.put(settling(result, task))
        return result.result()

    def _idle(self, seconds: float) -> None:
        if self._has_thread:
            time.sleep(seconds)
        else:
            self._turn(seconds)

    def _loop(self) -> None:
        while not self._is_closed:
            self._turn(0.1)

    def _turn(self, seconds: float) -> None:
        try:
            self._sender.step()
            with contextlib.suppress(Empty):
                self._tasks.get(timeout=seconds)()
                while not self._is_closed:
                    self._tasks.get_nowait()()
        except Exception as error:  # the loop must go on, since the other thread waits for its tasks
            log.debug("Sending failed", exc_info=True)
            self._sender.halt(bug_message(error))


def _connect(to: Destination, connections: int, sandbox: "Credentials | None") -> "Client":
    from dbt_oci_lineage.catalog.oci.client import Client

    return Client(to, connections, sandbox)
