"""Run dbt to its end, and pass on what the observer reports meanwhile."""

import logging
import os
import time
from collections.abc import Callable, Sequence

from dbt_oci_lineage.dbt.journal import Completed, Done, Journal, Record
from dbt_oci_lineage.dbt.process import DbtProcess, StopSignals

log = logging.getLogger(__name__)

SILENCE_SECONDS = 15.0
ANSWER_SECONDS = 300.0
_POLL_SECONDS = 0.02


class WatchedDbt:
    def __init__(self, dbt: str, args: Sequence[str], signals: StopSignals, asks_warehouse: bool) -> None:
        self._signals = signals
        self._journal: Journal | None = None
        environment = dict(os.environ)
        try:
            self._journal = Journal()
            environment |= self._journal.environment(asks_warehouse)
        except OSError as error:
            log.debug("No journal: %s", error)
        self._process = DbtProcess(dbt, args, environment, signals)

    def wait(self, on_record: Callable[[Record], None], patience: float) -> int:
        """dbt's exit code. Once dbt has completed, nothing that the observer does can change or delay it for long."""
        completed: Completed | None = None
        is_asking, heard_at, completed_at = False, 0.0, 0.0
        while True:
            code = self._process.poll()
            now = time.monotonic()
            for record in self._journal.read() if self._journal else ():
                on_record(record)
                heard_at = now
                if isinstance(record, Completed):
                    completed, completed_at, is_asking = record, now, True
                elif isinstance(record, Done):
                    is_asking = False
            if code is not None:
                if self._journal:
                    self._journal.close()
                return completed.exit_code if completed and (is_asking or code > 128) else code
            is_late = now - heard_at > min(patience, SILENCE_SECONDS) or now - completed_at > ANSWER_SECONDS
            if is_asking and (is_late or self._signals.received):
                log.warning("The warehouse did not list its columns in time, so they are inferred from the SQL.")
                self._process.kill()
            time.sleep(_POLL_SECONDS)
