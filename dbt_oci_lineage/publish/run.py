"""Run dbt, with lineage published by another thread. Nothing on that thread can stop, fail or hang dbt."""

import logging
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from datetime import datetime, timezone
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from dbt_oci_lineage.dbt.command import WRAPPED_COMMANDS
from dbt_oci_lineage.dbt.model import RelationName
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.dbt.runner.executable import find_dbt
from dbt_oci_lineage.dbt.runner.journal import ObserverOptions
from dbt_oci_lineage.dbt.runner.process import DbtProcess, Message
from dbt_oci_lineage.dbt.runner.signals import StopSignals
from dbt_oci_lineage.events.facts import RelationParts
from dbt_oci_lineage.events.secrets.known import remember_environment
from dbt_oci_lineage.publish.report import RunReport
from dbt_oci_lineage.util.errors import INCOMPLETE, STOPPED, UserError, bug_message
from dbt_oci_lineage.util.threads import Progress, start_thread

if TYPE_CHECKING:
    from dbt_oci_lineage.dbt.sources.live import RunningDbt

log = logging.getLogger(__name__)
T = TypeVar("T")

_STOPPING_SECONDS = 7.0  # for sending, once the job has been told to stop
_CLOSING_SECONDS = 1.0  # for the lineage thread to close its sinks after that


class WrappedRun(Generic[T]):
    def __init__(
        self,
        project: Project,
        signals: StopSignals,
        observer: ObserverOptions,
        consume: "Callable[[RunningDbt, Progress], T]",
        **popen: Any,
    ) -> None:
        """Start dbt. `consume` runs on the other thread."""
        self._project, self._signals, self._consume = project, signals, consume
        self._started_at = datetime.now(timezone.utc)
        self._dbt = DbtProcess(find_dbt(project.settings.dbt), project.command.args, signals, observer, **popen)
        # The two threads share only these.
        self._messages: SimpleQueue[Message] = SimpleQueue()
        self._updates: SimpleQueue[tuple[int, int] | None] = SimpleQueue()  # None: the result is there
        self._result: Future[T] = Future()
        self._stop = threading.Event()

    def wait_for_dbt(self) -> int:
        remember_environment(os.environ)
        if not (has_thread := start_thread(self._work)):
            self._ask(None)
        code = self._dbt.wait(self._messages.put, self._project.settings.columns_silence)
        if not has_thread:
            self._work()
        return code

    def wait_for_result(self, show_progress: Progress) -> T:
        """Wait for the lineage thread's result, and raise UserError if it has none."""
        received, stop_at = self._signals.received, math.inf
        before = len(received)
        while (now := time.monotonic()) < stop_at + _CLOSING_SECONDS:
            # The first signal leaves time to send, unless it is Ctrl-C from someone who is watching us send.
            is_urgent = len(received) > max(before, 1) or signal.SIGINT in received[before:]
            if received:
                stop_at = min(stop_at, now if is_urgent else now + _STOPPING_SECONDS)
            if now >= stop_at:
                self._stop.set()
            try:
                update = self._updates.get(timeout=0.1)
            except Empty:
                continue
            if update is None:
                if self._dbt.requests:
                    self._dbt.requests.close()
                return self._result.result()
            show_progress(*update)
        raise UserError(STOPPED)

    def _work(self) -> None:
        try:
            from dbt_oci_lineage.dbt.sources.live import RunningDbt  # slow to import, so it is done while dbt starts

            dbt = RunningDbt(self._project, self._messages, self._signals, self._started_at, self._ask)
            self._result.set_result(self._consume(dbt, self._progress))
        except Exception as error:
            log.debug("Lineage failed", exc_info=True)
            self._result.set_exception(error if isinstance(error, UserError) else UserError(bug_message(error)))
        self._ask(None)
        self._updates.put(None)

    def _ask(
        self, call: str | None, tables: Collection[RelationName] = (), published: Collection[RelationParts] = ()
    ) -> None:
        if self._dbt.requests:
            self._dbt.requests.ask(call, tables, published)

    def _progress(self, done: int, total: int) -> bool:
        self._updates.put((done, total))
        return not self._stop.is_set()


def start_dbt(project: Project, signals: StopSignals) -> WrappedRun[RunReport]:
    """Start dbt for `run`, `build` and the like."""
    observer = ObserverOptions(WRAPPED_COMMANDS, queries_columns=project.settings.columns == "warehouse")
    return WrappedRun(project, signals, observer, _publish)


def exit_code(dbt_code: int, report: RunReport, signals: StopSignals) -> int:
    if number := next((number for number in signals.received if number != signal.SIGINT), None):
        return 128 + number
    return dbt_code or (INCOMPLETE if report.settings.strict and not report.is_whole else 0)


def _publish(dbt: "RunningDbt", progress: Progress) -> RunReport:
    from dbt_oci_lineage.dbt.sources.parts import Source
    from dbt_oci_lineage.publish.publication import publish

    try:
        return publish(Source(dbt.project.settings, dbt.parts(), is_settled=False), progress)
    except UserError as error:
        raise UserError(f"No lineage was recorded: {error}") from None
