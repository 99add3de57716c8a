"""The ways in which dbt's selectors name one node."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from dbt_oci_lineage.events.project import ProjectNode
from dbt_oci_lineage.graph.checks import name_of
from dbt_oci_lineage.graph.model import Graph, label_of
from dbt_oci_lineage.util.errors import UserError


def plain_name(graph: Graph, given: str) -> str:
    """Return a dbt name in place of a selector.

    A final `+` changes nothing, since all that is downstream is always shown.
    """
    name = re.sub(r"\+\d*$", "", given.strip())
    method, _, value = name.replace("\\", "/").rpartition(":")
    nodes = {id: node for project in graph.projects for id, node in project.nodes.items()}
    if method == "source":
        table, _, column = value.rpartition(".")
        selected = _sources(nodes, value) or [f"{id}.{column}" for id in _sources(nodes, table) if "." in table]
        selected = [_through_source(graph, nodes, each) for each in selected]
    elif method in ("path", "file") or (not method and ("/" in value or value.endswith((".sql", ".py", ".csv")))):
        selected = [id for id, node in nodes.items() if not node.relation and _is_in(node.file, value)]
    elif method in ("fqn", "model") or (not method and not graph.has_table_called(name)):
        selected = [id for id, node in nodes.items() if not node.relation and value in _qualified_names(node)]
    else:
        return name
    if len(selected) > 1:
        raise UserError(f"{given!r} selects several nodes. Give one of them:\n  " + "\n  ".join(sorted(selected)))
    if method in ("source", "fqn", "model"):
        return selected[0] if selected else value
    return selected[0] if selected else name


def selector(graph: Graph, project: str, unique_id: str) -> str:
    """Return what `dbt --select` takes for this node alone."""
    listed = graph.project(project)
    nodes, kind = listed.nodes if listed else {}, unique_id.partition(".")[0]
    if kind == "source":
        is_shared = len(_sources(nodes, label_of(unique_id))) > 1
        return f"source:{unique_id.partition('.')[2] if is_shared else label_of(unique_id)}"
    if kind not in ("test", "unit_test"):
        return (unique_id in nodes and nodes[unique_id].selector) or label_of(unique_id)
    name = name_of(unique_id)
    is_shared = any(name in (*id.split(".")[1:3], *PurePosixPath(node.file).parts) for id, node in nodes.items())
    return f"{name},resource_type:{kind}" if is_shared else name


def _sources(nodes: Mapping[str, ProjectNode], value: str) -> list[str]:
    """Find sources by `source`, `source.table` or `package.source.table`."""
    selected = []
    for id in (id for id in nodes if id.startswith("source.")):
        _, package, source, table = f"{id}..".split(".")[:4]
        if value.removesuffix(".*") in (source, f"{source}.{table}", f"{package}.{source}.{table}"):
            selected.append(id)
    return selected


def _through_source(graph: Graph, nodes: dict[str, ProjectNode], name: str) -> str:
    """A source that points at a model is that model's table."""
    id = name if name in nodes else name.rpartition(".")[0]
    relation = nodes[id].relation
    has_table = any(table.node == id for table in graph.tables.values())
    return name if has_table or not relation else ".".join(relation) + name.removeprefix(id)


def _is_in(file: str, given: str) -> bool:
    path, wanted = PurePosixPath(file), PurePosixPath(given)
    return wanted in (path, *path.parents) or str(wanted).endswith(f"/{path}") or given in (path.name, path.stem)


def _qualified_names(node: ProjectNode) -> list[str]:
    """dbt's fqn has the folders below the first, with or without the package. A version may follow as .v2 or _v2."""
    _, package, *own = node.unique_id.split(".")
    folders = PurePosixPath(node.file).parts[1:-1]
    return [".".join([package, *folders, *own]), ".".join([*folders, *own]), "_".join(own)]
