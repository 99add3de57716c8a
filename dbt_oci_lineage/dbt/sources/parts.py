"""What every source of lineage gives.

For each invocation a source yields a context, then node results, then an ending. An invocation that begins before
another has ended is its child.
"""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from dbt_oci_lineage.dbt.model import Ending, Invocation, Manifest, NodeResult, RelationName, WarehouseColumns
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.events.facts import RelationParts
from dbt_oci_lineage.settings.keys import Settings


class RunContext(Struct, frozen=True):
    settings: Settings
    invocation: Invocation  # with the connection
    manifest: Manifest
    target_dir: Path
    job_name: str | None = None  # of the invocation, if not the default
    selection: tuple[str, ...] = ()  # as typed
    selected: tuple[str, ...] = ()  # the unique ids that will have results, if that is known beforehand


class NodeResults(Struct, frozen=True):
    results: tuple[NodeResult, ...]
    columns: WarehouseColumns | None = None  # None while dbt runs. An invocation's last results have them.
    faults: tuple[str, ...] = ()  # why any results are missing


class OpenConnection(Struct, frozen=True):
    """dbt has run its last node, and waits to be told of any other tables to look up in the warehouse."""

    ask: Callable[[Collection[RelationName], Collection[RelationParts]], None]  # for columns; and which were dropped


RunPart = RunContext | NodeResults | OpenConnection | Ending


class Source(NamedTuple):
    settings: Settings
    parts: Iterable[RunPart]
    is_settled: bool = True  # False: a context has other settings if dbt chooses another target
    project: Project | None = None  # where the command runs, for a source that may have no invocation


class FinishedRun(Struct, frozen=True):
    invocation: Invocation
    manifest: Manifest
    results: NodeResults
    ending: Ending

    def parts(self, settings: Settings, target_dir: Path, job_name: str | None, *selection: str) -> tuple[RunPart, ...]:
        context = RunContext(settings, self.invocation, self.manifest, target_dir, job_name, selection)
        return context, self.results, self.ending
