"""One process's use of shared state: reading it, taking a working copy of its outbox, and writing records."""

import contextlib
import logging
import uuid
from collections.abc import Iterator
from concurrent.futures import Future
from datetime import datetime

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.outbox.tables import AnnotationRow, Row
from dbt_oci_lineage.events.latest import Line
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.shared import handover
from dbt_oci_lineage.shared.lineage import latest_lineage, lines_of
from dbt_oci_lineage.shared.log import History, Log
from dbt_oci_lineage.shared.objects import FORMAT, RECORD, Record
from dbt_oci_lineage.shared.outbox import SharedOutbox
from dbt_oci_lineage.shared.replay import ReplayedOutbox
from dbt_oci_lineage.shared.timed import TimedStorage
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.threads import in_background

log = logging.getLogger(__name__)

# A summary is written once so many records follow the last. After dbt has ended it takes the user's time.
SUMMARY_WHILE_RUNNING, SUMMARY_AFTERWARDS = 8, 12


class Unavailable(UserError):
    """Its message names the shared state."""


class SharedState:
    """Each method raises Unavailable."""

    def __init__(self, settings: Settings) -> None:
        self.warnings: dict[str, None] = {}
        self._settings = settings
        self._log = Log(TimedStorage(settings))
        self._prepared: Future[tuple[History, SharedOutbox]] | None = None
        self._local_rows: list[Row] = []

    def __str__(self) -> str:
        return str(self._settings.shared_state)

    def prepare(self) -> None:
        """Read it in the background, while dbt runs. That thread alone uses the log until it has ended."""
        self._prepared = in_background(self._prepare)

    def read(self, as_of: datetime | None = None) -> History:
        with self._naming_it():
            if self._prepared:
                self._prepared.exception()  # only to wait: after a failure it is tried again
            history = self._log.read(as_of)
        for problem in history.problems:
            warning = f"Shared state {self} is incomplete. {problem} The next run of each job sends it again."
            self.warnings[warning] = None
        return history

    def lines(self, target: str | None, as_of: datetime | None = None) -> list[Line]:
        return lines_of(latest_lineage(self.read(as_of)), target)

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
            lines = [line for each in latest_lineage(history) if each.project == project for line in each.lines]
            handover.drop_replaced_events(outbox, to, lines, self._settings)
        return outbox

    def take_local_rows(self, outbox: SharedOutbox, to: Destination, project: str | None) -> None:
        self._local_rows += handover.copy_local_rows(outbox, to, project, self._settings)

    def write(self, record: Record, has_just_read: bool = False) -> None:
        local_rows, self._local_rows = self._local_rows, []
        with self._naming_it():
            if not has_just_read:
                self._log.note_newest()
            self._log.append(record)
        if local_rows:
            handover.delete_local_rows(local_rows, self._settings)

    def note_cloud_runs(self, runs: list[str]) -> None:
        self.write(Record(FORMAT, uuid.uuid4().hex, self._log.now(), cloud_runs=runs))

    def note_annotations(self, rows: list[AnnotationRow]) -> None:
        with self._naming_it():
            self._log.set_clock()
        self.write(Record(FORMAT, uuid.uuid4().hex, self._log.now(), annotations=rows))
        self.summarise_if_due()

    def check_writing(self) -> None:
        self.note_cloud_runs([])

    def summarise_if_due(self) -> None:
        """After many runs at once, or many records of one, so that the next run has few objects to read."""
        try:
            if self._log.uncovered >= SUMMARY_AFTERWARDS:
                history = self.read()
                self._log.append(ReplayedOutbox(history).summary(self._log.covering(history)))
        except UserError as error:
            log.debug("No summary is written, so the next run will write one: %s", error)

    def _prepare(self) -> tuple[History, SharedOutbox]:
        history = self._log.read()
        self._log.set_clock()
        outbox = SharedOutbox(history, self._log.clock_offset)
        if len(history.records) >= SUMMARY_WHILE_RUNNING:
            self._log.append(outbox.summary(self._log.covering(history)))
        return history, outbox

    @contextlib.contextmanager
    def _naming_it(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise Unavailable(f"Shared state {self} cannot be used. {error}") from None
