"""What a comparison finds."""

from msgspec import Struct

from dbt_oci_lineage.answers.graph.model import Table
from dbt_oci_lineage.answers.impact.reach import Impact
from dbt_oci_lineage.events.facet_fields import Exposure
from dbt_oci_lineage.events.ids import NodeId
from dbt_oci_lineage.util.enums import StrEnum
from dbt_oci_lineage.warehouses import types


class ChangeKind(StrEnum):
    ADDED = "added"
    DROPPED = "dropped"
    RETYPED = "retyped"
    CHANGED = "changed"
    NEW = "new"
    REMOVED = "removed"
    MOVED = "moved"
    MISSING = "missing"  # a reader needs a column that the table does not have, and did not have
    REORDERED = "reordered"  # its columns no longer line up in a union
    INVALID = "invalid"  # the warehouse refuses its SQL


class BuildFault(Struct, frozen=True):
    """What would go wrong in production's next build. `kind` names the change, if its column has no other."""

    table: str  # its id
    column: str | None
    kind: ChangeKind
    reason: str | None = None
    reader: str | Exposure | None = None  # a table's id, or a test, hook or function
    needs_full_refresh: bool = False


class Change(Struct, frozen=True):
    kind: ChangeKind
    impact: Impact
    before: str | None = None  # types
    after: str | None = None
    is_accepted: bool = False
    is_fault: bool = False  # production's next build would go wrong
    reason: str | None = None  # how, where its readers do not say so
    needs_full_refresh: bool = False
    keeps_type: bool = False  # production's table does, since new rows are merged into it
    suits_readers: bool = False  # the warehouse accepts each reader with the new type
    is_drift: bool = False  # it comes from a source that differs from the baseline, and not from an edit
    cause: "tuple[str, str] | None" = None  # the key of the change upstream that an unedited model only passes on

    @property
    def is_widening(self) -> bool:
        return bool(self.before and self.after and types.widens(self.before, self.after))

    @property
    def is_breaking(self) -> bool:
        is_harmless = self.kind in (ChangeKind.ADDED, ChangeKind.CHANGED) or self.is_widening
        is_harmless = is_harmless or self.keeps_type or self.suits_readers
        return not self.is_drift and (self.is_fault or (not is_harmless and self.impact.is_breaking))

    @property
    def touches_data(self) -> bool:
        """Return whether an edit makes a table differ. A column that only a test or a hook misses makes none."""
        is_only_for_code = self.kind is ChangeKind.MISSING and not (self.impact.uses or self.reason)
        return not (self.is_drift or is_only_for_code)

    @property
    def key(self) -> tuple[str, str]:
        return self.impact.table.id, (self.impact.column or "").lower()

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


class Rebuild(Struct, frozen=True):
    """One build."""

    selectors: tuple[str, ...]
    is_full_refresh: bool


class Comparison(Struct, frozen=True, kw_only=True):
    project: str | None
    compared: int
    changes: tuple[Change, ...]
    new: tuple[Table, ...]
    not_compared: tuple[NotCompared, ...]
    unchecked: tuple[Table, ...]  # models that only their lineage speaks for, since no warehouse saw their SQL
    rebuild: tuple[str, ...]  # unique ids
    commands: tuple[Rebuild, ...]  # for those of them that are this project's, in the order to run them
    blind_spots: tuple[str, ...]  # kinds of change that these events cannot show
    incremental: frozenset[str] = frozenset()  # the tables that keep their old rows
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


def without_table(unique_id: str) -> Table:
    """Return what stands for a test or a hook of the project in a comparison."""
    node = NodeId.of(unique_id)
    return Table(unique_id, node.name, node.name, node.kind, "", unique_id)
