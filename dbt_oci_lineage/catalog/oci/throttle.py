"""How many calls may be in flight, and how long to wait after a failure."""

import random
import threading
import time

from dbt_oci_lineage.catalog.oci.replies import Reply, ReplyKind

_FIRST_DELAY_SECONDS, _LONGEST_DELAY_SECONDS = 0.25, 15.0
_OUTAGE_STREAK = 32


def back_off(failures: int) -> float:
    return min(_LONGEST_DELAY_SECONDS, _FIRST_DELAY_SECONDS * 2.0 ** min(failures - 1, 16)) * random.uniform(0.5, 1)


class Throttle:
    def __init__(self, concurrency: int) -> None:
        self.asked_to_wait_until = 0.0
        self._most = concurrency
        self._window = float(concurrency)
        self._narrowed_at = 0.0
        self._streak = 0
        self._paused_until = 0.0

    @property
    def calls_allowed(self) -> int:
        return 0 if time.monotonic() < max(self._paused_until, self.asked_to_wait_until) else int(self._window)

    def note(self, reply: Reply, sent_at: float) -> None:
        now = time.monotonic()
        if reply.verdict is not ReplyKind.LATER:
            self._streak, self._window = 0, min(self._most, self._window + 0.25)
            return
        if reply.status == 429 and sent_at > self._narrowed_at:  # once for all the calls that were out together
            self._window, self._narrowed_at = max(1.0, self._window / 2), now
        if reply.retry_after:
            self.asked_to_wait_until = max(self.asked_to_wait_until, now + reply.retry_after)
        self._streak += 1
        if self._streak % _OUTAGE_STREAK == 0:  # the service is down, so trying the next events would fail too
            self._paused_until = now + back_off(self._streak // _OUTAGE_STREAK + 1)

    def reset(self) -> None:
        self._streak, self._paused_until = 0, 0.0


class Turns:
    """A throttle for threads that each make their own calls."""

    def __init__(self, concurrency: int) -> None:
        self._throttle = Throttle(concurrency)
        self._changed = threading.Condition()
        self._in_flight = 0

    def begin(self) -> float:
        """Wait until one more call is allowed, and return the time."""
        with self._changed:
            while self._in_flight >= self._throttle.calls_allowed:
                self._changed.wait(0.05)  # a pause ends with no signal
            self._in_flight += 1
        return time.monotonic()

    def end(self, failure: Reply | None, began_at: float) -> None:
        with self._changed:
            self._in_flight -= 1
            self._throttle.note(failure or Reply(ReplyKind.ACCEPTED), began_at)
            self._changed.notify()
