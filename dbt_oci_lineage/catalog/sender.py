"""A background loop that empties outboxes into the catalog. Its threads are daemons: no hung call can hold an exit."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Protocol

from dbt_oci_lineage import secrets
from dbt_oci_lineage.catalog.destination import Destination
from dbt_oci_lineage.catalog.outbox import FAULTS, Outbox
from dbt_oci_lineage.catalog.pace import Pace, back_off
from dbt_oci_lineage.catalog.replies import Reply, Verdict
from dbt_oci_lineage.errors import UserError, one_line
from dbt_oci_lineage.events import Event

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_INHERIT_SECONDS = 1.0
_RETRY_SETUP_SECONDS = 300.0  # a scheduler that lives for weeks must recover once the set-up is mended


class Catalog(Protocol):
    def send(self, event: Event) -> Reply: ...


@dataclass
class _Claim:
    outbox: Outbox
    id: int
    event: Event
    failures: int = 0
    due_at: float = 0.0


class Sender:
    def __init__(
        self, to: Destination, outboxes: Sequence[Outbox], connect: Callable[[], Catalog], concurrency: int
    ) -> None:
        self.accepted = 0
        self.last_failure: Reply | None = None
        self.wrong_setup: Reply | None = None
        self.pace = Pace(concurrency)
        self.is_idle = threading.Event()
        self._to, self._outboxes, self._connect = to, outboxes, connect
        self._catalog: Catalog | None = None
        self._chores: SimpleQueue[Callable[[], object]] = SimpleQueue()  # all state changes on the loop's thread
        self._held: list[_Claim] = []
        self._in_flight = 0
        self._halted_at = self._inherited_at = -_RETRY_SETUP_SECONDS
        self._is_stopped = False
        threading.Thread(target=self._loop, name="dbt-oci-sender", daemon=True).start()

    def wake(self) -> None:
        self._chores.put(self.is_idle.clear)

    def start_afresh(self) -> None:
        """Forget back-offs, and try once more a set-up that may have been mended since."""
        self.wrong_setup = None
        self._chores.put(self._start_afresh)

    def stop(self) -> None:
        self._is_stopped = True
        self.wake()

    @property
    def has_given_up(self) -> bool:
        return self.wrong_setup is not None and not self._in_flight

    def _loop(self) -> None:
        while not self._is_stopped:
            if self.wrong_setup and time.monotonic() > self._halted_at + _RETRY_SETUP_SECONDS:
                self._start_afresh()
            if not self.wrong_setup and (catalog := self._catalog or self._connected()):
                self._dispatch(catalog)
            if not self._in_flight:
                self.is_idle.set()
            with contextlib.suppress(Empty):
                self._chores.get(timeout=_POLL_SECONDS)()
                while not self._is_stopped:
                    self._chores.get_nowait()()

    def _connected(self) -> Catalog | None:
        try:
            self._catalog = self._connect()
        except Exception as error:
            log.debug("No client", exc_info=True)
            self._halt(
                Reply(
                    Verdict.WRONG_SETUP, secrets.scrub(str(error) if isinstance(error, UserError) else one_line(error))
                )
            )
        return self._catalog

    def _dispatch(self, catalog: Catalog) -> None:
        now = time.monotonic()
        room = self.pace.calls_allowed - self._in_flight
        if room <= 0:
            return
        claims = sorted((claim for claim in self._held if claim.due_at <= now), key=lambda claim: claim.id)[:room]
        for claim in claims:
            self._held.remove(claim)
        for outbox in self._outboxes:
            with contextlib.suppress(*FAULTS):
                if now > self._inherited_at + _INHERIT_SECONDS:
                    outbox.inherit()
                    self._inherited_at = now
                claims += [_Claim(outbox, *each) for each in outbox.claim(self._to, room - len(claims))]
        for claim in claims:
            self._in_flight += 1
            threading.Thread(target=self._call, args=(catalog, claim), daemon=True).start()

    def _call(self, catalog: Catalog, claim: _Claim) -> None:
        sent_at = time.monotonic()
        try:
            reply = catalog.send(claim.event)
        except Exception as error:
            log.debug("The call failed", exc_info=True)
            reply = Reply(Verdict.LATER, f"The call failed with {type(error).__name__}.")  # its text may quote a token
        self._chores.put(lambda: self._settle(claim, reply, sent_at))

    def _settle(self, claim: _Claim, reply: Reply, sent_at: float) -> None:
        self.pace.note(reply, sent_at)
        self.accepted += reply.verdict is Verdict.ACCEPTED
        with contextlib.suppress(*FAULTS):  # it then stays, and its retry token makes a second sending harmless
            if reply.verdict is Verdict.ACCEPTED:
                claim.outbox.remove([claim.id])
            else:
                claim.outbox.explain(claim.id, reply.reason, reply.request_id, reply.verdict is Verdict.REFUSED)
        if reply.verdict in (Verdict.LATER, Verdict.WRONG_SETUP):
            claim.failures += 1
            claim.due_at = time.monotonic() + back_off(claim.failures)
            self._held.append(claim)
            self.last_failure = reply
        if reply.verdict is Verdict.WRONG_SETUP:
            self._halt(reply)
        self._in_flight -= 1

    def _halt(self, reply: Reply) -> None:
        self.wrong_setup, self._halted_at, self._catalog = reply, time.monotonic(), None

    def _start_afresh(self) -> None:
        self.wrong_setup = None
        self.pace.start_afresh()
        for claim in self._held:
            claim.failures, claim.due_at = 0, 0.0
