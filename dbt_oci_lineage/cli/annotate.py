"""`dbt-oci annotate`."""

from __future__ import annotations

import dataclasses
import json
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

from dbt_oci_lineage.cli import messages, summary
from dbt_oci_lineage.cli.options import SettingsCommand, in_project
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.settings.keys import flag, key_named
from dbt_oci_lineage.util.errors import INCOMPLETE, UserError
from dbt_oci_lineage.util.text import count, some

if TYPE_CHECKING:
    from dbt_oci_lineage.annotate.editor import Plan
    from dbt_oci_lineage.commands.annotate import Annotated


@click.command(cls=SettingsCommand)
@click.option("--overwrite", is_flag=True, help="Also replace descriptions that people have typed in the catalog.")
@click.option(
    "--inherit", multiple=True, metavar="tag:NAME", help="Also tag each column that gets its values unmasked."
)
@in_project
def annotate(project: Project, inherit: tuple[str, ...], *, overwrite: bool) -> None:
    """Write descriptions, tags and health into the catalog.

    They go onto its harvested tables, with owners, and what people have typed there is kept. Begin with
    --oci-dry-run, which shows each change and writes nothing. It exits 3 if the catalog refused a call.
    """
    from dbt_oci_lineage.catalog.oci.destination import Destination
    from dbt_oci_lineage.commands.annotate import annotate as annotate_tables
    from dbt_oci_lineage.commands.lineage import of_publishing_target
    from dbt_oci_lineage.privacy.filter import Filter

    # A dry run must read all that a real one would, shared state included.
    real, events, problems = of_publishing_target(_without_dry_run(project))
    is_dry_run = project.settings.checked().dry_run or project.under(real.chosen_target).settings.checked().dry_run
    if (to := Destination.in_use(real.settings)) is None:
        raise UserError(f"There is no catalog to annotate. {summary.how_to_publish(real.settings)}")
    tags = [each.strip().removeprefix("tag:") for each in inherit]
    with messages.progress_bar("annotating", has_lines=True) as progress:
        done = annotate_tables(
            events,
            project.name,
            Filter(real.settings),
            to,
            progress,
            inherited_tags=tags,
            overwrites=overwrite,
            is_dry_run=is_dry_run,
        )
    summary.show_problems([*problems, *done.problems])
    changes = [line for plan in done.plans for line in _changes(plan)] if is_dry_run else []
    for line in (*_summary(done, is_dry_run=is_dry_run), *([""] if changes else []), *changes):
        click.echo(messages.printable(line))
    if real.settings.sandbox:
        messages.say("These tables are the sandbox's, a stand-in on this machine. Nothing went to OCI.")
    for reason, labels in done.failures.items():
        messages.say(f"Could not annotate {some(labels, 10)}. {reason}", is_trouble=True)
    if done.not_tried:
        messages.say(f"{done.not_tried:,} more were not tried. Fix the error, and run this again.", is_trouble=True)
    sys.exit(INCOMPLETE if done.failures else 0)


def _without_dry_run(project: Project) -> Project:
    flags = {name: value for name, value in project.command.flags.items() if key_named(name) != "dry_run"}
    return dataclasses.replace(
        project, command=dataclasses.replace(project.command, flags=flags | {flag("dry_run"): False})
    )


def _changes(plan: Plan) -> Iterator[str]:
    edit = plan.edit
    if edit.changes_something:
        yield plan.label
    for field, text in edit.new.items():
        yield f"  {field}: {_quoted(edit.old.get(field))} -> {_quoted(text)}"
    yield from (f"  add the tag {_quoted(name)}" for name in edit.added_tags)
    yield from (f"  remove the tag {_quoted(tag.name)}" for tag in edit.removed_tags)


def _quoted(text: str | None) -> str:
    return json.dumps(text, ensure_ascii=False) if text else "(empty)"


def _summary(done: Annotated, *, is_dry_run: bool) -> Iterator[str]:
    changed = [plan for plan in done.plans if plan.edit.changes_something]
    columns = sum(bool(plan.column) for plan in changed)
    what = f"{count(len(changed) - columns, 'table')} and {count(columns, 'column')}"
    checked = f"Checked {count(done.tables, 'harvested table')}"
    if is_dry_run:
        yield f"{checked}, and would update {what}. Nothing was written, because this is a dry run."
    elif changed or done.failures:
        yield f"{checked}, and updated {what}."
    else:
        yield f"{checked}. Nothing needed to change."
    if kept := [f"{plan.label} ({field})" for plan in done.plans for field in plan.edit.kept]:
        yield f"Kept {count(len(kept), 'text')} that dbt-oci has no record of writing: {_listed(kept)}"
        yield "  To replace such descriptions with dbt's, add --overwrite."
    for reason, labels in done.skipped.items():
        yield f"Skipped {count(len(labels), 'table')} ({reason}): {_listed(labels)}"
    if done.skipped_columns:
        yield f"Skipped {count(len(done.skipped_columns), 'column')} (not harvested): {_listed(done.skipped_columns)}"
    if done.not_traced:
        tables = count(len(done.not_traced), "table")
        yield f"Left inherited tags alone in {tables} whose lineage is not fully known: {_listed(done.not_traced)}"
    if done.withheld:
        yield f"Left out {count(len(done.withheld), 'text')} naming an excluded table: {_listed(done.withheld)}"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))
