"""What each kind of sink says when it is closed."""

from dataclasses import dataclass
from pathlib import Path

from dbt_oci_lineage.catalog.outbox.receipt import Receipt


@dataclass(frozen=True)
class Recorded:
    path: Path | None = None
    problem: str | None = None


@dataclass(frozen=True)
class Forwarded:
    kind: str
    sent: int
    left: int
    problem: str | None


SinkResult = Recorded | Forwarded | Receipt
