"""`dbt-oci graph`, and the reading of events that it shares with `impact`."""

import gc
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dbt_oci_lineage.cli import messages, summary
from dbt_oci_lineage.cli.options import SettingsCommand, in_project
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.files import EVENTS_FILE, write_whole
from dbt_oci_lineage.util.text import count

if TYPE_CHECKING:
    from dbt_oci_lineage.graph.model import Graph

PATH = click.Path(allow_dash=True, path_type=Path)


@click.command(cls=SettingsCommand)
@click.argument("files", nargs=-1, type=PATH)
@click.option("--format", "form", type=click.Choice(["html", "mermaid"]), default="html", show_default=True)
@click.option("--output", "-o", type=PATH, help="Default: lineage.html beside the events; for mermaid, stdout.")
@click.option("--around", metavar="TABLE", help="Keep only this table, and what is upstream and downstream of it.")
@click.option("--open", "opens", is_flag=True, help="Open the page in a browser.")
@in_project
def graph(
    project: Project, files: tuple[Path, ...], form: str, output: Path | None, around: str | None, opens: bool
) -> None:
    """Write the lineage as one self-contained page.

    FILES hold OpenLineage events. The default is the project's openlineage.jsonl.
    """
    from dbt_oci_lineage.graph import mermaid, page

    paths = files or (events_file(project),)
    lineage = read_graph(paths)
    lineage = lineage.around(lineage.find(around)[0]) if around else lineage
    text = page.html(lineage) if form == "html" else mermaid.mermaid(lineage)
    if form == "mermaid" and (warning := mermaid.mermaid_warning(text)):
        messages.say(warning, is_trouble=True)
    output = output or (Path("-") if form == "mermaid" else (Path() if files else paths[0].parent) / "lineage.html")
    if output == Path("-"):
        click.echo(text.encode(), nl=False)
        return
    write_whole(output, [text.encode()])
    messages.say(f"Wrote the lineage of {count(len(lineage.tables), 'table')} to {output}")
    if opens:
        click.launch(output.absolute().as_uri())


def events_file(project: Project) -> Path:
    path = project.target_dir / EVENTS_FILE
    if not path.exists():
        raise UserError(f"There is no {path}. Run `dbt-oci sync` or `dbt-oci build` first.")
    return path


def read_graph(paths: Sequence[Path], needs_tables: bool = True) -> "Graph":
    from dbt_oci_lineage.events.files import read_events
    from dbt_oci_lineage.graph.reading import graph_of

    problems: list[str] = []
    gc.disable()  # every event is kept, so collecting would only cost time
    try:
        lineage = graph_of(events := list(read_events(paths, problems.append)), problems.append)
    finally:
        gc.freeze()
        gc.enable()
    if not lineage.tables and (needs_tables or problems or not events):
        raise UserError(problems[0] if problems else f"The events in {', '.join(map(str, paths))} name no table.")
    summary.show_problems(problems)
    return lineage
