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
    """Return the events to keep after a run under this target.

    With no `nodes`, the run could not parse the project, and nothing is deleted.
    """
    earlier = list(earlier)
    has_parsed = bool(nodes)
    if _is_overtaken(new, earlier):  # its nodes are those of an older commit
        nodes = ()

    def is_current(event: StoredEvent) -> bool:
        exists = not nodes or event.facts.node is None or event.facts.node in nodes
        return not has_parsed or (exists and event.facts.target in (None, target))

    new_runs = {event.run_id for event in new}
    earlier = [event for event in earlier if is_current(event)]
    # A run that is recorded in parts keeps its START, which tells when the project was parsed.
    started = {event.run_id for event in new if event.event_type is EventType.START}
    is_awaited = {event.run_id for event in new if event.facts.is_invocation} - started
    events = [
        event
        for event in earlier
        if event.run_id not in new_runs or (event.run_id in is_awaited and event.event_type is EventType.START)
    ]
    events += [event for event in new if not event.facts.retires]
    # What was written while the clock was ahead must not keep later runs out.
    oldest_first = sorted(
        events, key=lambda event: (event.run_id in new_runs or not is_future(event.event_time), event.event_time)
    )
    oldest_first = _without_moved_tables(oldest_first)
    kept = _latest_of_jobs(oldest_first) | _latest_of_nodes(oldest_first, nodes)
    kept |= {event.run_id for event in _starts(oldest_first)[-1:]}
    recovered_at = _recoveries(oldest_first)
    # A run that is sent again has lost the failure before it.
    recovered_at |= {event.run_id: event.facts.recovered_at for event in earlier if event.facts.recovered_at}
    return [_with_recovery(event, recovered_at.get(event.run_id)) for event in events if event.run_id in kept]


def _starts(events: Iterable[StoredEvent]) -> list[StoredEvent]:
    return [event for event in events if event.facts.is_invocation and event.event_type is EventType.START]


def _is_overtaken(new: Sequence[StoredEvent], earlier: Sequence[StoredEvent]) -> bool:
    """Return whether another invocation of the same target started after the one that made these events."""
    own_runs = {event.run_id for event in new} | {event.facts.parent_run for event in new}
    own = [event for event in _starts([*earlier, *new]) if event.run_id in own_runs]
    others = [event for event in _starts(earlier) if event.run_id not in own_runs and not is_future(event.event_time)]
    return bool(own) and any(
        event.event_time > own[-1].event_time and event.facts.target == own[-1].facts.target for event in others
    )


def _recoveries(events: Iterable[StoredEvent]) -> dict[str, datetime | None]:
    """Return the time of each success's recovery, by run id."""
    recoveries = Recoveries()
    times = ((event.run_id, recoveries.note(event)) for event in events)
    return {run_id: at for run_id, at in times if at}


def _with_recovery(event: StoredEvent, at: datetime | None) -> StoredEvent:
    if at and event.event_type is EventType.COMPLETE:
        return replace(event, facts=replace(event.facts, recovered_at=at))
    return event


def _without_moved_tables(events: Sequence[StoredEvent]) -> list[StoredEvent]:
    """Leave out the events of a node's old table, once its new one has been built."""
    newest: dict[str | None, JobFacts] = {}
    kept = []
    for event in reversed(events):
        facts, newer = event.facts, newest.get(event.facts.node)
        if not (facts.table and newer) or facts.table == newer.table or facts.is_other_tenant(newer):
            kept.append(event)
        if facts.table and not newer and event.event_type is EventType.COMPLETE:
            newest[facts.node] = facts
    return kept[::-1]


def _latest_of_jobs(events: Iterable[StoredEvent]) -> set[str]:
    by_job: dict[JobId, list[StoredEvent]] = defaultdict(list)
    for event in events:
        by_job[event.job_id].append(event)
    run_ids = set()
    for of_job in by_job.values():
        for history in _by_table(of_job):
            # Neither a description from `sync` nor a run on a few rows replaces a run that may have failed.
            runs = [event for event in history if event.facts.did_run]
            whole_runs = [event for event in runs if event.facts.reads_all_rows]
            successes = [event for event in history if event.event_type is EventType.COMPLETE]
            builds = [event for event in whole_runs if event.event_type is EventType.COMPLETE]
            with_project = [event for event in history if event.facts.project_nodes]
            kinds = history, runs, whole_runs, successes, builds, with_project
            run_ids |= {each[-1].run_id for each in kinds if each}
            if runs and runs[0].facts.is_invocation and any(event.event_type in _FAILURES for event in runs):
                by_work = {(e.facts.command, e.facts.reads_all_rows, e.facts.selection): e for e in runs}
                failed_at = min(event.event_time for event in runs if event.event_type in _FAILURES)
                # A success matters only if it may have cleared a failure: of its own selection, or of any.
                failed = {event.facts.selection for event in by_work.values() if event.event_type in _FAILURES}
                run_ids |= {
                    event.run_id
                    for event in by_work.values()
                    if event.event_time >= failed_at and event.facts.selection in (None, *failed)
                }
    return run_ids


def _by_table(events: Sequence[StoredEvent]) -> Iterable[list[StoredEvent]]:
    """Keep each tenant's events apart. One that names no tenant goes with the next that does, or else the last."""
    if len({event.facts.table for event in events}) == 1:
        return [list(events)]
    tables = defaultdict(list)
    table = next(event.facts.table for event in reversed(events) if event.facts.table)
    for event in reversed(events):
        table = event.facts.table or table
        tables[table].append(event)
    return (each[::-1] for each in tables.values())


def _latest_of_nodes(events: Iterable[StoredEvent], nodes: Collection[str]) -> set[str]:
    # A run may hold only some of a table's tests. A skip is kept until the node runs, and hides no earlier verdict.
    verdicts: dict[tuple[str, object], str] = {}
    skips: dict[tuple[str, bool], str] = {}
    for event in (event for event in events if event.event_type is not EventType.START):
        facts = event.facts
        if facts.is_invocation:
            skips |= {(node, facts.reads_all_rows): event.run_id for node in facts.reported}
            continue
        verdicts |= {(node, facts.table): event.run_id for node in facts.reported}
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
        if kind is EventType.START and not facts.reported:
            return None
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
