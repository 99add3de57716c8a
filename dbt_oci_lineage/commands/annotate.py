"""`annotate`: from the project's events to its harvested tables."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from dbt_oci_lineage.annotate.editor import Plan
from dbt_oci_lineage.annotate.matching import match, wanted_tables, withdrawn_tables
from dbt_oci_lineage.annotate.record import AnnotationRecord
from dbt_oci_lineage.annotate.run import AnnotationRun
from dbt_oci_lineage.annotate.wanted import Annotations, Inheritance, WantedTable
from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.harvest import DatasetName
from dbt_oci_lineage.catalog.oci.metadata import Metadata
from dbt_oci_lineage.catalog.oci.sandbox_harvest import SandboxHarvest
from dbt_oci_lineage.commands.lineage import Events
from dbt_oci_lineage.events.event import RunEvent
from dbt_oci_lineage.privacy.filter import Filter
from dbt_oci_lineage.state.choice import state_of, teach
from dbt_oci_lineage.util.errors import UserError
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


def annotate(
    events: Sequence[RunEvent],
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
    graph, problems = Events("this project", lambda _: list(map(privacy.without_omitted_facets, events))).graph()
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
    return SandboxHarvest({place: table.columns for table in tables if (place := DatasetName("", table.name).place)})
