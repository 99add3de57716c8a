"""One process's use of shared state: reading it, taking a working copy of its outbox, writing, and pruning."""

import contextlib
import logging
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from datetime import datetime, timezone
from itertools import pairwise
from typing import Any, NamedTuple

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.outbox.rows import Row
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.state.interface import Unavailable
from dbt_oci_lineage.state.shared import replay
from dbt_oci_lineage.state.shared.lineage import latest_lineage, lines_of
from dbt_oci_lineage.state.shared.log import WINDOW, History, Log, TooLongAgo
from dbt_oci_lineage.state.shared.objects import FORMAT, RECORD, SUMMARY, ObjectName, Record, Summary, number_of
from dbt_oci_lineage.state.shared.outbox import SharedOutbox, copy_local_rows, delete_local_rows, drop_replaced_events
from dbt_oci_lineage.state.shared.replay import ReplayedOutbox
from dbt_oci_lineage.state.shared.storage import TimedStorage
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import some
from dbt_oci_lineage.util.threads import in_background

log = logging.getLogger(__name__)

# A summary is written once so many records follow the last. After dbt has ended it takes the user's time.
SUMMARY_WHILE_RUNNING, SUMMARY_AFTERWARDS = 8, 12
_MANY_BYTES = 16 * 2**20  # of events in records, which every reader must hold until a summary leaves them out


class Gap(NamedTuple):
    """A time of which shared state cannot tell."""

    start: datetime
    end: datetime
    cause: str


class Period(NamedTuple):
    start: History
    records: list[ObjectName]  # that follow it, oldest first
    gaps: list[Gap]


