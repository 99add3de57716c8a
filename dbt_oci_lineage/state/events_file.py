"""`openlineage.jsonl`, which has the latest events of each job under the latest run's target.

The events of earlier targets are kept in a file beside it.
"""

import contextlib
import logging
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from dbt_oci_lineage.events.files import OnProblem, read_stored
from dbt_oci_lineage.events.latest import merged
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.util.files import EVENTS_FILE, OTHER_TARGETS_FILE, write_whole
from dbt_oci_lineage.util.text import count

log = logging.getLogger(__name__)


class _FileContent(NamedTuple):
    events: list[StoredEvent]
    problems: list[str]


class EventsFile:
    def __init__(self) -> None:
        self._cached: tuple[object, _FileContent] = None, _FileContent([], [])  # with the file's version

    def read(self, target_dir: Path, target: str | None, on_problem: OnProblem | None = None) -> list[StoredEvent]:
        """Return the events of this target, or with None, those of the latest run's target.

        Without `on_problem`, what cannot be read is counted in one warning.
        """
        events = self._current(target_dir / EVENTS_FILE, on_problem)
        if target is None:
            return events
        if _has_others(events, target):
            events = [*_set_aside(target_dir, events, on_problem), *events]
        return [event for event in events if _is_of(event, target)]

    def merge(self, target_dir: Path, new: Sequence[StoredEvent], target: str | None, nodes: Collection[str]) -> Path:
        """Add a run's events, and return the file's path. `nodes` are the project's, if the run could parse it."""
        from filelock import FileLock  # slow to import, and a question only reads

        path = target_dir / EVENTS_FILE
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # better to race with another run than not to write
                stack.enter_context(FileLock(path.with_name(f".{path.name}.lock"), timeout=10))
            earlier = self._current(path, None)
            if _has_others(earlier, target):
                earlier = _with_target_switched(target_dir, earlier, target, has_parsed=bool(nodes))
            elif not earlier:  # whoever deleted the file wants a fresh start
                with contextlib.suppress(OSError):  # the next write says what is wrong with the folder
                    (target_dir / OTHER_TARGETS_FILE).unlink(missing_ok=True)
            _write(path, merged(earlier, new, target, nodes))
        return path

    def _current(self, path: Path, on_problem: OnProblem | None) -> list[StoredEvent]:
        """Read the file, unless it is as it was when it was last read."""
        try:
            stat = path.stat()
        except OSError:
            return []
        version = path, stat.st_ino, stat.st_mtime_ns, stat.st_size
        if self._cached[0] != version:
            self._cached = version, _read(path)
        return _reported(self._cached[1], path, on_problem)


def _is_of(event: StoredEvent, target: str | None) -> bool:
    return event.facts.target in (None, target)


def _has_others(events: Sequence[StoredEvent], target: str | None) -> bool:
    return not all(_is_of(event, target) for event in events)


def _set_aside(target_dir: Path, current: Sequence[StoredEvent], on_problem: OnProblem | None) -> list[StoredEvent]:
    path, run_ids = target_dir / OTHER_TARGETS_FILE, {event.run_id for event in current}
    events = _reported(_read(path), path, on_problem) if path.exists() else []
    return [event for event in events if event.run_id not in run_ids]


def _with_target_switched(
    target_dir: Path, current: list[StoredEvent], target: str | None, *, has_parsed: bool
) -> list[StoredEvent]:
    """Set other targets' events aside, and take this target's back."""
    aside = _set_aside(target_dir, current, None)
    if not has_parsed and not any(event.facts.target == target for event in aside):
        return current  # it may have failed because no such target exists
    both = [*aside, *current]
    _write(target_dir / OTHER_TARGETS_FILE, (event for event in both if not _is_of(event, target)))
    return [event for event in both if _is_of(event, target)]


def _read(path: Path) -> _FileContent:
    problems: list[str] = []
    return _FileContent(list(read_stored([path], problems.append, are_masked=True)), problems)


def _reported(content: _FileContent, path: Path, on_problem: OnProblem | None) -> list[StoredEvent]:
    """Report the content's problems, and return its events."""
    for problem in content.problems:
        (on_problem or log.debug)(problem)
    if content.problems and not on_problem:
        lines, fix = count(len(content.problems), "line"), "If lineage is missing, run `dbt-oci sync`"
        log.warning("Skipped %s of %s that could not be parsed. %s.", lines, path, fix)
    return content.events


def _write(path: Path, events: Iterable[StoredEvent]) -> None:
    write_whole(path, (event.as_line() + b"\n" for event in events))
