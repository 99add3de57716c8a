"""How this build's columns differ from production's, and what each difference reaches."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from dbt_oci_lineage.report.graph import Edge, Graph, Table
from dbt_oci_lineage.report.impact import Impact, reach

# An inferred type is spelled as the SQL spells it, which need not be the warehouse's way.
_SYNONYMS = {
    "int": "integer",
    "numeric": "decimal",
    "bool": "boolean",
    "charactervarying": "varchar",
    "doubleprecision": "double",
    "timestampwithouttimezone": "timestamp",
    "timestampwithtimezone": "timestamptz",
}


@dataclass(frozen=True)
class Change:
    table: Table
    column: str
    kind: str  # added, dropped or retyped
    before: str | None = None
    after: str | None = None
    impact: Impact | None = None

    @property
    def is_breaking(self) -> bool:
        return bool(self.impact and self.impact.is_breaking)


@dataclass(frozen=True)
class Comparison:
    compared: int
    changes: tuple[Change, ...]
    new: tuple[Table, ...]
    unknown: tuple[Table, ...]  # not built, or with columns that one side does not know

    @property
    def is_breaking(self) -> bool:
        return any(change.is_breaking for change in self.changes)


def compare(baseline: Graph, current: Graph) -> Comparison:
    """By dbt node, since CI builds elsewhere. A model that was rebuilt is judged by what it reads now."""
    before = _by_node(baseline)
    now = {id: table for id, table in _by_node(current).items() if table.status}
    built = {id: table for id, table in now.items() if table.status == "built"}
    merged = Graph(_by_node(current) | before | built)
    known = [id for id, table in built.items() if id in before and table.has_schema and before[id].has_schema]
    return Comparison(
        compared=len(known),
        changes=tuple(change for id in known for change in _changes(before[id], built[id], merged)),
        new=tuple(table for id, table in built.items() if id not in before),
        unknown=tuple(table for id, table in now.items() if id not in known and (id in before or id not in built)),
    )


def _changes(before: Table, after: Table, merged: Graph) -> Iterator[Change]:
    old, new = ({column.name: column.type for column in table.columns} for table in (before, after))
    for name, kind in old.items():
        if name not in new:
            yield Change(after, name, "dropped", kind, None, reach(merged, after, name))
        elif kind and (new_kind := new[name]) and _plain(kind) != _plain(new_kind):
            yield Change(after, name, "retyped", kind, new_kind, reach(merged, after, name))
    yield from (Change(after, name, "added", None, kind) for name, kind in new.items() if name not in old)


def _plain(kind: str) -> str:
    return re.sub(r"[a-z]+\d*", lambda word: _SYNONYMS.get(word[0], word[0]), kind.lower().replace(" ", ""))


def _by_node(graph: Graph) -> dict[str, Table]:
    ids = {id: table.node or id for id, table in graph.tables.items()}

    def moved(edges: tuple[Edge, ...]) -> tuple[Edge, ...]:
        return tuple(replace(edge, table=ids.get(edge.table, edge.table)) for edge in edges)

    # Where a node is both built here and read from production, the built one comes last and wins.
    return {
        ids[table.id]: replace(
            table,
            id=ids[table.id],
            parents=tuple(ids[parent] for parent in table.parents),
            influences=moved(table.influences),
            columns=tuple(replace(column, origins=moved(column.origins)) for column in table.columns),
        )
        for table in sorted(graph.tables.values(), key=lambda table: table.status is not None)
    }
