"""`publish`: any producer's events, from files to the catalog."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timezone
from itertools import islice
from pathlib import Path

import msgspec

from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.events.event import RunEvent, parse_event
from dbt_oci_lineage.events.files import read_events
from dbt_oci_lineage.events.runs import merge_run
from dbt_oci_lineage.pipeline.exit import Exit
from dbt_oci_lineage.pipeline.report import RunReport
from dbt_oci_lineage.sinks.sink import RunInfo
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.util.threads import Progress


@dataclass(frozen=True)
class Published:
    report: RunReport
    read: Counter[EventType]
    without_a_run: Counter[str]  # JobEvents and DatasetEvents
    problems: Sequence[str]  # with the files


def publish_files(files: Sequence[Path], project: Project, progress: Progress) -> Published:
    settings = project.settings
    exit = Exit.to_the_catalog(settings)
    target = project.target_if_known() if settings.shares_state else settings.target or None
    run = RunInfo(
        datetime.now(timezone.utc), "publish", target, target_dir=project.target_dir_if_found, is_in_order=False
    )
    exit.privacy.speak_for(project.name_if_found, target)
    problems: list[str] = []
    read, without_a_run = Counter[EventType](), Counter[str]()
    try:
        # All are read before any is sent: a run's events may be far apart, and so may a table and its tags.
        with closing(sqlite3.connect("")) as spool:  # a temporary file, so that memory stays small
            spool.execute("create table events (run_id, content)")
            for event in read_events(files, problems.append, without_a_run):
                read[event.event_type] += 1
                exit.privacy.learn_events([event])
                spool.execute(
                    "insert into events values (?, ?)", [event.run.run_id, msgspec.json.encode(event.original)]
                )
            exit.begin_run(run)
            events = _merged_by_run(spool, settings.event_types)
            while batch := list(islice(events, 100)):
                exit.send(batch)
    except sqlite3.OperationalError as error:
        problems.append(
            f"Not all events were sent: a temporary file failed ({error}). Free some disk space, or set TMPDIR."
        )
    exit.end_run(run)
    return Published(exit.close(progress), read, without_a_run, problems)


def _merged_by_run(spool: sqlite3.Connection, wanted: Collection[EventType]) -> Iterator[RunEvent]:
    """Yield the events run by run, in the order in which the runs were first named."""
    spool.execute("create index by_run on events (run_id)")
    for (run_id,) in spool.execute("select run_id from events group by run_id order by min(rowid)"):
        rows = spool.execute("select content from events where run_id = ? order by rowid", [run_id])
        yield from merge_run([parse_event(msgspec.json.decode(content)) for (content,) in rows], wanted)
