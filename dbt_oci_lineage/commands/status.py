"""What became of the lineage that was sent: recent runs, what waits, and imports that failed."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import astuple, replace

from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.outbox import storage
from dbt_oci_lineage.catalog.outbox.ledger import FailedImport, Import, RecentRun
from dbt_oci_lineage.catalog.outbox.storage import Outbox
from dbt_oci_lineage.commands.outbox import filter_for
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.events import secrets
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.state.choice import state_of
from dbt_oci_lineage.state.interface import State
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import one_line

if TYPE_CHECKING:  # the SDK is slow to import, and is needed only while an import is open
    from dbt_oci_lineage.catalog.oci.resources import Resources


class DeliveryStatus(Struct, frozen=True):
    places: Sequence[str]  # of the states that were read
    destinations: Sequence[Destination]
    runs: Sequence[RecentRun]  # newest first
    waiting: int
    rejected: int
    outdated: int  # other rejected events, whose jobs have had a newer one accepted
    failed_imports: Sequence[FailedImport]
    succeeded_imports: int  # seen to end just now
    open_imports: int
    problems: Sequence[str]  # why some of those could not be followed


class _Ended(Struct, frozen=True):
    failure: str | None


def read(project: Project) -> DeliveryStatus:
    """Read the status of the chosen target's destination, or else of every target's.

    With no settings, of all in the outbox.
    """
    project.settings.checked()
    by_place = {}
    for each in project.under_publishing_targets():
        state = state_of(each.settings.checked())
        by_place[str(state), each.settings.route] = each, state
    parts = [_of_target(*each) for each in by_place.values()]
    total = DeliveryStatus(*(reduce(add, values) for values in zip(*map(astuple, parts), strict=True)))
    return replace(total, runs=sorted(total.runs, key=lambda run: run.started_at, reverse=True))


def _of_target(project: Project, state: State) -> DeliveryStatus:
    settings, name = project.settings, project.name_if_found
    with state.outbox(name) as outbox:
        wanted = set(filter(None, settings.routes.values()))
        known = [to.reached_by(settings) for to in outbox.destinations() if to.key in wanted or not wanted]
        current = Destination.in_use(settings)
        destinations, ledger = [current] if current else known, outbox.ledger
        outcomes = [outcome for to in destinations for outcome in _follow_imports(to, outbox, settings)]
        left = sum(map(outbox.counts, destinations), Counter[storage.EventState]())
        outdated = sum(map(outbox.count_outdated, destinations))
        return DeliveryStatus(
            places=[str(state)],
            destinations=destinations,
            runs=[run for to in destinations for run in ledger.runs(to) if not name or run.project in (name, None)],
            waiting=left[storage.EventState.WAITING],
            rejected=left[storage.EventState.REJECTED] - outdated,
            outdated=outdated,
            failed_imports=[failed for to in destinations for failed in _failed_imports(to, outbox, project, state)],
            succeeded_imports=outcomes.count(_Ended(None)),
            open_imports=sum(len(ledger.open_imports(to)) for to in destinations),
            problems=list(dict.fromkeys(outcome for outcome in outcomes if isinstance(outcome, str))),
        )


def _failed_imports(to: Destination, outbox: Outbox, project: Project, state: State) -> list[FailedImport]:
    """Leave out the jobs that are now excluded, which no run will send again."""
    if not (failures := outbox.ledger.failed_imports(to)):
        return []
    privacy = filter_for(to, project, state)
    excluded = {
        (job.key, job.namespace)
        for job in outbox.ledger.jobs(to)
        if privacy.excludes_node(job.node.unique_id) or (job.node.table and privacy.excludes_table(*job.node.table))
    }
    return [failed for failed in failures if (failed.job_name, failed.job_namespace) not in excluded]


def _follow_imports(to: Destination, outbox: Outbox, settings: Settings) -> Iterator[_Ended | str | None]:
    """Yield for each import how it ended, why it cannot be read, or None while it runs."""
    if not (imports := outbox.ledger.open_imports(to)):
        return
    from dbt_oci_lineage.catalog.oci.resources import Resources

    try:
        resources = Resources.open(to, settings)
    except UserError as error:
        yield str(error)
        return
    deadline = time.monotonic() + settings.timeout
    with ThreadPoolExecutor(settings.concurrency) as pool:
        for start in range(0, len(imports), settings.concurrency):
            batch = imports[start : start + settings.concurrency]
            outcomes = list(pool.map(partial(_outcome, resources), batch))
            for each, outcome in zip(batch, outcomes, strict=True):
                if isinstance(outcome, _Ended):
                    outbox.note_import_ended(to, each, outcome.failure)
            yield from outcomes
            # If none of these can be read, the policy or the network would stop the rest too.
            if all(isinstance(outcome, str) for outcome in outcomes) or time.monotonic() > deadline:
                return


def _outcome(resources: Resources, each: Import) -> _Ended | str | None:
    try:
        execution = resources.execution(each.job_key, each.execution_key)
    except UserError as error:
        return str(error)
    if not execution.has_failed:
        return _Ended(None) if execution.has_succeeded else None
    message = ": ".join(filter(None, (execution.error_code, execution.error_message)))
    if not execution.error_message:
        with contextlib.suppress(UserError):  # the execution's key is then given, to look it up by
            lines = resources.logs(each.job_key, each.execution_key)
            errors = (line.log_message or "" for line in lines if (line.severity or "").upper() in ("ERROR", "SEVERE"))
            message = " ".join([message, *errors]).strip()
    message = message or f"Job execution {each.execution_key} is {execution.lifecycle_state}, with no message."
    return _Ended(one_line(secrets.scrub_error(message), 1000))
