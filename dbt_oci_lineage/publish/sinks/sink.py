"""What every sink does. A sink only takes events, and tells the lineage code nothing."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from dbt_oci_lineage.catalog.oci.payload import JobKey
from dbt_oci_lineage.catalog.outbox.ledger import RunStart
from dbt_oci_lineage.catalog.outbox.receipt import Receipt
from dbt_oci_lineage.events.event import RunEvent
from dbt_oci_lineage.util.threads import Progress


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


class RunInfo(RunStart, frozen=True):
    target_dir: Path | None = None
    nodes: Collection[str] = ()  # all of the project's, by unique id
    is_in_order: bool = True  # False for events from files: none may leave until all are stored
    excluded_jobs: Collection[JobKey] = ()  # at its end: those whose events the filter kept back


class Sink(ABC):
    """A place that events go to. One thread opens, uses and closes a sink."""

    is_outside = True  # False for our own records, which hold excluded tables and omitted facets too

    def begin_run(self, run: RunInfo) -> None:
        # An invocation with no parent in the source is about to send its first event.
        return

    def store_provisional(self, events: Sequence[RunEvent]) -> None:
        """Store events that count only if this process dies before their final forms come."""
        return

    @abstractmethod
    def send(self, events: Sequence[RunEvent]) -> None: ...

    def flush(self, seconds: float) -> None:
        """Start sending, and wait for so long at most."""
        return

    def end_run(self, run: RunInfo) -> None:
        # The invocation that `begin_run` announced has sent its last event.
        return

    @abstractmethod
    def close(self, progress: Progress) -> SinkResult: ...
