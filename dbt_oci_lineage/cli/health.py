"""`dbt-oci health`."""

import json
import shlex
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any

import click

from dbt_oci_lineage.answers.graph.model import Check, Table, is_owner_tag
from dbt_oci_lineage.answers.graph.states import HAPPENED
from dbt_oci_lineage.answers.health import Health, RootCause, Unhealthy, health_of
from dbt_oci_lineage.answers.impact.output import with_note
from dbt_oci_lineage.answers.impact.subject import selector
from dbt_oci_lineage.cli import messages
from dbt_oci_lineage.cli.lineage import of_question, read_graph
from dbt_oci_lineage.cli.options import AS_OF, FORMAT, PATH, TakesFiles, dbt_options, in_project
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.events.ages import EXAMPLES, age_in
from dbt_oci_lineage.events.ids import NodeId
from dbt_oci_lineage.events.project import SourceChange
from dbt_oci_lineage.util.errors import CHECK_FAILED, UserError
from dbt_oci_lineage.util.text import code_block, count, duration, markdown, some

_MOST_ERROR_LINES = 12
_MOST_NAMES = 10


@click.command(cls=TakesFiles)
@click.argument("name", required=False)
@click.option(
    "--events",
    "files",
    multiple=True,
    type=PATH,
    metavar="FILE...",
    help="Default: openlineage.jsonl, or shared state.",
)
@click.option("--max-age", metavar="AGE", help="Fail too if the latest build is older than this, such as 26h.")
@FORMAT
@AS_OF
@in_project
def health(
    project: Project,
    name: str | None,
    files: tuple[Path, ...],
    max_age: str | None,
    form: str,
    as_of: datetime | None,
) -> None:
    """Show what failed, what is stale, and what to run again.

    With NAME, it covers only that table or exposure and what is upstream of it. It exits 1 unless all is healthy.
    """

    age = None if max_age is None else age_in(max_age)
    if max_age is not None and age is None:
        raise UserError(f"--max-age is {max_age!r}, which is not an age. Give one {EXAMPLES}.")
    built_since = None if age is None else (as_of or datetime.now(timezone.utc)) - age
    answer = health_of(read_graph(of_question(files, project, as_of), needs_tables=bool(name)), name, built_since)
    if form == "json":
        click.echo(json.dumps(_as_json(answer), indent=2, ensure_ascii=False))
    else:
        lines = list(_as_text(answer, project))
        click.echo(messages.without_controls(_as_markdown(lines) if form == "markdown" else "\n".join(lines)))
    sys.exit(0 if answer.is_healthy else CHECK_FAILED)


def _as_json(answer: Health) -> dict[str, Any]:
    tables = [
        {
            "node": each.node,
            "name": each.name,
            "state": each.problem.state,
            "cause": each.problem.cause,
            "message": each.problem.message,
            "also": [{"state": p.state, "cause": p.cause, "message": p.message} for p in each.problem.also],
            "owners": each.owners,
            "source_changes": list(map(_change_json, each.source_changes)),
        }
        for each in answer.unhealthy
    ]
    errors = [
        {"project": e.project, "target": e.target, "node": e.node, "message": e.message, "time": e.at.isoformat()}
        for e in answer.errors
    ]
    return {
        "tables": tables,
        "errors": errors,
        "rerun": answer.rerun,
        "not_known": [table.node for table in answer.not_known],
        "outdated_tests": _checks_json(answer.outdated),
        "warnings": _checks_json(answer.warnings),
        "tests_not_run": _checks_json(answer.tests_not_run),
        "behind": [{"node": table.node, "name": table.name} for table in answer.behind],
        "leftovers": [
            {"node": t.node, "name": t.name, "namespace": t.namespace, "tags": _tags(t)} for t in answer.leftovers
        ],
        "overdue": [
            {"project": e.project, "node": e.table and e.table.node, "time": e.built_at and e.built_at.isoformat()}
            for e in answer.overdue
        ],
    }


def _checks_json(checks: Iterable[tuple[Table, Check]]) -> list[dict[str, Any]]:
    return [
        {
            "node": table.node,
            "name": table.name,
            "test": check.node or check.name if check.is_outdated else check.test or check.name,
            "time": check.at.isoformat() if check.at and check.has_verdict else None,
        }
        for table, check in checks
    ]


def _tags(table: Table) -> list[str]:
    tags = {*table.tags, *(tag for column in table.columns for tag in column.tags)}
    return sorted(tag for tag in tags if not is_owner_tag(tag))


