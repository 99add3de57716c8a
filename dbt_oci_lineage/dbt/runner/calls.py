"""The journal's records, sorted into the calls of dbt that wrote them. A script may make several, even at once."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterator
from datetime import datetime, timezone
from queue import SimpleQueue

from msgspec.structs import replace

from dbt_oci_lineage.dbt import results
from dbt_oci_lineage.dbt.model import Ending, NodeResult, Outcome, RelationName, ViewColumns, WarehouseColumns
from dbt_oci_lineage.dbt.runner import journal
from dbt_oci_lineage.dbt.runner.process import Exited, Message, QueryTimedOut
from dbt_oci_lineage.dbt.runner.signals import StopSignals
from dbt_oci_lineage.events.facts import RelationParts
from dbt_oci_lineage.events.ids import NodeId
from dbt_oci_lineage.events.secrets.masking import scrub_error
from dbt_oci_lineage.util.text import one_line

log = logging.getLogger(__name__)

_KILLED = 137


class Calls:
    def __init__(self, messages: SimpleQueue[Message], signals: StopSignals) -> None:
        self.signals = signals
        self.exited: Exited | None = None
        self.unread: dict[str, deque[Message]] = defaultdict(deque)  # by call, in the order that they started
        self.messages = messages

    def __iter__(self) -> Iterator["Call"]:
        """Yield each call once it has begun or ended. If none loaded the observer, yield one with no records."""
        place = 0
        while self.has_more_than(place) or place == 0:
            names = list(self.unread)
            call = Call(self, names[place] if place < len(names) else "", place)
            while not call.began and call.read():
                pass
            yield call
            place += 1

    def has_loaded(self) -> bool:
        """Wait for the observer's first record, and return whether that says that it has loaded."""
        return self.has_more_than(0) and isinstance(next(iter(self.unread.values()))[0], journal.Loaded)

    def has_more_than(self, calls: int) -> bool:
        """Wait for another call or for the process's exit, and return whether there are more calls than this."""
        while len(self.unread) <= calls and self.receive():
            pass
        return len(self.unread) > calls

    def receive(self) -> bool:
        if self.exited is None:
            message = self.messages.get()
            if isinstance(message, Exited):
                self.exited = message
            else:
                self.unread[message.call].append(message)
        return self.exited is None


