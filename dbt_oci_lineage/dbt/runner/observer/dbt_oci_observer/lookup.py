"""After dbt's last step: which tables to look up in the warehouse."""

from __future__ import annotations

import contextlib
import json
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from .columns import CONNECTION_NAME, ColumnLookup
from .options import OPTIONS
from .queries import pg_definition

WAIT_SECONDS = 30  # for the wrapper to say which other tables the SQL names
# How to ask for the SQL of a materialized view, where dbt only refreshes one whose model was edited.
DEFINITIONS = {"postgres": pg_definition}


def look_up(task: Any, results: Collection[Any], made_anew: set[str], call: str, write: Callable[..., None]) -> None:
    from dbt.adapters.factory import get_adapter

    adapter = get_adapter(task.config)
    lookup = ColumnLookup(adapter, write)
    with muted(), adapter.connection_named(CONNECTION_NAME):  # each such block is a new login
        lookup.look_up(relations_used(task, results, adapter), are_declared=True)
        request = wrappers_request(call, write)
        lookup.look_up(exact_relations(request["tables"], adapter), are_declared=False)
        for relation in lookup.dropped(former_relations(task, request["published"], adapter)):
            write("dropped", relation=[relation.database, relation.schema, relation.identifier])
        built = (result.node for result in results if result.status == "success")
        for node in built if adapter.type() in DEFINITIONS else ():
            if node.config.get("materialized") == "materialized_view" and node.unique_id not in made_anew:
                for sql, tables in DEFINITIONS[adapter.type()](adapter, node.relation_name):
                    write("definition", unique_id=node.unique_id, sql=sql)
                    lookup.look_up(
                        exact_relations([(node.database, *each) for each in tables], adapter), are_declared=True
                    )


def exact_relations(names: Iterable[Any], adapter: Any) -> list[Any]:
    exactly = dict.fromkeys(("database", "schema", "identifier"), True)
    return [
        adapter.Relation.create(database=database or None, schema=schema, identifier=name, quote_policy=exactly)
        for database, schema, name in names
    ]


def wrappers_request(call: str, write: Callable[..., None]) -> Any:
    # Only the wrapper can parse SQL for tables that it names without `ref`. It has usually done so by now.
    for turn in range(WAIT_SECONDS * 200):
        for line in Path(OPTIONS["requests"]).read_bytes().split(b"\n")[:-1]:
            if (request := json.loads(line))["call"] in (call, None):
                return request
        if turn % 50 == 49:
            write("columns", rows=[], error=None)  # so that this wait is not taken for the warehouse's
        time.sleep(0.005)
    return {"tables": [], "published": []}


def former_relations(task: Any, published: list[list[str]], adapter: Any) -> list[Any]:
    """Return the relations that the catalog knows and the project no longer has."""
    nodes = (node for node in task.manifest.nodes.values() if node.is_relational and not node.is_ephemeral_model)
    current = {(node.schema, node.identifier) for node in nodes}
    return [
        adapter.Relation.create(database=database, schema=schema, identifier=name, quote_policy=task.config.quoting)
        for database, schema, name in published
        if (schema, name) not in current
    ]


def relations_used(task: Any, results: Iterable[Any], adapter: Any) -> list[Any]:
    known = {**task.manifest.nodes, **task.manifest.sources}
    ran = [result.node for result in results if result.status != "skipped"]
    used = {node.unique_id: node for node in ran}
    while ran:
        for unique_id in getattr(ran.pop().depends_on, "nodes", ()):
            if unique_id in known and unique_id not in used:
                used[unique_id] = parent = known[unique_id]
                if parent.is_ephemeral_model:
                    ran.append(parent)
    relations = {}
    # Sources first, since nothing else can give their columns if time runs out.
    for node in sorted(used.values(), key=lambda node: node.resource_type != "source"):
        for place in filter(None, [node, getattr(node, "defer_relation", None)]):
            # A file source has a path for a name; most tests have no name at all.
            if (name := getattr(place, "relation_name", None)) and not name.endswith(("'", ")")):
                relations[name] = relation_of(node, place, task.config, adapter)
    return list(relations.values())


def relation_of(node: Any, place: Any, config: Any, adapter: Any) -> Any:
    # `place` is the node itself, or the relation that it is deferred to.
    project_quoting = {} if node.resource_type == "source" else config.quoting  # as in `source()`
    return adapter.Relation.create(
        database=place.database,
        schema=place.schema,
        identifier=place.identifier,
        quote_policy=project_quoting | getattr(node, "quoting_dict", {}),
    )


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Keep our queries out of dbt's output and log, which are flushed first in case the wrapper must end us."""
    from dbt_common.events.event_manager_client import get_event_manager

    manager = get_event_manager()
    manager.flush()
    sys.stdout.flush()
    loggers, manager.loggers = manager.loggers, []
    try:
        yield
    finally:
        manager.loggers = loggers
