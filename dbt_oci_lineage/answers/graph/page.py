"""The graph as one HTML file that needs no network."""

import base64
import hashlib
from collections.abc import Callable
from importlib.resources import files
from string import Template

import msgspec
from msgspec.structs import replace

from dbt_oci_lineage.answers.graph.model import Edge, Graph, Making, Problem, Table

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
            if (computed := [c for c in table.columns if {edge.kind for edge in c.origins} != {"IDENTITY"}])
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


def _numbered(table: Table, numbers: dict[str, str]) -> Table:
    def edges(given: tuple[Edge, ...]) -> tuple[Edge, ...]:
        return tuple(replace(edge, table=numbers.get(edge.table, "")) for edge in given)

    return replace(
        table,
        id=numbers[table.id],
        definition=None,
        parents=tuple(numbers[parent] for parent in table.parents if parent in numbers),
        influences=edges(table.influences),
        columns=tuple(replace(column, origins=edges(column.origins), older_origins=()) for column in table.columns),
    )
