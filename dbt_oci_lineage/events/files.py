"""OpenLineage events from files: JSON, a JSON array, JSON Lines, a folder of any of those, or standard input."""

import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TextIO, TypeVar

import msgspec

from dbt_oci_lineage.events.event import RunEvent, parse_event
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.files import as_text, open_text

STANDARD_INPUT = Path("-")
_DECODER = json.JSONDecoder()
_VALUE_START = re.compile(r"[^\s,\[\]\ufeff\x00\x1a]")  # skips an array's punctuation, and what joining files leaves
_OPENS_LINES = re.compile(r"\{[ \t\r]*\n")
MAX_EVENT_CHARACTERS = 20_000_000
_WINDOW_CHARACTERS = 2**20
_TOO_LONG = UserError(f"longer than the limit of {MAX_EVENT_CHARACTERS // 10**6} million characters for one event")
_TOO_LARGE = UserError("too large for the memory that this process may use")
_COMPRESSED = ("\x1f\udc8b", "PK\x03\x04")

_NOT_TEXT = UserError("not Unicode text, or is nested too deeply. Save the file as UTF-8")

E = TypeVar("E", RunEvent, StoredEvent)
OnProblem = Callable[[str], None]


def read_events(
    paths: Iterable[Path], on_problem: OnProblem, without_a_run: Counter[str] | None = None
) -> Iterator[RunEvent]:
    """Yield the files' run events, masked and whole, as they are needed for sending."""
    return _read(paths, lambda text: parse_event(msgspec.json.decode(text)), on_problem, without_a_run)


def read_stored(paths: Iterable[Path], on_problem: OnProblem, *, are_masked: bool = False) -> Iterator[StoredEvent]:
    """Yield the files' run events, as they are needed for answers. `are_masked` is for a file that we wrote."""

    return _read(paths, partial(StoredEvent.parse, is_masked=are_masked), on_problem, None)


def _read(
    paths: Iterable[Path], parse: Callable[[bytes], E], on_problem: OnProblem, without_a_run: Counter[str] | None
) -> Iterator[E]:
    for file in (file for path in paths for file in _files(path)):
        try:
            if file == STANDARD_INPUT:
                with open(sys.stdin.fileno(), "rb", closefd=False) as stream:
                    text = as_text(stream, "surrogateescape")
                    yield from parse_events(text, "standard input", parse, on_problem, without_a_run)
            else:
                with open_text(file, "surrogateescape") as text:
                    yield from parse_events(text, str(file), parse, on_problem, without_a_run)
        except UserError as error:
            on_problem(str(error))


def parse_events(
    file: TextIO,
    name: str,
    parse: Callable[[bytes], E],
    on_problem: OnProblem,
    without_a_run: Counter[str] | None = None,
) -> Iterator[E]:
    """Yield the run events, and report what cannot be read. The spec's other kinds of event are only counted."""
    window = _Window(file)
    if window.read_more() and window.text.startswith(_COMPRESSED):
        raise UserError(f"{name} is compressed. Unpack it first.")
    while window.has_more():
        if event := window.whole_line(parse):
            yield event
            continue
        line, text = window.next_object()
        if not isinstance(text, bytes):
            on_problem(f"{name}, line {line}, is {text or 'not a JSON object'}.")
            continue
        try:
            yield parse(text)
        except UserError as error:
            keys = msgspec.json.decode(text, type=dict[str, msgspec.Raw]).keys()
            if "run" in keys or not {"eventTime", "producer"} <= keys:
                on_problem(f"{name}, line {line}, is {error}.")
            elif without_a_run is not None:  # Oracle documents only run events
                without_a_run["JobEvent" if "job" in keys else "DatasetEvent"] += 1
        except (msgspec.DecodeError, RecursionError):
            on_problem(f"{name}, line {line}, is {_NOT_TEXT}.")


class _Window:
    """A file's JSON values, with only a part of its text in memory.

    The library decodes each value. Finding the next one is ours, since no decoder resumes after a broken value.
    """

    def __init__(self, file: TextIO) -> None:
        self.text, self._file = "", file
        self._place, self._line, self._indent = 0, 1, ""

    def has_more(self) -> bool:
        return self._skip_to(_VALUE_START)

    def whole_line(self, parse: Callable[[bytes], E]) -> E | None:
        """Take a line that is one good event as it stands, which is far quicker than looking for its end."""

        if self.text[self._place - 1 : self._place + 1] != "\n{":
            return None
        end = self.text.find("\n", self._place)
        if end < 0 and len(self.text) - self._place < _WINDOW_CHARACTERS and self.read_more():
            end = self.text.find("\n")
        if end < 0 or self.text[end - 1] != "}":
            return None
        try:
            event = parse(self.text[self._place : end].encode())
        except (UserError, UnicodeEncodeError, msgspec.DecodeError, RecursionError):
            return None  # it is read again by `next_object`, and what is wrong is then reported
        self._place = end
        return event

    def next_object(self) -> tuple[int, bytes | UserError | None]:
        """Return the next object's line number, and the object as one line of JSON.

        None stands for a value that is broken or is no object, and an error for one that cannot be used.
        """

        line, indent, text = self._line, self._indent, self._decoded()
        if not isinstance(text, bytes) and text is not _NOT_TEXT:
            # On to the next line, or for an event of many lines, to the next that opens with the same indent.
            has_many_lines = _OPENS_LINES.match(self.text, self._place)
            self._skip_to(re.compile(re.escape(f"\n{indent}{{" if has_many_lines else "\n")))
        return line, text

    def read_more(self) -> bool:
        unused = len(self.text) - self._place
        more = self._file.read(max(_WINDOW_CHARACTERS, min(unused, MAX_EVENT_CHARACTERS - unused)))
        self.text, self._place = self.text[self._place :] + more, 0
        return bool(more)

    def _decoded(self) -> bytes | UserError | None:
        while self.text[self._place] == "{":
            try:
                content, end = _DECODER.raw_decode(self.text, self._place)
            except json.JSONDecodeError as error:
                may_be_cut = self.text.find("\n", error.pos) < 0
                if may_be_cut and len(self.text) - self._place >= MAX_EVENT_CHARACTERS:
                    return _TOO_LONG
                if not (may_be_cut and self.read_more()):
                    break
            except MemoryError:
                return _TOO_LARGE
            except (ValueError, RecursionError):
                break
            else:
                self._advance(end)
                return _encoded(content)
        return None

    def _skip_to(self, pattern: re.Pattern[str]) -> bool:
        while not (match := pattern.search(self.text, self._place)):
            self._advance(max(self._place, len(self.text) - 100))  # the rest may be the start of a match
            if not self.read_more():
                self._advance(len(self.text))
                return False
        self._advance(match.start())
        return True

    def _advance(self, place: int) -> None:
        self._line += self.text.count("\n", self._place, place)
        if (last_break := self.text.rfind("\n", self._place, place)) >= 0:
            self._indent = self.text[last_break + 1 : place][:80]
        self._place = place


def _encoded(content: object) -> bytes | UserError:
    try:
        return msgspec.json.encode(content)
    except (UnicodeEncodeError, RecursionError):
        return _NOT_TEXT


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # Hadoop leaves _SUCCESS and .crc files beside its output.
    files = (file for file in path.rglob("*") if file.is_file())
    return sorted(file for file in files if not any(part[0] in "._" for part in file.relative_to(path).parts))
