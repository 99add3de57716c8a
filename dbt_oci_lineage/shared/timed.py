"""A storage that cannot keep its user waiting.

Calls that follow each other get `timeout` seconds in all, and the time between calls is given back. A call that hangs
is made again beside the first, so one bad connection costs only a part of that time.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.shared.storage import CALLS_AT_ONCE, PAGE, TRIES_AT_ONCE, Folder, Storage
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.threads import in_background

T = TypeVar("T")


class TimedStorage:
    def __init__(self, settings: Settings) -> None:
        self.is_patient = False  # each call gets all of `timeout`
        self._settings = settings
        self._left, self._idle_since = settings.timeout, time.monotonic()

    @property
    def least_seconds_to_be_overtaken(self) -> float:
        return self._storage.least_seconds_to_be_overtaken

    def create(self, name: str, content: bytes) -> None:
        self._timed([partial(self._storage.create, name, content)])

    def claim(self, name: str) -> bool:
        return self._timed([partial(self._storage.claim, name)])[0]

    def read(self, names: Sequence[str]) -> list[bytes | None]:
        return self._for_each(self._storage.read, names)

    def delete(self, names: Sequence[str]) -> None:
        self._for_each(self._storage.delete, names)

    def all_names(self, start: str = "") -> Iterator[str]:
        """Each page is listed only when it is reached."""
        while True:
            yield from (page := self._timed([partial(self._storage.list, start)])[0])
            if len(page) < PAGE:
                return
            start = f"{page[-1]}~"

    def clock_offset(self) -> float:
        return self._timed([self._storage.clock_offset])[0]

    @cached_property
    def _storage(self) -> Storage:
        if isinstance(place := self._settings.shared_state, Path):
            return Folder(place)
        from dbt_oci_lineage.shared.bucket import Bucket  # the SDK is slow to import

        assert place
        return self._timed([partial(Bucket, place, self._settings)])[0]  # signing in may need the network

    def _for_each(self, call: Callable[[str], T], names: Sequence[str]) -> list[T]:
        results = []
        for start in range(0, len(names), CALLS_AT_ONCE):
            results += self._timed([partial(call, name) for name in names[start : start + CALLS_AT_ONCE]])
        return results

    def _timed(self, calls: Sequence[Callable[[], T]]) -> list[T]:
        now, timeout = time.monotonic(), self._settings.timeout
        deadline = now + (timeout if self.is_patient else min(timeout, self._left + now - self._idle_since))
        results: list[futures.Future[T]] = [futures.Future() for _ in calls]
        for tries_left in reversed(range(TRIES_AT_ONCE)):
            for call, result in zip(calls, results, strict=True):
                if not result.done() and time.monotonic() < deadline:
                    in_background(call).add_done_callback(partial(_take_if_first, result))
            seconds = deadline - time.monotonic()
            futures.wait(results, min(seconds, timeout / 4) if tries_left else seconds)
        self._idle_since = time.monotonic()
        self._left = max(0.0, deadline - self._idle_since)
        if not all(result.done() for result in results):
            raise UserError(f"It did not answer within {timeout:g} s. Check the network, or increase `timeout`.")
        return [result.result() for result in results]


def _take_if_first(result: "futures.Future[T]", attempt: "futures.Future[T]") -> None:
    with contextlib.suppress(futures.InvalidStateError):  # another attempt has answered
        if error := attempt.exception():
            result.set_exception(error)
        else:
            result.set_result(attempt.result())
