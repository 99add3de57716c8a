"""Where the values of tagged tables and columns go."""

from collections import deque
from enum import IntEnum
from itertools import chain

from msgspec import Struct

from dbt_oci_lineage.graph.model import Edge, Exposure, Graph, Table
from dbt_oci_lineage.impact.reach import split
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import nearest


class How(IntEnum):
    """A path is as weak as its weakest step, and a column as exposed as its strongest path."""

    MASKED = 1
    CONDITION = 2
    UNKNOWN = 3
    VALUE = 4
    TAGGED = 5


class Holder(Struct, frozen=True):
    table: Table
    column: str | None  # None: any of them
    how: How


class Spread(Struct, frozen=True):
    tag: str
    holders: tuple[Holder, ...]  # nearest first
    exposures: tuple[Exposure, ...]
    metrics: tuple[Exposure, ...]

    @property
    def is_breaking(self) -> bool:
        return bool(self.exposures or self.metrics) or any(holder.how is not How.TAGGED for holder in self.holders)


def spread(graph: Graph, tag: str) -> Spread:
    found = {id: columns for id, table in graph.tables.items() if (columns := _tagged(table, tag.lower()))}
    if not found:
        near = nearest(
            tag.lower(),
            {_key(key) for t in graph.tables.values() for key in chain(t.tags, *(c.tags for c in t.columns))},
        )
        hint = f" Did you mean tag:{near}?" if near else ""
        raise UserError(f"No table or column has the tag or meta key {tag!r}.{hint}")
    pending = deque(found)
    while pending:
        for child in map(graph.tables.__getitem__, graph.children[pending.popleft()]):
            held = found.get(child.id, {})
            if stronger := {name: how for name, how in _reached(child, found).items() if how > held.get(name, 0)}:
                found[child.id] = held | stronger
                pending.append(child.id)
    holders = [Holder(graph.tables[id], name, how) for id, columns in found.items() for name, how in columns.items()]
    readers = {
        reader.unique_id or reader: reader
        for holder in holders
        for reader in holder.table.exposures
        if reader.columns is None or holder.column is None or holder.column.lower() in reader.columns
    }
    return Spread(tag, tuple(holders), *split(readers.values()))


def _key(tag: str) -> str:
    return tag.partition(": ")[0].lower()


def _tagged(table: Table, tag: str) -> dict[str | None, How]:
    if tag in map(_key, table.tags):
        return {column.name: How.TAGGED for column in table.columns} or {None: How.TAGGED}
    return {column.name: How.TAGGED for column in table.columns if tag in map(_key, column.tags)}


def _reached(table: Table, found: dict[str, dict[str | None, How]]) -> dict[str | None, How]:
    def through(edge: Edge) -> int:
        held = found.get(edge.table, {})
        step = How.MASKED if edge.is_masked else How.VALUE if edge.is_direct else How.CONDITION
        return min(step, max(held.get(edge.column, 0), held.get(None, 0)))

    strengths: dict[str | None, int] = {c.name: max(map(through, c.origins), default=0) for c in table.columns}
    if not table.has_column_lineage:
        strengths[None] = min(
            How.UNKNOWN, max(how for parent in table.parents for how in found.get(parent, {}).values())
        )
    return {name: How(strength) for name, strength in strengths.items() if strength}
