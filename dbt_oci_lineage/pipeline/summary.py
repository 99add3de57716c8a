"""What a command achieved, for the user and for the exit code."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from dbt_oci_lineage.settings import Settings

if TYPE_CHECKING:  # these are slow to import, and this module is needed before dbt starts
    from dbt_oci_lineage.catalog.delivery import Receipt
    from dbt_oci_lineage.pipeline.other_transports import Forwarded


@dataclass
class Summary:
    settings: Settings
    tables: int = 0
    tables_without_columns: int = 0
    columns: int = 0
    traced: int = 0
    untraced: int = 0  # mentions of a column whose table could not be told
    checks: int = 0
    failed: int = 0
    not_run: Counter[str] = field(default_factory=Counter)  # by dbt's status
    gaps: dict[str, str] = field(default_factory=dict)  # why a node's lineage is missing or partial
    errors: list[str] = field(default_factory=list)  # what kept lineage from being built or recorded
    events_file: Path | None = None
    receipt: "Receipt | None" = None
    forwarded: "Forwarded | None" = None

    @property
    def is_delivered(self) -> bool:
        if self.forwarded and self.forwarded.problem:
            return False
        if self.receipt:
            return not self.receipt.has_own_left
        is_meant_to_send = bool(self.settings.catalog_id or self.settings.data_asset_key)
        return self.settings.dry_run or (self.settings.is_safe_to_send and not is_meant_to_send)

    @property
    def is_whole(self) -> bool:
        return self.is_delivered and not self.gaps and not self.errors
