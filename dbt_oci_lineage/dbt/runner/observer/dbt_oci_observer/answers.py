"""What a query for columns is asked, and what it answers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

TableKey = tuple[str, str, str]  # database, schema and table
TypedColumns = list[tuple[str, str]]  # names and types, in order


@dataclass(frozen=True)
class WantedRelation:
    name: TableKey  # as the warehouse would store it
    relation: Any = field(compare=False)  # the adapter's
    is_declared: bool  # if not, the SQL may have named it without its database or its schema


class LookupAnswer(NamedTuple):
    """A query's answer about one table. A table with no answer is left to the next query."""

    wanted: WantedRelation
    table: TableKey | None  # what the name stands for. None: the warehouse says that there is no such table
    columns: TypedColumns
    # Through an editioning view: each column's name there, and in the table.
    view_columns: tuple[tuple[str, str], ...] = ()


Answers = Iterator[
    list[LookupAnswer]
]  # a list for each reply of the warehouse, which shows the wrapper that it is not stuck
