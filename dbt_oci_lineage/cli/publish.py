"""`dbt-oci publish`: any producer's events, from files to the catalog."""

import sqlite3
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timezone
from itertools import islice
from pathlib import Path

import click
import msgspec

from dbt_oci_lineage.cli import messages, summary
from dbt_oci_lineage.cli.options import SettingsCommand, in_project
from dbt_oci_lineage.dbt.profiles import learn_secrets_in_code
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.events.event import RunEvent, as_wanted, merge_run, typed_event, with_facts
from dbt_oci_lineage.events.files import read_events
from dbt_oci_lineage.publish.dispatcher import Dispatcher
from dbt_oci_lineage.publish.report import RunReport
from dbt_oci_lineage.publish.sinks.sink import RunInfo
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.util.errors import BAD_INPUT, INCOMPLETE, UserError
from dbt_oci_lineage.util.text import count, some
from dbt_oci_lineage.util.threads import Progress


@dataclass(frozen=True)
class Published:
    report: RunReport
    read: Counter[EventType]
    without_a_run: Counter[str]  # JobEvents and DatasetEvents
    problems: Sequence[str]  # with the files


@click.command(cls=SettingsCommand)
@click.argument("files", nargs=-1, required=True, type=click.Path(allow_dash=True, path_type=Path))
@in_project
def publish(project: Project, files: tuple[Path, ...]) -> None:
    """Send any producer's OpenLineage events to the catalog.

    FILES hold JSON, a JSON array or JSON Lines. A folder stands for its files, and - for standard input.
    """

    settings = project.settings.checked()
    if not (settings.catalog_id or settings.sandbox or settings.dry_run):
        raise UserError(f"There is nowhere to publish to. {summary.how_to_publish(settings)}")
    with messages.progress_bar() as progress:
        published = publish_files(files, project, progress)
    summary.show_problems(published.problems)
    if published.read or published.without_a_run:
        summary.say(_summary(published))
    if not (published.read or published.problems):
        raise UserError(f"There are no run events in {some(list(map(str, files)))}.")
    if not published.report.is_delivered:
        sys.exit(INCOMPLETE)
    sys.exit(BAD_INPUT if published.problems else 0)


def _summary(published: Published) -> Iterator[summary.SummaryLine]:
    read, report = published.read, published.report
    wanted = report.settings.event_types
    text = f"Read {count(read.total(), 'event')}"
    if left_out := sum(number for kind, number in read.items() if kind not in wanted):
        text += f", and skipped {left_out:,} because event_types is {', '.join(wanted)}"
    yield f"{text}.", False
    if published.without_a_run:
        kinds = " and ".join(count(number, kind) for kind, number in published.without_a_run.items())
        yield f"Skipped {kinds}, because only run events are sent.", False
    yield from ((warning, True) for warning in report.warnings)
    yield from summary.excluded(report)
    for receipt in report.receipts:
        yield from summary.delivered(receipt)
    if not report.receipts:
        yield "Nothing was sent, because dry_run is on.", False


def publish_files(files: Sequence[Path], project: Project, progress: Progress) -> Published:
    settings = project.settings
    learn_secrets_in_code(project)
    dispatcher = Dispatcher.to_the_catalog(settings)
    target = project.target_if_known() if settings.shares_state else settings.target or None
    run = RunInfo(
        datetime.now(timezone.utc), "publish", target, target_dir=project.target_dir_if_found, is_in_order=False
    )
    dispatcher.privacy.speak_for(project.name_if_found, target)
    problems: list[str] = []
    read, without_a_run = Counter[EventType](), Counter[str]()
    try:
        # All are read before any is sent: a run's events may be far apart, and so may a table and its tags.
        with closing(sqlite3.connect("")) as spool:  # a temporary file, so that memory stays small
            spool.execute("create table events (run_id, content)")
            for event in read_events(files, problems.append, without_a_run):
                read[as_wanted(event, settings.event_types).event_type] += 1
                dispatcher.privacy.learn_events([event])
                spool.execute(
                    "insert into events values (?, ?)", [event.run.run_id, msgspec.json.encode(event.original)]
                )
            dispatcher.begin_run(run)
            events = _merged_by_run(spool, settings.event_types)
            while batch := list(islice(events, 100)):
                dispatcher.send(batch)
    except sqlite3.OperationalError as error:
        problems.append(
            f"Not all events were sent: a temporary file failed ({error}). Free some disk space, or set TMPDIR."
        )
    dispatcher.end_run(run)
    return Published(dispatcher.close(progress), read, without_a_run, problems)


def _merged_by_run(spool: sqlite3.Connection, wanted: Collection[EventType]) -> Iterator[RunEvent]:
    """Yield the events run by run, in the order in which the runs were first named."""
    spool.execute("create index by_run on events (run_id)")
    for (run_id,) in spool.execute("select run_id from events group by run_id order by min(rowid)"):
        rows = spool.execute("select content from events where run_id = ? order by rowid", [run_id])
        events = [with_facts(typed_event(msgspec.json.decode(content))) for (content,) in rows]  # they are masked
        yield from merge_run(events, wanted)
