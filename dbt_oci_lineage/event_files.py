"""OpenLineage events from files: JSON, a JSON array, JSON Lines, a folder of any of those, or standard input."""

import contextlib
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from dbt_oci_lineage.errors import UserError
from dbt_oci_lineage.events import Event, Json
from dbt_oci_lineage.files import MAX_FILE_BYTES, decode, read_bytes

STANDARD_INPUT = Path("-")
_DECODER = json.JSONDecoder()
_BETWEEN = re.compile(r"[\s,\[\]\ufeff\x00\x1a]*")  # an array's punctuation, and what joining saved files leaves

Complain = Callable[[str], None]


def read(paths: Iterable[Path], complain: Complain) -> Iterator[Event]:
    """What cannot be read is named to `complain`, and the rest still comes."""
    for path in (file for given in paths for file in _files(given)):
        name = "standard input" if path == STANDARD_INPUT else str(path)
        try:
            data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1) if path == STANDARD_INPUT else read_bytes(path)
            if len(data) > MAX_FILE_BYTES:
                raise UserError(f"{name} is larger than the limit of 1 GiB, so it was not read.")
            if data.startswith((b"\x1f\x8b", b"PK\x03\x04")):
                raise UserError(f"{name} is compressed. Unpack it first.")
            yield from parse(decode(data, name, errors="surrogateescape"), name, complain)
        except UserError as error:
            complain(str(error))


def parse(text: str, name: str, complain: Complain) -> Iterator[Event]:
    for line, content in _objects(text):
        try:
            if content is None:
                raise UserError("not a JSON object")
            # The spec's other two kinds of event describe no run, and Oracle documents only run events.
            if "run" in content or not {"eventTime", "producer"} <= content.keys():
                yield Event.of(content)
        except UserError as error:
            complain(f"{name}, line {line}, is {error}.")
        except (UnicodeEncodeError, RecursionError):
            complain(f"{name}, line {line}, is not Unicode text, or is nested too deeply. Save the file as UTF-8.")


def _objects(text: str) -> Iterator[tuple[int, Json | None]]:
    """Each JSON object with its line, or None in place of one that is broken."""
    place, line = 0, 1
    while (start := _skip(text, place)) < len(text):
        line += text.count("\n", place, start)
        content, place = _object_at(text, start)
        yield line, content
        line += text.count("\n", start, place)


def _object_at(text: str, start: int) -> tuple[Json | None, int]:
    if text[start] == "{":
        with contextlib.suppress(ValueError, RecursionError):
            return _DECODER.raw_decode(text, start)
    return None, _after_broken(text, start)


def _skip(text: str, place: int) -> int:
    found = _BETWEEN.match(text, place)
    return found.end() if found else place


def _after_broken(text: str, start: int) -> int:
    """The next line, or for an event that is spread over lines, the next one that opens with the same indent."""
    end = text.find("\n", start)
    if end < 0:
        return len(text)
    if text[start:end].strip() != "{":
        return end
    indent = text[text.rfind("\n", 0, start) + 1 : start]
    following = text.find(f"\n{indent}{{", end)
    return following if following >= 0 else len(text)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # Hadoop leaves _SUCCESS and .crc files beside its output.
    found = (file for file in path.rglob("*") if file.is_file())
    return sorted(file for file in found if not any(part[0] in "._" for part in file.relative_to(path).parts))