class SharedStore:
    """Reads and writes shared state. Each method raises Unavailable."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._storage = TimedStorage(settings)
        self._log = Log(self._storage)
        self._prepared: Future[tuple[History, SharedOutbox]] | None = None
        self._local_rows: list[Row] = []
        self._stored_bytes = 0  # of the events that this process has written since it last wrote a summary
        self._corrupt_summaries: dict[str, None] = {}
        self._loss: str | None = None
        self._has_unrecorded_loss = self._is_empty = False

    def __str__(self) -> str:
        return str(self._settings.shared_state)

    @property
    def has_loss(self) -> bool:
        return self._loss is not None

    @property
    def warnings(self) -> list[str]:
        corrupt = "In shared state {}, log/{} is corrupt. An older summary is used, so nothing is lost."
        lost = [f"Shared state {self} is incomplete. {self._loss}"] if self._loss else []
        return lost or [corrupt.format(self, name) for name in self._corrupt_summaries]

    def prepare(self) -> None:
        """Read it in the background, while dbt runs. That thread alone uses the log until it has ended."""
        self._prepared = in_background(self._prepare)

    def read(self, as_of: datetime | None = None) -> History:
        if self._prepared:
            self._prepared.exception()  # only to wait: after a failure it is tried again
        return self._read(as_of)

    def lines_before_this_run(self, target: str | None) -> list[StoredEvent]:
        """Use what `prepare` has read, if nothing has been written since."""
        return lines_of(latest_lineage(self._prepared.result()[0] if self._prepared else self.read()), target)

    def period(self, since: datetime, as_of: datetime | None) -> Period:
        self._storage.is_patient = True
        with self._naming_it():
            names = self._log.names_around(since, as_of)
            names = [name for name in names if not as_of or name.at <= as_of.timestamp()]
            if not names:
                raise UserError("It has no history by then. Give a later --as-of." if as_of else "It is empty.")
            first = next((name for name in names if name.kind == SUMMARY or name.number == 1), names[-1])
            start, gaps = max(since, first.when), []
            if start > since:
                cause = "Shared state had not been started" if first.number == 1 else "It was pruned or deleted"
                gaps.append(Gap(since, start, cause))
            try:
                history = self._log.read(start, names)
            except TooLongAgo:
                history = History(Summary(FORMAT), [])
        gaps += [
            Gap(max(before.when, start), after.when, "Objects have been deleted")
            for before, after in pairwise(names)
            if after.number > before.number + 1 and after.when > start
        ]
        return Period(history, [name for name in names if name.kind == RECORD and name.when > start], gaps)

    def records(self, names: Sequence[ObjectName]) -> Iterator[Record | None]:
        with self._naming_it():
            yield from self._log.records(names)

    def open_outbox(self, to: Destination, project: str | None) -> SharedOutbox:
        history = self.read()
        prepared = self._prepared.result() if self._prepared and not self._prepared.exception() else None
        self._prepared = None
        if prepared and set(prepared[0].names) >= {name for name in history.names if name.kind == RECORD}:
            outbox = prepared[1]
        else:
            with self._naming_it():
                self._log.set_clock()
            outbox = SharedOutbox(history, self._log.clock_offset)
        outbox.address(to)
        self.take_local_rows(outbox, to, project)
        if self._settings.send == "changes" and project and outbox.counts(to):
            events = [event for each in latest_lineage(history) if each.project == project for event in each.lines]
            drop_replaced_events(outbox, to, events, self._settings)
        return outbox

    def take_local_rows(self, outbox: SharedOutbox, to: Destination, project: str | None) -> None:
        self._local_rows += copy_local_rows(outbox, to, project, self._settings)

    def write(self, record: Record, *, has_just_read: bool = False) -> None:
        local_rows, self._local_rows = self._local_rows, []
        with self._naming_it():
            if not has_just_read:
                self._log.note_newest()
            self._log.append(record)
        self._stored_bytes += sum(len(event.body) for event in record.stored)
        if self._is_empty and not record.is_empty:
            fix = "If it should have earlier runs, check its name, and that no lifecycle rule deletes its objects"
            log.warning("Shared state %s is empty, so this run starts a new one. %s.", self, fix)
            self._is_empty = False
        if local_rows:
            delete_local_rows(local_rows, self._settings)

    def note(self, **fields: Any) -> None:
        """Write a record that has only these fields."""
        with self._naming_it():
            self._log.note_newest()
            self._log.set_clock()
        self.write(Record(FORMAT, uuid.uuid4().hex, self._log.now(), **fields), has_just_read=True)
        self.summarise_if_due()

    def summarise_if_due(self) -> None:
        """Write a summary after many runs at once, or many records of one, so that the next run has little to read."""
        is_due = self._log.uncovered >= SUMMARY_AFTERWARDS or self._stored_bytes > _MANY_BYTES
        try:
            if (is_due or self._has_unrecorded_loss) and self._log.claim_summary():
                self._summarise(self.read())
            elif self._loss:
                self.read()  # this run may have made it good
        except UserError as error:
            log.debug("No summary is written, so the next run will write one: %s", error)

    def forget(self, project: str) -> None:
        projects = sorted({each.project for each in latest_lineage(self.read()) if each.project})
        if project not in projects:
            known = f"It has: {some(projects, 20)}." if projects else "It has no dbt project at all."
            raise UserError(f"Shared state {self} has no project {project!r}. {known}")
        self.note(forgotten=project)

    def accept_losses(self, until: datetime) -> bool:
        """Stop reporting the losses that were noticed by this time, and return whether there were any."""
        history = self.read()
        if not (
            times := [loss.noticed_at for loss in replay.losses_in(history) if loss.noticed_at <= until.timestamp()]
        ):
            return False
        if history.new_loss:  # until a summary holds a loss, each new object moves the time at which it was noticed
            with self._naming_it():
                self._summarise(history)
        self.note(losses_accepted_until=max(times))
        self.read()
        return True

    def prune(self, before: datetime) -> int:
        """Delete what comes before the newest summary of that time, and give the number of objects."""
        self._storage.is_patient = True
        if not (history := self.read()).names:
            return 0
        with self._naming_it():
            self._log.set_clock()
            until = min(before.timestamp(), self._log.now())
            # If nothing was written since then, a summary of the present is also one of that time.
            at = until if all(name.at <= until for name in history.names) else None
            # The record puts our summary above any that is on its way, and that may lack what we delete.
            self._log.append(Record(FORMAT, uuid.uuid4().hex, self._log.now(), pruned_before=until), at)
            self._summarise(self.read(), at)
            try:
                past = self._log.read(datetime.fromtimestamp(until, timezone.utc))
            except TooLongAgo:
                return 0
            old = [text for text in self._storage.all_names() if _is_covered(text, past)]
            self._storage.delete(old[::-1])  # oldest first, so that stopping half way leaves no gap
        self.read()
        return sum(ObjectName.parse(text) is not None for text in old)

    def _read(self, as_of: datetime | None = None) -> History:
        try:
            with self._naming_it():
                history = self._log.read(as_of)
        except TooLongAgo:
            raise UserError(f"{self._why_it_is_gone()} Give a later --as-of.") from None
        lost = replay.losses_in(history)
        self._loss = replay.describe_losses(lost, history) if lost else None
        self._has_unrecorded_loss, self._is_empty = history.new_loss is not None, history.is_empty
        self._corrupt_summaries |= dict.fromkeys(name.text for name in history.corrupt_summaries)
        return history

    def _why_it_is_gone(self) -> str:
        if until := replay.pruned_before(self._read()):
            time = datetime.fromtimestamp(until, timezone.utc)
            return f"Shared state {self} was pruned of its history before {time:%Y-%m-%dT%H:%M:%SZ}."
        return f"The objects of shared state {self} from that time have been deleted."

    def _summarise(self, history: History, at: float | None = None) -> None:
        self._log.append_summary(ReplayedOutbox(history).summary(), history, at)
        self._stored_bytes, self._has_unrecorded_loss = 0, False

    def _prepare(self) -> tuple[History, SharedOutbox]:
        history = self._read()
        self._log.set_clock()
        outbox = SharedOutbox(history, self._log.clock_offset)
        is_due = len(history.records) >= SUMMARY_WHILE_RUNNING or history.new_loss
        # A claim costs a request, so it is made only where writers overlap. One at a time leaves no more than this.
        is_alone = len(history.records) <= SUMMARY_WHILE_RUNNING + 1 and not history.has_rivals
        if is_due and (is_alone or self._log.claim_summary()):
            self._log.append_summary(outbox.summary(), history)
        return history, outbox

    @contextlib.contextmanager
    def _naming_it(self) -> Iterator[None]:
        try:
            yield
        except (TooLongAgo, Unavailable):
            raise
        except UserError as error:
            raise Unavailable(f"Shared state {self} cannot be used. {error}") from None


def _is_covered(text: str, past: History) -> bool:
    """Return whether the past's summary makes this object needless. A record that it missed stays."""
    number = number_of(text)
    if not past.base or number is None or number >= past.base.number:
        return False
    name = ObjectName.parse(text)
    return not (name and name.kind == RECORD) or text in past.summary.covers or number <= past.base.number - WINDOW
