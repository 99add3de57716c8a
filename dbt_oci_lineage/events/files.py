"""OpenLineage events from files: JSON, a JSON array, JSON Lines, a folder of any of those, or standard input."""

import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TextIO

from dbt_oci_lineage.events.event import RunEvent, parse_event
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

OnProblem = Callable[[str], None]


def read_events(
    paths: Iterable[Path], on_problem: OnProblem, without_a_run: Counter[str] | None = None, *, is_masked: bool = False
) -> Iterator[RunEvent]:
    """Yield the files' run events, and report what cannot be read. The spec's other kinds of event are only counted."""
    for file in (file for path in paths for file in _files(path)):
        try:
            if file == STANDARD_INPUT:
                with open(sys.stdin.fileno(), "rb", closefd=False) as stream:
                    yield from parse_events(
                        as_text(stream, "surrogateescape"), "standard input", on_problem, without_a_run
                    )
            else:
                with open_text(file, "surrogateescape") as text:
                    yield from parse_events(text, str(file), on_problem, without_a_run, is_masked=is_masked)
        except UserError as error:
            on_problem(str(error))


def parse_events(
    file: TextIO,
    name: str,
    on_problem: OnProblem,
    without_a_run: Counter[str] | None = None,
    *,
    is_masked: bool = False,
) -> Iterator[RunEvent]:
    window = _Window(file)
    if window.read_more() and window.text.startswith(_COMPRESSED):
        raise UserError(f"{name} is compressed. Unpack it first.")
    for line, content in window.values():
        try:
            if isinstance(content, UserError):
                raise UserError(str(content))
            if not isinstance(content, dict):
                raise UserError("not a JSON object")
            if "run" in content or not {"eventTime", "producer"} <= content.keys():
                yield parse_event(content, is_masked=is_masked)
            elif without_a_run is not None:  # Oracle documents only run events
                without_a_run["JobEvent" if "job" in content else "DatasetEvent"] += 1
        except UserError as error:
            on_problem(f"{name}, line {line}, is {error}.")
        except (UnicodeEncodeError, RecursionError):
            on_problem(f"{name}, line {line}, is not Unicode text, or is nested too deeply. Save the file as UTF-8.")


class _Window:
    """A file's JSON values, with only a part of its text in memory.

    The library decodes each value. Finding the next one is ours, since no decoder resumes after a broken value.
    """

    def __init__(self, file: TextIO) -> None:
        self.text, self._file = "", file
        self._place, self._line, self._indent = 0, 1, ""

    def values(self) -> Iterator[tuple[int, object]]:
        """Yield each value with its line.

        None stands for one that is broken, and an error for one that is too large.
        """
        while self._skip_to(_VALUE_START):
            line, indent = self._line, self._indent
            content = self._decoded()
            if not isinstance(content, dict):
                # On to the next line, or for an event of many lines, to the next that opens with the same indent.
                has_many_lines = _OPENS_LINES.match(self.text, self._place)
                self._skip_to(re.compile(re.escape(f"\n{indent}{{" if has_many_lines else "\n")))
            yield line, content

    def read_more(self) -> bool:
        unused = len(self.text) - self._place
        more = self._file.read(max(_WINDOW_CHARACTERS, min(unused, MAX_EVENT_CHARACTERS - unused)))
        self.text, self._place = self.text[self._place :] + more, 0
        return bool(more)

    def _decoded(self) -> object:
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
                return content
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


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # Hadoop leaves _SUCCESS and .crc files beside its output.
    files = (file for file in path.rglob("*") if file.is_file())
    return sorted(file for file in files if not any(part[0] in "._" for part in file.relative_to(path).parts))
