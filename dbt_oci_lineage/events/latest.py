"""Which events are worth keeping: each job's latest run and latest success, and each test's latest verdict."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

from msgspec.structs import replace

from dbt_oci_lineage.events.event import is_future
from dbt_oci_lineage.events.facts import JobFacts, JobType
from dbt_oci_lineage.events.ids import JobId, JobRole
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.util.enums import EventType

_FAILURES = (EventType.FAIL, EventType.ABORT)


def merged(
    earlier: Iterable[StoredEvent], new: Sequence[StoredEvent], target: str | None, nodes: Collection[str]
) -> list[StoredEvent]:
    """Return the lines to keep after a run under this target.

    With no `nodes`, the run could not parse the project, and nothing is deleted.
    """
    earlier = list(earlier)
    has_parsed = bool(nodes)
    if _is_overtaken(new, earlier):  # its nodes are those of an older commit
        nodes = ()

    def is_current(line: StoredEvent) -> bool:
        exists = not nodes or line.facts.node is None or line.facts.node in nodes
        return not has_parsed or (exists and line.facts.target in (None, target))

    new_runs = {line.run_id for line in new}
    earlier = [line for line in earlier if is_current(line)]
    # A run that is recorded in parts keeps its START, which tells when the project was parsed.
    started = {line.run_id for line in new if line.event_type is EventType.START}
    is_awaited = {line.run_id for line in new if line.facts.is_invocation} - started
    lines = [
        line
        for line in earlier
        if line.run_id not in new_runs or (line.run_id in is_awaited and line.event_type is EventType.START)
    ]
    lines += [line for line in new if not line.facts.retires]
    # What was written while the clock was ahead must not keep later runs out.
    oldest_first = sorted(
        lines, key=lambda line: (line.run_id in new_runs or not is_future(line.event_time), line.event_time)
    )
    oldest_first = _without_moved_tables(oldest_first)
    kept = _latest_of_jobs(oldest_first) | _latest_of_nodes(oldest_first, nodes)
    kept |= {line.run_id for line in _starts(oldest_first)[-1:]}
    recovered_at = _recoveries(oldest_first)
    # A run that is sent again has lost the failure before it.
    recovered_at |= {line.run_id: line.facts.recovered_at for line in earlier if line.facts.recovered_at}
    return [_with_recovery(line, recovered_at.get(line.run_id)) for line in lines if line.run_id in kept]


def _starts(lines: Iterable[StoredEvent]) -> list[StoredEvent]:
    return [line for line in lines if line.facts.is_invocation and line.event_type is EventType.START]


def _is_overtaken(new: Sequence[StoredEvent], earlier: Sequence[StoredEvent]) -> bool:
    """Return whether another invocation of the same target started after the one that made these lines."""
    own_runs = {line.run_id for line in new} | {line.facts.parent_run for line in new}
    own = [line for line in _starts([*earlier, *new]) if line.run_id in own_runs]
    others = [line for line in _starts(earlier) if line.run_id not in own_runs and not is_future(line.event_time)]
    return bool(own) and any(
        line.event_time > own[-1].event_time and line.facts.target == own[-1].facts.target for line in others
    )


def _recoveries(lines: Iterable[StoredEvent]) -> dict[str, datetime | None]:
    """Return the time of each success's recovery, by run id."""
    recoveries = Recoveries()
    times = ((line.run_id, recoveries.note(line)) for line in lines)
    return {run_id: at for run_id, at in times if at}


def _with_recovery(line: StoredEvent, at: datetime | None) -> StoredEvent:
    if at and line.event_type is EventType.COMPLETE:
        return replace(line, facts=replace(line.facts, recovered_at=at))
    return line


def _without_moved_tables(lines: Sequence[StoredEvent]) -> list[StoredEvent]:
    """Leave out the events of a node's old table, once its new one has been built."""
    newest: dict[str | None, JobFacts] = {}
    kept = []
    for line in reversed(lines):
        facts, newer = line.facts, newest.get(line.facts.node)
        if not (facts.table and newer) or facts.table == newer.table or facts.is_other_tenant(newer):
            kept.append(line)
        if facts.table and not newer and line.event_type is EventType.COMPLETE:
            newest[facts.node] = facts
    return kept[::-1]


