"""What one command achieved, for the summary and the exit code."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.util.text import count, some

if TYPE_CHECKING:  # slow to import, and this module is needed before dbt starts
    from dbt_oci_lineage.catalog.outbox.receipt import Receipt
    from dbt_oci_lineage.events.project import ColumnChange
    from dbt_oci_lineage.publish.sinks.sink import Forwarded


@dataclass(frozen=True)
class Counts:
    tables: int = 0
    tables_without_columns: int = 0
    columns: int = 0
    traced: int = 0
    inferred: int = 0  # tables whose columns are not the warehouse's own list
    untyped: int = 0  # columns of those
    checks: int = 0
    broken_checks: int = 0  # whose queries failed
    empty_passes: int = 0  # tests that passed under `--empty` or `--sample`
    failed: int = 0


@dataclass(frozen=True)
class LeftOut:
    """What the lineage lacks, each by the name of the node."""

    untraced: Counter[str] = field(default_factory=Counter)  # references to a column whose table is not known
    unread: Counter[str] = field(default_factory=Counter)  # statements of hooks and operations
    absent: set[tuple[str, str]] = field(default_factory=set)  # a table that its SQL names, and the warehouse lacks


@dataclass(frozen=True)
class ChangedSource:
    name: str
    columns: "list[ColumnChange]"
    readers: int  # the models that read it


@dataclass(frozen=True)
class RunReport:
    settings: Settings
    counts: Counts = field(default_factory=Counts)
    runs: int = 0  # the invocations with no parent that reached their ending
    not_run: Mapping[str, int] = field(default_factory=dict)  # nodes, by dbt's status
    gaps: Mapping[str, str] = field(default_factory=dict)  # why a node's lineage is missing or partial
    left_out: LeftOut = field(default_factory=LeftOut)
    faults: tuple[str, ...] = ()  # why anything else was left out
    errors: tuple[str, ...] = ()  # what kept lineage from being built or recorded
    excluded_tables: int = 0
    withheld: Mapping[str, int] = field(default_factory=dict)  # texts, by the excluded name that each mentions
    unmatched_patterns: tuple[str, ...] = ()  # of `exclude`
    misspelt_targets: Mapping[str, str] = field(default_factory=dict)  # in dbt_oci.yml, each with the profile's
    stale_jobs: tuple[str, ...] = ()  # in the catalog, though their models were deleted or moved
    withdrawn_jobs: tuple[str, ...] = ()  # retired, since they named tables that are now excluded
    still_published: tuple[str, ...] = ()  # tables that are excluded, and in the catalog from before
    changed_sources: tuple[ChangedSource, ...] = ()  # since the project's last run
    deleted_models: tuple[str, ...] = ()  # since then, of those that the catalog has
    events_file: Path | None = None
    receipts: "tuple[Receipt, ...]" = ()
    forwarded: "tuple[Forwarded, ...]" = ()

    @property
    def warnings(self) -> list[str]:
        """Return the warnings about `exclude` and shared state. They do not make a run fail."""
        warnings = [*self.settings.warnings, *(text for receipt in self.receipts for text in receipt.warnings)]
        warnings += [
            f"The exclude pattern {pattern!r} matches nothing. Check its spelling."
            for pattern in self.unmatched_patterns
        ]
        if tables := self.still_published:
            warnings.append(
                f"The catalog still holds {count(len(tables), 'excluded table')} from earlier runs: {some(tables, 3)}. "
                "Run `dbt-oci sync --retire` to remove that lineage."
            )
        return warnings

    @property
    def is_delivered(self) -> bool:
        if any(each.problem for each in self.forwarded):
            return False
        if self.receipts:
            return not any(receipt.has_own_left for receipt in self.receipts)
        is_meant_to_send = bool(self.runs and (self.settings.catalog_id or self.settings.data_asset_key))
        return self.settings.dry_run or (self.settings.is_safe_to_send and not is_meant_to_send)

    @property
    def is_success(self) -> bool:
        """Return whether one of our own commands succeeded. They fail if events remain, even without `strict`."""
        return self.is_whole if self.settings.strict else self.is_delivered and not self.errors

    @property
    def is_whole(self) -> bool:
        return self.is_delivered and not (self.gaps or self.faults or self.errors)
