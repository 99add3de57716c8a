"""The events that questions are answered from: files, `openlineage.jsonl`, or shared state."""

import contextlib
import gc
import logging
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TypeVar

from dbt_oci_lineage.answers.graph.model import Graph
from dbt_oci_lineage.answers.graph.reading import graph_of
from dbt_oci_lineage.answers.impact.tags import with_ephemeral_tags
from dbt_oci_lineage.cli import messages, summary
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.events.files import read_stored
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.settings.keys import how_to_set
from dbt_oci_lineage.state.choice import shared_state_of, state_of
from dbt_oci_lineage.state.interface import NoSuchTarget, State
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.files import EVENTS_FILE, short
from dbt_oci_lineage.util.text import one_line, some

log = logging.getLogger(__name__)

T = TypeVar("T")
TARGET_PREFIX = "target:"


@dataclass(frozen=True)
class Events:
    events: Sequence[StoredEvent]
    place: str  # where they were read
    problems: Sequence[str] = ()  # in reading them
    target: str | None = None  # that was asked for. Other producers' events name none.

    def graph(self, *, needs_tables: bool = True) -> tuple[Graph, list[str]]:
        """Return the graph, and the problems that were met on the way."""

        problems = list(self.problems)
        graph = graph_of(self.events, problems.append)
        has_tables = any(table.namespace for table in graph.tables.values())
        if not has_tables and (needs_tables or problems or not self.events):
            why = f" dbt's last run failed before any node: {one_line(graph.error)}" if graph.error else ""
            raise UserError(problems[0] if problems else f"The events in {self.place} have no tables.{why}")
        return graph, problems


ReadEvents = Callable[[], Events]


def read_graph(read: ReadEvents, *, needs_tables: bool = True) -> Graph:
    """Return the graph, and say what it was made from."""

    gc.disable()  # every event is kept, so collecting would only cost time
    try:
        found = read()
        graph, problems = found.graph(needs_tables=needs_tables)
    finally:
        gc.freeze()
        gc.enable()
    targets = {found.target, *(event.facts.target for event in found.events)}
    say_where(sorted(filter(None, targets)), found.place)
    summary.show_problems(problems)
    return with_ephemeral_tags(graph)


def say_where(targets: Sequence[str], place: str) -> None:
    of_targets = f" of target{'s' * (len(targets) > 1)} {some(targets)}" if targets else ""
    messages.say(f"Read the lineage{of_targets} from {place}.")


def of_question(files: Sequence[Path], project: Project, as_of: datetime | None) -> ReadEvents:
    """Return the events that a question is about."""

    if files and as_of:
        raise UserError("--as-of answers from shared state, so leave out either --as-of or the files of events.")
    return partial(in_files, files) if files else partial(_of_asked_target, project, as_of)


def _of_asked_target(project: Project, as_of: datetime | None) -> Events:
    has_run_here = (folder := project.target_dir_if_found) is not None and (folder / EVENTS_FILE).exists()
    if as_of or not has_run_here:
        return about_production(project, partial(_of_other_machines, as_of=as_of))
    if project.settings.shares_state:
        return of_project(project)
    if project.chosen_target:
        return of_project(project, or_shared=can_read_shared_state(project))
    # This machine's file may be older than the runs of other machines.
    local = of_project(project)
    target = local.events[-1].facts.target if local.events else None
    return of_project(project.under(target)) if target and project.under(target).settings.shares_state else local


def can_read_shared_state(project: Project) -> bool:
    # Reading needs no catalog, so it works under a target that does not publish, and outside any project.
    return bool(project.settings.shared_state and not project.settings.checked().sandbox)


def _of_other_machines(project: Project, as_of: datetime | None) -> Events:
    if can_read_shared_state(project):
        return _in_shared_state(shared_state_of(project.settings), project.target_if_known(), as_of)
    if not (project.folder_if_found or project.command.setting("--project-dir")):
        raise UserError("This folder is in no dbt project. Give --project-dir, --oci-shared-state or --events.")
    return of_project(project, as_of)


def about_production(project: Project, answer: Callable[[Project], T]) -> T:
    """Answer about the target that was given, or else the profile's if it has shared state, or the one that has."""

    if project.chosen_target:
        return answer(project)
    settings, default = project.settings, project.target_if_known()
    targets: Sequence[str] = [name for name, each in settings.targets.items() if name and each.shares_state]
    if not targets and can_read_shared_state(project):  # it is set for every target, so only its content can tell
        with contextlib.suppress(NoSuchTarget):  # the last line reports that, if there is no other
            if default:
                return answer(project)
        targets = shared_state_of(settings).latest(None, None).targets
    if not targets or default in targets:
        return answer(project)
    if len(targets) > 1:
        raise UserError(f"Several targets have shared state: {some(targets, 20)}. Give one of them as --target.")
    return answer(project.under(targets[0]))


