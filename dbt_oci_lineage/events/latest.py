"""Which events are worth keeping: each job's latest run and latest success, and each test's latest verdict."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from dbt_oci_lineage.events.event import Job, Run, RunEvent, encode_event, in_utc, is_future, typed_event
from dbt_oci_lineage.events.facets import OWN_FACET, section
from dbt_oci_lineage.events.facts import JobFacts, job_key, read_facts
from dbt_oci_lineage.events.recoveries import Recoveries
from dbt_oci_lineage.util.enums import EventType


class Line(Struct, frozen=True):
    """An encoded event, with what decides whether it is kept."""

    run_id: str
    type: EventType
    time: datetime
    job_namespace: str
    job_name: str
    facts: JobFacts
    body: Raw


class _Header(Struct, kw_only=True, rename="camel"):
    """An event without its datasets, which are most of its size."""

    event_type: EventType = EventType.OTHER
    event_time: datetime
    run: Run
    job: Job


def line_of(event: RunEvent) -> Line:
    body = Raw(encode_event(event))
    return Line(
        event.run.run_id, event.event_type, event.event_time, event.job.namespace, event.job.name, event.facts, body
    )


def event_of(line: Line) -> RunEvent:
    """Its secrets were masked when it was written. Its time is the line's, which allows for its writer's clock."""
    return replace(typed_event(msgspec.json.decode(line.body)), event_time=line.time, facts=line.facts, original=None)


def text_of(line: Line) -> bytes:
    """As it stands in a file, where the facts cannot travel beside it."""
    if not line.facts.recovered_at:
        return bytes(line.body)
    content = msgspec.json.decode(line.body)
    section(content, "run", "facets", OWN_FACET)["recoveredAt"] = line.facts.recovered_at
    return msgspec.json.encode(content)


def read_line(text: str) -> Line:
    event = msgspec.json.decode(text, type=_Header)
    facts = read_facts(event.run.facets, event.job.facets)
    return Line(
        event.run.run_id,
        event.event_type,
        in_utc(event.event_time),
        event.job.namespace,
        event.job.name,
        facts,
        Raw(text.rstrip().encode()),
    )


def merged(earlier: Iterable[Line], new: Sequence[Line], target: str | None, nodes: Collection[str]) -> list[Line]:
    """After a run under this target. With no `nodes`, the run could not parse the project, and nothing is deleted."""

    def is_current(line: Line) -> bool:
        exists = line.facts.node is None or line.facts.node in nodes
        return not nodes or (exists and line.facts.target in (None, target))

    new_runs = {line.run_id for line in new}
    earlier = [line for line in earlier if is_current(line)]
    lines = [line for line in earlier if line.run_id not in new_runs]
    lines += [line for line in new if not line.facts.retires]
    # What was written while the clock was ahead must not keep later runs out.
    oldest_first = sorted(lines, key=lambda line: (line.run_id in new_runs or not is_future(line.time), line.time))
    kept = _latest_of_jobs(oldest_first) | _latest_of_nodes(oldest_first, nodes)
    recovered_at = _recoveries(oldest_first)
    # A run that is sent again has lost the failure before it.
    recovered_at |= {line.run_id: line.facts.recovered_at for line in earlier if line.facts.recovered_at}
    return [_with_recovery(line, recovered_at.get(line.run_id)) for line in lines if line.run_id in kept]


def _recoveries(lines: Iterable[Line]) -> dict[str, datetime | None]:
    """By run id."""
    recoveries = Recoveries()
    found = ((line.run_id, recoveries.note(line.job_name, line.type, line.time, line.facts)) for line in lines)
    return {run_id: at for run_id, at in found if at}


def _with_recovery(line: Line, at: datetime | None) -> Line:
    if at and line.type is EventType.COMPLETE:
        return replace(line, facts=replace(line.facts, recovered_at=at))
    return line


def _latest_of_jobs(lines: Iterable[Line]) -> set[str]:
    by_job: dict[tuple[str | None, str], list[Line]] = defaultdict(list)
    for line in lines:
        # A model's job is renamed when it moves to another schema, so it is known by its node.
        name = line.job_name.rpartition(".")[2] if line.facts.node else line.job_name
        by_job[line.facts.node, job_key(name, line.facts.writes)].append(line)
    run_ids = set()
    for history in by_job.values():
        successes = [line for line in history if line.type is EventType.COMPLETE]
        # A description from `sync` does not replace a run, which may have failed.
        real_runs = [line for line in history if line.facts.did_run]
        run_ids |= {found[-1].run_id for found in (history, successes, real_runs) if found}
    return run_ids


def _latest_of_nodes(lines: Iterable[Line], nodes: Collection[str]) -> set[str]:
    """A run may hold only some of a table's tests, or say that a node was skipped."""
    latest: dict[str | None, str] = {}
    for line in lines:
        if line.type is not EventType.START:
            latest |= dict.fromkeys(line.facts.reported, line.run_id)
            if line.facts.did_run and line.facts.builds:
                latest[line.facts.node] = line.run_id
    return {run_id for node, run_id in latest.items() if node in nodes or not nodes}
