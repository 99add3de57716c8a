"""The outbox's SQLite file: its format, and opening it whatever state it is in."""

import contextlib
import logging
import sqlite3
import time
from pathlib import Path

from filelock import FileLock

from dbt_oci_lineage.util.files import private_file

log = logging.getLogger(__name__)

FILE_NAME = "outbox.sqlite"
_SUSPECT, _STALE_LEDGER = "outbox.suspect", "ledger.stale"
_CHECKED_BYTES = 2**22  # checking reads the whole file, so a larger one is checked only after a sign of damage

# One script for each version of the format, which `user_version` counts. Add to these; never change one.
MIGRATIONS = (
    """
    create table destinations (key text primary key, access text not null);
    create table events (
        id integer primary key autoincrement,
        destination text not null references destinations,
        digest blob not null,
        job_namespace text not null,
        job_name text not null,
        run_id text not null,
        type text not null,
        time real not null,
        state text not null check (state in ('provisional', 'waiting', 'rejected')),
        owner text,
        reason text,
        request_id text,
        unique (destination, digest)
    );
    create table bodies (id integer primary key references events on delete cascade, zlib_json blob not null);
    create index events_by_job on events (destination, job_name, job_namespace, time);
    create index events_by_state on events (destination, state, owner);
    """,
    """
    alter table destinations add has_accepted integer not null default 0;
    alter table events add retries integer not null default 0;  -- after a rejection; each has its own retry token
    alter table events add failed_runs integer not null default 0;  -- in which other events were accepted
    alter table events add is_outdated integer not null default 0;  -- a newer event of its job has taken its place
    alter table events add fingerprint blob;  -- these two go to the ledger when it is accepted
    alter table events add facts text;
    alter table events add run integer;  -- in `runs`, which may have forgotten it
    create table ledger (
        destination text not null,
        job_name text not null,
        job_namespace text not null,
        fingerprint blob,  -- null: what the catalog has of the job is not known
        facts text,
        is_retired integer not null default 0,
        accepted_at real not null,
        import_job_key text,  -- these two until its latest import is seen to end
        import_execution_key text,
        import_failure text,
        import_failures integer not null default 0,
        primary key (destination, job_name, job_namespace)
    ) without rowid;
    create table runs (
        id integer primary key autoincrement,
        destination text not null,
        project text,
        started_at real not null,
        command text not null,
        target text,
        accepted integer not null default 0,
        unchanged integer not null default 0
    );
    drop index events_by_job;
    drop index events_by_state;
    create index events_by_job on events (destination, state, job_name, job_namespace, time);
    create index events_by_owner on events (owner) where owner is not null;
    """,
    """
    alter table ledger add newest_at real not null default 0;  -- the time of the job's newest event that was sent
    update ledger set newest_at = accepted_at where facts is not null;
    create table accepted (id integer primary key);  -- events, so that the process which stored one can tell
    create table annotations (  -- what `annotate` wrote on each harvested table
        destination text not null,  -- the catalog's OCID
        project text not null,
        harvested_table text not null,
        written text not null,
        primary key (destination, project, harvested_table)
    ) without rowid;
    """,
    """
    alter table bodies add job_facts blob;  -- null for earlier events, whose facts are read from their facets
    """,
)


def connect(folder: Path | None, lock_seconds: float) -> sqlite3.Connection:
    if folder is None:
        return _prepared(":memory:", 0)
    path = private_file(folder / FILE_NAME)
    with FileLock(folder / "opening.lock", timeout=lock_seconds, mode=0o600):
        try:
            is_suspect = (folder / _SUSPECT).exists()
            (folder / _SUSPECT).unlink(missing_ok=True)
            db = _prepared(path, lock_seconds, checks=is_suspect or path.stat().st_size < _CHECKED_BYTES)
            if (folder / _STALE_LEDGER).exists():
                db.execute("update ledger set fingerprint = null")
                (folder / _STALE_LEDGER).unlink()
            return db
        except sqlite3.DatabaseError as error:
            if not is_damage(error):
                raise
        aside = path.with_name(f"outbox-damaged-{time.time_ns()}.sqlite")
        for suffix in ("-wal", "-shm", ""):
            if (part := Path(f"{path}{suffix}")).exists():
                part.rename(f"{aside}{suffix}")
        fix = "To send the latest runs again, run `dbt-oci publish target/openlineage.jsonl`"
        log.warning("The outbox was corrupt, so it was moved to %s. Any events in it were not sent. %s.", aside, fix)
        return _prepared(private_file(path), lock_seconds)


def is_damage(error: Exception) -> bool:
    # A full, locked or read-only file raises a subclass.
    return type(error) is sqlite3.DatabaseError


def check_next_time(folder: Path) -> None:
    with contextlib.suppress(OSError):  # the next process then meets the damage as this one did
        private_file(folder / _SUSPECT)


def distrust_ledger(folder: Path) -> None:
    """Mark that events were accepted which the ledger could not be told of.

    An empty file can be made even on a full disk.
    """
    with contextlib.suppress(OSError):  # the ledger is then right again after `resend_after`
        private_file(folder / _STALE_LEDGER)


def _prepared(path: Path | str, lock_seconds: float, *, checks: bool = False) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=lock_seconds, isolation_level=None, check_same_thread=False)
    try:
        (version,) = db.execute("pragma user_version").fetchone()
        if version > len(MIGRATIONS):
            raise sqlite3.OperationalError("a newer dbt-oci wrote it, so upgrade this one")
        if checks and db.execute("pragma quick_check(1)").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("malformed")
        if version == 0:
            db.executescript("pragma auto_vacuum = incremental; pragma journal_mode = wal;")
        db.executescript("pragma synchronous = normal; pragma foreign_keys = on;")
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            db.executescript(f"begin immediate; {script} pragma user_version = {number}; commit;")
    except sqlite3.Error:
        db.close()
        raise
    return db
