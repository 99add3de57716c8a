"""Work in the background, on a machine that may refuse to start a thread."""

import logging
import threading
import time
from collections.abc import Callable

log = logging.getLogger(__name__)

# Called often with the numbers of events sent and to send. It returns False to stop the work.
Progress = Callable[[int, int], bool]


def carry_on(done: int, total: int) -> bool:
    return True


def for_at_most(seconds: float) -> Progress:
    deadline = time.monotonic() + seconds
    return lambda *_: time.monotonic() < deadline


def start_thread(work: Callable[[], object]) -> bool:
    """False if it cannot start, so the caller must do the work itself. It is a daemon, so it cannot hold an exit."""
    try:
        threading.Thread(target=work, name="dbt-oci", daemon=True).start()
    except RuntimeError:
        log.warning("A thread could not be started, so lineage is slower. Raise the limit on processes or memory.")
        return False
    return True
