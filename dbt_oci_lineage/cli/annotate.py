"""`dbt-oci annotate`: from the project's events to its harvested tables."""

import dataclasses
import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence

import click
from msgspec import Struct

from dbt_oci_lineage.annotate.edits import Plan
from dbt_oci_lineage.annotate.matching import match, wanted_tables, withdrawn_tables
from dbt_oci_lineage.annotate.record import AnnotationRecord
from dbt_oci_lineage.annotate.run import AnnotationRun
from dbt_oci_lineage.annotate.wanted import Annotations, Inheritance, WantedTable
from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.metadata import Metadata
from dbt_oci_lineage.catalog.oci.sandbox import SandboxHarvest
from dbt_oci_lineage.cli import messages, summary
from dbt_oci_lineage.cli.lineage import Events, of_publishing_target
from dbt_oci_lineage.cli.options import SettingsCommand, in_project
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.events.ids import DatasetId
from dbt_oci_lineage.events.privacy.filter import Filter
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.settings.keys import flag, key_named
from dbt_oci_lineage.state.choice import state_of, teach
from dbt_oci_lineage.util.errors import INCOMPLETE, UserError
from dbt_oci_lineage.util.text import count, some
from dbt_oci_lineage.util.threads import Progress


class Annotated(Struct, frozen=True):
    plans: Sequence[Plan]  # as they were carried out, or under `dry_run` would be
    tables: int
    skipped: Mapping[str, list[str]]  # labels of tables, by reason
    skipped_columns: Sequence[str]
    withheld: Sequence[str]
    not_traced: Sequence[str]  # tables whose inherited tags are not known
    failures: Mapping[str, list[str]]  # labels, by the catalog's answer
    not_tried: int
    problems: Sequence[str]  # of the events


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

    # A dry run must read all that a real one would, shared state included.
    real, found = of_publishing_target(_without_dry_run(project))
    is_dry_run = project.settings.checked().dry_run or project.under(real.chosen_target).settings.checked().dry_run
    if (to := Destination.in_use(real.settings)) is None:
        raise UserError(f"There is no catalog to annotate. {summary.how_to_publish(real.settings)}")
    tags = [each.strip().removeprefix("tag:") for each in inherit]
    with messages.progress_bar("annotating", has_lines=True) as progress:
        done = annotate_tables(
            found.events,
            project.name,
            Filter(real.settings),
            to,
            progress,
            inherited_tags=tags,
            overwrites=overwrite,
            is_dry_run=is_dry_run,
        )
    summary.show_problems([*found.problems, *done.problems])
    changes = [line for plan in done.plans for line in _changes(plan)] if is_dry_run else []
    for line in (*_summary(done, is_dry_run=is_dry_run), *([""] if changes else []), *changes):
        click.echo(messages.printable(line))
    if real.settings.sandbox:
        messages.say("These tables are the sandbox's, a stand-in on this machine. Nothing went to OCI.")
    for reason, labels in done.failures.items():
        messages.say(f"Could not annotate {some(labels, 10)}. {reason}", is_warning=True)
    if done.not_tried:
        messages.say(f"{done.not_tried:,} more were not tried. Fix the error, and run this again.", is_warning=True)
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
    return some(sorted(names), 10)


def annotate_tables(
    events: Sequence[StoredEvent],
    project: str,
    privacy: Filter,
    to: Destination,
    progress: Progress,
    *,
    inherited_tags: Sequence[str],
    overwrites: bool,
    is_dry_run: bool,
) -> Annotated:
    settings = privacy.settings
    state = state_of(settings)
    if state.has_other_projects and (problem := teach(privacy, state, None, None)):
        raise UserError(f"Nothing was written, because `exclude` needs the tags in shared state. {problem}")
    privacy.learn_events(events)
    graph, problems = Events(list(map(privacy.without_omitted_facets, events)), "this project").graph()
    annotations = Annotations(graph, privacy, Inheritance(graph, inherited_tags))
    targets = [event.facts.target for event in events if event.facts.project == project and event.facts.target]
    declared = graph.project(project)
    record = AnnotationRecord(state, project, (declared and declared.target) or (targets[-1] if targets else ""))
    wanted = wanted_tables(graph, project, annotations)
    metadata = Metadata.open(to, settings, _as_harvested(wanted) if settings.sandbox else None)
    matches = match(metadata, wanted, withdrawn_tables(graph, project, privacy, wanted, record), record)

    run = AnnotationRun(
        metadata, matches, record, overwrites=overwrites, concurrency=settings.concurrency, progress=progress
    )
    plans = run.read()
    tables = len({plan.table for plan in plans})
    if not is_dry_run:
        plans = run.write(plans)
    skipped = dict(matches.skipped)
    unknown = [t for t in graph.tables.values() if t.project == project and not t.namespace and t.kind != "source"]
    if labels := [table.label for table in unknown if not annotations.is_excluded(table)]:
        skipped["no build is recorded; run `dbt-oci sync`"] = labels
    return Annotated(
        plans=sorted(plans, key=lambda plan: plan.label),
        tables=tables,
        skipped=skipped,
        skipped_columns=sorted(run.skipped_columns),
        withheld=annotations.withheld,
        not_traced=annotations.not_traced,
        failures=run.failures,
        not_tried=run.not_tried,
        problems=problems,
    )


def _as_harvested(tables: Iterable[WantedTable]) -> SandboxHarvest:
    return SandboxHarvest({place: table.columns for table in tables if (place := DatasetId("", table.name).place)})
