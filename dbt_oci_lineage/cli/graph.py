"""`dbt-oci graph`, and the options and reading that it shares with `impact`."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import click

from dbt_oci_lineage.answers.graph import mermaid, spreadsheet
from dbt_oci_lineage.answers.graph.model import Graph
from dbt_oci_lineage.answers.impact.subject import subject
from dbt_oci_lineage.answers.impact.tags import with_ephemeral_tags
from dbt_oci_lineage.cli import lineage, messages, summary
from dbt_oci_lineage.cli.lineage import Events
from dbt_oci_lineage.cli.options import SettingsCommand, in_project
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.events.event import parse_time
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.files import write_whole
from dbt_oci_lineage.util.text import count


def _as_of(context: object, option: object, given: str | None) -> datetime | None:
    return parse_time("--as-of", given)


PATH = click.Path(allow_dash=True, path_type=Path)
AS_OF = click.option(
    "--as-of", metavar="TIME", callback=_as_of, help="Answer from shared state as it was at this ISO time."
)


@click.command(cls=SettingsCommand)
@click.argument("files", nargs=-1, type=PATH)
@click.option("--format", "form", type=click.Choice(["html", "mermaid", "csv"]), default="html", show_default=True)
@click.option("--output", "-o", type=PATH, help="Default: lineage.html for a page, and otherwise stdout.")
@click.option(
    "--around", metavar="NAME", help="Keep only this table or exposure, and what is upstream and downstream of it."
)
@click.option("--open", "opens", is_flag=True, help="Open the page in a browser.")
@AS_OF
@in_project
def graph(
    project: Project,
    files: tuple[Path, ...],
    form: str,
    output: Path | None,
    around: str | None,
    as_of: datetime | None,
    *,
    opens: bool,
) -> None:
    """Write the lineage as a page, a chart or a spreadsheet.

    FILES hold OpenLineage events. The default is the project's openlineage.jsonl, or the target's shared state.
    """

    whole = read_graph(events_in(files, project, as_of)).as_shown()
    lineage = _around(whole, around) if around else whole
    if form == "csv":
        text = spreadsheet.spreadsheet(whole, lineage.tables)
    elif form == "mermaid":
        text = mermaid.mermaid(lineage)
        if warning := mermaid.mermaid_warning(text):
            messages.say(warning, is_warning=True)
    else:
        from dbt_oci_lineage.answers.graph import page
        from dbt_oci_lineage.answers.impact.making import Makings  # sqlglot is slow to import

        text = page.html(lineage, Makings(whole, queries_kept=1).of)  # it takes one table at a time
        output = output or (Path() if files else project.target_dir) / "lineage.html"
    if not output or output == Path("-"):
        click.echo(text.encode(), nl=False)
        return
    write_whole(output, [text.encode()])
    messages.say(f"Wrote the lineage of {count(len(lineage.tables), 'table')} to {output}")
    if opens:
        click.launch(output.absolute().as_uri())


def _around(graph: Graph, name: str) -> Graph:
    centre = subject(graph, name.strip().removeprefix("+"))
    below = set() if centre.reader else centre.graph.downstream([centre.table.id])
    return graph.only(centre.ids_above() | below)


def events_in(files: Sequence[Path], project: Project, as_of: datetime | None, *, is_alone: bool = False) -> Events:
    if files and as_of:
        raise UserError("--as-of answers from shared state, so leave out either --as-of or the files of events.")
    if files:
        return lineage.in_files(files)
    return lineage.of_project(project, as_of, is_alone=True) if is_alone else lineage.of_its_target(project, as_of)


def read_graph(events: Events, *, needs_tables: bool = True) -> Graph:
    graph, problems = events.graph(needs_tables=needs_tables)
    summary.show_problems(problems)
    return with_ephemeral_tags(graph)
