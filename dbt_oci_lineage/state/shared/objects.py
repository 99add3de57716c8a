"""The stored format of shared state, which docs/reference/formats.md describes. Only add fields, each with a default.

A new summary carries the fields that a later release has added, and that this one does not know.
"""

import gzip
import re
import uuid
import zlib
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Raw, Struct

from dbt_oci_lineage.catalog.oci.payload import JobKey
from dbt_oci_lineage.catalog.outbox.ledger import Import, RunStart
from dbt_oci_lineage.catalog.outbox.rows import AnnotationRow, EventRow, LedgerRow, OutboxTables, RunRow
from dbt_oci_lineage.events.facets import Json
from dbt_oci_lineage.events.facts import JobFacts
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.state.shared import objects
from dbt_oci_lineage.util.errors import UserError

FORMAT = 1
RECORD, SUMMARY = "record", "summary"

_HIGHEST = 10**10 - 1
_TIME = "%Y%m%dT%H%M%S.%fZ"
_NAME = re.compile(rf"(\d{{7}})/(\d{{3}})-(2\d{{7}}T\d{{6}}\.\d{{6}}Z)-\w+\.({RECORD}|{SUMMARY})\.json\.gz")

# These fields together tell one row, event or line from the others in its list.
_IDENTITY = ("destination", "project", "target", "job_namespace", "job_name", "run_id", "type", "digest")
_IDENTITY_OF_OTHERS = ("harvested_table", "started_at", "namespace", "name", "node", "noticed_at")


class ObjectName(NamedTuple):
    """The name of a stored object. Names compare in the order of applying, and as text they sort newest first."""

    number: int  # one more than the highest that its writer had seen
    time: str
    kind: str
    text: str

    @classmethod
    def new(cls, number: int, at: float, kind: str, digest: str = "") -> "ObjectName":
        time = time_in_name(datetime.fromtimestamp(at, timezone.utc))
        ending = uuid.uuid4().hex[:16] + (f"_{digest}" if digest else "")
        return cls(number, time, kind, f"{start_of(number)}-{time}-{ending}.{kind}.json.gz")

    @property
    def digest(self) -> str:
        """Return the digest from `shapes.digest_of`. It is empty if the name has none."""
        return self.text.partition("_")[2].partition(".")[0]

    @property
    def when(self) -> datetime:
        return datetime.strptime(self.time, _TIME).replace(tzinfo=timezone.utc)

    @property
    def at(self) -> float:
        return self.when.timestamp()

    @classmethod
    def parse(cls, text: str) -> "ObjectName | None":
        """Return None for a file that is not ours, such as a draft."""
        match = _NAME.fullmatch(text)
        return cls(_HIGHEST - int(match[1] + match[2]), match[3], match[4], text) if match else None


def start_of(number: int) -> str:
    # A thousand numbers share a folder, so that listing the newest never reads a large one.
    digits = f"{_HIGHEST - number:010d}"
    return f"{digits[:7]}/{digits[7:]}"


def claim_name(summary: int, period: int) -> str:
    """Return the name of the empty object by which one writer claims the summary after the one with this number."""
    return f"{start_of(summary)}-{period}.claim"


def number_of(text: str) -> int | None:
    """Return the number of a record, a summary or a claim. Return None for a file that is not ours."""
    claim = re.fullmatch(r"(\d{7})/(\d{3})-\d+\.claim", text)
    digits = claim or _NAME.fullmatch(text)
    return _HIGHEST - int(digits[1] + digits[2]) if digits else None


def time_in_name(time: datetime) -> str:
    return time.astimezone(timezone.utc).strftime(_TIME)


class OutboxEvent(Struct, frozen=True, omit_defaults=True):
    row: EventRow
    body: Raw
    replaces: bool = False  # its job's older events, as under `send: changes`
    facts: JobFacts | None = None

    @classmethod
    def of(cls, row: EventRow, tables: OutboxTables, *, replaces: bool = False) -> "OutboxEvent":
        body = tables.body(row.id)
        return cls(row, Raw(body.json), replaces, body.facts)


class Accepted(Struct, frozen=True, omit_defaults=True):
    row: EventRow
    import_keys: tuple[str | None, str] | None = None
    has_succeeded: bool = False


class ImportEnded(Struct, frozen=True):
    destination: str
    keys: Import
    failure: str | None


class Sending(NamedTuple):
    destination: str
    job: JobKey
    fingerprint: bytes | None


class Lineage(Struct, frozen=True, omit_defaults=True):
    """Events for `graph` and `impact`, with excluded tables too."""

    project: str | None
    target: str | None
    lines: list[StoredEvent]
    nodes: tuple[str, ...] = ()  # all of the project's, if they are known


class Loss(Struct, frozen=True, omit_defaults=True):
    noticed_at: float
    cause: str
    is_of_all_before: bool = False  # no summary is left, so whole projects may be missing


class ObjectBody(Struct, frozen=True, omit_defaults=True):
    format: int


