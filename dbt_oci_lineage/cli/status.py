"""`dbt-oci status`: recent runs, what waits, and imports that failed."""

from __future__ import annotations

import contextlib
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING

import click
import msgspec
import yaml
from msgspec import Struct
from msgspec.structs import astuple, replace

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.outbox.ledger import FailedImport, Import, RecentRun
from dbt_oci_lineage.catalog.outbox.storage import EventState, Outbox
from dbt_oci_lineage.cli import messages, summary
from dbt_oci_lineage.cli.lineage import of_publishing_target
from dbt_oci_lineage.cli.options import SettingsCommand, formats, in_project
from dbt_oci_lineage.cli.outbox import filter_for
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.events.secrets.masking import scrub_error
from dbt_oci_lineage.settings.keys import FILE_NAME, Settings
from dbt_oci_lineage.state.choice import state_of
from dbt_oci_lineage.state.interface import State
from dbt_oci_lineage.util.errors import CHECK_FAILED, INCOMPLETE, UserError
from dbt_oci_lineage.util.text import count, one_line

if TYPE_CHECKING:
    from dbt_oci_lineage.catalog.oci.resources import Resources
    from dbt_oci_lineage.cli.verify import Suggestion, Verified


_SHOWN_RUNS, _SHOWN_TABLES = 10, 20


class DeliveryStatus(Struct, frozen=True):
    places: Sequence[str]  # of the states that were read
    destinations: Sequence[Destination]
    runs: Sequence[RecentRun]  # newest first
    waiting: int
    rejected: int
    outdated: int  # other rejected events, whose jobs have had a newer one accepted
    failed_imports: Sequence[FailedImport]
    succeeded_imports: int  # seen to end just now
    open_imports: int
    problems: Sequence[str]  # why some of those could not be followed


class _Ended(Struct, frozen=True):
    failure: str | None


@click.command(cls=SettingsCommand)
@formats("text", "json")
@click.option("--verify", is_flag=True, help="Also check that each table is linked to the harvested one.")
@in_project
def status(project: Project, form: str, *, verify: bool) -> None:
    """Show whether the lineage arrived.

    It exits 3 if events wait or were rejected, else 1 if an import failed or a table is not linked.
    """

    settings, as_json = project.settings.checked(), form == "json"
    answer = read(project)
    tables, suggestions = _verified(project) if verify else ([], [])
    if as_json:
        content = {
            name: getattr(answer, name) for name in ("runs", "waiting", "rejected", "failed_imports", "open_imports")
        }
        click.echo(msgspec.json.format(msgspec.json.encode(content | ({"tables": tables} if verify else {}))))
    else:
        for line in (*_runs(answer, settings), *_imports(answer), *(_tables(tables) if verify else ())):
            click.echo(messages.printable(line))
    for problem in answer.problems:
        messages.say(f"The status of some imports could not be read. {problem}")
    for suggestion in suggestions:
        click.echo(messages.printable("\n".join(_suggested(suggestion))), err=as_json)
    has_failed = answer.failed_imports or any(table.verdict == "not linked" for table in tables)
    if answer.waiting or answer.rejected:
        sys.exit(INCOMPLETE)
    sys.exit(CHECK_FAILED if has_failed else 0)


def _verified(project: Project) -> tuple[list[Verified], list[Suggestion]]:
    from dbt_oci_lineage.catalog.oci.resources import Resources
    from dbt_oci_lineage.cli import verify

    project, found = of_publishing_target(project)
    settings = project.settings
    summary.show_problems(found.problems)
    if (to := Destination.in_use(settings)) is None:
        raise UserError(f"Nothing has been published to verify. {summary.how_to_publish(settings)}")
    resources = Resources.open(to, settings)
    tables = verify.verify(
        resources,
        verify.published(found.events, settings, project.name if settings.shares_state else None),
        settings.concurrency,
    )
    return tables, list(verify.suggestions(resources, tables, settings))


