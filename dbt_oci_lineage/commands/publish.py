"""`publish`: any producer's events, from files to the catalog."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from itertools import islice
from pathlib import Path

from dbt_oci_lineage.events.files import read_events
from dbt_oci_lineage.pipeline.exit import Exit
from dbt_oci_lineage.pipeline.report import RunReport
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.sinks.sink import RunInfo
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.util.threads import Progress


@dataclass(frozen=True)
class Published:
    report: RunReport
    read: Counter[EventType]
    problems: Sequence[str]  # with the files


def publish_files(files: Sequence[Path], settings: Settings, progress: Progress) -> Published:
    exit = Exit.to_the_catalog(settings)
    run = RunInfo(datetime.now(timezone.utc), "publish", settings.target or None, is_in_order=False)
    exit.begin_run(run)
    problems: list[str] = []
    read = Counter[EventType]()
    # An event may name a table before the one that gives its tags, so `exclude` needs a first reading.
    events = read_events(files, problems.append, first_reading=exit.exclusion.learn if settings.exclude else None)
    while batch := list(islice(events, 100)):
        read.update(event.event_type for event in batch)
        exit.send(batch)
    exit.end_run(run)
    return Published(exit.close(progress), read, problems)
