"""Work in the background, on a machine that may refuse to start a thread."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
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