def _runs(answer: DeliveryStatus, settings: Settings) -> Iterator[str]:
    where = " and ".join(f"data asset {to.data_asset_key}" for to in answer.destinations)
    where = "the sandbox (a stand-in on this machine)" if settings.sandbox else where
    if answer.runs:
        yield f"Recent runs, for {where}:"
        yield from _table(answer.runs[:_SHOWN_RUNS])
    else:
        place = " or ".join(dict.fromkeys(answer.places))
        yield f"No run is recorded for {where} in {place}." if where else f"No run is recorded in {place}."
    if settings.shared_state and not settings.sandbox and f"shared state {settings.shared_state}" not in answer.places:
        yield "This target does not publish, so shared state was not read. Give the --target that does."
    if answer.waiting:
        fix = "`dbt-oci outbox list` says why, and `dbt-oci outbox flush` sends them"
        yield f"{count(answer.waiting, 'event')} waiting. {fix}."
    if answer.rejected:
        yield f"{count(answer.rejected, 'event')} rejected. `dbt-oci outbox list` says why."
    if answer.outdated:
        events = count(answer.outdated, "older rejected event")
        yield f"{events} replaced by newer lineage. `dbt-oci outbox drop --rejected` deletes rejected events."


def _table(runs: Sequence[RecentRun]) -> Iterator[str]:
    texts, numbers = ["command", "target"], ["accepted", "unchanged", "waiting", "rejected"]
    if len({run.project for run in runs} - {None}) > 1:
        texts.append("project")
    columns = [["started (UTC)", *(f"{run.started_at:%Y-%m-%d %H:%M}" for run in runs)]]
    columns += [[name, *(getattr(run, name) or "-" for run in runs)] for name in texts]
    columns = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    columns += [[name, *(f"{getattr(run, name):>{len(name)},}" for run in runs)] for name in numbers]
    return ("  " + "  ".join(row) for row in zip(*columns, strict=True))


def _imports(answer: DeliveryStatus) -> Iterator[str]:
    if answer.succeeded_imports:
        yield f"{count(answer.succeeded_imports, 'import')} succeeded since status was last run."
    if answer.open_imports:
        yield f"{count(answer.open_imports, 'import')} accepted, with no result yet."
    if answer.failed_imports:
        yield f"{count(len(answer.failed_imports), 'import')} failed. The next run of each job sends it again:"
    elif answer.runs and not (answer.succeeded_imports or answer.open_imports):
        yield "No import is pending, and none has failed."
    for failed in answer.failed_imports:
        resent = " (sent again since)" if failed.is_resent else ""
        yield f"  {failed.job_name}: {failed.message}{resent}"


def _tables(tables: Sequence[Verified]) -> Iterator[str]:
    verdicts = Counter(table.verdict for table in tables)
    parts = [f"{count(len(tables), 'table')} published", *(f"{number:,} {each}" for each, number in verdicts.items())]
    yield f"\n{', '.join(parts)}."
    for verdict in (verdict for verdict in verdicts if verdict != "linked"):
        reason = None
        for table in [table for table in tables if table.verdict is verdict][:_SHOWN_TABLES]:
            yield f"  {verdict:<13}  {table.name}"
            if table.reason and table.reason != reason:
                reason = table.reason
                yield f"{'':17}{reason}"
        if verdicts[verdict] > _SHOWN_TABLES:
            yield f"  {verdict:<13}  and {verdicts[verdict] - _SHOWN_TABLES:,} more, which --json lists"


def _suggested(suggestion: Suggestion) -> Iterator[str]:
    properties = ", ".join(f"{name} {value}" for name, value in suggestion.properties.items())
    yield f"\nNot linked to data asset {suggestion.asset}:"
    yield f"  dbt-oci's name  {suggestion.table.namespace} {suggestion.table.name}"
    yield f"  its properties  {suggestion.problem or properties or 'no host, port or database'}"
    if suggestion.settings:
        yield f"Oracle does not say how names are matched. You could try this in {FILE_NAME}, then run `dbt-oci sync`."
        lines = yaml.safe_dump(suggestion.settings, sort_keys=False, allow_unicode=True, default_flow_style=False)
        yield textwrap.indent(lines.rstrip(), "    ")


