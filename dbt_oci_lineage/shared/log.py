"""Shared state as a log: the newest summary, and the records that it does not cover.

A writer lists the log just before it writes, and takes the next number. Two may take the same one. A slow one's number
may be below a summary that it missed, which is why a summary names the objects that it covers.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from dbt_oci_lineage.shared.objects import (
    FORMAT,
    RECORD,
    SUMMARY,
    Name,
    Record,
    Summary,
    decode,
    encode,
    start_of,
    time_in_name,
)
from dbt_oci_lineage.shared.storage import PAGE
from dbt_oci_lineage.shared.timed import TimedStorage
from dbt_oci_lineage.util.errors import UserError

WINDOW = 100  # a summary covers, without naming them, the objects whose numbers are this far below its own
_CLOCK_TOLERANCE = 3.0  # seconds. Object Storage gives its time only to the second.


@dataclass(frozen=True)
class History:
    summary: Summary
    records: Sequence[Record | None]  # oldest first. None is damaged.
    names: Sequence[Name]  # of all that was listed
    problems: Sequence[str]


class Log:
    """Only one thread may use it at a time."""

    def __init__(self, storage: TimedStorage) -> None:
        self.clock_offset = 0.0
        self.uncovered = 0  # records since the newest summary, when it was last listed
        self._storage = storage
        self._objects: dict[Name, Record | Summary | None] = {}
        self._highest = 0

    def now(self) -> float:
        return time.time() + self.clock_offset

    def read(self, as_of: datetime | None = None) -> History:
        until = time_in_name(as_of) if as_of else "9"
        names: list[Name] = []
        base: Name | None = None
        for name in self._newest_first(self._start_before(until) if as_of else ""):
            if base and name.number <= base.number - WINDOW:
                break
            if name.time <= until:
                names.append(name)
                if not base and name.kind == SUMMARY and self._fetch([name])[0]:
                    base = name
        summary = self._objects[base] if base else Summary(FORMAT)
        assert isinstance(summary, Summary)
        covered = set(summary.covers)
        uncovered = sorted(name for name in names if name.kind == RECORD and name.text not in covered)
        records = [record if isinstance(record, Record) else None for record in self._fetch(uncovered)]
        self._objects = {name: self._objects[name] for name in names if name in self._objects}
        self.uncovered = len(records)
        problems = [f"Its object log/{name.text} is corrupt." for name, found in self._objects.items() if not found]
        if names and not base and min(names).number > 1:
            if as_of:
                raise UserError("Its objects from that time have been deleted. Give a later --as-of.")
            problems.append("Its older objects have been deleted, so it lacks the models that have not run since.")
        return History(summary, records, names, problems)

    def set_clock(self) -> None:
        offset = self._storage.clock_offset()
        self.clock_offset = offset if abs(offset) > _CLOCK_TOLERANCE else 0.0

    def note_newest(self) -> None:
        """Before an `append`, unless the log has just been read."""
        self.uncovered = 0
        for name in self._newest_first():
            if name.kind == SUMMARY or self.uncovered > WINDOW:
                break
            self.uncovered += 1

    def append(self, content: Record | Summary) -> None:
        name = Name.new(self._highest + 1, self.now(), RECORD if isinstance(content, Record) else SUMMARY)
        self._storage.create(name.text, encode(content))
        self._objects[name], self._highest = content, name.number

    def covering(self, history: History) -> list[str]:
        """The names for a summary that is appended next."""
        return [name.text for name in history.names if name.kind == RECORD and name.number > self._highest - WINDOW]

    def _newest_first(self, start: str = "") -> Iterator[Name]:
        while True:
            page = self._storage.names(start)
            for name in filter(None, map(Name.parse, page)):
                self._highest = max(self._highest, name.number)
                yield name
            if len(page) < PAGE:
                return
            start = f"{page[-1]}~"

    def _start_before(self, until: str) -> str:
        """Where to list from for a past time. Times rise with numbers, so it halves the range until a page is left."""
        newest = next(self._newest_first(), None)
        low, high = 0, newest.number if newest else 0
        while high - low > PAGE // 2:
            middle = (low + high) // 2
            found = next(self._newest_first(start_of(middle)), None)
            if found and found.time > until:
                high = middle
            else:
                low = middle
        return start_of(high + WINDOW)

    def _fetch(self, names: Sequence[Name]) -> list[Record | Summary | None]:
        missing = [name for name in names if name not in self._objects]
        for name, stored in zip(missing, self._storage.read([name.text for name in missing]), strict=True):
            self._objects[name] = decode(name, stored)
        return [self._objects[name] for name in names]