def _latest_of_jobs(lines: Iterable[StoredEvent]) -> set[str]:
    by_job: dict[JobId, list[StoredEvent]] = defaultdict(list)
    for line in lines:
        by_job[line.job_id].append(line)
    run_ids = set()
    for of_job in by_job.values():
        for history in _by_table(of_job):
            # Neither a description from `sync` nor a run on a few rows replaces a run that may have failed.
            runs = [line for line in history if line.facts.did_run]
            whole_runs = [line for line in runs if line.facts.reads_all_rows]
            successes = [line for line in history if line.event_type is EventType.COMPLETE]
            with_project = [line for line in history if line.facts.project_nodes]
            run_ids |= {each[-1].run_id for each in (history, runs, whole_runs, successes, with_project) if each}
            if runs and runs[0].facts.is_invocation and any(line.event_type in _FAILURES for line in runs):
                run_ids |= {*{(line.facts.command, line.facts.reads_all_rows): line.run_id for line in runs}.values()}
    return run_ids


def _by_table(lines: Sequence[StoredEvent]) -> Iterable[list[StoredEvent]]:
    """Keep each tenant's events apart. One that names no tenant goes with the next that does, or else the last."""
    if len({line.facts.table for line in lines}) == 1:
        return [list(lines)]
    tables = defaultdict(list)
    table = next(line.facts.table for line in reversed(lines) if line.facts.table)
    for line in reversed(lines):
        table = line.facts.table or table
        tables[table].append(line)
    return (each[::-1] for each in tables.values())


def _latest_of_nodes(lines: Iterable[StoredEvent], nodes: Collection[str]) -> set[str]:
    """A run may hold only some of a table's tests. A skip is kept until the node runs, and hides no earlier verdict."""
    verdicts: dict[tuple[str, object], str] = {}
    skips: dict[tuple[str, bool], str] = {}
    for line in (line for line in lines if line.event_type is not EventType.START):
        facts = line.facts
        if facts.is_invocation:
            skips |= {(node, facts.reads_all_rows): line.run_id for node in facts.reported}
            continue
        verdicts |= {(node, facts.table): line.run_id for node in facts.reported}
        for node in [facts.node or ""] if facts.builds and facts.did_run else facts.reported:
            skips.pop((node, False), None)
            skips.pop((node, facts.reads_all_rows), None)
    return {run_id for (node, _), run_id in (*verdicts.items(), *skips.items()) if node in nodes or not nodes}


class Recoveries:
    """Finds when each job first succeeded after its latest failure.

    A table that was built before then may hold old data. Only a job's latest events are kept, so each stored success
    takes this time from the one that it replaces.
    """

    def __init__(self) -> None:
        self._broken: set[tuple[JobId, object]] = set()  # each with its tenant's table, or None for any
        self._recovered_at: dict[tuple[JobId, object], datetime] = {}

    def note(self, event: StoredEvent) -> datetime | None:
        """Note an event, oldest first. For a success, return the time of the job's recovery, if there was one."""
        facts, kind = event.facts, event.event_type
        if facts.is_invocation and facts.reads_all_rows:
            self._broken.update((JobId(skipped, JobRole.BUILD), None) for skipped in facts.reported)
        is_whole_run = facts.did_run and facts.reads_all_rows
        if not is_whole_run or facts.is_invocation or facts.kind in (JobType.TEST, JobType.HOOK):
            return None
        job, for_any_tenant = (event.job_id, facts.table), (event.job_id, None)
        if kind is EventType.FAIL or (kind is EventType.ABORT and not facts.is_check):
            self._broken.add(job)
        if kind is not EventType.COMPLETE:
            return None
        if self._broken & {job, for_any_tenant}:
            self._broken -= {job, for_any_tenant}
            self._recovered_at[job] = event.event_time
        elif facts.recovered_at:
            self._recovered_at[job] = max(facts.recovered_at, self._recovered_at.get(job, facts.recovered_at))
        return self._recovered_at.get(job)