def _as_markdown(lines: Sequence[str]) -> str:
    # The body quotes errors and commands, so it is one block of code.
    verdict, body = f"**{markdown(lines[0])}**", "\n".join(lines[1:]).strip("\n")
    return f"{verdict}\n\n{code_block(body, 'text')}" if body else verdict


def _change_json(change: SourceChange) -> dict[str, Any]:
    table, what = {"name": change.name, "namespace": change.namespace, "node": change.unique_id}, change.what
    types = {"before": what.before, "after": what.after}
    return {"table": table, "column": what.column, "change": what.change, **types, "time": change.time.isoformat()}


def _as_text(answer: Health, project: Project) -> Iterator[str]:
    yield " ".join(filter(None, (_verdict(answer), _reservations(answer))))
    for late in answer.overdue:
        what = late.table.label if late.table else late.project or "The project"
        when = f"was last built {_ago(late.built_at)}" if late.built_at else "has no recorded build"
        yield from ("", f"{what} {when}, which is more than --max-age allows.")
    for error in answer.errors:
        where = f" in {error.node}" if error.node else ""
        target = f" (target {error.target})" if error.target else ""
        yield from (
            "",
            f"The latest {error.command or 'run'} of {error.project}{target} failed{where}, {_ago(error.at)}:",
        )
        yield from _quoted(error.message)
    # A failed hook or `--fail-fast` may skip hundreds of tables, and none of them is at fault.
    skipped = [cause for cause in answer.causes if cause.is_only_skipped]
    for cause in answer.causes:
        if not cause.is_only_skipped:
            yield from ("", *_cause(cause))
    if skipped:
        yield from ("", "dbt skipped some tables, though no table upstream of them has failed.")
        yield from _held_back([each for cause in skipped for each in (cause.own, *cause.held_back) if each])
    if answer.not_known:
        names = some([table.label for table in answer.not_known], _MOST_NAMES)
        yield from ("", f"No build is recorded for {count(len(answer.not_known), 'table')}: {names}")
    if answer.outdated:
        names = some(list(dict.fromkeys(table.label for table, _ in answer.outdated)), _MOST_NAMES)
        latest = max(check.at for _, check in answer.outdated if check.at)
        tests = count(len(answer.outdated), "test")
        yield from ("", f"{tests} last passed {_ago(latest)} or earlier, before these were built again: {names}")
    yield from _notes(answer)
    if answer.rerun:
        yield from ("", *_commands(answer, project))


def _notes(answer: Health) -> Iterator[str]:
    """Yield what does not change the exit code."""
    if answer.warnings:
        yield from ("", "Warnings:")
        for table, check in answer.warnings[:_MOST_NAMES]:
            yield f"  {table.label}: {check.test or check.name}" + (f" ({check.reason})" if check.reason else "")
        if len(answer.warnings) > _MOST_NAMES:
            yield "  ... `dbt-oci health --json` has the rest."
    lists = {
        "Tests that were skipped or have never run": [check.test or check.name for _, check in answer.tests_not_run],
        "Built before a parent was last rebuilt": [table.label for table in answer.behind],
        "Left in the warehouse, though no model builds them": [
            with_note(table.label, some(_tags(table), 5)) for table in answer.leftovers
        ],
    }
    for title, names in lists.items():
        yield from ("", f"{title} ({len(names):,}): {some(names)}") if names else ()


def _reservations(answer: Health) -> str:
    parts = [
        answer.warnings and count(len(answer.warnings), "warning"),
        answer.tests_not_run and f"{count(len(answer.tests_not_run), 'test')} not run",
        answer.behind and f"{count(len(answer.behind), 'table')} behind a parent",
        answer.leftovers and f"{count(len(answer.leftovers), 'table')} left behind",
    ]
    return f"Also: {', '.join(part for part in parts if part)}." if any(parts) else ""


def _verdict(answer: Health) -> str:
    target = f" in target {answer.target}" if answer.target else ""
    if answer.is_healthy:
        what = f"{answer.subject} and the tables upstream of it" if answer.subject else count(answer.tables, "table")
        built = f" The latest build was {_ago(answer.last_built_at)}." if answer.last_built_at else ""
        if answer.not_known:
            return f"No failure is recorded for {what}{target}, but some have no recorded build.{built}"
        return f"Healthy: {what}{target}.{built}"
    exposures = sum(each.exposure_type is not None for each in answer.unhealthy)
    parts = []
    if answer.causes:
        parts.append(f"{len(answer.unhealthy) - exposures:,} of {count(answer.tables, 'table')}")
    if exposures:
        parts.append(count(exposures, "exposure"))
    if answer.errors:
        parts.append("the latest run")
    if answer.overdue:
        parts.append("a build is overdue")
    return f"Not healthy{target}: {', '.join(parts)}."