class Call:
    """What the journal has said so far of one invocation."""

    def __init__(self, calls: Calls, name: str, place: int) -> None:
        self.name = name
        self.command: str | None = None
        self.began: journal.Began | None = None
        self.completed: journal.Completed | None = None
        self.lacks_columns = False
        self.reported: set[str] = set()
        self._dropped: set[RelationParts] = set()
        self._calls, self._unread, self._place = calls, calls.unread.get(name, deque()), place
        self._pid = self._last_number = self._records = 0
        self._is_done = self._has_timed_out = False
        self._faults: list[str] = []
        self._results: list[NodeResult] = []
        self._running: dict[str, datetime] = {}
        self._column_rows: set[tuple[str, str, str, str, int, str]] = set()
        self._column_error: str | None = None
        self._resolved: dict[RelationName, RelationName | None] = {}
        self._views: dict[RelationName, ViewColumns] = {}
        self._definitions: dict[str, str] = {}
        self._statements: dict[str, list[journal.Statement]] = defaultdict(list)  # by node, until its result comes

    def read(self) -> bool:
        """Wait for one more record, and return False if there will be none."""
        while not self._unread and not self._is_done and self._calls.receive():
            pass
        if not self._unread or self._is_done:
            return False
        message = self._unread.popleft()
        self._has_timed_out |= isinstance(message, QueryTimedOut)
        if isinstance(message, journal.JournalRecord):
            self._pid, self._last_number, self._records = message.pid, message.number, self._records + 1
            self._note(message)
        return True

    @property
    def operation(self) -> str | None:
        # A unique id for the macro of `run-operation`, which is not a node.
        return f"operation.{self.began.macro}" if self.began and self.began.macro else None

    @property
    def is_idle(self) -> bool:
        return not self._unread and self._calls.messages.empty()

    @property
    def has_faults(self) -> bool:
        return bool(self._faults) or self._records < self._last_number

    @property
    def is_complete(self) -> bool:
        """Return whether the journal holds all of dbt's results."""
        return self.completed is not None and not self.has_faults

    @property
    def problem(self) -> str:
        """Return why the journal is not complete."""
        if self._faults:
            return f"dbt-oci's plugin failed inside dbt ({one_line(self._faults[0], 150)})"
        if self._calls.exited and self._calls.exited.journal_fault:
            return f"dbt-oci's plugin could not write its temporary file ({self._calls.exited.journal_fault})"
        if not self._records:
            why = self._calls.exited and self._calls.exited.why_no_observer
            return "this dbt did not load dbt-oci's plugin" + (f" ({why})" if why else "")
        return "dbt started no node" if self.is_complete else "dbt-oci's plugin recorded only a part of the run"

    def take_results(self) -> tuple[NodeResult, ...]:
        taken, self._results = tuple(self._results), []
        return taken

    def unfinished(self) -> list[NodeResult]:
        now = datetime.now(timezone.utc)
        return [
            NodeResult(unique_id=unique_id, status="aborted", outcome=Outcome.ABORT, started_at=at, ended_at=now)
            for unique_id, at in self._running.items()
        ]

    def columns(self) -> WarehouseColumns:
        inferred = "so some are inferred from the SQL" if self._column_rows else "so they are inferred from the SQL"
        fault = None
        if self._has_timed_out:
            fault = (
                f"The warehouse did not list its columns in time, {inferred}. To wait longer, increase columns_timeout."
            )
        elif self._column_error and not self._calls.signals.received:
            why = one_line(scrub_error(self._column_error))
            fault = f"The warehouse did not list its columns, {inferred}: {why}"
        elif self.began and not self._is_done and self.ending().outcome is not Outcome.ABORT:
            fault = f"The warehouse's columns are not known, {inferred}: {self.problem}."
        return WarehouseColumns(
            results.group_columns(self._column_rows),
            fault=fault,
            resolved=tuple(self._resolved.items()),
            views=tuple(self._views.items()),
            dropped=frozenset(self._dropped),
            definitions=self._definitions,
        )

    def ending(self) -> Ending:
        """Return how the call ended. It waits for the process to exit, since dbt may yet be killed or crash."""
        code = self.completed.exit_code if self.completed else _KILLED
        if not self._calls.has_more_than(self._place + 1) and (exited := self._calls.exited):
            # A script's exit code is its own, unless it passes on the signal that ended dbt.
            is_dbts = exited.pid == self._pid or 128 < exited.code < 255
            code = exited.code if is_dbts or not self.completed else code
        at = self.completed.at if self.completed else datetime.now(timezone.utc)
        if code == 0:
            return Ending(Outcome.COMPLETE, at)
        if self._calls.signals.received or code > 128:
            return Ending(Outcome.ABORT, at)
        error = self.completed.error if self.completed else None
        return Ending(Outcome.FAIL, at, error or f"dbt exited with code {code}")

    def _note(self, record: journal.JournalRecord) -> None:
        match record:
            case journal.Loaded():
                self.command = record.command
            case journal.Began():
                self.began = record
            case journal.NodeStarted():
                self._running[record.unique_id] = record.at
            case journal.NodeFinished():
                self._note_result(record)
            case journal.Statement():
                self._statements[record.unique_id or ""].append(record)
            case journal.Resolved():
                self._note_resolved(record)
            case journal.Completed():
                self._note_completion(record)
            case journal.ColumnRows():
                self._note_columns(record)
            case journal.Dropped():
                self._dropped.add(record.relation)
            case journal.ViewDefinition():
                self._definitions[record.unique_id] = record.sql
            case journal.Fault():
                self._faults.append(record.message)
            case journal.Done():
                self._is_done = True

    def _note_completion(self, record: journal.Completed) -> None:
        self.completed = record
        if self.operation and "" in self._statements:
            self._statements[self.operation] = self._statements.pop("")
        operations = [unique_id for unique_id in self._statements if NodeId.of(unique_id).is_operation]
        self._results += map(self._operation_result, operations)

    def _note_resolved(self, record: journal.Resolved) -> None:
        self._resolved[record.name] = record.to
        if record.to and record.view_columns:
            self._views[record.to] = record.view_columns

    def _note_columns(self, record: journal.ColumnRows) -> None:
        self._column_rows.update(record.rows)
        self._column_error = self._column_error or record.error
        self.lacks_columns |= record.is_partial
        if record.caught:
            log.debug("A query for columns failed: %s", one_line(scrub_error(record.caught)))

    def _note_result(self, record: journal.NodeFinished) -> None:
        parsed, faults = results.parse_all([record.row], record.at)
        self._faults += faults
        for result in parsed:
            self._running.pop(result.unique_id, None)
            self.reported.add(result.unique_id)
            # dbt calls a query that it cancelled an error.
            was_cancelled = self._calls.signals.came_before(record.at) and result.status in ("error", "runtime error")
            if result.node_id.is_operation:
                # Only newer versions of dbt give a hook a result, so its statements are taken when dbt has ended.
                if result.outcome is Outcome.FAIL:
                    self._results.append(result)
            else:
                sent = self._statements.pop(result.unique_id, [])
                outcome = Outcome.ABORT if was_cancelled else result.outcome
                hooks = [each for each in sent if not each.is_of_materialization]
                result = replace(
                    result,
                    outcome=outcome,
                    statements=tuple(each.sql for each in hooks),
                    post_hooks=sum(each.is_post_hook for each in hooks),
                    materializing=tuple(each.sql for each in sent if each.is_of_materialization),
                )
                self._results.append(result)

    def _operation_result(self, unique_id: str) -> NodeResult:
        sent = self._statements.pop(unique_id)
        sql = tuple(record.sql for record in sent)
        return NodeResult(
            unique_id=unique_id,
            status="success",
            outcome=Outcome.COMPLETE,
            started_at=sent[0].at,
            ended_at=sent[-1].at,
            statements=sql,
        )
