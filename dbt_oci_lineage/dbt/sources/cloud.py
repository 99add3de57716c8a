"""dbt Cloud's finished runs. Each run is the parent of its steps."""

import contextlib
import hashlib
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timezone
from functools import cache, partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from dbt_oci_lineage.dbt import jinja
from dbt_oci_lineage.dbt.command import FRESHNESS, FRESHNESS_OF_ALL, LINEAGE_COMMANDS
from dbt_oci_lineage.dbt.manifest import RawManifest
from dbt_oci_lineage.dbt.model import Ending, Invocation, Manifest, Outcome, WarehouseColumns
from dbt_oci_lineage.dbt.profiles import RenderedTarget
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.dbt.sources import artifacts
from dbt_oci_lineage.dbt.sources.cloud_api import Cloud, CloudRun, CloudStep, Forbidden, Unreadable
from dbt_oci_lineage.dbt.sources.parts import FinishedRun, RunContext, RunPart
from dbt_oci_lineage.events.event import in_utc
from dbt_oci_lineage.events.facets import Json
from dbt_oci_lineage.settings.keys import how_to_set
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import count
from dbt_oci_lineage.warehouses.adapters import warehouse_for

log = logging.getLogger(__name__)

_WRITES_NOTHING = re.compile(r"Clone git repository|Create profile from connection|Invoke dbt with `dbt deps`", re.I)
# The API hides secrets, and lists neither dbt Cloud's own variables nor a step's --vars.
_NOT_IN_THE_API = re.compile(r"DBT_ENV_SECRET|DBT_CLOUD_|\bvar\s*\(")