def in_files(paths: Sequence[Path]) -> Events:
    problems: list[str] = []
    return Events(list(read_stored(paths, problems.append)), some(list(map(str, paths))), problems)


def of_project(
    project: Project, as_of: datetime | None = None, *, is_alone: bool = False, or_shared: bool = False
) -> Events:
    """Return the target's latest events.

    `is_alone` leaves out the other projects in shared state. `or_shared` looks there if this machine has none.
    """

    if project.settings.shared_state or not project.settings.is_safe_to_send:  # a mistake may hide a `shared_state`
        project.settings.checked()
    for problem in project.settings.problems:
        log.warning("%s", problem)
    state = state_of(project.settings)
    if state.has_other_projects:
        return _in_shared_state(state, project.target_if_known(), as_of, project.name if is_alone else None)
    if not (path := project.target_dir / EVENTS_FILE).exists() and not as_of:
        raise UserError(f"There is no {path}. Run `dbt-oci sync` or `dbt-oci build` first.")
    latest = state.latest(wanted := project.chosen_target, project.target_dir, as_of)
    if wanted and not latest.events and (others := state.latest(None, project.target_dir).events):
        if or_shared:
            return _in_shared_state(shared_state_of(project.settings), wanted, as_of)
        targets = " and ".join(sorted({event.facts.target or "" for event in others}))
        raise UserError(
            f"{path} has the runs of target {targets}, and none of target {wanted}. "
            f"Run `dbt-oci sync --target {wanted}` first."
        )
    return Events(latest.events, str(short(path)), latest.problems)


def of_publishing_target(project: Project) -> tuple[Project, Events]:
    """Return the project under the target of its latest events, and those events."""

    latest, settings = of_project(project), project.settings.checked()
    if settings.routes and not (settings.sandbox or settings.shares_state):
        target = latest.events[-1].facts.target if latest.events else None
        given = settings.target if settings.route else None
        project = project.under(target)
        if not project.settings.checked().route or given not in (None, target):
            raise UserError(
                f"{latest.place} is from target {target}. First run `dbt-oci sync` with the --target that publishes."
            )
    return project, latest


def of_baselines(baselines: Sequence[Path], project: Project, as_of: datetime | None) -> ReadEvents:
    """Return the events of all the baselines, each of which is a file or `target:NAME`."""

    readers = [
        _of_target(project, target, as_of) if (target := target_in(baseline)) else partial(in_files, [baseline])
        for baseline in baselines
    ]

    def read() -> Events:
        parts = [each() for each in readers]
        events = [event for part in parts for event in part.events]
        return Events(events, some([part.place for part in parts]), [each for part in parts for each in part.problems])

    return read


def target_in(baseline: Path) -> str | None:
    return str(baseline).removeprefix(TARGET_PREFIX) if str(baseline).startswith(TARGET_PREFIX) else None


def _of_target(project: Project, target: str, as_of: datetime | None) -> ReadEvents:
    # That target's settings say where shared state is, and this target's how to sign in.
    own, theirs = project.settings.checked(), project.under(target).settings.checked()
    if not theirs.shared_state:
        raise UserError(f"Target {target} has no shared state. Set {how_to_set('shared_state')}.")
    settings = replace(theirs, auth_type=own.auth_type, auth_profile=own.auth_profile, config_file=own.config_file)
    return partial(_in_shared_state, shared_state_of(settings), target, as_of)


def _in_shared_state(state: State, target: str | None, as_of: datetime | None, project: str | None = None) -> Events:
    latest = state.latest(target, None, as_of)
    if events := [event for event in latest.events if project in (None, event.facts.project)]:
        return Events(events, str(state), latest.problems, target)
    if not (target or latest.targets or latest.problems):
        raise UserError(f"There is no lineage in {state}. Check its address, or run `dbt-oci sync` in production.")
    if not target:
        raise UserError(f"The profile's target is not known. Give the --target to read from {state}.")
    if latest.problems:
        raise UserError(latest.problems[0])
    raise NoSuchTarget(_lacks_target(state, target, latest.targets, as_of))


def _lacks_target(state: State, target: str, others: Sequence[str], as_of: datetime | None = None) -> str:
    lack = f"Shared state {state.settings.shared_state} has no lineage of target {target}"
    if as_of:
        return f"{lack} by then. Give a later --as-of."
    check = f"It has {some(others)}. Check the target" if others else "It is empty. Check its address"
    return f"{lack}. {check}, or run `dbt-oci sync --target {shlex.quote(target)}` first."
