"""Shared state as a log: the newest summary, and the records that it does not cover.

A writer lists the log just before it writes, and takes the next number. Two may take the same one, and none is ever
left out. A slow writer's number may be below a summary that it missed, which is why a summary names what it covers.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from dbt_oci_lineage.state.shared import objects
from dbt_oci_lineage.state.shared.objects import FORMAT, RECORD, SUMMARY, Loss, ObjectName, Record, Summary
from dbt_oci_lineage.state.shared.shapes import digest_of
from dbt_oci_lineage.state.shared.storage import CALLS_AT_ONCE, PAGE, TimedStorage
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import count, some

WINDOW = 100  # a summary covers, without naming them, the objects whose numbers are this far below its own
_CLOCK_TOLERANCE = 3.0  # seconds. Object Storage gives its time only to the second.
_CLAIM_SECONDS = 300  # after this, whoever claimed the next summary is taken to be dead


class TooLongAgo(UserError):
    """The objects from the time that was asked about are gone."""


@dataclass(frozen=True)
class History:
    summary: Summary
    records: Sequence[Record | None]  # oldest first. None is lost.
    names: Sequence[ObjectName] = ()  # of all that was listed
    base: ObjectName | None = None  # the summary's
    sources: Sequence[ObjectName] = ()  # of the summary and the records
    corrupt_summaries: Sequence[ObjectName] = ()  # which lose nothing, since an older one was used
    new_loss: Loss | None = None  # one that the summary does not know of

    @property
    def has_rivals(self) -> bool:
        """Return whether two writers have lately taken the same number."""
        return len({name.number for name in self.names}) < len(self.names)

    @property
    def is_empty(self) -> bool:
        return not (self.base or self.new_loss) and all(record and record.is_empty for record in self.records)


class _ReadObject(NamedTuple):
    content: Record | Summary | None  # None: it is corrupt, or has just been deleted
    stored: bytes


class Log:
    """The numbered objects of shared state. Only one thread may use a log at a time."""

    def __init__(self, storage: TimedStorage) -> None:
        self.clock_offset = 0.0
        self.uncovered = 0  # records since the newest summary, when it was last listed
        self._storage = storage
        self._objects: dict[ObjectName, _ReadObject] = {}
        self._highest = self._newest_summary = 0  # numbers
        self._listed_at = 0.0

    def now(self) -> float:
        return time.time() + self.clock_offset

    def read(self, as_of: datetime | None = None, listed: Sequence[ObjectName] | None = None) -> History:
        # A loss must show twice. A proxy may garble one answer, and `prune` may delete what was just listed. `listed`
        # saves listing the log again, if `names_around` has just given the names of that time.
        history = self._read(as_of, listed)
        if history.new_loss or history.corrupt_summaries:
            self._objects = {name: each for name, each in self._objects.items() if each.content}
            history = self._read(as_of)
        return history

    def names_around(self, since: datetime, as_of: datetime | None) -> list[ObjectName]:
        """List the objects of a period, and some that came before it, oldest first."""
        start, until = objects.time_in_name(since), objects.time_in_name(as_of) if as_of else "9"
        names, lowest = [], 0
        for name in self._newest_first(self._start_before(until) if as_of else ""):
            if name.number < lowest:
                break
            names.append(name)
            if name.time <= start and name.kind == SUMMARY and not lowest:
                lowest = name.number - WINDOW
        return sorted(names)

    def records(self, names: Sequence[ObjectName]) -> Iterator[Record | None]:
        """Read a few at a time, and keep none."""
        for start in range(0, len(names), CALLS_AT_ONCE):
            batch = names[start : start + CALLS_AT_ONCE]
            for name, stored in zip(batch, self._storage.read([name.text for name in batch]), strict=True):
                record = objects.decode(name, stored)
                yield record if isinstance(record, Record) else None

    def set_clock(self) -> None:
        offset = self._storage.clock_offset()
        self.clock_offset = offset if abs(offset) > _CLOCK_TOLERANCE else 0.0

    def note_newest(self) -> None:
        """List the newest objects, as `append` needs unless the log has just been read."""
        self.uncovered = 0
        for name in self._newest_first():
            if name.kind == SUMMARY or self.uncovered > WINDOW:
                break
            self.uncovered += 1

    def append(self, record: Record, at: float | None = None) -> None:
        """Write the record, and write it again under a new number if a summary may wrongly count it as covered."""
        while True:
            number = self._create(self._highest + 1, at, record, objects.encode(record))
            self.uncovered += 1
            if time.time() - self._listed_at < self._storage.least_seconds_to_be_overtaken:
                return
            self.note_newest()
            if self._highest + 1 - WINDOW < number:
                return

    def claim_summary(self) -> bool:
        """Return True for only one of the writers that find a summary due, so that the others upload none."""
        period = int(self.now() // _CLAIM_SECONDS)
        return self._storage.claim(objects.claim_name(self._newest_summary, period))

    def append_summary(self, summary: Summary, history: History, at: float | None = None) -> None:
        """Write the summary with the number after the history's, since it cannot cover what was listed later."""
        earlier = [self._objects[name] for name in history.sources]
        stored = objects.encode_with_unknown_fields(summary, [each for each in earlier if each.content])
        self._newest_summary = self._create(max(history.names).number + 1, at, summary, stored)
        self.uncovered = 0

    def _create(self, number: int, at: float | None, content: Record | Summary, stored: bytes) -> int:
        kind, digest = (RECORD, digest_of(content)) if isinstance(content, Record) else (SUMMARY, "")
        name = ObjectName.new(number, at or self.now(), kind, digest)
        self._storage.create(name.text, stored)
        self._objects[name], self._highest = _ReadObject(content, stored), max(self._highest, number)
        return number

    def _read(self, as_of: datetime | None, listed: Sequence[ObjectName] | None = None) -> History:
        until = objects.time_in_name(as_of) if as_of else "9"
        names: list[ObjectName] = []
        numbers: set[int] = set()
        base: ObjectName | None = None
        for name in reversed(listed) if listed else self._newest_first(self._start_before(until) if as_of else ""):
            if base and name.number <= base.number - WINDOW:
                break
            numbers.add(name.number)
            if name.time <= until:
                names.append(name)
                if not base and name.kind == SUMMARY and self._fetch([name])[0]:
                    base = name
        if as_of and not base and min(numbers, default=1) > 1:
            raise TooLongAgo
        summary = self._objects[base].content if base else Summary(FORMAT)
        assert isinstance(summary, Summary)
        covered = set(summary.covers)
        uncovered = sorted(name for name in names if name.kind == RECORD and name.text not in covered)
        records = [record if isinstance(record, Record) else None for record in self._fetch(uncovered)]
        self._objects = {name: self._objects[name] for name in names if name in self._objects}
        self.uncovered = len(records)

        corrupt = [name for name, each in self._objects.items() if not each.content]
        lowest = base.number if base else 1
        deleted = set(range(lowest, max(names).number if names else 0)) - numbers
        if deleted:  # a deleted record may have told of anything being sent, as a corrupt one may
            records.insert(sum(name.number < max(deleted) for name in uncovered), None)
        loss = _loss([name for name in corrupt if name.kind == RECORD], deleted, names, has_base=base is not None)
        sources = [base, *uncovered] if base else uncovered
        return History(summary, records, names, base, sources, [n for n in corrupt if n.kind == SUMMARY], loss)

    def _newest_first(self, start: str = "") -> Iterator[ObjectName]:
        self._listed_at = time.time()
        for name in filter(None, map(ObjectName.parse, self._storage.all_names(start))):
            self._highest = max(self._highest, name.number)
            if name.kind == SUMMARY:
                self._newest_summary = max(self._newest_summary, name.number)
            yield name

    def _start_before(self, until: str) -> str:
        """Return where to list from for a past time.

        Times rise with numbers, so it halves the range until a page is left.
        """
        newest = next(self._newest_first(), None)
        low, high = 0, newest.number if newest else 0
        while high - low > PAGE // 2:
            middle = (low + high) // 2
            name = next(self._newest_first(objects.start_of(middle)), None)
            if name and name.time > until:
                high = middle
            else:
                low = middle
        return objects.start_of(high + WINDOW)

    def _fetch(self, names: Sequence[ObjectName]) -> list[Record | Summary | None]:
        missing = [name for name in names if name not in self._objects]
        for name, stored in zip(missing, self._storage.read([name.text for name in missing]), strict=True):
            self._objects[name] = _ReadObject(objects.decode(name, stored), stored or b"")
        return [self._objects[name].content for name in names]


def covering(history: History) -> list[str]:
    """Return the names that a summary of this history must list."""
    highest = max(history.names).number if history.names else 0
    return [name.text for name in history.names if name.kind == RECORD and name.number > highest - WINDOW]


def _loss(
    corrupt: Sequence[ObjectName], deleted: set[int], names: Sequence[ObjectName], *, has_base: bool
) -> Loss | None:
    causes = []
    if corrupt:
        causes.append(f"These objects are corrupt: {some([f'log/{name.text}' for name in corrupt], 3)}.")
    if deleted:
        causes.append(f"It has lost {count(len(deleted), 'object')}, which something other than dbt-oci deleted.")
    if not causes:
        return None
    return Loss(max(name.at for name in names), " ".join(causes), is_of_all_before=not has_base and 1 in deleted)
