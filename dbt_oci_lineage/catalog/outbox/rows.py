"""The outbox's rows as values, for copying them to and from shared state. Each field is the column of its name."""

import sqlite3
import zlib
from collections.abc import Iterable
from typing import ClassVar, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from dbt_oci_lineage.catalog.oci.payload import JobKey, Payload
from dbt_oci_lineage.events.event import moment
from dbt_oci_lineage.events.facts import JobFacts, PublishedJob
from dbt_oci_lineage.util.enums import EventType


class Row(Struct, frozen=True, omit_defaults=True):
    table: ClassVar[str]
    primary_key: ClassVar[str] = "id"
    destination: str


class JobRow(Row, frozen=True):
    job_name: str
    job_namespace: str

    @property
    def job(self) -> JobKey:
        return JobKey(self.job_name, self.job_namespace)


class EventRow(JobRow, frozen=True):
    table = "events"
    id: int
    digest: bytes
    run_id: str
    type: EventType
    time: float
    fingerprint: bytes | None = None
    facts: str | None = None  # its PublishedJob
    run: int | None = None
    state: str = "waiting"
    reason: str | None = None
    request_id: str | None = None
    retries: int = 0
    failed_runs: int = 0
    is_outdated: int = 0

    @property
    def published_job(self) -> PublishedJob | None:
        return _node_in(self.facts)

    def payload(self, body: bytes = b"", facts: JobFacts | None = None) -> Payload:
        at = moment(self.time)
        return Payload(self.job, self.run_id, self.type, at, body, 0, self.fingerprint, self.facts, facts=facts)


class LedgerRow(JobRow, frozen=True):
    table = "ledger"
    primary_key = "destination, job_name, job_namespace"
    accepted_at: float
    newest_at: float = 0.0
    fingerprint: bytes | None = None
    facts: str | None = None  # its PublishedJob
    is_retired: int = 0
    import_job_key: str | None = None
    import_execution_key: str | None = None
    import_failure: str | None = None
    import_failures: int = 0

    @property
    def published_job(self) -> PublishedJob | None:
        return _node_in(self.facts)


class RunRow(Row, frozen=True):
    table = "runs"
    id: int | None
    started_at: float
    command: str
    target: str | None = None
    project: str | None = None
    accepted: int = 0
    unchanged: int = 0


class AnnotationRow(Row, frozen=True):
    table = "annotations"
    primary_key = "destination, project, harvested_table"
    project: str
    harvested_table: str
    written: str  # JSON, or empty once nothing there is ours


class Body(NamedTuple):
    json: bytes
    facts: JobFacts | None


R = TypeVar("R", bound=Row)
_FACTS = msgspec.json.Decoder(JobFacts)


class OutboxTables:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def rows(self, shape: type[R], **equal: object) -> list[R]:
        names = shape.__struct_fields__
        conditions = " and ".join(["1", *(f"{name} is ?" for name in equal)])
        selected = self._db.execute(
            f"select {', '.join(names)} from {shape.table} where {conditions}", [*equal.values()]
        )
        return [msgspec.convert(dict(zip(names, values, strict=True)), shape) for values in selected.fetchall()]

    def body(self, id: int) -> Body:
        """Return the event's body. Raise zlib.error or ValueError if it is damaged."""
        row = self._db.execute("select zlib_json, job_facts from bodies where id = ?", [id]).fetchone()
        packed, facts = row or (b"", None)
        return Body(zlib.decompress(packed), _FACTS.decode(facts) if facts else None)

    def write_body(self, id: int | None, packed: bytes, facts: JobFacts | None) -> None:
        self._db.execute("replace into bodies values (?, ?, ?)", [id, packed, facts and msgspec.json.encode(facts)])

    def write(self, row: Row, body: Body | None = None) -> None:
        """Write the row in place of any that has the same key."""
        names = row.__struct_fields__
        marks = ", ".join("?" for _ in names)
        updates = ", ".join(f"{name} = excluded.{name}" for name in names)
        insert = f"insert into {row.table} ({', '.join(names)}) values ({marks})"
        insert += f" on conflict ({row.primary_key}) do update set {updates}"
        id = self._db.execute(insert, _values(row)).lastrowid
        if body:
            self.write_body(id, zlib.compress(body.json, 1), body.facts)

    def delete(self, rows: Iterable[Row]) -> None:
        """Delete each row, unless it has changed since it was read."""
        with self._db:
            self._db.execute("begin immediate")
            for row in rows:
                conditions = " and ".join(f"{name} is ?" for name in row.__struct_fields__)
                self._db.execute(f"delete from {row.table} where {conditions}", _values(row))

    def copy_from(self, other: "OutboxTables", table: str, condition: str, *values: object) -> None:
        rows = other._db.execute(f"select * from {table} where {condition}", values)
        self._db.executemany(f"insert into {table} values ({', '.join('?' for _ in rows.description)})", rows)

    def last_event_id(self) -> int:
        return sum(id for (id,) in self._db.execute("select seq from sqlite_sequence where name = 'events'"))

    def forget_fingerprints(self) -> None:
        self._db.execute("update ledger set fingerprint = null")


def _values(row: Row) -> tuple[object, ...]:
    return tuple(msgspec.to_builtins(msgspec.structs.astuple(row), builtin_types=[bytes]))


def _node_in(stored: str | None) -> PublishedJob | None:
    return msgspec.json.decode(stored, type=PublishedJob) if stored else None
