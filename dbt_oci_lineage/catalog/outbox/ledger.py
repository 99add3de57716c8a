"""What each destination was last told of each job, and its recent runs. Losing it costs a resend, never a wrong answer.

It shares the outbox's file, so that it is written in the transaction which removes an accepted event.
"""

import sqlite3
from collections.abc import Callable
from datetime import datetime, timezone
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.payload import JobKey, Payload
from dbt_oci_lineage.catalog.oci.replies import Reply
from dbt_oci_lineage.catalog.outbox import changes
from dbt_oci_lineage.events import upgrade
from dbt_oci_lineage.events.event import CLOCK_SLACK_SECONDS
from dbt_oci_lineage.events.facts import PublishedJob
from dbt_oci_lineage.util.enums import EventType

OF_JOB = "destination = ? and job_name = ? and job_namespace = ?"
KEPT_RUNS = 50  # for each destination and project
KEPT_NODE_JOBS, KEPT_OTHER_JOBS = 100_000, 2_000  # for each destination: the jobs of dbt's nodes, and all others
_OF_NODE = "facts is not null and not is_retired"
_INSTANT = 1e-5  # seconds


class RunStart(Struct, frozen=True):
    started_at: datetime
    command: str
    target: str | None = None
    project: str | None = None


class RecentRun(RunStart, frozen=True, kw_only=True):
    accepted: int
    unchanged: int
    waiting: int
    rejected: int


class Import(NamedTuple):
    """A job's latest import, which is kept until it is seen to end."""

    job: JobKey
    job_key: str
    execution_key: str


class FailedImport(Struct, frozen=True):
    job_name: str
    message: str
    job_namespace: str
    is_resent: bool  # and that import has not been seen to end


