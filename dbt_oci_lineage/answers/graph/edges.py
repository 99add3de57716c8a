"""The edges between columns, as each table holds them."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace


class Edge(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    table: str  # its id
    column: str
    kind: str  # OpenLineage's subtype, such as IDENTITY or JOIN
    is_masked: bool = False

    @property
    def is_direct(self) -> bool:
        return self.kind in ("IDENTITY", "TRANSFORMATION", "AGGREGATION", "")


class TableLineage(Struct, frozen=True):
    """Where one table's columns and rows come from."""

    by_column: Mapping[str, tuple[Edge, ...]] = {}
    influences: tuple[Edge, ...] = ()  # on which rows it has
    # By column: the origins of values that earlier builds left in it. Today's SQL may not read them.
    older: Mapping[str, tuple[Edge, ...]] = {}

    def edges(self) -> Iterator[Edge]:
        return chain(self.influences, *self.by_column.values())

    def with_more(self, by_column: Mapping[str, tuple[Edge, ...]]) -> "TableLineage":
        """Add origins to these columns."""

        more = {name: (*self.by_column.get(name, ()), *edges) for name, edges in by_column.items()}
        return replace(self, by_column={**self.by_column, **more})

    def with_ids(self, id_of: Callable[[str], str]) -> "TableLineage":
        """Give each table that it names another id. The origins of older rows are left out."""

        def moved(edges: tuple[Edge, ...]) -> tuple[Edge, ...]:
            return tuple([Edge(id_of(edge.table), edge.column, edge.kind, edge.is_masked) for edge in edges])

        return TableLineage({name: moved(edges) for name, edges in self.by_column.items()}, moved(self.influences))


def once(read: Callable[[], TableLineage]) -> Callable[[], TableLineage]:
    """Keep the result, as `functools.cache` would. That is slow to set up for every table."""

    kept: list[TableLineage] = []

    def result() -> TableLineage:
        if not kept:
            kept.append(read())
        return kept[0]

    return result