class Record(ObjectBody, frozen=True):
    """What a process has done since its last record. One comes before its events are sent, and a receipt after."""

    writer: str
    at: float  # by the storage's clock, as all times here are
    runs: list[tuple[str, RunStart]] = []  # with their destinations
    unchanged: int = 0  # jobs of the writer's latest run
    stored: list[OutboxEvent] = []
    accepted: list[Accepted] = []
    changed: list[EventRow] = []
    removed: list[tuple[str, bytes]] = []  # destinations and digests
    imports: list[ImportEnded] = []
    excluded: list[tuple[str, JobKey]] = []  # jobs whose failed imports no longer count, with their destinations
    sending: list[Sending] = []  # all that the writer may send before its next record
    lineage: Lineage | None = None
    cloud_runs: list[str] = []  # dbt Cloud's, which have been sent
    annotations: list[AnnotationRow] = []  # those that have changed
    is_receipt: bool = False  # its writer's last record said that it was sending
    forgotten: str | None = None  # a project
    pruned_before: float = 0.0
    losses_accepted_until: float = 0.0  # the user has made good those that were noticed by then
    # From the writer's `state_dir`.
    local_ledger: list[LedgerRow] = []
    local_runs: list[RunRow] = []

    @property
    def is_empty(self) -> bool:
        return self == Record(self.format, self.writer, self.at)


class Writer(Struct, omit_defaults=True):
    """A process that may still be sending."""

    at: float  # of its latest record
    run: int | None = None  # in the ledger
    sending: set[Sending] = set()
    contested: set[tuple[str, JobKey]] = set()  # jobs of which another writer was sending something else


class Summary(ObjectBody, frozen=True):
    """All that some objects come to."""

    covers: list[str] = []  # their names. It also covers every object whose number is far below its own.
    last_event_id: int = 0
    events: list[OutboxEvent] = []
    ledger: list[LedgerRow] = []
    runs: list[RunRow] = []
    writers: dict[str, Writer] = {}
    lineage: list[Lineage] = []
    cloud_runs: list[str] = []
    annotations: list[AnnotationRow] = []
    losses: list[Loss] = []  # those that have not been made good
    pruned_before: float = 0.0


C = TypeVar("C", bound=ObjectBody)


def encode(content: ObjectBody | Json) -> bytes:
    return gzip.compress(msgspec.json.encode(content), 1)


def decode(name: ObjectName, stored: bytes | None) -> Record | Summary | None:
    """Return None if it is damaged."""
    try:
        text = gzip.decompress(stored or b"")
    except (OSError, EOFError, zlib.error):
        return None
    content = _decoded(text, Summary) if name.kind == SUMMARY else _decoded(text, Record)
    if (header := content or _decoded(text, ObjectBody)) and header.format > FORMAT:
        raise UserError(f"A newer dbt-oci wrote {name.text}, in format {header.format}. Upgrade this one.")
    return content


def _decoded(text: bytes, shape: type[C]) -> C | None:
    try:
        return msgspec.json.decode(text, type=shape)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
        return None


def encode_with_unknown_fields(summary: Summary, sources: Sequence[tuple[ObjectBody | None, bytes]]) -> bytes:
    # The sources are the objects that it sums up, oldest first, each as it was understood and as it is stored.
    result: Json | None = None
    for content, stored in sources:
        text, understood = gzip.decompress(stored), msgspec.json.encode(content)
        if len(text) == len(understood):  # so nothing was left out
            continue
        result = result or msgspec.json.decode(msgspec.json.encode(summary))
        written, known = msgspec.json.decode(text), msgspec.json.decode(understood)
        if isinstance(content, Record):
            _add_record(written, known, result)
        else:
            _carry(written, known, result)
    return objects.encode(result or summary)


def _add_record(written: Json, known: Json, summary: Json) -> None:
    # A list adds to the summary's list of the same name, and any other value replaces the summary's.
    for name in written.keys() - set(Record.__struct_fields__):
        is_list = isinstance(written[name], list) and isinstance(summary.get(name), list)
        summary[name] = summary[name] + written[name] if is_list else written[name]
    _carry(written.get("stored"), known.get("stored"), summary.get("events"))
    _carry(written.get("annotations"), known.get("annotations"), summary.get("annotations"))
    _carry([written.get("lineage")], [known.get("lineage")], summary.get("lineage"))


def _carry(written: Any, known: Any, new: Any) -> None:
    if written == known:
        return
    if isinstance(written, dict) and isinstance(known, dict) and isinstance(new, dict):
        for name, value in written.items():
            if name in known:
                _carry(value, known[name], new.get(name))
            else:
                new.setdefault(name, value)
    elif isinstance(written, list) and isinstance(known, list) and isinstance(new, list):
        by_identity = {_identity(item): item for item in new if isinstance(item, dict)}
        for item, known_item in zip(written, known, strict=False):
            if isinstance(item, dict):
                _carry(item, known_item, by_identity.get(_identity(item)))


def _identity(item: Json) -> str:
    fields = item.get("row", item)
    return repr([fields.get(name) for name in (*_IDENTITY, *_IDENTITY_OF_OTHERS)])
