"""From the log to an outbox in memory, and to what is known to be lost.

Each record goes through the outbox's own methods, so its rules are the same. One rule is added. Where two writers were
sending different events of a job at once, nobody knows which the catalog imported last, so the job counts as changed.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timezone

from msgspec.structs import replace

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.payload import JobKey
from dbt_oci_lineage.catalog.oci.replies import Reply, ReplyKind
from dbt_oci_lineage.catalog.outbox.rows import AnnotationRow, Body, EventRow, LedgerRow, RunRow
from dbt_oci_lineage.catalog.outbox.storage import Outbox, Put
from dbt_oci_lineage.state.shared.lineage import latest_lineage
from dbt_oci_lineage.state.shared.log import History, covering
from dbt_oci_lineage.state.shared.objects import (
    FORMAT,
    Accepted,
    Lineage,
    Loss,
    OutboxEvent,
    Record,
    Sending,
    Summary,
    Writer,
)
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.util.text import some

SENDING_SECONDS = 15 * 60  # after its last record, a writer with no receipt is taken to be dead
KEPT_CLOUD_RUNS = 10_000


class ReplayedOutbox(Outbox):
    def __init__(self, history: History) -> None:
        summary = history.summary
        super().__init__(None, first_id=summary.last_event_id)
        self._history, self._at = history, 0.0
        self._writers = {name: replace(each, contested=set(each.contested)) for name, each in summary.writers.items()}
        for row in (*summary.ledger, *summary.runs):
            self.tables.write(row)
        rows = (*summary.ledger, *summary.runs, *(each.row for each in summary.events))
        for key in {row.destination for row in rows}:
            self.address(Destination.with_key(key))
        for event in summary.events:
            self.tables.write(event.row, Body(bytes(event.body), event.facts))
        for record in history.records:
            if record:
                self._apply(record)
            else:  # it may have told of anything being sent
                self.tables.forget_fingerprints()
                self._writers.clear()
        self._write("update destinations set has_accepted = key in (select destination from ledger)")
        self.run_id = None

    def now(self) -> float:
        return self._at

    def summary(self) -> Summary:
        self._forget_oldest()
        return Summary(
            FORMAT,
            covers=covering(self._history),
            last_event_id=self.tables.last_event_id(),
            events=[OutboxEvent.of(row, self.tables) for row in self.tables.rows(EventRow)],
            ledger=self.tables.rows(LedgerRow),
            runs=self.tables.rows(RunRow),
            writers=self._writers,
            lineage=[
                replace(each, lines=[event.trimmed() for event in each.lines]) for each in latest_lineage(self._history)
            ],
            cloud_runs=cloud_runs_in(self._history),
            annotations=[row for row in annotations_in(self._history) if row.written],
            losses=losses_in(self._history),
            pruned_before=pruned_before(self._history),
        )

    def learn(self, local: LedgerRow) -> None:
        """Learn what a machine sent without shared state. If the ledgers differ, which was sent last is not known."""
        known = self.tables.rows(
            LedgerRow, destination=local.destination, job_name=local.job_name, job_namespace=local.job_namespace
        )
        row = max((*known, local), key=lambda each: each.accepted_at)
        if known and known[0].fingerprint != local.fingerprint:
            row = replace(row, fingerprint=None)
        self.tables.write(replace(row, newest_at=max(each.newest_at for each in (*known, local))))
        for writer in self._writers.values():
            if writer.sending:
                writer.contested.add((local.destination, local.job))

    def learn_run(self, local: RunRow) -> None:
        self._addressed(local.destination)
        run, known = replace(local, id=None), self.tables.rows(RunRow, started_at=local.started_at)
        if run not in [replace(each, id=None) for each in known]:
            self.tables.write(run)

    def set_state(self, changed: EventRow) -> None:
        for row in self.tables.rows(EventRow, destination=changed.destination, digest=changed.digest):
            self.tables.write(replace(changed, id=row.id, time=row.time, run=row.run))

    def _apply(self, record: Record) -> None:
        self._at = record.at
        writer = self._writers.pop(record.writer, None) or Writer(record.at)
        self._writers = {name: each for name, each in self._writers.items() if each.at > record.at - SENDING_SECONDS}
        for ledger_row in record.local_ledger:
            self.learn(ledger_row)
        for run_row in record.local_runs:
            self.learn_run(run_row)
        self.run_id = writer.run
        for key, run in record.runs:
            self.note_run(self._addressed(key), run)
        if record.unchanged:
            self.note_unchanged(record.unchanged)
        for accepted in record.accepted:
            self._accept(accepted, writer)
        for key, digest in record.removed:
            self.tables.delete(self.tables.rows(EventRow, destination=key, digest=digest))
        for event in record.stored:
            how = Put.REPLACING if event.replaces else Put.FINAL
            self.put(self._addressed(event.row.destination), [event.row.payload(bytes(event.body), event.facts)], how)
        for row in record.changed:
            self.set_state(row)
        for ended in record.imports:
            self.note_import_ended(Destination.with_key(ended.destination), ended.keys, ended.failure)
        for key, job in record.excluded:
            self.note_excluded(Destination.with_key(key), [job])
        if record.forgotten:
            self._forget(record.forgotten)
        self._note_sending(record, writer)

    def _forget(self, project: str) -> None:
        """Forget a project, but keep its undelivered events."""
        jobs = [row for row in self.tables.rows(LedgerRow) if (node := row.published_job) and node.project == project]
        self.tables.delete([*jobs, *self.tables.rows(RunRow, project=project)])

    def _accept(self, accepted: Accepted, writer: Writer) -> None:
        row = accepted.row
        was_declared = Sending(row.destination, row.job, row.fingerprint) in writer.sending
        if not was_declared or (row.destination, row.job) in writer.contested:
            row = replace(row, fingerprint=None)
        waiting = self.tables.rows(EventRow, destination=row.destination, digest=row.digest)
        reply = Reply(ReplyKind.ACCEPTED, job=accepted.import_keys, has_succeeded=accepted.has_succeeded)
        self.accept(self._addressed(row.destination), waiting[0].id if waiting else 0, row.payload(), reply)

    def _note_sending(self, record: Record, before: Writer) -> None:
        own = _jobs(record.sending)
        writer = Writer(record.at, self.run_id, set(record.sending), before.contested & own.keys())
        for other in self._writers.values():
            theirs = _jobs(other.sending)
            contested = {job for job in own.keys() & theirs.keys() if len(own[job] | theirs[job]) > 1}
            writer.contested |= contested
            other.contested |= contested
        self._writers[record.writer] = writer

    def _addressed(self, key: str) -> Destination:
        # Only the ids are shared. How to reach them is each machine's own business.
        to = Destination.with_key(key)
        self.address(to)
        return to


def cloud_runs_in(history: History) -> list[str]:
    later = [run for record in history.records if record for run in record.cloud_runs]
    return [*history.summary.cloud_runs, *later][-KEPT_CLOUD_RUNS:]


def annotations_in(history: History) -> list[AnnotationRow]:
    """Return the latest record of each harvested table."""
    later = [row for record in history.records if record for row in record.annotations]
    rows = (*history.summary.annotations, *later)
    return list({(row.destination, row.project, row.harvested_table): row for row in rows}.values())


def _jobs(sending: Iterable[Sending]) -> dict[tuple[str, JobKey], set[bytes | None]]:
    """Return the fingerprints of each job."""
    by_job = defaultdict(set)
    for each in sending:
        by_job[each.destination, each.job].add(each.fingerprint)
    return by_job


def pruned_before(history: History) -> float:
    return max([history.summary.pruned_before, *(record.pruned_before for record in history.records if record)])


def losses_in(history: History) -> list[Loss]:
    # A loss is made good once every project has been synced, or once the user accepts it. No prune does so.
    losses = [*history.summary.losses, *([history.new_loss] if history.new_loss else [])]
    accepted_until = max((record.losses_accepted_until for record in history.records if record), default=0.0)
    losses = [loss for loss in losses if loss.noticed_at > accepted_until]
    lineage = latest_lineage(history) if losses else []
    return [loss for loss in losses if not _can_tell_whose(loss, lineage) or _not_synced(loss, lineage)]


def describe_losses(losses: Sequence[Loss], history: History) -> str:
    """Return the causes, and how to make them good."""
    lineage, latest = latest_lineage(history), losses[-1]
    causes = " ".join(dict.fromkeys(loss.cause for loss in losses[-3:]))
    if all(_can_tell_whose(loss, lineage) for loss in losses):
        fix = f"run `dbt-oci sync` in {some(_not_synced(latest, lineage), 20)}"
    else:
        after = datetime.fromtimestamp(math.ceil(latest.noticed_at), timezone.utc)
        fix = (
            "run `dbt-oci sync` in every project that uses it, and publish other producers' events again. Then run "
            f"`dbt-oci shared-state prune --accept-loss {after:%Y-%m-%dT%H:%M:%SZ}`"
        )
    return f"{causes} So it may lack the lineage and tags of jobs that have not run since. To fix that, {fix}."


def _can_tell_whose(loss: Loss, lineage: Sequence[Lineage]) -> bool:
    """Return whether all that it may have held belongs to dbt projects that are still known."""
    return bool(lineage) and not loss.is_of_all_before and all(each.project for each in lineage)


def _not_synced(loss: Loss, lineage: Sequence[Lineage]) -> list[str]:
    def is_synced(each: Lineage) -> bool:
        syncs = (line for line in each.lines if line.facts.is_invocation and not line.facts.did_run)
        return any(
            line.event_type is EventType.COMPLETE and line.event_time.timestamp() > loss.noticed_at for line in syncs
        )

    return [f"project {each.project} (target {each.target})" for each in lineage if not is_synced(each)]
