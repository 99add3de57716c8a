"""`dbt-oci changes`."""

from datetime import datetime, timezone
from functools import partial
from itertools import groupby

import click

from dbt_oci_lineage.answers.changes import PastChange, Timeline, timeline
from dbt_oci_lineage.answers.gate.review import described
from dbt_oci_lineage.answers.graph.model import Graph
from dbt_oci_lineage.answers.impact.layout import Layout, Section
from dbt_oci_lineage.answers.impact.output import table_json
from dbt_oci_lineage.answers.impact.subject import subject
from dbt_oci_lineage.cli import summary
from dbt_oci_lineage.cli.impact import show
from dbt_oci_lineage.cli.lineage import about_production, can_read_shared_state, of_question, read_graph, say_where
from dbt_oci_lineage.cli.options import AS_OF, FORMAT, SettingsCommand, in_project
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.events.ages import time_or_age
from dbt_oci_lineage.events.facets import Json
from dbt_oci_lineage.settings.keys import how_to_set
from dbt_oci_lineage.state.shared.store import SharedStore
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import count


@click.command(cls=SettingsCommand)
@click.argument("name", required=False)
@click.option("--since", required=True, metavar="TIME", help="An ISO date or time, or an age such as 12h or 7d.")
@AS_OF
@FORMAT
@in_project
def changes(project: Project, name: str | None, since: str, as_of: datetime | None, form: str) -> None:
    """Show what changed in production's tables and sources, and when.

    It reads the target's shared state. With NAME, it covers only that table and what is upstream of it.
    """

    start = _start(since, as_of or datetime.now(timezone.utc))
    history = about_production(project, partial(_history, name=name, start=start, as_of=as_of))
    show(_page(history, start), _as_json(history), form)


def _history(project: Project, name: str | None, start: datetime, as_of: datetime | None) -> Timeline:
    settings, target = project.settings.checked(), project.target_if_known()
    if not can_read_shared_state(project):
        fix = f"Set {how_to_set('shared_state')}, and give a --target that publishes"
        raise UserError(f"`changes` reads the history in shared state, and this target has none. {fix}.")
    history = timeline(SharedStore(settings), target, start, as_of)
    summary.show_problems(history.problems)
    if not name:
        say_where([target] if target else [], f"shared state {settings.shared_state}")
        return history
    graph = read_graph(of_question((), project.under(target), as_of))
    return history._replace(changes=_upstream_of(name.strip().removeprefix("+"), graph, history.changes))


def _start(since: str, end: datetime) -> datetime:
    start = time_or_age("--since", since, end)
    if not start or start > end:
        raise UserError(f"--since {since} is after {_text(end)}, where the answer ends. Give an earlier time.")
    return start


def _upstream_of(name: str, graph: Graph, all_changes: list[PastChange]) -> list[PastChange]:
    own = [change for change in all_changes if change.what.table.is_called(name)]
    if own and not graph.has_table_called(name):  # it has been removed
        return own
    tables = [graph.tables[id] for id in subject(graph, name).ids_above() if id in graph.tables]
    known = {(table.namespace, table.name) for table in tables} | {table.node for table in tables if table.node}
    return [
        each
        for each in all_changes
        if {(each.what.table.namespace, each.what.table.name), each.what.table.node} & known
    ]


def _page(history: Timeline, start: datetime) -> Layout:
    sections = []
    for (time, project, commit), of_run in groupby(history.changes, key=lambda change: change[:3]):
        title = ", ".join(filter(None, (_text(time), project, commit and f"commit {commit[:10]}")))
        sections.append(Section(title, [(1, described(*change.what)) for change in of_run], is_folded=False))
    gaps = [(1, f"{_text(gap.start)} to {_text(gap.end)}. {gap.cause}.") for gap in history.gaps]
    total = count(len(history.changes), "change") if history.changes else "No change"
    verdict = f"{total} since {_text(start)}{', in the times that shared state covers' if gaps else ''}"
    return Layout(verdict, [*sections, Section("Not covered", gaps, is_folded=False)])


def _as_json(history: Timeline) -> Json:
    listed = [
        {"time": time.isoformat(), "project": project, "commit": commit, "table": table_json(what.table)}
        | {"column": what.column, "change": what.kind, "before": what.before, "after": what.after}
        for time, project, commit, what in history.changes
    ]
    gaps = [{"from": gap.start.isoformat(), "to": gap.end.isoformat(), "cause": gap.cause} for gap in history.gaps]
    return {"changes": listed, "not_covered": gaps}


def _text(time: datetime) -> str:
    return f"{time.astimezone(timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