def read(project: Project) -> DeliveryStatus:
    """Read the status of the chosen target's destination, or else of every target's.

    With no settings, of all in the outbox.
    """
    project.settings.checked()
    by_place = {}
    for each in project.under_publishing_targets():
        state = state_of(each.settings.checked())
        by_place[str(state), each.settings.route] = each, state
    parts = [_of_target(*each) for each in by_place.values()]
    total = DeliveryStatus(*(reduce(add, values) for values in zip(*map(astuple, parts), strict=True)))
    return replace(total, runs=sorted(total.runs, key=lambda run: run.started_at, reverse=True))


def _of_target(project: Project, state: State) -> DeliveryStatus:
    settings, name = project.settings, project.name_if_found
    with state.outbox(name) as outbox:
        wanted = set(filter(None, settings.routes.values()))
        known = [to.reached_by(settings) for to in outbox.destinations() if to.key in wanted or not wanted]
        current = Destination.in_use(settings)
        destinations, ledger = [current] if current else known, outbox.ledger
        outcomes = [outcome for to in destinations for outcome in _follow_imports(to, outbox, settings)]
        left = sum(map(outbox.counts, destinations), Counter[EventState]())
        outdated = sum(map(outbox.count_outdated, destinations))
        return DeliveryStatus(
            places=[str(state)],
            destinations=destinations,
            runs=[run for to in destinations for run in ledger.runs(to) if not name or run.project in (name, None)],
            waiting=left[EventState.WAITING],
            rejected=left[EventState.REJECTED] - outdated,
            outdated=outdated,
            failed_imports=[failed for to in destinations for failed in _failed_imports(to, outbox, project, state)],
            succeeded_imports=outcomes.count(_Ended(None)),
            open_imports=sum(len(ledger.open_imports(to)) for to in destinations),
            problems=list(dict.fromkeys(outcome for outcome in outcomes if isinstance(outcome, str))),
        )


def _failed_imports(to: Destination, outbox: Outbox, project: Project, state: State) -> list[FailedImport]:
    """Leave out the jobs that are now excluded, which no run will send again."""
    if not (failures := outbox.ledger.failed_imports(to)):
        return []
    privacy = filter_for(to, project, state)
    excluded = {
        (job.key, job.namespace)
        for job in outbox.ledger.jobs(to)
        if privacy.excludes_node(job.unique_id) or (job.table and privacy.excludes_table(*job.table))
    }
    return [failed for failed in failures if (failed.job_name, failed.job_namespace) not in excluded]


def _follow_imports(to: Destination, outbox: Outbox, settings: Settings) -> Iterator[_Ended | str | None]:
    """Yield for each import how it ended, why it cannot be read, or None while it runs."""
    if not (imports := outbox.ledger.open_imports(to)):
        return
    from dbt_oci_lineage.catalog.oci.resources import Resources

    try:
        resources = Resources.open(to, settings)
    except UserError as error:
        yield str(error)
        return
    deadline = time.monotonic() + settings.timeout
    with ThreadPoolExecutor(settings.concurrency) as pool:
        for start in range(0, len(imports), settings.concurrency):
            batch = imports[start : start + settings.concurrency]
            outcomes = list(pool.map(partial(_outcome, resources), batch))
            for each, outcome in zip(batch, outcomes, strict=True):
                if isinstance(outcome, _Ended):
                    outbox.note_import_ended(to, each, outcome.failure)
            yield from outcomes
            # If none of these can be read, the policy or the network would stop the rest too.
            if all(isinstance(outcome, str) for outcome in outcomes) or time.monotonic() > deadline:
                return


def _outcome(resources: Resources, each: Import) -> _Ended | str | None:
    try:
        execution = resources.execution(each.job_key, each.execution_key)
    except UserError as error:
        return str(error)
    if not execution.has_failed:
        return _Ended(None) if execution.has_succeeded else None
    message = ": ".join(filter(None, (execution.error_code, execution.error_message)))
    if not execution.error_message:
        with contextlib.suppress(UserError):  # the execution's key is then given, to look it up by
            lines = resources.logs(each.job_key, each.execution_key)
            errors = (line.log_message or "" for line in lines if (line.severity or "").upper() in ("ERROR", "SEVERE"))
            message = " ".join([message, *errors]).strip()
    message = message or f"Job execution {each.execution_key} is {execution.lifecycle_state}, with no message."
    return _Ended(one_line(scrub_error(message), 1000))
