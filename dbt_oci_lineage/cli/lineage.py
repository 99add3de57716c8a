"""The events that questions are answered from: files, `openlineage.jsonl`, or shared state."""

import gc
import logging
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from dbt_oci_lineage.answers.graph.model import Graph
from dbt_oci_lineage.answers.graph.reading import graph_of
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.events.files import read_stored
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.settings.keys import how_to_set
from dbt_oci_lineage.state.choice import state_of
from dbt_oci_lineage.state.interface import State
from dbt_oci_lineage.state.shared_state import SharedState
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.files import EVENTS_FILE
from dbt_oci_lineage.util.text import one_line

log = logging.getLogger(__name__)

TARGET_PREFIX = "target:"


@dataclass(frozen=True)
class Events:
    place: str  # for messages
    read: Callable[[list[str]], list[StoredEvent]]  # it adds to a list of problems

    def graph(self, *, needs_tables: bool = True) -> tuple[Graph, list[str]]:
        """Return the graph, and the problems that were met on the way."""
        problems: list[str] = []
        gc.disable()  # every event is kept, so collecting would only cost time
        try:
            events = self.read(problems)
            graph = graph_of(events, problems.append)
        finally:
            gc.freeze()
            gc.enable()
        if not any(table.namespace for table in graph.tables.values()) and (needs_tables or problems or not events):
            why = f" dbt's last run failed before any node: {one_line(graph.error)}" if graph.error else ""
            raise UserError(problems[0] if problems else f"The events in {self.place} have no tables.{why}")
        return graph, problems


def in_files(paths: Sequence[Path]) -> Events:
    return Events(", ".join(map(str, paths)), lambda problems: list(read_stored(paths, problems.append)))


def of_project(project: Project, as_of: datetime | None = None, *, is_alone: bool = False) -> Events:
    """Return the target's latest events. `is_alone` leaves out the other projects in shared state."""
    if project.settings.shared_state:
        project.settings.checked()
    for problem in project.settings.problems:  # it may hide a `shared_state`
        log.warning("%s", problem)
    state = state_of(project.settings)
    if state.has_other_projects:
        return _in_shared_state(state, project.target_if_known(), as_of, project.name if is_alone else None)
    if not (path := project.target_dir / EVENTS_FILE).exists() and not as_of:
        raise UserError(f"There is no {path}. Run `dbt-oci sync` or `dbt-oci build` first.")

    def read(problems: list[str]) -> list[StoredEvent]:
        latest = state.latest(wanted := project.chosen_target, project.target_dir, as_of)
        problems += latest.problems
        if wanted and not latest.events and (others := state.latest(None, project.target_dir).events):
            targets = " and ".join(sorted({event.facts.target or "" for event in others}))
            raise UserError(
                f"{path} has the runs of target {targets}, and none of target {wanted}. "
                f"Run `dbt-oci sync --target {wanted}` first."
            )
        return latest.events

    return Events(str(path), read)


def of_its_target(project: Project, as_of: datetime | None) -> Events:
    """Return the project's events, or shared state's if they are of a target that has it.

    This machine's file may be older than the runs of other machines.
    """
    local = of_project(project, as_of)
    if project.settings.shares_state or project.chosen_target or as_of:
        return local

    def read(problems: list[str]) -> list[StoredEvent]:
        of_file: list[str] = []
        events = local.read(of_file)
        if (target := events[-1].facts.target if events else None) and project.under(target).settings.shares_state:
            return of_project(project.under(target)).read(problems)
        problems += of_file
        return events

    return Events(local.place, read)


def of_publishing_target(project: Project) -> tuple[Project, list[StoredEvent], list[str]]:
    """Return the project under the target of its latest events, those events, and the problems in reading them."""
    problems: list[str] = []
    latest, settings = of_project(project), project.settings.checked()
    events = latest.read(problems)
    if settings.routes and not (settings.sandbox or settings.shares_state):
        target = events[-1].facts.target if events else None
        given = settings.target if settings.route else None
        project = project.under(target)
        if not project.settings.checked().route or given not in (None, target):
            raise UserError(
                f"{latest.place} is from target {target}. First run `dbt-oci sync` with the --target that publishes."
            )
    return project, events, problems


def of_baselines(baselines: Sequence[Path], project: Project, as_of: datetime | None) -> Events:
    """Return the events of all the baselines, each of which is a file or `target:NAME`."""
    parts = []
    for baseline in baselines:
        target = target_in(baseline)
        parts.append(_of_target(project, target, as_of) if target else in_files([baseline]))

    def read(problems: list[str]) -> list[StoredEvent]:
        return [event for part in parts for event in part.read(problems)]

    return Events(", ".join(part.place for part in parts), read)


def target_in(baseline: Path) -> str | None:
    return str(baseline).removeprefix(TARGET_PREFIX) if str(baseline).startswith(TARGET_PREFIX) else None


def _of_target(project: Project, target: str, as_of: datetime | None) -> Events:
    # That target's settings say where shared state is, and this target's how to sign in.
    own, theirs = project.settings.checked(), project.under(target).settings.checked()
    if not theirs.shared_state:
        raise UserError(f"Target {target} has no shared state. Set {how_to_set('shared_state')}.")
    settings = replace(theirs, auth_type=own.auth_type, auth_profile=own.auth_profile, config_file=own.config_file)
    return _in_shared_state(SharedState(settings), target, as_of, None)


def _in_shared_state(state: State, target: str | None, as_of: datetime | None, project: str | None) -> Events:
    def read(problems: list[str]) -> list[StoredEvent]:
        latest = state.latest(target, None, as_of)
        problems += latest.problems
        if events := [event for event in latest.events if project in (None, event.facts.project)]:
            return events
        if not target:
            raise UserError(f"The profile's target is not known. Give the --target to read from {state}.")
        fix = (
            " by then. Give a later --as-of" if as_of else f". Run `dbt-oci sync --target {shlex.quote(target)}` first"
        )
        place = state.settings.shared_state
        raise UserError(problems[0] if problems else f"Shared state {place} has no lineage of target {target}{fix}.")

    return Events(str(state), read)