class Ledger:
    def __init__(self, db: sqlite3.Connection, now: Callable[[], float]) -> None:
        self._db, self._now = db, now

    def holds(self, to: Destination, job: JobKey, fingerprint: bytes, seconds: float) -> bool:
        """Return whether the catalog accepted this within so many seconds, and nothing else of the job is on its
        way.
        """
        waiting = f"select 1 from events where {OF_JOB} and state = 'waiting'"
        query = f"select fingerprint, accepted_at from ledger where {OF_JOB} and not exists ({waiting})"
        for known, accepted_at in self._db.execute(query, [to.key, *job] * 2).fetchall():
            return (
                changes.says_nothing_new(fingerprint, known)
                and -CLOCK_SLACK_SECONDS < self._now() - accepted_at < seconds
            )
        return False

    def mark_unconfirmed(self, to: Destination, payload: Payload) -> None:
        # The catalog may import this event and we may never hear so, so an event that undoes it must be sent.
        known, newest = self._known(to, payload.job)
        if payload.type is not EventType.START:  # the closing event says what the catalog has
            values = changes.still_certain(known, payload.fingerprint), max(newest, payload.time.timestamp() - _INSTANT)
            self._db.execute(
                f"update ledger set fingerprint = ?, newest_at = ? where {OF_JOB}", [*values, to.key, *payload.job]
            )

    def note_accepted(self, to: Destination, payload: Payload, reply: Reply) -> None:
        if payload.type is EventType.START:
            return
        known, newest = self._known(to, payload.job)
        at = payload.time.timestamp()
        # The catalog ignores an event whose retry token it remembers, so an older one may not have replaced the newer.
        confirmed = changes.after_accepting if at >= newest else changes.still_certain
        newest = at + _INSTANT if at == newest else max(at, newest)  # a second form of one run, and the first is older
        job_key, execution_key = reply.job or (None, None)
        fingerprint = confirmed(known, payload.fingerprint)
        values = fingerprint, payload.published_job, self._now(), job_key, execution_key, newest
        self._db.execute(
            "insert into ledger (destination, job_name, job_namespace, fingerprint, facts, accepted_at, import_job_key,"
            " import_execution_key, newest_at) values (?, ?, ?, ?, ?, ?, ?, ?, ?)"
            " on conflict (destination, job_name, job_namespace) do update set"
            " fingerprint = excluded.fingerprint, accepted_at = excluded.accepted_at, newest_at = excluded.newest_at,"
            # A retired job keeps its facts, in case that import fails.
            " facts = coalesce(excluded.facts, facts), is_retired = excluded.facts is null,"
            " import_job_key = excluded.import_job_key, import_execution_key = excluded.import_execution_key,"
            # An import with no job key cannot be followed, so no success would ever clear the failure.
            " import_failure = case when excluded.import_job_key is not null then import_failure end",
            [to.key, *payload.job, *values],
        )
        if reply.has_succeeded and reply.job:
            self.note_import_ended(to, Import(payload.job, job_key or "", reply.job[1]), None)

    def forget_oldest_jobs(self, to: Destination) -> None:
        # A producer may give every job a new name. A job whose import failed goes last.
        for kind, kept in ((_OF_NODE, KEPT_NODE_JOBS), (f"not ({_OF_NODE})", KEPT_OTHER_JOBS)):
            jobs = f"select job_name, job_namespace from ledger where destination = ?1 and {kind}"
            oldest = f"{jobs} order by import_failure is null, accepted_at desc limit -1 offset {kept}"
            self._db.execute(
                f"delete from ledger where destination = ?1 and (job_name, job_namespace) in ({oldest})", [to.key]
            )

    def jobs(self, to: Destination) -> list[PublishedJob]:
        """Return the published jobs of dbt's nodes."""
        current = f"destination = ? and {_OF_NODE}"
        rows = self._db.execute(
            f"select job_name, job_namespace, facts from ledger where {current}", [to.key]
        ).fetchall()
        return upgrade.jobs_of_ledger(
            [
                replace(msgspec.json.decode(facts, type=PublishedJob), key=key, namespace=namespace)
                for key, namespace, facts in rows
            ]
        )

    def open_imports(self, to: Destination) -> list[Import]:
        """Return the imports that have not ended: those that would clear a failure, and then the newest first."""
        fields = "job_name, job_namespace, import_job_key, import_execution_key"
        query = f"select {fields} from ledger where destination = ? and import_job_key is not null"
        rows = self._db.execute(f"{query} order by import_failure is null, accepted_at desc", [to.key]).fetchall()
        return [Import(JobKey(name, namespace), *keys) for name, namespace, *keys in rows]

    def note_import_ended(self, to: Destination, ended: Import, failure: str | None) -> None:
        # After a failure, what the catalog has of the job is not known, so the next run sends it.
        fields = "import_job_key = null, import_execution_key = null, import_failure = ?"
        if failure:
            fields += ", fingerprint = null, newest_at = 0, is_retired = 0, import_failures = import_failures + 1"
        update = f"update ledger set {fields} where {OF_JOB} and import_execution_key = ?"
        self._db.execute(update, [failure, to.key, *ended.job, ended.execution_key])

    def forget_failed_import(self, to: Destination, job: JobKey) -> None:
        self._db.execute(f"update ledger set import_failure = null where {OF_JOB}", [to.key, *job])

    def failed_imports(self, to: Destination) -> list[FailedImport]:
        fields = "job_name, import_failure, job_namespace, import_job_key"
        query = f"select {fields} from ledger where destination = ? and import_failure is not null"
        return [
            FailedImport(name, why, space, bool(key)) for name, why, space, key in self._db.execute(query, [to.key])
        ]

    def has_failed_import(self, to: Destination, job: JobKey) -> bool:
        """Return whether the job's last import failed and no newer event has been sent."""
        query = f"select 1 from ledger where {OF_JOB} and import_failure is not null and import_job_key is null"
        return bool(self._db.execute(query, [to.key, *job]).fetchall())

    def note_run(self, to: Destination, run: RunStart) -> int | None:
        own = "destination = ? and project is ?"
        oldest_kept = f"select id from runs where {own} order by id desc limit 1 offset {KEPT_RUNS - 2}"
        self._db.execute(f"delete from runs where {own} and id < ({oldest_kept})", [to.key, run.project] * 2)
        insert = "insert into runs (destination, project, started_at, command, target) values (?, ?, ?, ?, ?)"
        values = to.key, run.project, run.started_at.timestamp(), run.command, run.target
        return self._db.execute(insert, values).lastrowid

    def runs(self, to: Destination) -> list[RecentRun]:
        by_state = "select run, state, count(*) from events where destination = ? group by run, state"
        left = {(run, state): events for run, state, events in self._db.execute(by_state, [to.key]).fetchall()}
        query = "select id, started_at, accepted, unchanged, command, target, project from runs where destination = ?"
        rows = self._db.execute(f"{query} order by id desc", [to.key]).fetchall()
        return [
            RecentRun(
                datetime.fromtimestamp(at, timezone.utc),
                *names,
                accepted=accepted,
                unchanged=unchanged,
                waiting=left.get((id, "waiting"), 0),
                rejected=left.get((id, "rejected"), 0),
            )
            for id, at, accepted, unchanged, *names in rows
        ]

    def _known(self, to: Destination, job: JobKey) -> tuple[bytes | None, float]:
        """Return the job's fingerprint, and the time of its newest event that the catalog may have."""
        query = f"select fingerprint, newest_at from ledger where {OF_JOB}"
        fingerprint, newest = self._db.execute(query, [to.key, *job]).fetchone() or (None, 0.0)
        return fingerprint, 0.0 if newest > self._now() + CLOCK_SLACK_SECONDS else newest  # a clock was ahead