def _cause(cause: RootCause) -> Iterator[str]:
    table, own = cause.table, cause.own
    place = f" ({table.file})" if table.file else ""
    if own:
        yield f"{table.label} {HAPPENED[own.problem.state]}{place}"
        yield from _quoted(own.problem.message)
        for other in (each for each in own.problem.also if each.root == table.id):
            yield f"  It {HAPPENED[other.state]} too:"
            yield from _quoted(other.message)
        if times := [check.at for check in table.checks if check.has_failed and check.at]:
            is_old = table.built_at and max(times) < table.built_at
            yield f"  Tested {_ago(max(times))}{', before it was built again' if is_old else ''}"
        if own.source_changes:
            yield "  Its sources have changed since it was last built well:"
        for change in own.source_changes[-_MOST_NAMES:]:
            yield f"    {NodeId.of(change.unique_id).label}.{change.what.text}, noticed {_ago(change.time)}"
    else:
        yield f"{table.label} is fixed, but these have not been built since{place}"
    yield f"  Owner: {', '.join(table.owners) or 'none is set'}"
    yield from _held_back(cause.held_back)


def _held_back(unhealthy: Sequence[Unhealthy]) -> Iterator[str]:
    tables = [each for each in unhealthy if not each.exposure_type]
    for state in ("skipped", "stale"):
        if names := [each.label for each in tables if each.problem.state == state]:
            yield f"  {state.capitalize()} ({len(names):,}): {some(names, _MOST_NAMES)}"
    yield from (f"  Stale {_exposure(each)}" for each in unhealthy if each.exposure_type)


def _exposure(each: Unhealthy) -> str:
    owners = f" (owner: {', '.join(each.owners)})" if each.owners else ""
    return f"{each.exposure_type}: {each.label}{owners}"


def _quoted(message: str) -> list[str]:
    lines = [line.rstrip() for line in message.splitlines() if line.strip()]
    if len(lines) > _MOST_ERROR_LINES:
        lines = [*lines[:_MOST_ERROR_LINES], "... `dbt-oci health --json` has the rest."]
    return [f"  | {line}" for line in lines]


def _commands(answer: Health, project: Project) -> Iterator[str]:
    """Yield the commands to run again. They say dbt-oci, since `health` would not hear of a build by plain dbt."""

    is_broken = any(cause.own and cause.own.problem.state in ("failed", "failing", "late") for cause in answer.causes)
    yield "Fix the cause, and then run:" if is_broken or answer.errors else "To bring them up to date, run:"
    own_name = project.name if project.folder_if_found else None
    target = [f"--target={answer.target}"] if answer.target else []
    given = [option for option in dbt_options(project.command) if not (target and option.startswith("--target="))]
    for name, nodes in answer.rerun.items():
        options = [*given, *target] if name == own_name else target
        checks = [check for cause in answer.causes for check in cause.table.checks if check.project == name]
        late = [check.node for check in checks if check.node and check.is_freshness and check.has_failed]
        select = partial(selector, answer.graph, name)
        if name != own_name or len(answer.rerun) > 1:
            yield f"  # in the project {name}"
        if tenants := _of_other_tenants(answer, name):
            yield f"  # with the variables and database that build {some(tenants, _MOST_NAMES)}"
        if late:
            command = "source freshness" if all(NodeId.of(node).is_source for node in late) else "freshness"
            yield f"  dbt-oci {command} {shlex.join([*options, '--select', *map(select, late)])}"
        yield f"  dbt-oci build {shlex.join([*options, '--select', *map(select, nodes)])}"


def _of_other_tenants(health: Health, project: str) -> list[str]:
    """Name each unhealthy table whose node builds other tables too."""
    nodes = Counter(table.node for table in health.graph.tables.values() if table.status)
    return [each.name for each in health.unhealthy if each.node in health.rerun[project] and nodes[each.node] > 1]


def _ago(at: datetime) -> str:
    seconds = (datetime.now(timezone.utc) - at).total_seconds()
    return f"{duration(seconds)} ago" if seconds >= 60 else "just now"
