"""What dbt does when it merges a query's rows into the existing table of an incremental model or a snapshot.

CI builds these from nothing. The rules are those of dbt's `incremental` and `snapshot` materializations.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dbt_oci_lineage.events.project import Node
from dbt_oci_lineage.graph.model import Table
from dbt_oci_lineage.impact import types
from dbt_oci_lineage.impact.faults import Fault, Kind


class Rules(NamedTuple):
    adds: bool  # a new column to the table
    drops: bool  # a lost one, and converts a retyped one
    fails_on: tuple[Kind, ...]


# By `on_schema_change`. Under `ignore`, dbt selects all of the table's columns from the query.
RULES = {
    "ignore": Rules(adds=False, drops=False, fails_on=(Kind.DROPPED,)),
    "fail": Rules(adds=False, drops=False, fails_on=(Kind.DROPPED, Kind.ADDED, Kind.RETYPED)),
    "append_new_columns": Rules(adds=True, drops=False, fails_on=()),
    "sync_all_columns": Rules(adds=True, drops=True, fails_on=()),
    "snapshot": Rules(adds=True, drops=False, fails_on=()),
}


@dataclass(frozen=True)
class Merge:
    old: Table
    new: Table
    mode: str  # a key of RULES

    @classmethod
    def of(cls, old: Table | None, new: Table) -> "Merge | None":
        """None if production's next build makes the table afresh."""
        if not (old and old.definition and old.has_schema and new.has_schema and new.definition) or old.kind == "view":
            return None
        if new.kind == "snapshot":
            return cls(old, new, "snapshot")
        config = new.definition.incremental
        if new.kind != "incremental" or config.get("full_refresh") is True:
            return None
        mode = str(config.get("on_schema_change"))
        return cls(old, new, mode if mode in RULES else "ignore")

    def next_columns(self, query: Sequence[str]) -> list[str]:
        """In lower case and in order. After a failure they are the query's, since a full refresh is the fix."""
        rules, old = RULES[self.mode], list(_types(self.old))
        kept = [name for name in old if name in query or not (rules.drops or Kind.DROPPED in rules.fails_on)]
        return [*kept, *(name for name in query if name not in old and (rules.adds or Kind.ADDED in rules.fails_on))]

    def faults(self, query: Sequence[str], retyped: Mapping[str, str], node: Node) -> Iterator[Fault]:
        """`retyped` holds the new type of each column whose type has changed."""
        rules, old = RULES[self.mode], _types(self.old)
        fails = f"its next build fails under on_schema_change: {self.mode}"
        if Kind.DROPPED in rules.fails_on:
            yield from (self._fault(name, Kind.DROPPED, fails) for name in old if name not in query)
        if Kind.ADDED in rules.fails_on:
            yield from (self._fault(name, Kind.ADDED, fails) for name in query if name not in old)
        for name, new_type in retyped.items():
            old_type = old.get(name) or new_type
            is_text = types.family(old_type) == types.family(new_type) == "text"  # dbt widens such a column by itself
            if Kind.RETYPED in rules.fails_on and not (is_text and types.widens(old_type, new_type)):
                yield self._fault(name, Kind.RETYPED, fails)
            elif not (types.accepts(new_type, old_type) if rules.drops else types.accepts(old_type, new_type)):
                yield self._fault(name, Kind.RETYPED, "its next build must convert values between the two types")
        for setting, names in node.key_columns.items():
            # A snapshot reads its key from the table before it adds columns.
            needs_old = setting == "unique_key" and (self.mode == "snapshot" or not rules.adds)
            for name in map(str.lower, names):
                if name not in query:
                    yield self._fault(name, Kind.MISSING, f"its {setting} names it, so its next build fails")
                elif needs_old and name not in old:
                    yield self._fault(name, Kind.MISSING, f"its {setting} names it, and production's table lacks it")

    def lacks(self, name: str, why: str) -> Fault:
        return self._fault(name, Kind.MISSING, why)

    def _fault(self, name: str, kind: Kind, reason: str) -> Fault:
        return Fault(self.new.id, name, kind, reason, needs_full_refresh=self.mode != "snapshot")


def _types(table: Table) -> dict[str, str | None]:
    return {column.name.lower(): column.type for column in table.columns}
