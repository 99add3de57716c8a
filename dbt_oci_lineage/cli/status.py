"""`dbt-oci status`."""

from __future__ import annotations

import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click
import msgspec

from dbt_oci_lineage.cli import messages, summary
from dbt_oci_lineage.cli.options import SettingsCommand, in_project
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.settings.keys import FILE_NAME, Settings
from dbt_oci_lineage.util.errors import CHECK_FAILED, INCOMPLETE, UserError
from dbt_oci_lineage.util.text import count

if TYPE_CHECKING:
    from dbt_oci_lineage.catalog.outbox.ledger import RecentRun
    from dbt_oci_lineage.commands.status import DeliveryStatus
    from dbt_oci_lineage.commands.verify import Suggestion, Verified

_SHOWN_RUNS, _SHOWN_TABLES = 10, 20


@click.command(cls=SettingsCommand)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")
@click.option("--verify", is_flag=True, help="Also check that each table is linked to the harvested one.")
@in_project
def status(project: Project, *, as_json: bool, verify: bool) -> None:
    """Show whether the lineage arrived.

    It exits 3 if events wait or were rejected, else 1 if an import failed or a table is not linked.
    """
    from dbt_oci_lineage.commands.status import read

    settings = project.settings.checked()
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
    from dbt_oci_lineage.catalog.oci.destination import Destination
    from dbt_oci_lineage.catalog.oci.resources import Resources
    from dbt_oci_lineage.commands import verify
    from dbt_oci_lineage.commands.lineage import of_publishing_target

    project, events, problems = of_publishing_target(project)
    settings = project.settings
    summary.show_problems(problems)
    if (to := Destination.in_use(settings)) is None:
        raise UserError(f"Nothing has been published to verify. {summary.how_to_publish(settings)}")
    resources = Resources.open(to, settings)
    tables = verify.verify(
        resources,
        verify.published(events, settings, project.name if settings.shares_state else None),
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
    import yaml

    properties = ", ".join(f"{name} {value}" for name, value in suggestion.properties.items())
    yield f"\nNot linked to data asset {suggestion.asset}:"
    yield f"  dbt-oci's name  {suggestion.table.namespace} {suggestion.table.name}"
    yield f"  its properties  {suggestion.problem or properties or 'no host, port or database'}"
    if suggestion.settings:
        yield f"Oracle does not say how names are matched. You could try this in {FILE_NAME}, then run `dbt-oci sync`."
        lines = yaml.safe_dump(suggestion.settings, sort_keys=False, allow_unicode=True, default_flow_style=False)
        yield textwrap.indent(lines.rstrip(), "    ")
