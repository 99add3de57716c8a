"""The wrapper's end of the observer's journal: a private file of JSON lines, read as it grows."""

import json
import logging
import os
import tempfile
from collections.abc import Collection, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from dbt_oci_lineage.dbt.manifest import RawManifest, decode_json
from dbt_oci_lineage.dbt.model import RelationName, ViewColumns
from dbt_oci_lineage.events.facts import RelationParts

log = logging.getLogger(__name__)

_OBSERVER_FOLDER = str(Path(__file__).with_name("observer"))


class ObserverOptions(Struct, frozen=True):
    commands: Collection[str]  # it stays out of any other
    queries_columns: bool
    guard: str | None = None  # in a compile: the address at which the wrapper judges each statement
    is_gate: bool = False
    introspects: bool = True  # False if the user gave `--no-introspect`


class JournalRecord(Struct, frozen=True, kw_only=True):
    call: str  # the same for all the records of one invocation; a script may call dbt several times
    pid: int
    number: int  # from 1 in each call, so a gap shows a record that was lost
    at: datetime


class Loaded(JournalRecord, frozen=True, tag="loaded"):
    command: str


class Began(JournalRecord, frozen=True, tag="began"):
    manifest: RawManifest
    selected: list[str]
    command: str
    target: str
    targets: list[str]
    profile: str
    connection: dict[str, Any]
    environment: dict[str, str]
    declared_variables: list[dict[str, Any]]  # of the project, and of each package
    given_variables: list[dict[str, Any]]  # `--vars` and `--args`
    project_dir: str
    project_version: str | None
    target_dir: str
    full_refresh: bool
    defers: bool
    reads_all_rows: bool
    macro: str | None  # of `run-operation`
    writes_json: bool


class NodeStarted(JournalRecord, frozen=True, tag="node_started"):
    unique_id: str


class NodeFinished(JournalRecord, frozen=True, tag="node_finished"):
    row: Raw


class Statement(JournalRecord, frozen=True, tag="statement"):
    """A statement that a hook, an operation or a custom materialization ran with success."""

    unique_id: str | None  # None under `run-operation`
    sql: str
    is_post_hook: bool = False
    is_of_materialization: bool = False


class Completed(JournalRecord, frozen=True, tag="completed"):
    exit_code: int
    error: str | None


class ColumnRows(JournalRecord, frozen=True, tag="columns"):
    rows: list[tuple[str, str, str, str, int, str]]
    error: str | None
    caught: str | None = None  # an error after which the observer went on asking
    is_partial: bool = False  # the warehouse has said nothing of some declared table


class Resolved(JournalRecord, frozen=True, tag="resolved"):
    name: RelationName
    to: RelationName | None  # the table that a synonym stands for. None: the warehouse has no such table
    view_columns: ViewColumns = ()


class Dropped(JournalRecord, frozen=True, tag="dropped"):
    relation: RelationParts


class ViewDefinition(JournalRecord, frozen=True, tag="definition"):
    unique_id: str
    sql: str


class Fault(JournalRecord, frozen=True, tag="fault"):
    """An error that the observer kept from dbt."""

    message: str


class Done(JournalRecord, frozen=True, tag="done"):
    """The observer's last record."""


_ANY_RECORD: Any = (
    Loaded
    | Began
    | NodeStarted
    | NodeFinished
    | Statement
    | Completed
    | ColumnRows
    | Resolved
    | Dropped
    | ViewDefinition
    | Fault
    | Done
)


class _PrivateFile:
    """A file that only this user can open. On Linux it is in memory, so it cannot outlive us or meet a full disk."""

    def __init__(self, purpose: str) -> None:
        self._is_in_memory = hasattr(os, "memfd_create") and Path(f"/proc/{os.getpid()}/fd").is_dir()
        if self._is_in_memory:
            os.fchmod(descriptor := os.memfd_create(f"dbt-oci-{purpose}"), 0o600)
            name = f"/proc/{os.getpid()}/fd/{descriptor}"
        else:
            descriptor, name = tempfile.mkstemp(prefix="dbt-oci-", suffix=f".{purpose}")
        self.path = Path(name)
        self._file = os.fdopen(descriptor, "r+b", buffering=0)

    def close(self) -> None:
        self._file.close()
        if not self._is_in_memory:
            self.path.unlink(missing_ok=True)


class Requests(_PrivateFile):
    """The way back to the observer, which the lineage thread alone writes."""

    def ask(
        self, call: str | None, tables: Collection[RelationName] = (), published: Collection[RelationParts] = ()
    ) -> None:
        """Ask the observer to look up these tables. With no call, tell every call that nothing more will be asked."""
        try:
            self._file.write(
                msgspec.json.encode({"call": call, "tables": sorted(tables), "published": list(published)}) + b"\n"
            )
        except OSError as error:
            log.warning("Tables that the SQL names without `ref` are not checked in the warehouse: %s.", error.strerror)


class Journal(_PrivateFile):
    def __init__(self) -> None:
        super().__init__("journal")
        self.requests = Requests("requests")
        self._unfinished_line = b""

    def environment(self, wanted: ObserverOptions) -> dict[str, str]:
        """Return what dbt needs in order to load the observer, which removes both again."""
        options = {
            "journal": str(self.path),
            "requests": str(self.requests.path),
            "commands": [command.rpartition(" ")[2] for command in wanted.commands],
            "queries_columns": wanted.queries_columns,
            "guard": wanted.guard,
            "is_gate": wanted.is_gate,
            "introspects": wanted.introspects,
            "folder": _OBSERVER_FOLDER,
            "had_path": "PYTHONPATH" in os.environ,
        }
        path = os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), _OBSERVER_FOLDER]))
        return {"PYTHONPATH": path, "_DBT_OCI_OBSERVER": json.dumps(options)}

    def read(self) -> Iterator[JournalRecord]:
        """Yield the whole records that were added since the last call."""
        added = self._file.readall()
        if not added:
            return
        *lines, self._unfinished_line = (self._unfinished_line + added).split(b"\n")
        for line in filter(None, lines):
            try:
                yield decode_json(line, _ANY_RECORD)
            except (ValueError, msgspec.MsgspecError, RecursionError) as error:
                log.debug("Skipped a line of the journal: %s", error)  # it leaves a gap in the numbers

    def close(self) -> None:
        """Raise OSError if the journal has no room, which would have silenced the observer."""
        try:
            self._file.write(b"\n" * 4096)
        finally:
            super().close()
