"""The one interface to what is remembered between runs: the outbox, the latest events, and two small records."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from dbt_oci_lineage.events.facts import PublishedJob
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.state.events_file import EventsFile
from dbt_oci_lineage.util.errors import UserError

if TYPE_CHECKING:  # the outbox is slow to import, and a question does not need it
    from dbt_oci_lineage.catalog.oci.destination import Destination
    from dbt_oci_lineage.catalog.outbox.receipt import Receipt
    from dbt_oci_lineage.catalog.outbox.storage import Outbox

Send = Callable[["Destination", "Outbox | None"], "Receipt"]  # None stands for the outbox in `state_dir`


class Unavailable(UserError):
    """Shared state cannot be used. The message names it."""


class NoSuchTarget(UserError):
    """Shared state has no lineage of the target that was asked about."""


class Latest(NamedTuple):
    """The latest events of every job."""

    events: list[StoredEvent]
    problems: list[str]
    targets: Sequence[str] = ()  # in shared state: all that have events, whichever was asked for
    lacks_projects: bool = False  # some project's events may have been lost


class State(ABC):
    """What dbt-oci keeps between runs, on this machine or shared. Each method raises UserError."""

    has_other_projects = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.events_file = EventsFile()  # every run writes it, whichever state it has

    @abstractmethod
    def __str__(self) -> str:
        """Return where it is, for messages."""

    @abstractmethod
    def published_jobs(self) -> list[PublishedJob]:
        """Return the jobs that the catalog has, by the ledger of the delivery that is under way. It never raises."""

    def earlier_events(self, target: str | None, target_dir: Path | None) -> list[StoredEvent]:
        """Return the target's latest events from before this run."""
        return self.events_file.read(target_dir, target) if target_dir else []

    @abstractmethod
    def outbox(self, project: str | None, *, must_save: bool = False) -> AbstractContextManager[Outbox]:
        """Open the outbox. Without `must_save`, changes are saved only if the user has the right to write."""

    @abstractmethod
    def send_backlog(self, project: str | None, send: Send) -> list[Receipt]: ...

    @abstractmethod
    def latest(self, target: str | None, target_dir: Path | None, as_of: datetime | None = None) -> Latest:
        """Return the latest events of every job under this target."""

    @abstractmethod
    def annotations(self, project: str) -> dict[str, str]:
        """Return what `annotate` wrote in the catalog, as JSON, by harvested table."""

    @abstractmethod
    def save_annotations(self, project: str, changed: Mapping[str, str]) -> None:
        """Save what `annotate` wrote. An empty text says that nothing on that table is ours any more."""

    @abstractmethod
    def cloud_runs(self, key: str) -> set[str]:
        """Return the ids of dbt Cloud's runs that have been sent. The key stands for an account and a destination."""

    @abstractmethod
    def note_cloud_runs(self, key: str, run_ids: Collection[str]) -> None: ...
