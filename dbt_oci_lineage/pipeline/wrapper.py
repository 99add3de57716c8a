"""Run dbt, with lineage worked out on another thread. Nothing on that thread can stop, fail or hang dbt."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from datetime import datetime, timezone
from queue import SimpleQueue
from typing import TYPE_CHECKING

from dbt_oci_lineage import secrets
from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.dbt.executable import find_dbt
from dbt_oci_lineage.dbt.journal import Record
from dbt_oci_lineage.dbt.process import StopSignals
from dbt_oci_lineage.dbt.watch import WatchedDbt
from dbt_oci_lineage.errors import INCOMPLETE, UserError, one_line
from dbt_oci_lineage.pipeline import configuration
from dbt_oci_lineage.pipeline.summary import Summary

if TYPE_CHECKING:
    from dbt_oci_lineage.pipeline.follower import Follower

log = logging.getLogger(__name__)

_STOPPING_SECONDS = 7.0  # for sending, once the job has been told to stop


class WrappedRun:
    def __init__(self, command: DbtCommand) -> None:
        settings = configuration.before_dbt(command)
        self.summary = Summary(settings)
        self._command = command
        self._signals = StopSignals()
        self._started_at = datetime.now(timezone.utc)
        self._dbt = WatchedDbt(find_dbt(settings.dbt), command.args, self._signals, settings.columns == "warehouse")
        self._records: SimpleQueue[Record | int] = SimpleQueue()  # the journal, then dbt's exit code
        self._follower: Follower | None = None
        self._thread = threading.Thread(target=self._follow, name="dbt-oci-lineage", daemon=True)
        self._dbt_code = 0

    def wait_for_dbt(self) -> None:
        secrets.remember_environment(os.environ)
        self._thread.start()
        self._dbt_code = self._dbt.wait(self._records.put, self.summary.settings.timeout)
        self._records.put(self._dbt_code)

    def deliver(self, show_progress: Callable[[int, int], object]) -> None:
        signals_so_far = len(self._signals.received)
        deadline = time.monotonic() + (_STOPPING_SECONDS if signals_so_far else float("inf"))

        def may_go_on(done: int = 0, total: int = 0) -> bool:
            show_progress(done, total)
            return len(self._signals.received) == signals_so_far and time.monotonic() < deadline

        while self._thread.is_alive() and may_go_on():
            self._thread.join(0.1)
        if self._thread.is_alive():
            self.summary.errors.append("Stopped before all lineage was built. `dbt-oci send-events` builds it again.")
        if self._follower and self._follower.workshop:
            outlets = self._follower.workshop.outlets
            self._guarded(lambda: outlets.close(may_go_on))

    @property
    def exit_code(self) -> int:
        if signal.SIGTERM in self._signals.received:
            return 128 + signal.SIGTERM
        is_failure = self.summary.settings.strict and not self.summary.is_whole
        return self._dbt_code or (INCOMPLETE if is_failure else 0)

    def _follow(self) -> None:
        def follow() -> None:
            from dbt_oci_lineage.pipeline.follower import Follower  # a second of imports, while dbt starts

            self._follower = Follower(self._command, self.summary, self._signals, self._started_at)
            self._follower.follow(self._records)

        self._guarded(follow)

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except UserError as error:
            self.summary.errors.append(f"No lineage: {error}")
        except Exception as error:
            log.debug("Lineage failed", exc_info=True)
            self.summary.errors.append(
                f"Lineage failed on a fault of dbt-oci's own: {one_line(repr(error))}. dbt's result stands. "
                "OPENLINEAGE_DBT_LOGGING=DEBUG shows where."
            )
