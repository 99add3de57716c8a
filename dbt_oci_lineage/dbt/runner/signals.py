"""The signals that stop a job."""

import contextlib
import math
import signal
import subprocess
import time
from datetime import datetime

_STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class StopSignals:
    """Records the signals that would otherwise end this process. One that is ignored stays so, for dbt too."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self._first_at = math.inf
        self.ignores_sigint = signal.getsignal(signal.SIGINT) is signal.SIG_IGN

    def listening(self) -> "StopSignals":
        for number in _STOPPING:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._note)
        return self

    def came_before(self, moment: datetime) -> bool:
        # With some slack, since dbt may have had the same signal a little sooner.
        return self._first_at < moment.timestamp() + 0.1

    def _note(self, number: int, _: object) -> None:
        self._first_at = min(self._first_at, time.time())
        self.received.append(number)


class GroupWitness:
    """An idle process in our group. If a SIGINT kills it, that signal went to the whole group, and dbt has it too."""

    def __init__(self) -> None:
        self._process = None
        with contextlib.suppress(OSError):  # a SIGINT is then taken to be a terminal's, which goes to the group
            self._process = subprocess.Popen(["/bin/sh", "-c", "read _"], stdin=subprocess.PIPE)

    def saw_sigint(self, received: int) -> bool:
        if self._process is None:
            return received == signal.SIGINT
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0.3)
        return self._process.returncode == -signal.SIGINT

    def close(self) -> None:
        if self._process:
            self._process.communicate()
