"""dbt as a child process that gets exactly one SIGINT, however the job is stopped."""

import contextlib
import math
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from datetime import datetime

from dbt_oci_lineage.dbt.executable import cannot_start

STOP_SECONDS = 20.0  # inside the 30 that Kubernetes allows, with time left to send


class StopSignals:
    """Notes SIGINT and SIGTERM in place of dying of them."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self._first_at = math.inf
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._note)

    def came_before(self, moment: datetime) -> bool:
        # With some slack, since dbt may have had the same signal a little sooner.
        return self._first_at < moment.timestamp() + 0.1

    def _note(self, number: int, _: object) -> None:
        self._first_at = min(self._first_at, time.time())
        self.received.append(number)


class DbtProcess:
    def __init__(self, dbt: str, args: Sequence[str], environment: Mapping[str, str], signals: StopSignals) -> None:
        self._signals = signals
        self._kill_at: float | None = None
        try:
            # Inherited descriptors stay open: a path such as /dev/fd/63 may be among the arguments.
            self._process = subprocess.Popen([dbt, *args], env=environment, close_fds=False)
        except OSError as error:
            raise cannot_start(dbt, error) from None
        self._witness = _start_witness()

    def poll(self) -> int | None:
        """dbt's exit code, as a shell gives it, once it has ended."""
        code = self._process.poll()
        if code is not None:
            if self._witness:
                self._witness.communicate()
                self._witness = None
            return code if code >= 0 else 128 - code
        if self._kill_at is None and self._signals.received:
            self._kill_at = time.monotonic() + STOP_SECONDS
            self._interrupt()
        elif self._kill_at is not None and time.monotonic() > self._kill_at:
            self.kill()
        return None

    def kill(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(2)
        except subprocess.TimeoutExpired:
            self._process.kill()

    def _interrupt(self) -> None:
        if os.name != "posix":
            return  # the console has told dbt
        if self._witness is None:
            reached_dbt = self._signals.received[0] == signal.SIGINT
        else:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._witness.wait(0.3)
            reached_dbt = self._witness.returncode == -signal.SIGINT
        if not reached_dbt:
            self._process.send_signal(signal.SIGINT)


def _start_witness() -> "subprocess.Popen[bytes] | None":
    """An idle process in our group. If a SIGINT kills it, that signal went to the whole group, and dbt has it too."""
    try:
        return subprocess.Popen(["/bin/sh", "-c", "read _"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    except OSError:
        return None
