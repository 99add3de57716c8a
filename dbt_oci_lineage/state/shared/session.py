"""One run's use of shared state for sending. After any failure it falls back on `state_dir` for good."""

from typing import NamedTuple

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.outbox.delivery import Delivery
from dbt_oci_lineage.events.facts import PublishedJob
from dbt_oci_lineage.events.privacy.filter import Filter
from dbt_oci_lineage.state.interface import Unavailable
from dbt_oci_lineage.state.shared.outbox import SharedOutbox
from dbt_oci_lineage.state.shared.store import SharedStore


class WorkingCopy(NamedTuple):
    """A working copy of the shared outbox, and the delivery that sends from it."""

    delivery: Delivery
    outbox: SharedOutbox


class SharedSession:
    def __init__(self, store: SharedStore, privacy: Filter, to: Destination) -> None:
        """Begin to read shared state in the background. Its outbox is opened when it is first needed."""
        self.store, self.privacy, self.to = store, privacy, to
        self.project: str | None = None  # whose events in `state_dir` move to shared state
        self.opened: WorkingCopy | None = None
        self.problems: list[str] = []  # why shared state is no longer used, then what that costs
        store.prepare()

    def open(self) -> WorkingCopy:
        """Return the working copy, or raise Unavailable."""
        if not self.opened:
            outbox = self.store.open_outbox(self.to, self.project)
            self.opened = WorkingCopy(Delivery(self.to, self.privacy, outbox=outbox), outbox)
        return self.opened

    def fall_back(self, error: Unavailable) -> None:
        self.problems.append(f"{error} This run sends every job, changed or not.")
        if self.opened:
            self.opened.delivery.close()
            self.opened = None

    def published_jobs(self) -> list[PublishedJob]:
        try:
            if not self.problems:
                return self.open().delivery.published_jobs()
        except Unavailable as error:
            self.fall_back(error)
        self.problems.append("dbt-oci cannot tell whether the catalog has deleted or excluded models.")
        return []
