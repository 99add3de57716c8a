"""A storage that cannot keep its user waiting. All its calls together get `timeout` seconds."""

import time
from collections.abc import Callable, Sequence
from concurrent import futures
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.shared.storage import Folder, Storage
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.threads import in_background

T = TypeVar("T")

_READS_AT_ONCE = 16
_REGAINED = 0.1  # of each second without a call, so that a process which lives for days does not run out


class TimedStorage:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._left, self._idle_since = settings.timeout, time.monotonic()

    def create(self, name: str, content: bytes) -> None:
        self._timed([partial(self._storage.create, name, content)])

    def read(self, names: Sequence[str]) -> list[bytes | None]:
        contents = []
        for start in range(0, len(names), _READS_AT_ONCE):
            contents += self._timed(
                [partial(self._storage.read, name) for name in names[start : start + _READS_AT_ONCE]]
            )
        return contents

    def names(self, start: str = "") -> list[str]:
        return self._timed([partial(self._storage.list, start)])[0]

    def clock_offset(self) -> float:
        return self._timed([self._storage.clock_offset])[0]

    @cached_property
    def _storage(self) -> Storage:
        if isinstance(place := self._settings.shared_state, Path):
            return Folder(place)
        from dbt_oci_lineage.shared.bucket import Bucket  # the SDK is slow to import

        assert place
        return self._timed([partial(Bucket, place, self._settings)])[0]  # signing in may need the network

    def _timed(self, calls: Sequence[Callable[[], T]]) -> list[T]:
        started_at, timeout = time.monotonic(), self._settings.timeout
        if self._left > 0:
            self._left = min(timeout, self._left + (started_at - self._idle_since) * _REGAINED)
            running = list(map(in_background, calls))
            is_late = bool(futures.wait(running, self._left).not_done)
            self._idle_since = time.monotonic()
            self._left = 0 if is_late else self._left - (self._idle_since - started_at)
            if not is_late:
                return [each.result() for each in running]
        raise UserError(f"It did not answer within {timeout:g} s. Check the network, or increase `timeout`.")
