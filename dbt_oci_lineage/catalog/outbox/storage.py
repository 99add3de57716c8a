"""Events that the catalog has not yet accepted.

A *provisional* event belongs to a running job, which will replace it; it is sent only if that job dies. A *waiting*
event is claimed by one process for each call. A *rejected* one stays until someone drops it or tries it again.

What a run does here goes through an index, so that its cost does not grow with the backlog.
"""

import contextlib
import hashlib
import json
import sqlite3
import time
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.payload import JobKey, Payload
from dbt_oci_lineage.catalog.oci.replies import Reply
from dbt_oci_lineage.catalog.outbox.file import check_next_time, connect, is_damage
from dbt_oci_lineage.catalog.outbox.lease import Liveness, ProcessLease
from dbt_oci_lineage.catalog.outbox.ledger import OF_JOB, Import, Ledger, RunStart
from dbt_oci_lineage.catalog.outbox.rows import OutboxTables
from dbt_oci_lineage.events.event import CLOCK_SLACK_SECONDS, moment
from dbt_oci_lineage.util.enums import EventType, StrEnum
from dbt_oci_lineage.util.errors import UserError, reason

MAX_BYTES = 512 * 2**20
LOCK_SECONDS = 10.0
FAULTS = (sqlite3.Error, OSError)
FIRST_ID_IN_MEMORY = 2**62  # so that an id says which outbox holds it

_AMONG = "id in (select value from json_each(?))"


class OutboxFull(sqlite3.OperationalError):
    pass


class EventState(StrEnum):
    PROVISIONAL = "provisional"
    WAITING = "waiting"
    REJECTED = "rejected"


class Put(Enum):
    PROVISIONAL = auto()
    FINAL = auto()
    REPLACING = auto()  # final, and in place of its job's events from earlier runs


class Entry(Struct, frozen=True):
    id: int
    destination: str
    job_namespace: str
    job_name: str
    run_id: str
    type: EventType
    time: datetime
    state: EventState
    reason: str | None
    request_id: str | None


class Position(NamedTuple):
    """Where a waiting event stands in its job's order."""

    time: float
    id: int


class Backlog(NamedTuple):
    to: Destination
    events: int  # waiting or rejected
    has_accepted: bool  # anything, ever


