"""Which of the processes that share an outbox are running. Each holds a file lock until it dies."""

import contextlib
import os
import time
import uuid
from enum import Enum, auto
from pathlib import Path

from filelock import FileLock, Timeout

PAUSED_SECONDS = 3.0  # a running process renews its lease every second


class Liveness(Enum):
    RUNNING = auto()
    PAUSED = auto()
    DEAD = auto()
    SUPERSEDED = auto()  # dead, having sent the final forms of its provisional events


class ProcessLease:
    def __init__(self, folder: Path) -> None:
        self.name = uuid.uuid4().hex
        self._folder = folder / "owners"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._lock = self._lock_of(self.name)
        self._lock.acquire()

    def renew(self) -> None:
        with contextlib.suppress(OSError):  # others then repeat our calls, under the same retry tokens
            os.utime(self._folder / self.name)

    def liveness(self, name: str) -> Liveness:
        path = self._folder / name
        try:
            with self._lock_of(name).acquire(blocking=False):
                pass
        except Timeout:
            with contextlib.suppress(FileNotFoundError):  # it has just ended
                renewed = path.stat().st_atime  # not st_mtime, which older filelocks change on each try for the lock
                return Liveness.PAUSED if abs(time.time() - renewed) > PAUSED_SECONDS else Liveness.RUNNING
        path.unlink(missing_ok=True)
        return Liveness.SUPERSEDED if path.with_suffix(".superseded").exists() else Liveness.DEAD

    def release(self, *, is_superseded: bool = False) -> None:
        # An empty file can be made on a full disk, and needs no lock.
        if is_superseded:
            (self._folder / f"{self.name}.superseded").touch(0o600)
        self._lock.release()
        (self._folder / self.name).unlink(missing_ok=True)
        for path in self._folder.iterdir():
            with contextlib.suppress(OSError):
                if not path.suffix and path.stat().st_mtime < time.time() - 3600:  # a new file may not be locked yet
                    self.liveness(path.name)

    def forget(self, name: str) -> None:
        (self._folder / f"{name}.superseded").unlink(missing_ok=True)

    def _lock_of(self, name: str) -> FileLock:
        return FileLock(self._folder / name, mode=0o600, thread_local=False)
