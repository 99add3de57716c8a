"""Where shared state is kept: objects that are created, read and listed. None is ever changed."""

import contextlib
import os
import stat
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.util.errors import UserError, reason
from dbt_oci_lineage.util.files import write_whole
from dbt_oci_lineage.util.threads import in_background

PAGE = 1000  # Object Storage's largest
CALLS_AT_ONCE = 16
TRIES_AT_ONCE = 3  # of one call, while the earlier ones hang
T = TypeVar("T")


class Storage(ABC):
    """A folder or a bucket whose objects are named `FOLDER/FILE`. Each method raises UserError."""

    least_seconds_to_be_overtaken = 0.0  # by a hundred writes, each of which has listed the one before it

    @abstractmethod
    def create(self, name: str, content: bytes) -> None: ...

    @abstractmethod
    def claim(self, name: str) -> bool:
        """Create an empty object. False if it exists."""

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """Return None if it has been deleted."""

    @abstractmethod
    def list(self, start: str = "") -> list[str]:
        """Return the first names from `start` on, in order. Fewer than a page means that there are no more."""

    @abstractmethod
    def clock_offset(self) -> float:
        """Return how many seconds the storage's clock is ahead of this machine's. It is asked after a `list`."""


class Folder(Storage):
    def __init__(self, root: Path) -> None:
        self._root = root / "log"

    def create(self, name: str, content: bytes) -> None:
        path = self._root / name
        self._make_folders(path.parent)
        write_whole(path, [content])
        _share_with_group(path, stat.S_IRGRP)

    def claim(self, name: str) -> bool:
        self._make_folders((self._root / name).parent)
        try:
            (self._root / name).touch(exist_ok=False)
        except FileExistsError:
            return False
        except OSError as error:
            raise UserError(f"{name} cannot be written: {reason(error)}. Check the folder and the disk.") from None
        return True

    def delete(self, name: str) -> None:
        try:
            (self._root / name).unlink(missing_ok=True)
        except OSError as error:
            raise UserError(f"{name} cannot be deleted: {reason(error)}. Check the folder's permissions.") from None

    def read(self, name: str) -> bytes | None:
        try:
            return (self._root / name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise UserError(f"{name} cannot be read: {reason(error)}. Check its permissions.") from None

    def list(self, start: str = "") -> list[str]:
        try:
            return list(islice(self._names(start), PAGE))
        except FileNotFoundError:  # nothing has been written yet
            return []
        except OSError as error:
            raise UserError(
                f"The folder cannot be listed: {reason(error)}. Check the path and its permissions."
            ) from None

    def clock_offset(self) -> float:
        # A file server stamps a new file with its own time.
        try:
            self._make_folders(self._root)
            with tempfile.TemporaryFile(dir=self._root, prefix=".clock-") as probe:
                return os.fstat(probe.fileno()).st_mtime - time.time()
        except (OSError, UserError):  # whoever may only read needs no offset, and a write will say what is wrong
            return 0.0

    def _make_folders(self, innermost: Path) -> None:
        try:
            for folder in (*reversed(innermost.parents), innermost):
                if not folder.exists() or folder.is_relative_to(self._root.parent):
                    folder.mkdir(exist_ok=True)
                    _share_with_group(folder, stat.S_IRWXG)
        except OSError as error:
            raise UserError(f"{innermost} cannot be created: {reason(error)}. Check its permissions.") from None

    def _names(self, start: str) -> Iterator[str]:
        for folder in sorted(self._root.iterdir()):
            if folder.name >= start.partition("/")[0] and folder.is_dir():
                names = (f"{folder.name}/{file}" for file in sorted(os.listdir(folder)))  # noqa: PTH208
                yield from (name for name in names if name >= start)


def _share_with_group(path: Path, rights: int) -> None:
    # A setgid folder is meant for a group, and the usual umask would let only its first user write there.
    with contextlib.suppress(OSError):  # only its owner can, and whoever then cannot write is told
        parent, own = path.parent.stat().st_mode, path.stat().st_mode
        if parent & stat.S_ISGID and (missing := parent & rights & ~own):
            path.chmod(stat.S_IMODE(own) | missing)


class TimedStorage:
    """A storage that cannot keep its user waiting.

    Calls that follow each other get `timeout` seconds in all, and the time between calls is given back. A call that
    hangs is made again beside the first, so one bad connection costs only a part of that time.
    """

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
        # Each page is listed only when it is reached.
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
        from dbt_oci_lineage.state.shared.bucket import Bucket  # the SDK is slow to import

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
