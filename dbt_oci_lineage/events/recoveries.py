"""When each job first succeeded after its latest failure.

A table that was built before then may hold old data. Only a job's latest events are kept, so each stored success takes
this time from the one that it replaces.
"""

from datetime import datetime

from dbt_oci_lineage.events.facts import JobFacts, JobType
from dbt_oci_lineage.util.enums import EventType


class Recoveries:
    def __init__(self) -> None:
        self._broken: set[str] = set()
        self._recovered_at: dict[str, datetime] = {}

    def note(self, job_id: str, kind: EventType, at: datetime, facts: JobFacts) -> datetime | None:
        """Note an event, oldest first. For a success, return the time of the job's recovery, if there was one."""
        if facts.is_invocation and facts.reads_all_rows:
            self._broken.update(facts.reported)  # the nodes that it skipped
        if (
            not (facts.did_run and facts.reads_all_rows)
            or facts.is_invocation
            or facts.kind in (JobType.TEST, JobType.HOOK)
        ):
            return None
        node = f"{facts.node} freshness" if facts.kind is JobType.FRESHNESS else facts.node or job_id
        job = f"{node} {facts.table}" if facts.table else node
        if kind is EventType.FAIL or (kind is EventType.ABORT and not facts.is_check):
            self._broken.add(job)
        if kind is not EventType.COMPLETE:
            return None
        if self._broken & {job, node}:
            self._broken -= {job, node}
            self._recovered_at[job] = at
        elif facts.recovered_at:
            self._recovered_at[job] = max(facts.recovered_at, self._recovered_at.get(job, facts.recovered_at))
        return self._recovered_at.get(job)
