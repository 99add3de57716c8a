"""`dbt-oci graph`."""

from datetime import datetime
from pathlib import Path

import click

from dbt_oci_lineage.answers.graph import mermaid, spreadsheet
from dbt_oci_lineage.answers.graph.model import Graph
from dbt_oci_lineage.answers.impact.subject import subject
from dbt_oci_lineage.cli import messages
from dbt_oci_lineage.cli.lineage import of_question, read_graph
from dbt_oci_lineage.cli.options import AS_OF, PATH, TakesFiles, in_project
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.util.files import short, write_whole
from dbt_oci_lineage.util.text import count


@click.command(cls=TakesFiles)
@click.argument("files", nargs=-1, type=PATH)
@click.option("--events", multiple=True, type=PATH, metavar="FILE...", help="The same as FILES.")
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
    events: tuple[Path, ...],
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

    whole = read_graph(of_question((*files, *events), project, as_of)).as_shown()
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
        output = (
            output
            or (Path() if files or events or not project.folder_if_found else project.target_dir) / "lineage.html"
        )
    if not output or output == Path("-"):
        click.echo(text.encode(), nl=False)
        return
    write_whole(output, [text.encode()])
    messages.say(f"Wrote the lineage of {count(len(lineage.tables), 'table')} to {short(output)}")
    if opens:
        click.launch(output.absolute().as_uri())


def _around(graph: Graph, name: str) -> Graph:
    centre = subject(graph, name.strip().removeprefix("+"))
    below = set() if centre.reader else centre.graph.downstream([centre.table.id])
    return graph.only(centre.ids_above() | below)
