"""What is slow to work out, kept between runs. Losing it costs only time, so its errors are only logged."""

import contextlib
import hashlib
import logging
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from dbt_oci_lineage import __version__
from dbt_oci_lineage.events.secrets.masking import has_secret
from dbt_oci_lineage.util.files import private_file

log = logging.getLogger(__name__)
T = TypeVar("T")

MAX_BYTES = 64 * 2**20
_SCHEMA = """
pragma journal_mode = wal;
pragma synchronous = off;
create table if not exists entries (key blob primary key, value blob not null, used_at real not null);
"""


def _code_digest() -> bytes:
    # People install from a checkout, where the analysis may change and the version not.
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


class Cache:
    def __init__(self, folder: Path, max_bytes: int = MAX_BYTES) -> None:
        self._path, self._max_bytes = folder / "cache.sqlite", max_bytes
        self._salt = f"{__version__} {version('sqlglot')}".encode() + _code_digest()
        self._used: dict[bytes, Any] = {}
        self._db: sqlite3.Connection | None = None
        with self._ignoring_faults():
            self._db = sqlite3.connect(private_file(self._path), timeout=1, check_same_thread=False)
            self._db.executescript(_SCHEMA)

    def get(self, key: object, shape: type[T]) -> T | None:
        digest = self._digest(key)
        if digest not in self._used and self._db:
            with self._ignoring_faults():
                for (value,) in self._db.execute("select value from entries where key = ?", [digest]).fetchall():
                    self._used[digest] = msgspec.json.decode(zlib.decompress(value), type=shape)
        return self._used.get(digest)

    def put(self, entries: Mapping[Any, object]) -> None:
        rows = []
        for key, value in entries.items():
            digest = self._digest(key)
            if self._used.get(digest) != value:
                self._used[digest] = value
                encoded = msgspec.json.encode(value)
                if not has_secret(encoded.decode()):
                    rows.append((digest, zlib.compress(encoded, 1), time.time()))
        if rows and self._db:
            with self._ignoring_faults(), self._db as db:
                db.executemany("replace into entries values (?, ?, ?)", rows)

    def close(self) -> None:
        """Forget what was used least recently, down to the bound."""
        if not self._db:
            return
        now = time.time()
        with self._ignoring_faults(), contextlib.closing(self._db) as db, db:
            touch = "update entries set used_at = ? where key = ? and used_at < ?"
            db.executemany(touch, [(now, digest, now - 3600) for digest in self._used])
            if self._path.stat().st_size > self._max_bytes:
                db.execute(
                    "delete from entries where key in (select key from (select key, sum(length(value) + 100)"
                    " over (order by used_at desc, key) as total from entries) where total > ?)",
                    [self._max_bytes // 2],
                )
                db.commit()
                db.execute("vacuum")

    def _digest(self, key: object) -> bytes:
        return hashlib.sha256(self._salt + msgspec.json.encode(key)).digest()

    @contextlib.contextmanager
    def _ignoring_faults(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, zlib.error, msgspec.MsgspecError) as error:
            log.debug("The cache is not used: %s", error)
            self._db = None
            if type(error) is sqlite3.DatabaseError:  # damaged, so the next run starts afresh
                with contextlib.suppress(OSError):
                    self._path.unlink()
