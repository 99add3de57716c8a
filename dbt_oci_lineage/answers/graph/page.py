"""The graph as one HTML file that needs no network."""

import base64
import hashlib
from collections.abc import Callable
from importlib.resources import files
from string import Template

import msgspec
from msgspec.structs import replace

from dbt_oci_lineage.answers.graph.edges import TableLineage
from dbt_oci_lineage.answers.graph.model import Graph, Making, Problem, Table
from dbt_oci_lineage.events.facets import Json

_SCRIPTS = ("model.js", "matches.js", "layout.js", "elements.js", "panel.js", "search.js", "keyboard.js", "view.js")


def html(graph: Graph, making_of: Callable[[Table, str], Making]) -> str:
    assets = files("dbt_oci_lineage.answers.graph") / "assets"
    script = "\n".join((assets / name).read_text("utf-8") for name in _SCRIPTS)
    # Long ids would be most of the page, so each table goes by a number.
    numbers = {id: str(place) for place, id in enumerate(graph.tables)}
    labels = {key: label for project in graph.projects for key, label in project.exposure_labels.items()}
    content = {
        "tables": [_numbered(table, numbers) for table in graph.tables.values()],
        "problems": {
            numbers.get(key, key): _numbered_problem(problem, numbers)
            for key, problem in graph.problems.items()
            if key in numbers or key in graph.readers
        },
        "readers": {
            key: {"owners": graph.owners_of(reader), "tags": graph.tags_of(reader), "title": labels.get(key)}
            for key, (reader, _) in graph.readers.items()
        },
        "errors": graph.errors,
        "projects": [{"name": each.name, "target": each.target, "at": each.at} for each in graph.projects],
        "makings": {
            numbers[id]: {column.name: making_of(table, column.name) for column in computed}
            for id, table in graph.tables.items()
            if (computed := [c for c in table.columns if {edge.kind for edge in table.origins(c.name)} != {"IDENTITY"}])
        },
    }
    data = msgspec.json.encode(content).decode()
    return Template((assets / "page.html").read_text("utf-8")).substitute(
        style=(assets / "page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=data.replace("<", "\\u003c"),
    )


def _numbered_problem(problem: Problem, numbers: dict[str, str]) -> Problem:
    also = tuple(_numbered_problem(each, numbers) for each in problem.also)
    return replace(problem, root=numbers.get(problem.root, ""), also=also)


def _numbered(table: Table, numbers: dict[str, str]) -> Json:
    lineage = table.lineage.with_ids(lambda id: numbers.get(id, ""))
    parents = tuple(numbers[parent] for parent in table.parents if parent in numbers)
    shown = replace(table, id=numbers[table.id], definition=None, parents=parents)
    content: Json = msgspec.to_builtins(replace(shown, read_lineage=TableLineage, may_have_older_rows=False))
    for column in content.get("columns", ()):
        if origins := lineage.by_column.get(column["name"]):
            column["origins"] = origins
    return content | {"influences": lineage.influences} if lineage.influences else content
