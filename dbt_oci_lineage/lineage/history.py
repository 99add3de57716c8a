"""`openlineage.jsonl`: each job's latest run and its latest successful one, so that it holds the whole picture."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path

import msgspec
from filelock import FileLock
from msgspec import Struct, field

from dbt_oci_lineage.dbt.model import Manifest
from dbt_oci_lineage.errors import UserError
from dbt_oci_lineage.events import OWN_FACET, Event, in_utc
from dbt_oci_lineage.files import decode, read_bytes, write_whole

log = logging.getLogger(__name__)


class _Facet(Struct):
    target: str | None = None
    unique_id: str | None = None


class _Facets(Struct):
    own: _Facet | None = field(default=None, name=OWN_FACET)
    dbt_node: _Facet | None = None


class _Run(Struct, rename="camel"):
    run_id: str
    facets: _Facets | None = None


class _Job(Struct):
    name: str
    facets: _Facets | None = None


class _Line(Struct, rename="camel"):
    run: _Run
    job: _Job
    event_time: datetime
    event_type: str = "OTHER"

    def belongs(self, target: str | None, manifest: Manifest) -> bool:
        if not manifest.nodes:  # a run that could not even parse the project must not wipe the picture
            return True
        run, job = self.run.facets or _Facets(), self.job.facets or _Facets()
        exists = not job.dbt_node or job.dbt_node.unique_id in manifest.nodes
        return exists and (run.own is None or run.own.target == target)

    @property
    def job_key(self) -> tuple[str, ...]:
        """The same after a model moves to another schema."""
        node = self.job.facets and self.job.facets.dbt_node
        return (node.unique_id or "", self.job.name.rpartition(".")[2]) if node else (self.job.name,)


def record(path: Path, events: Sequence[Event], target: str | None, manifest: Manifest) -> None:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # better to race with another run than not to write
            stack.enter_context(FileLock(path.with_name(f".{path.name}.lock"), timeout=10))
        new_runs = {event.run_id for event in events}
        earlier = [(line, body) for line, body in _parsed(_lines(path)) if line.run.run_id not in new_runs]
        lines = [(line, body) for line, body in earlier if line.belongs(target, manifest)]
        lines += _parsed(event.body for event in events)
        kept = _runs_to_keep(line for line, _ in lines)
        write_whole(path, (body + b"\n" for line, body in lines if line.run.run_id in kept))


def _lines(path: Path) -> list[bytes]:
    try:
        data = read_bytes(path) if path.exists() else b""
        return (data if data[:2] == b'{"' else decode(data, path).encode()).splitlines()
    except UserError as error:
        log.warning("%s It is started afresh.", error)
        return []


def _parsed(bodies: Iterable[bytes]) -> Iterator[tuple[_Line, bytes]]:
    for body in bodies:
        with contextlib.suppress(msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
            yield msgspec.json.decode(body, type=_Line), body


def _runs_to_keep(lines: Iterable[_Line]) -> set[str]:
    by_job: dict[tuple[str, ...], list[_Line]] = defaultdict(list)
    for line in sorted(lines, key=lambda line: in_utc(line.event_time)):
        by_job[line.job_key].append(line)
    successes = ([line for line in history if line.event_type == "COMPLETE"] for history in by_job.values())
    return {history[-1].run.run_id for history in (*by_job.values(), *successes) if history}
