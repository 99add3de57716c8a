"""dbt as a child process, perhaps behind a script: its journal, its exit code, and how it is stopped."""

import contextlib
import math
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from dbt_oci_lineage.dbt.runner.executable import cannot_start, command_with_observer, why_no_observer
from dbt_oci_lineage.dbt.runner.journal import Completed, Done, Journal, JournalRecord, ObserverOptions
from dbt_oci_lineage.dbt.runner.signals import GroupWitness, StopSignals
from dbt_oci_lineage.util.errors import reason

if TYPE_CHECKING:
    from psutil import Process

STOP_SECONDS = 20.0  # inside the 30 that Kubernetes allows, with time left to send
COLUMNS_TOTAL_SECONDS = 300.0
_POLL_SECONDS = 0.02  # and five times that while nodes run, which also makes their batches larger
_SIGKILL = getattr(signal, "SIGKILL", signal.SIGTERM)
_SIGSTOP, _SIGCONT = getattr(signal, "SIGSTOP", 0), getattr(signal, "SIGCONT", 0)
_MAX_LISTINGS = 10  # a process that we may not pause can go on starting others
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, _SIGKILL)


class Exited(Struct, frozen=True):
    code: int  # as a shell gives it
    pid: int
    journal_fault: str | None = None
    why_no_observer: str | None = None


class QueryTimedOut(Struct, frozen=True):
    call: str


Message = JournalRecord | QueryTimedOut | Exited


@dataclass
class _OpenInvocation:
    """One invocation of dbt, as far as the journal has told of it."""

    pid: int
    heard_at: float
    completed: Completed | None = None
    completed_at: float = math.inf
    is_done: bool = False
    signals_sent: int = 0  # to end the observer's query
    signalled_at: float = 0.0


