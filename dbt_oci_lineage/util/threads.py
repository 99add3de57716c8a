"""Work in the background, on a machine that may refuse to start a thread."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

log = logging.getLogger(__name__)
T = TypeVar("T")

# Called often with the numbers of events sent and to send. It returns False to stop the work.
Progress = Callable[[int, int], bool]


def carry_on(done: int, total: int) -> bool:
    return True


def for_at_most(seconds: float) -> Progress:
    deadline = time.monotonic() + seconds
    return lambda *_: time.monotonic() < deadline


def in_background(work: Callable[[], T]) -> "Future[T]":
    result: Future[T] = Future()
    if not start_thread(task := settling(result, work)):
        task()
    return result


def settling(result: "Future[T]", work: Callable[[], T]) -> Callable[[], None]:
    """Return a task that does the work, and gives its value or its error to whoever waits for the result."""

    def task() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    return task


class DaemonThreads:
    """Threads that are used again, since starting one costs a fifth of a call. An executor's would hold an exit."""

    def __init__(self) -> None:
        self._work: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def run(self, work: Callable[[], None]) -> bool:
        """Do the work on another thread, and return False if it had to be done on this one."""

        if self._idle.acquire(blocking=False):
            self._work.put(work)
        elif not start_thread(partial(self._serve, work)):
            work()
            return False
        return True

    def close(self) -> None:
        """Let each thread end once its work is done."""

        self._work.put(None)

    def _serve(self, work: Callable[[], None] | None) -> None:
        while work:
            work()
            self._idle.release()
            work = self._work.get()
        self.close()  # for the next thread


def start_thread(work: Callable[[], object]) -> bool:
    """Start a thread, or return False so that the caller does the work itself.

    It is a daemon, so it cannot hold an exit.
    """
    try:
        threading.Thread(target=work, name="dbt-oci", daemon=True).start()
    except RuntimeError:
        log.warning("A thread could not be started, so lineage is slower. Increase the limit on processes or memory.")
        return False
    return True
