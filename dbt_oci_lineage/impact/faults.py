"""Kinds of change, and what would go wrong in production's next build."""

from msgspec import Struct

from dbt_oci_lineage.graph.model import Exposure
from dbt_oci_lineage.util.enums import StrEnum


class Kind(StrEnum):
    ADDED = "added"
    DROPPED = "dropped"
    RETYPED = "retyped"
    CHANGED = "changed"
    REMOVED = "removed"
    MOVED = "moved"
    MISSING = "missing"  # a reader needs a column that the table does not have, and did not have
    REORDERED = "reordered"  # its columns no longer line up in a union


class Fault(Struct, frozen=True):
    """It makes a change breaking. `kind` is that of the change, if the comparison has none of this column."""

    table: str  # its id
    column: str | None
    kind: Kind
    reason: str | None = None
    reader: str | Exposure | None = None  # a table's id, or a test, hook or function
    needs_full_refresh: bool = False