class CloudRuns:
    def __init__(
        self,
        project: Project,
        cloud: Cloud,
        run_id: int | None,
        job_id: int | None,
        since: datetime | None,
        sent_runs: Callable[[str], set[str]],
    ) -> None:
        # `sent_runs` takes our `key`, and gives the ids of the runs that have been sent under it.
        command = project.command
        self.settings = settings = project.settings.checked()
        self.skipped: list[str] = []  # why, for each such run
        self._cloud, self._job_name, self._job_id = cloud, command.job_name, job_id
        self._fields, self._variables = cache(cloud.connection), cache(cloud.variables)
        given = Path(command.setting("--target-path") or "target")
        self._target_dir = project.target_dir if project.folder_if_found else given
        key = f"{cloud.origin} {cloud.account} {settings.catalog_id} {settings.data_asset_key}"
        self.key = hashlib.sha256(key.encode()).hexdigest()[:16]
        try:
            self._run_ids = cloud.finished_runs(job_id, sent_runs(self.key), since) if job_id else [run_id or 0]
        except Unreadable as error:
            raise UserError(f"{error} Check the ids and the host.") from None
        self._reached = [0]  # by the number of runs read: how many of `_run_ids` are behind us

    def parts(self) -> Iterator[RunPart]:
        log.info("%s to send from dbt Cloud.", count(len(self._run_ids), "run"))
        for place, run_id in enumerate(self._run_ids, 1):
            try:
                parts = list(self._invocations(self._cloud.run(run_id)))
            except Unreadable as error:
                if not self._job_id:
                    raise UserError(f"Nothing was sent, because run {run_id} cannot be read. {error}") from None
                self.skipped.append(f"Run {run_id} is skipped: {error} `--cloud-run {run_id}` tries it again.")
            else:
                self._reached.append(place)
                yield from parts

    def behind_us(self, runs: int) -> list[str]:
        """Return the ids of the job's first so many runs that were read, and of the bad runs before them.

        A bad run with no good one after it is tried again, since its fault may be one that all runs share.
        """
        return list(map(str, self._run_ids[: self._reached[runs]])) if self._job_id else []

    def _invocations(self, run: CloudRun) -> Iterator[RunPart]:
        if run.outcome is None:
            raise UserError(f"Run {run.id} has not finished. Send it when it has.")
        steps = list(self._steps(run))
        ended_at = run.ended_at or datetime.now(timezone.utc)
        parent = Invocation(
            id=f"{self._cloud.origin}/{self._cloud.account}/{run.id}",
            started_at=in_utc(run.started_at or run.created_at or ended_at),
            command="job",
            project_name=steps[0].invocation.project_name if steps else "",
            runtime="cloud",
        )
        name = self._job_name or f"dbt-cloud-{run.job.name if run.job else 'job'}"
        yield RunContext(self.settings, parent, steps[-1].manifest if steps else Manifest(), self._target_dir, name)
        for step in steps:
            yield from step.parts(self.settings, self._target_dir, f"dbt-run-{step.invocation.project_name}")
        error = (run.status_message or "The dbt Cloud run failed.") if run.outcome is Outcome.FAIL else None
        yield Ending(run.outcome, ended_at, error)

    def _steps(self, run: CloudRun) -> Iterator[FinishedRun]:
        """Yield each step that built or tested something. Its artifacts say so, since a step may have any name."""
        steps = sorted(run.run_steps or (), key=lambda step: step.index)
        steps = [step for step in steps if not _WRITES_NOTHING.match(step.name or "")]
        columns, seen = self._columns(run, steps), set()
        for step in steps:
            for name in map(artifacts.results_file, (FRESHNESS_OF_ALL, FRESHNESS, "build")):
                results = self._cloud.artifact(run, step, name, artifacts.RawResults)
                # A step may hold the results of the one before it.
                if (
                    not results
                    or results.command not in LINEAGE_COMMANDS
                    or (results.metadata.invocation_id or results.metadata) in seen
                ):
                    continue
                seen.add(results.metadata.invocation_id or results.metadata)
                if not (manifest := self._cloud.artifact(run, step, "manifest.json", RawManifest)):
                    raise Unreadable(f"Step {step.index} has results and no manifest.json.")
                try:
                    finished = artifacts.assemble(results, manifest, columns)
                except UserError:
                    raise Unreadable(f"manifest.json of step {step.index} names other tables than {name}.") from None
                connection = self._connection(run, finished.invocation.adapter)
                yield replace(finished, invocation=replace(finished.invocation, runtime="cloud", connection=connection))

    def _columns(self, run: CloudRun, steps: Sequence[CloudStep]) -> WarehouseColumns:
        catalogs = (self._cloud.artifact(run, step, "catalog.json", artifacts.RawCatalog) for step in reversed(steps))
        try:
            return next(map(artifacts.columns_of, filter(None, catalogs)), WarehouseColumns())
        except Unreadable as error:
            return WarehouseColumns(fault=f"Run {run.id}: {error} Columns are inferred without it.")

    def _connection(self, run: CloudRun, adapter: str) -> Json:
        """Return the connection's fields that can be rendered. They must give the namespace, unless that is set."""
        warehouse = warehouse_for(adapter)
        is_needed = warehouse.needs_connection and not self.settings.namespace
        fix = f"Set {how_to_set('namespace')} to what a local run would use."
        try:
            fields = RenderedTarget(self._fields(run.project_id, run.environment_id), partial(self._render, run))
        except (Forbidden, Unreadable) as error:
            if not is_needed:
                return {}
            if isinstance(error, Unreadable):
                raise Unreadable(f"{error} Without that, its tables cannot be named. {fix}") from None
            cause = f"The token may not read the connection of run {run.id}, so its tables cannot be named."
            raise UserError(f"{cause} {fix} Or give the token that permission.") from None
        if is_needed:
            try:
                warehouse.namespace(fields)
            except _NotRendered as error:
                kind = Unreadable if _has_moved(run) else UserError
                raise kind(f"The connection of run {run.id} holds Jinja, and {error}. {fix}") from None
        known = {}
        for name in fields:
            with contextlib.suppress(_NotRendered):  # the namespace does not need it
                known[name] = fields[name]
        return known

    def _render(self, run: CloudRun, value: Any) -> Any:
        if not jinja.is_template(value):
            return value
        if _has_moved(run):
            raise _NotRendered("its job has since moved to an environment with other variables")
        if _NOT_IN_THE_API.search(value):
            raise _NotRendered(f"dbt Cloud does not give the value of {value}")
        try:
            environment = self._variables(run.project_id, run.job_definition_id)
        except (Forbidden, Unreadable):
            raise _NotRendered("dbt Cloud did not give the job's environment variables") from None
        with contextlib.suppress(UserError):
            if not jinja.is_template(rendered := jinja.render(value, {}, environment)):
                return rendered
        raise _NotRendered(f"the job's environment variables do not give the value of {value}")


class _NotRendered(Exception):
    """A field's value is not known. The message says why."""


def _has_moved(run: CloudRun) -> bool:
    return run.job is not None and run.job.environment_id not in (None, run.environment_id)
