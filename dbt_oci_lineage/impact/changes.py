"""What a comparison finds."""

from msgspec import Struct

from dbt_oci_lineage.graph.model import Table
from dbt_oci_lineage.impact import types
from dbt_oci_lineage.impact.faults import Kind
from dbt_oci_lineage.impact.reach import Impact


class Change(Struct, frozen=True):
    kind: Kind
    impact: Impact
    before: str | None = None  # types
    after: str | None = None
    is_accepted: bool = False
    is_fault: bool = False  # production's next build would go wrong
    reason: str | None = None  # how, where its readers do not say so
    needs_full_refresh: bool = False
    keeps_type: bool = False  # production's table does, since new rows are merged into it

    @property
    def is_widening(self) -> bool:
        return bool(self.before and self.after and types.widens(self.before, self.after))

    @property
    def is_breaking(self) -> bool:
        is_harmless = self.kind in (Kind.ADDED, Kind.CHANGED) or self.is_widening or self.keeps_type
        return self.is_fault or (not is_harmless and self.impact.is_breaking)

    def is_called(self, name: str) -> bool:
        return is_called(self.impact.table, self.impact.column, name)


class NewlyTagged(Struct, frozen=True):
    """A column that would hold tagged values, and did not."""

    tag: str
    table: Table
    column: str | None
    is_accepted: bool


class NotCompared(Struct, frozen=True):
    table: Table
    reason: str


class Comparison(Struct, frozen=True):
    compared: int
    changes: tuple[Change, ...]
    new: tuple[Table, ...]
    not_compared: tuple[NotCompared, ...]
    rebuild: tuple[str, ...]  # unique ids
    selectors: tuple[str, ...]  # for those of them that are this project's
    blind_spots: tuple[str, ...]  # kinds of change that these events cannot show
    spread: tuple[NewlyTagged, ...] | None = None  # None: no tag was asked about

    @property
    def is_breaking(self) -> bool:
        return any(change.is_breaking and not change.is_accepted for change in self.changes)

    @property
    def has_spread(self) -> bool:
        return any(not each.is_accepted for each in self.spread or ())

    @property
    def full_refresh(self) -> list[str]:
        return sorted({each.impact.table.node or "" for each in self.changes if each.needs_full_refresh})


def is_called(table: Table, column: str | None, name: str) -> bool:
    ending = f".{column or ''}".lower()
    return table.is_called(name) or (name.lower().endswith(ending) and table.is_called(name[: -len(ending)]))