class DbtProcess:
    def __init__(
        self, dbt: str, args: Sequence[str], signals: StopSignals, observer: ObserverOptions, **popen: Any
    ) -> None:
        self._dbt, self._signals = dbt, signals
        self._calls: dict[str, _OpenInvocation] = {}
        self._journal: Journal | None = None
        self._journal_fault: str | None = None
        self._kill_at = math.inf
        self._stopping: list[Process] = []  # told to stop, and waited for even if their script has gone
        self._script_signal: int | None = None  # for the script, once its dbt has stopped
        environment = dict(os.environ)
        try:
            self._journal = Journal()
            environment |= self._journal.environment(observer)
        except OSError as error:
            self._journal_fault = reason(error)
        try:
            # Inherited descriptors stay open: a path such as /dev/fd/63 may be among the arguments.
            self._process = subprocess.Popen(
                [*command_with_observer(dbt), *args], env=environment, close_fds=False, **popen
            )
        except OSError as error:
            raise cannot_start(dbt, error) from None
        self._witness = GroupWitness()
        self.requests = self._journal.requests if self._journal else None

    def wait(self, on_message: Callable[[Message], None], silence_seconds: float) -> int:
        """Wait for dbt, and return its exit code.

        Once dbt has completed, the observer's query can neither change it nor delay it for long.
        """
        while True:
            code = self._process.poll()
            for record in self._journal.read() if self._journal else ():
                on_message(record)
                self._note(record)
            if self._signals.received:
                self._stop()
            if code is not None and not self._stopping:
                break
            for name, call in self._calls.items():
                if self._end_query_if_late(call, silence_seconds) and not self._signals.received:
                    on_message(QueryTimedOut(name))
            is_ending = any(call.completed for call in self._calls.values()) or not self._calls
            time.sleep(_POLL_SECONDS if is_ending else _POLL_SECONDS * 5)
        for record in self._close_journal():
            on_message(record)
        self._witness.close()
        why = None if self._calls else why_no_observer(self._dbt)
        on_message(exited := Exited(self._exit_code(code), self._process.pid, self._journal_fault, why))
        return exited.code

    def _note(self, record: JournalRecord) -> None:
        call = self._calls.setdefault(record.call, _OpenInvocation(record.pid, 0.0))
        call.heard_at, call.is_done = time.monotonic(), isinstance(record, Done)
        if isinstance(record, Completed):
            call.completed, call.completed_at = record, call.heard_at

    def _close_journal(self) -> list[JournalRecord]:
        if self._journal is None:
            return []
        records = list(self._journal.read())
        try:
            self._journal.close()
        except OSError as error:
            self._journal_fault = reason(error)
        return records

    def _exit_code(self, returncode: int) -> int:
        # If we ended a dbt that had completed, the outcome that it had reached stands.
        code = returncode if returncode >= 0 else 128 - returncode
        for call in reversed(self._calls.values()):
            if call.completed and call.signals_sent and code - 128 in _ENDING_SIGNALS[: call.signals_sent]:
                return call.completed.exit_code
        return code

    def _end_query_if_late(self, call: _OpenInvocation, silence_seconds: float) -> bool:
        """End a query that is late, and return True the first time.

        SIGINT comes first, since dbt then exits by itself and a script goes on.
        """
        now = time.monotonic()
        if call.completed is None or call.signals_sent == len(_ENDING_SIGNALS):
            return False
        if call.signals_sent:
            is_due = now > call.signalled_at + (STOP_SECONDS if call.is_done else 1)
        else:
            is_late = now > min(
                call.heard_at + silence_seconds, call.completed_at + max(COLUMNS_TOTAL_SECONDS, silence_seconds)
            )
            is_due = not call.is_done and (is_late or bool(self._signals.received))
        if is_due:
            _send(_ENDING_SIGNALS[call.signals_sent], _processes([call.pid]))
            call.signals_sent, call.signalled_at = call.signals_sent + 1, now
        return is_due and call.signals_sent == 1

    def _stop(self) -> None:
        # dbt gets exactly one SIGINT, since a second wrecks its results, and then time to cancel its queries.
        if self._kill_at == math.inf:
            self._kill_at = time.monotonic() + STOP_SECONDS
            self._interrupt(self._signals.received[0])
        self._stopping = _running(self._stopping)
        if self._script_signal and not self._stopping:  # or the script would go on to its next step
            self._send_to_tree(self._script_signal)
            self._script_signal = None
        if (overdue := time.monotonic() - self._kill_at) > 0:
            number = signal.SIGTERM if overdue < 2 else _SIGKILL
            self._send_to_tree(number)
            _send(number, self._stopping)

    def _interrupt(self, received: int) -> None:
        running = _processes(call.pid for call in self._calls.values() if not call.completed)
        has_completed = any(call.completed and call.pid == self._process.pid for call in self._calls.values())
        self._stopping = running
        if os.name == "posix" and not self._witness.saw_sigint(received):
            number = signal.SIGTERM if self._signals.ignores_sigint else signal.SIGINT
            if running:
                _send(number, running)
            elif not has_completed:
                # The observer has not said which process is dbt, so all get the signal, as they would from a terminal.
                self._send_to_tree(number)
            if running and self._process.pid not in (process.pid for process in running):
                self._script_signal = received

    def _send_to_tree(self, number: int) -> None:
        # The processes are paused first, or a child started between the listing and the signal would be missed.
        paused: list[Process] = []
        for _ in range(_MAX_LISTINGS):
            if not (running := [process for process in self._tree() if process not in paused]):
                break
            _send(_SIGSTOP, running)
            paused += running
        _send(number, paused)
        _send(_SIGCONT, reversed(paused))

    def _tree(self) -> "list[Process]":
        import psutil

        tree = _processes([self._process.pid]) if self._process.poll() is None else []
        with contextlib.suppress(psutil.Error):  # it has just ended
            if tree:
                tree += tree[0].children(recursive=True)
        return tree


def _processes(pids: Iterable[int]) -> "list[Process]":
    import psutil  # only a run that must be stopped pays for this

    processes = []
    for pid in set(pids):
        with contextlib.suppress(psutil.Error):  # it has ended
            processes.append(psutil.Process(pid))
    return _running(processes)


def _running(processes: "Iterable[Process]") -> "list[Process]":
    import psutil

    running = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running


def _send(number: int, processes: "Iterable[Process]") -> None:
    import psutil

    for process in processes:
        with contextlib.suppress(psutil.Error, ValueError):  # it has ended, or Windows has no such signal
            process.send_signal(number)