class Outbox:
    def __init__(self, folder: Path | None, lock_seconds: float = LOCK_SECONDS, first_id: int = 0) -> None:
        # With no folder, the outbox is in memory and lasts only as long as this process.
        self._db = connect(folder, lock_seconds)
        self.ledger = Ledger(self._db, self.now)
        self.tables = OutboxTables(self._db)
        self.lease = ProcessLease(folder) if folder else None
        self.max_bytes = MAX_BYTES if folder else None
        self._me = self.lease.name if self.lease else "me"
        self.run_id: int | None = None  # in the ledger
        self._accepted: Counter[Destination] = Counter()
        self._provisional: dict[tuple[str, str], int] = {}
        if first_id:
            self._write("insert into sqlite_sequence values ('events', ?)", first_id)

    def now(self) -> float:
        return time.time()

    @property
    def provisional_ids(self) -> Iterable[int]:
        return self._provisional.values()

    def copy_from(self, disk: "Outbox", to: Destination) -> None:
        """Take the ledger and the events that this process may send, without their bodies."""
        may_send = "destination = ? and (state != 'provisional' or owner = ?)"
        with self._transaction() as db:
            self.tables.copy_from(disk.tables, "events", may_send, to.key, disk._me)
            self.tables.copy_from(disk.tables, "ledger", "destination = ?", to.key)
            db.execute("update events set owner = case when state = 'provisional' then ? end", [self._me])
            self.tables.forget_fingerprints()  # a ledger that cannot be kept up to date is not trusted
        self._provisional = dict(disk._provisional)

    def ids_from(self, first: int) -> list[int]:
        return [id for (id,) in self._read("select id from events where id >= ?", first)]

    def wait_for_lock(self, seconds: float) -> None:
        self._read(f"pragma busy_timeout = {int(seconds * 1000)}")

    def address(self, to: Destination) -> None:
        """Note how the destination was last reached, for a `flush` that has no settings of its own."""
        upsert = "on conflict (key) do update set access = excluded.access"
        self._write(f"insert into destinations (key, access) values (?, ?) {upsert}", to.key, _access(to))

    def note_run(self, to: Destination, run: RunStart) -> None:
        with self._transaction():
            self.run_id = self.ledger.note_run(to, run)

    def note_unchanged(self, jobs: int) -> None:
        self._write("update runs set unchanged = ? where id = ?", jobs, self.run_id)

    def put(self, to: Destination, payloads: Sequence[Payload], how: Put = Put.FINAL) -> list[int]:
        packed = [zlib.compress(payload.body, 1) for payload in payloads]
        with self._transaction():
            if self.max_bytes and self._size() + sum(map(len, packed)) > self.max_bytes:
                raise OutboxFull(f"it has reached its limit of {self.max_bytes >> 20} MiB")
            ids = [self._put(to, *each, how) for each in zip(payloads, packed, strict=True)]
        if how is Put.PROVISIONAL:
            self._provisional |= {(each.run_id, each.type): id for each, id in zip(payloads, ids, strict=True)}
        return ids

    def withdraw(self, events: Iterable[tuple[str, str]]) -> None:
        """Forget the provisional events with these run ids and types."""
        if ids := list(filter(None, map(self._provisional.get, events))):
            self._write(f"delete from events where {_AMONG} and state = 'provisional'", json.dumps(ids))

    def confirm(self) -> None:
        """Make our provisional events wait, since no final form of them is coming."""
        self._release("owner = ? and state = 'provisional'", self._me)

    def release_other_owners(self) -> None:
        """Take over all that dead processes held, and the claims of paused ones."""
        owners = self._read("select distinct owner from events where owner is not null and owner != ?", self._me)
        for (name,) in owners:
            assert self.lease
            liveness = self.lease.liveness(name)
            if liveness is Liveness.SUPERSEDED:
                self._write("delete from events where owner = ? and state = 'provisional'", name)
                self.lease.forget(name)
            if liveness is Liveness.PAUSED:
                self._release("owner = ? and state = 'waiting'", name)
            elif liveness is not Liveness.RUNNING:
                self._release("owner = ?", name)

    def job_after(self, to: Destination, job: JobKey | None) -> JobKey | None:
        """Return the next job with an event waiting.

        It takes two queries, as SQLite would scan a job's events for one.
        """
        select = "select job_name, job_namespace from events where destination = ? and state = 'waiting'"
        order = "order by job_name, job_namespace limit 1"
        if job is None:
            rows = self._read(f"{select} {order}", to.key)
        else:
            rows = self._read(f"{select} and job_name = ? and job_namespace > ? {order}", to.key, *job)
            rows = rows or self._read(f"{select} and job_name > ? {order}", to.key, job.name)
        return JobKey(*rows[0]) if rows else None

    def oldest(self, to: Destination, job: JobKey, skipping: Iterable[int] = ()) -> Position | None:
        waiting = f"{OF_JOB} and state = 'waiting' and not {_AMONG}"
        query = f"select time, id from events where {waiting} order by time, id limit 1"
        return next((Position(*row) for row in self._read(query, to.key, *job, json.dumps(list(skipping)))), None)

    def claim(self, id: int) -> bool:
        """Claim the event, and return False if another process is sending it or has sent it."""
        if not self._read("select 1 from events where id = ? and coalesce(owner, ?) = ?", id, self._me, self._me):
            return False
        free = "state = 'waiting' and coalesce(owner, ?) = ?"
        return bool(
            self._write(f"update events set owner = ? where id = ? and {free}", self._me, id, self._me, self._me)
        )

    def payload(self, id: int) -> Payload | None:
        """Return None if it has gone. Raise zlib.error or ValueError if it is damaged."""
        fields = "job_name, job_namespace, run_id, type, time, retries"
        fields += ", events.fingerprint, events.facts, coalesce(import_failures, 0)"
        tables = "events left join ledger using (destination, job_name, job_namespace)"
        with self._db:
            self._db.execute("begin")  # so that the body cannot go between the two reads
            for name, namespace, run_id, kind, at, *rest in self._read(
                f"select {fields} from {tables} where id = ?", id
            ):
                body = self.tables.body(id)
                payload = Payload(JobKey(name, namespace), run_id, EventType(kind), moment(at), body.json, *rest)
                return msgspec.structs.replace(payload, facts=body.facts)
        return None

    def accept(self, to: Destination, id: int, payload: Payload, reply: Reply) -> None:
        with self._transaction() as db:
            self.ledger.note_accepted(to, payload, reply)
            run = "coalesce((select run from events where id = ?), ?)"
            own_run = self.run_id if id >= FIRST_ID_IN_MEMORY else None
            db.execute(f"update runs set accepted = accepted + 1 where id = {run}", [id, own_run])
            db.execute("delete from events where id = ?", [id])
            db.execute("insert or ignore into accepted values (?)", [id])
            self._accepted[to] += 1
            if self._accepted[to] % 1000 == 0:  # a transport may never be closed
                self._forget_oldest()
            db.execute("update destinations set has_accepted = 1 where key = ? and not has_accepted", [to.key])
            older = f"{OF_JOB} and state = 'rejected' and time <= ? and not is_outdated"
            db.execute(
                f"update events set is_outdated = 1 where {older}", [to.key, *payload.job, payload.time.timestamp()]
            )

    def note_import_ended(self, to: Destination, ended: Import, failure: str | None) -> None:
        self.ledger.note_import_ended(to, ended, failure)

    def note_excluded(self, to: Destination, jobs: Collection[JobKey]) -> None:
        # No run will send these jobs again, so a failed import of theirs no longer counts.
        for job in jobs:
            self.ledger.forget_failed_import(to, job)

    def postpone(self, id: int, why: str, request_id: str | None) -> None:
        self._end_call("id = ?", id, "reason = ?, request_id = ?, owner = nullif(owner, ?)", why, request_id, self._me)

    def reject(self, id: int, why: str, request_id: str | None) -> None:
        self._end_call("id = ?", id, "reason = ?, request_id = ?, owner = null, state = 'rejected'", why, request_id)

    def count_failed_run(self, id: int) -> int:
        self._write("update events set failed_runs = failed_runs + 1 where id = ?", id)
        return sum(runs for (runs,) in self._read("select failed_runs from events where id = ?", id))

    def remove(self, ids: Iterable[int]) -> None:
        self._write(f"delete from events where {_AMONG}", json.dumps(list(ids)))

    def retry_rejected(self) -> int:
        """Let rejected events wait again. Return how many stay rejected, since they would replace newer lineage."""
        fields = "state = 'waiting', retries = retries + 1, failed_runs = 0"
        self._write(f"update events set {fields} where state = 'rejected' and not is_outdated")
        return self.counts()[EventState.REJECTED]

    def readdress(self, old: Destination, new: Destination) -> None:
        self.address(new)
        self._write(
            "update or replace events set destination = ? where destination = ? and owner is null", new.key, old.key
        )

    def counts(self, to: Destination | None = None) -> Counter[EventState]:
        where, values = ("where destination = ?", [to.key]) if to else ("", [])
        rows = self._read(f"select state, count(*) from events {where} group by state", *values)
        return Counter({EventState(state): number for state, number in rows})

    def count_accepted(self, ids: Iterable[int]) -> int:
        return int(self._read(f"select count(*) from accepted where {_AMONG}", json.dumps(list(ids)))[0][0])

    def count_outdated(self, to: Destination) -> int:
        """Count the rejected events whose jobs have had a newer event accepted."""
        query = "select count(*) from events where destination = ? and state = 'rejected' and is_outdated"
        return int(self._read(query, to.key)[0][0])

    def entries(self, ids: Iterable[int] | None = None) -> list[Entry]:
        fields = "id, destination, job_namespace, job_name, run_id, type, time, state, reason, request_id"
        where, values = ("", []) if ids is None else (f"where {_AMONG}", [json.dumps(list(ids))])
        rows = self._read(f"select {fields} from events {where} order by id", *values)
        return [
            Entry(id, to, namespace, name, run_id, EventType(kind), moment(at), EventState(state), why, request_id)
            for id, to, namespace, name, run_id, kind, at, state, why, request_id in rows
        ]

    def destinations(self) -> list[Destination]:
        return [msgspec.json.decode(to, type=Destination) for (to,) in self._read("select access from destinations")]

    def backlogs(self) -> list[Backlog]:
        events = "select count(*) from events where destination = key and state != 'provisional'"
        rows = self._read(f"select access, ({events}), has_accepted from destinations")
        return [Backlog(msgspec.json.decode(to, type=Destination), n, bool(has)) for to, n, has in rows if n]

    def close(self, *, is_superseded: bool = False) -> None:
        # `is_superseded`: our provisional events could not be removed, and their final forms have been sent.
        with contextlib.suppress(*FAULTS):  # the next process releases what a dead one holds
            if not is_superseded:
                self._release("owner = ?", self._me)
                self._forget_oldest()
                self._db.executescript("pragma incremental_vacuum")
        self._db.close()
        if self.lease:
            with contextlib.suppress(OSError):
                self.lease.release(is_superseded=is_superseded)

    def _put(self, to: Destination, payload: Payload, packed: bytes, how: Put) -> int:
        db, job, at = self._db, [to.key, *payload.job], payload.time.timestamp()
        earlier = self._provisional.get((payload.run_id, payload.type))
        if earlier and not db.execute("delete from events where id = ? and state = 'provisional'", [earlier]).rowcount:
            return earlier  # it has gone ahead of a newer run of its job, and must not follow that run too
        is_provisional = how is Put.PROVISIONAL
        if not is_provisional:
            self.ledger.mark_unconfirmed(to, payload)
            older = f"{OF_JOB} and state = 'provisional' and run_id != ? and time <= ?"
            db.execute(f"update events set state = 'waiting', owner = null where {older}", [*job, payload.run_id, at])
        future = self.now() + CLOCK_SLACK_SECONDS
        if at < future:  # what was stored while the clock was ahead must not go after this
            ahead = f"{OF_JOB} and state in ('waiting', 'rejected') and time > ?"
            db.execute(f"update events set time = ? where {ahead}", [at - 1, *job, future])
        if how is Put.REPLACING:
            replaced = f"{OF_JOB} and state in ('waiting', 'rejected') and run_id != ? and time <= ?"
            db.execute(f"delete from events where {replaced} and owner is null", [*job, payload.run_id, at])
            # One in flight stays until its call ends, or the new one could overtake it.
            db.execute(f"update events set is_outdated = 1 where {replaced}", [*job, payload.run_id, at])
        digest = hashlib.sha256(payload.body).digest()
        state, owner = (EventState.PROVISIONAL, self._me) if is_provisional else (EventState.WAITING, None)
        fields = "digest, run_id, type, time, state, owner, fingerprint, facts"
        values = (
            digest,
            payload.run_id,
            payload.type.value,
            at,
            state.value,
            owner,
            payload.fingerprint,
            payload.published_job,
        )
        db.execute(
            f"insert into events (destination, job_name, job_namespace, {fields}) values (?, ?, ?{', ?' * len(values)})"
            " on conflict (destination, digest)"
            " do update set state = 'waiting', retries = retries + 1 where state = 'rejected' and not is_outdated",
            [*job, *values],
        )
        id: int = self._read("select id from events where destination = ? and digest = ?", to.key, digest)[0][0]
        db.execute("update events set run = ? where id = ?", [self.run_id, id])
        self.tables.write_body(id, packed, payload.facts)
        return id

    def _forget_oldest(self) -> None:
        for to in self._accepted:
            self.ledger.forget_oldest_jobs(to)
            self._db.execute(
                "delete from accepted where id < (select id from accepted order by id desc limit 1 offset 20000)"
            )

    def _release(self, condition: str, owner: str) -> None:
        if self._read(f"select 1 from events where {condition} limit 1", owner):  # a read needs no lock
            self._end_call(condition, owner, "state = 'waiting', owner = null")

    def _end_call(self, condition: str, key: object, fields: str, *values: object) -> None:
        # An event that was replaced while it was in flight goes now.
        with self._transaction() as db:
            db.execute(f"delete from events where {condition} and state = 'waiting' and is_outdated", [key])
            db.execute(f"update events set {fields} where {condition}", [*values, key])

    def _size(self) -> int:
        used = "(page_count - freelist_count) * page_size"
        return int(self._read(f"select {used} from pragma_page_count, pragma_freelist_count, pragma_page_size")[0][0])

    def _read(self, query: str, *values: object) -> list[Any]:
        return self._db.execute(query, values).fetchall()

    def _write(self, statement: str, *values: object) -> int:
        with self._transaction() as db:
            return db.execute(statement, values).rowcount

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._db:
            self._db.execute("begin immediate")
            yield self._db


@contextlib.contextmanager
def opened(folder: Path) -> Iterator[Outbox]:
    """Open the outbox for a command that cannot go on without it."""
    try:
        with contextlib.closing(Outbox(folder)) as outbox:
            outbox.release_other_owners()
            yield outbox
    except FAULTS as error:
        if is_damage(error):
            check_next_time(folder)
        fix = "Run this again to start a new one." if is_damage(error) else "Check state_dir."
        raise UserError(f"The outbox in {folder} cannot be used: {reason(error)}. {fix}") from None


def _access(to: Destination) -> str:
    return msgspec.json.encode(to).decode()
