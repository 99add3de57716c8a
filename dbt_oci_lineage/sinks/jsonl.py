"""The sink for `openlineage.jsonl`, which keeps the latest events of each job."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from dbt_oci_lineage.events.event import RunEvent
from dbt_oci_lineage.events.files import read_stored
from dbt_oci_lineage.events.latest import merged
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.sinks.sink import Recorded, RunInfo, Sink
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.files import EVENTS_FILE, OTHER_TARGETS_FILE, write_whole
from dbt_oci_lineage.util.text import count
from dbt_oci_lineage.util.threads import Progress

log = logging.getLogger(__name__)


class JsonlSink(Sink):
    is_outside = False

    def __init__(self) -> None:
        self._lines: list[StoredEvent] = []
        self._earlier: tuple[object, list[StoredEvent]] = None, []  # the file's version, and its lines
        self._written = Recorded()

    def earlier_lines(self, run: RunInfo) -> list[StoredEvent]:
        if not run.target_dir:
            return []
        lines = self._earlier_lines(run.target_dir / EVENTS_FILE)
        if any(line.facts.target not in (None, run.target) for line in lines):
            aside = run.target_dir / OTHER_TARGETS_FILE
            lines = [*(_read(aside) if aside.exists() else ()), *lines]
        return [line for line in lines if line.facts.target in (None, run.target)]

    def send(self, events: Sequence[RunEvent]) -> None:
        self._lines += map(StoredEvent.of, events)

    def end_run(self, run: RunInfo) -> None:
        try:
            if run.target_dir:
                path = run.target_dir / EVENTS_FILE
                self._merge(path, run)
                self._written = Recorded(path, self._written.problem)
        except UserError as error:
            self._written = Recorded(self._written.path, str(error))
        self._lines = []

    def close(self, progress: Progress) -> Recorded:
        return self._written

    def _merge(self, path: Path, run: RunInfo) -> None:
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # better to race with another run than not to write
                stack.enter_context(FileLock(path.with_name(f".{path.name}.lock"), timeout=10))
            earlier = self._earlier_lines(path)
            if any(line.facts.target not in (None, run.target) for line in earlier):
                earlier = _with_target_switched(earlier, path.with_name(OTHER_TARGETS_FILE), run)
            elif not earlier:  # whoever deleted the file wants a fresh start
                with contextlib.suppress(OSError):  # the next write says what is wrong with the folder
                    path.with_name(OTHER_TARGETS_FILE).unlink(missing_ok=True)
            lines = merged(earlier, self._lines, run.target, run.nodes)
            write_whole(path, (line.as_line() + b"\n" for line in lines))

    def _earlier_lines(self, path: Path) -> list[StoredEvent]:
        try:
            stat = path.stat()
        except OSError:
            return []
        version = path, stat.st_ino, stat.st_mtime_ns, stat.st_size
        if self._earlier[0] != version:
            self._earlier = version, list(_read(path))
        return self._earlier[1]


def _with_target_switched(lines: list[StoredEvent], path: Path, run: RunInfo) -> list[StoredEvent]:
    """Set other targets' events aside in this file, and take this target's back from it."""
    current = {line.run_id for line in lines}
    aside = [line for line in (_read(path) if path.exists() else ()) if line.run_id not in current]
    if not run.nodes and not any(line.facts.target == run.target for line in aside):
        return lines  # it may have failed because no such target exists
    both = [*aside, *lines]
    write_whole(path, (line.as_line() + b"\n" for line in both if line.facts.target not in (None, run.target)))
    return [line for line in both if line.facts.target in (None, run.target)]


def _read(path: Path) -> list[StoredEvent]:
    problems: list[str] = []
    events = list(read_stored([path], problems.append, are_masked=True))
    if problems:
        log.debug("%s", " ".join(problems))
        fix = "If lineage is missing, run `dbt-oci sync`"
        log.warning("Skipped %s of %s that could not be parsed. %s.", count(len(problems), "line"), path, fix)
    return events
