"""Store events, send them in the background, and say at the end what became of them."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dbt_oci_lineage.catalog import payload
from dbt_oci_lineage.catalog.client import Client
from dbt_oci_lineage.catalog.destination import Destination
from dbt_oci_lineage.catalog.outbox import FAULTS, Entry, Outbox
from dbt_oci_lineage.catalog.sender import Catalog, Sender
from dbt_oci_lineage.errors import one_line
from dbt_oci_lineage.events import Event
from dbt_oci_lineage.settings import Settings, how_to_set

log = logging.getLogger(__name__)

# Told how many events have gone and how many there are, a few times a second. False ends the wait.
Watcher = Callable[[int, int], bool]


@dataclass(frozen=True)
class Receipt:
    to: Destination
    is_sandbox: bool
    accepted: int
    waiting: int  # in the outbox, older runs' too
    unsaved: int  # neither accepted nor on disk
    rejected: tuple[Entry, ...]  # since this delivery began
    problem: str | None
    has_own_left: bool


class Delivery:
    def __init__(self, to: Destination, settings: Settings, connect: Callable[[], Catalog] | None = None) -> None:
        self._to, self._settings = to, settings
        self._memory = Outbox(None)
        self._memory.address(to)
        self._has_warned = False
        self._disk = None if settings.sandbox else self._open(settings.state_folder)
        self._outboxes = [outbox for outbox in (self._disk, self._memory) if outbox]
        self._own: set[tuple[Outbox, int]] = set()
        self._seen = self._waiting()
        self._sender = Sender(
            to, self._outboxes, connect or partial(Client, to, settings.concurrency), settings.concurrency
        )

    @classmethod
    def open(cls, settings: Settings) -> "Delivery | None":
        """None if the settings name nowhere to send to, or ask that nothing be sent."""
        if settings.dry_run:
            return None
        if settings.sandbox:
            from dbt_oci_lineage.catalog.sandbox import Sandbox

            sandbox = Sandbox()
            to = sandbox.destination(settings.payload_encoding)
            return cls(to, settings, partial(Client, to, settings.concurrency, sandbox.credentials()))
        destination = Destination.of(settings)
        return cls(destination, settings) if destination and settings.is_safe_to_send else None

    @property
    def is_durable(self) -> bool:
        return not self._settings.sandbox and not self._has_warned

    def store(self, events: Iterable[Event], is_provisional: bool = False, names_every_producer: bool = False) -> int:
        """How many of them are for the catalog."""
        prepared = list(payload.prepare(events, self._settings, names_every_producer))
        for outbox in self._outboxes if prepared else ():
            try:
                ids = outbox.put(self._to, prepared, is_provisional)
            except FAULTS as error:
                self._warn(error)
                with contextlib.suppress(*FAULTS):
                    outbox.withdraw(prepared)
            else:
                self._own |= {(outbox, id) for id in ids}
                break
        if not is_provisional:
            self._sender.wake()
        return len(prepared)

    def wait(self, patience: float, watcher: Watcher = lambda *_: True) -> bool:
        """Until all that is waiting now has gone, or none has gone for `patience` seconds. True if all has."""
        for outbox in self._outboxes:
            with contextlib.suppress(*FAULTS):
                outbox.confirm()
                outbox.inherit()
        self._sender.start_afresh()
        left = self._waiting()
        self._seen |= left
        total, deadline = len(left), time.monotonic() + patience
        while left and not self._sender.has_given_up and watcher(total - len(left), total):
            if max(time.monotonic(), self._sender.pace.asked_to_wait_until) > deadline:
                break
            self._sender.is_idle.wait(0.1)
            self._sender.is_idle.clear()
            if len(still := left & self._waiting()) < len(left):
                left, deadline = still, time.monotonic() + patience
        return not left

    def close(self) -> Receipt:
        self._sender.stop()
        left: dict[tuple[Outbox, int], Entry] = {}
        for outbox in self._outboxes:
            with contextlib.suppress(*FAULTS):
                left |= {(outbox, e.id): e for e in outbox.entries() if e.destination == self._to.key}
            outbox.close()
        known = self._own | self._seen
        waiting = [
            outbox for (outbox, id), entry in left.items() if entry.state != "rejected" and (outbox, id) in known
        ]
        failure = self._sender.wrong_setup or self._sender.last_failure
        return Receipt(
            to=self._to,
            is_sandbox=self._settings.sandbox,
            accepted=self._sender.accepted,
            waiting=waiting.count(self._disk) if self._disk else 0,
            unsaved=sum(outbox is self._memory for outbox, _ in left),
            rejected=tuple(entry for key, entry in left.items() if entry.state == "rejected" and key in known),
            problem=(failure.reason if failure else "The catalog did not answer in time.") if waiting else None,
            has_own_left=bool(self._own & left.keys()),
        )

    def _waiting(self) -> set[tuple[Outbox, int]]:
        found = set()
        for outbox in self._outboxes:
            with contextlib.suppress(*FAULTS):
                found |= {(outbox, id) for id in outbox.waiting(self._to)}
        return found

    def _open(self, folder: Path) -> Outbox | None:
        try:
            outbox = Outbox(folder)
            outbox.address(self._to)
        except FAULTS as error:
            self._warn(error)
            return None
        return outbox

    def _warn(self, error: Exception) -> None:
        if not self._has_warned:
            log.warning(
                "The outbox in %s cannot be used (%s), so events are sent without being stored. Make room, or set %s.",
                self._settings.state_folder,
                one_line(getattr(error, "strerror", None) or error),
                how_to_set("state_dir"),
            )
        self._has_warned = True
