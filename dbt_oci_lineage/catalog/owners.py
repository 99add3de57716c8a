"""Which of the processes that share an outbox are alive. Each holds a file lock, which the system frees as it dies."""

import contextlib
import time
import uuid
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock, Timeout


class Owner:
    def __init__(self, folder: Path) -> None:
        self.name = uuid.uuid4().hex
        self._folder = folder / "owners"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._lock = self._lock_of(self.name)
        self._lock.acquire()

    def dead_among(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name != self.name and self._bury_if_dead(name)]

    def leave(self) -> None:
        self._lock.release()
        (self._folder / self.name).unlink(missing_ok=True)
        for path in self._folder.iterdir():
            with contextlib.suppress(OSError):
                if path.stat().st_mtime < time.time() - 3600:  # a new file may not be locked yet
                    self._bury_if_dead(path.name)

    def _bury_if_dead(self, name: str) -> bool:
        try:
            with self._lock_of(name).acquire(blocking=False):
                pass
        except Timeout:
            return False
        (self._folder / name).unlink(missing_ok=True)
        return True

    def _lock_of(self, name: str) -> FileLock:
        return FileLock(self._folder / name, mode=0o600, thread_local=False)
