"""Reading files as people save them, and writing them whole."""

import contextlib
import io
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import one_line

EVENTS_FILE = "openlineage.jsonl"
OTHER_TARGETS_FILE = ".openlineage.other-targets"  # beside it, with the events of the targets that ran before
MAX_FILE_BYTES = 2**30


def expanded(path: str | Path) -> Path:
    """Expand `~`, unless there is no home folder, as in many containers. Path.expanduser would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def short(path: Path) -> Path:
    """Return the path as a message shows it: from the current folder, if it is inside that."""

    with contextlib.suppress(ValueError, OSError):
        return path.relative_to(Path.cwd())
    return path


def as_text(stream: "io.BufferedReader[Any]", errors: str = "strict") -> TextIO:
    """Turn bytes into text, from UTF-8, 16 or 32 with any byte order mark and line ends."""
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), errors)


@contextlib.contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[TextIO]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is larger than the limit of 1 GiB, so it was not read.")
        with path.open("rb") as stream, as_text(stream, errors) as text:
            yield text
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}, is not Unicode text. Save the file as UTF-8.") from None


def read_text(path: Path, errors: str = "strict") -> str:
    with open_text(path, errors) as text:
        return text.read()


def read_yaml(path: Path, *, was_pasted: bool = False) -> dict[Any, Any]:
    # Text pasted from a web page may have no-break spaces, which YAML does not take for spaces.
    import yaml

    text = read_text(path)
    try:
        content = yaml.safe_load(text.replace("\u00a0", " ") if was_pasted else text)
    except yaml.MarkedYAMLError as error:
        # Not str(error): that quotes the line, which may hold a password.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}, line {line}, is not valid YAML: {error.problem}. Fix that line.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML: {one_line(error)}.") from None
    if content is not None and not isinstance(content, dict):
        raise UserError(f"{path} must hold lines of the form `key: value`.")
    return content or {}


def write_whole(path: Path, chunks: Iterable[bytes]) -> None:
    # Readers see the old file or the new one, never a part.
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        if path.is_symlink() or (path.exists() and not path.is_file()):  # renaming would delete the link or device
            path.write_bytes(b"".join(chunks))
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.writelines(chunks)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}. Check the folder and the disk.") from None


def private_file(path: Path) -> Path:
    """Create a file, and its folder, that only this user can open."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Not touch(): closing any handle to a file drops the locks that SQLite holds on it in this process.
    if not path.exists():
        path.touch(mode=0o600)
    return path
