"""Where shared state is kept: objects that are created, read and listed, and never changed or deleted."""

import os
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from dbt_oci_lineage.util.errors import UserError, reason
from dbt_oci_lineage.util.files import write_whole

PAGE = 1000  # Object Storage's largest


class Storage(ABC):
    """A name has the form `FOLDER/FILE`. Each method raises UserError."""

    @abstractmethod
    def create(self, name: str, content: bytes) -> None: ...

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """None if it has been deleted."""

    @abstractmethod
    def list(self, start: str = "") -> list[str]:
        """The first names from `start` on, in order. Fewer than a page means that there are no more."""

    @abstractmethod
    def clock_offset(self) -> float:
        """How many seconds the storage's clock is ahead of this machine's. It is asked after a `list`."""


class Folder(Storage):
    def __init__(self, root: Path) -> None:
        self._root = root / "log"

    def create(self, name: str, content: bytes) -> None:
        write_whole(self._root / name, [content])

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
        """A file server stamps a new file with its own time."""
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=self._root, prefix=".clock-") as probe:
                return os.fstat(probe.fileno()).st_mtime - time.time()
        except OSError:  # whoever may only read needs no offset, and a write will say what is wrong
            return 0.0

    def _names(self, start: str) -> Iterator[str]:
        for folder in sorted(self._root.iterdir()):
            if folder.name >= start.partition("/")[0] and folder.is_dir():
                names = (f"{folder.name}/{file}" for file in sorted(os.listdir(folder)))  # noqa: PTH208
                yield from (name for name in names if name >= start)
