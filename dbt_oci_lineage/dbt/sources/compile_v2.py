"""The project as it stands under dbt 2.0, which has no observer: from a compile's artifacts in a scratch folder."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from msgspec.structs import replace

from dbt_oci_lineage.dbt import hookless, profiles
from dbt_oci_lineage.dbt.command import SYNC
from dbt_oci_lineage.dbt.manifest import RawManifest
from dbt_oci_lineage.dbt.model import Ending, Node, NodeResult, Outcome, ResourceType, WarehouseColumns
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.dbt.runner.journal import ObserverOptions
from dbt_oci_lineage.dbt.runner.process import DbtProcess
from dbt_oci_lineage.dbt.runner.signals import StopSignals
from dbt_oci_lineage.dbt.sources import artifacts
from dbt_oci_lineage.dbt.sources.compile import NOTHING_SELECTED, compiled, failure
from dbt_oci_lineage.dbt.sources.parts import FinishedRun, Source
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.files import read_text

log = logging.getLogger(__name__)

_OURS_TO_GIVE = ("--project-dir", "--target-path", "--write-json", "--no-write-json", "--write-catalog")
_ONLY_FOR_COMPILE = ("-f", "--full-refresh", "--static-analysis")
_ERROR = re.compile(r"^(\[error\]|error:).*(\n(?!\s+\d+: |\[error\]).+)*", re.M)  # the first, without its backtrace
_LISTED = re.compile(r'^\{"unique_id":\s*"((?:model|seed|snapshot)\.[^"]+)"', re.M)


@dataclass(frozen=True)
class Compiler:
    dbt: str
    project: Project  # for a `dbt compile`
    signals: StopSignals
    scratch: Path

    def source(self) -> Source:
        settings, command = self.project.settings.checked(), self.project.command
        return Source(
            settings, self._run().parts(settings, self.project.target_dir, command.job_name, *command.selection)
        )

    def _run(self) -> FinishedRun:
        folder = self.project.folder
        selected, hooks = self._list(folder)
        if hooks:
            folder = hookless.view(self.project, self.scratch / "project")
            if hooks := self._list(folder)[1]:
                fix = "Use `dbt-oci build`, or `dbt-oci send-events` after it."
                raise UserError(f"dbt 2.0 would run {hooks[0]} in a compile, and it cannot be left out. {fix}")
        if not selected:
            raise UserError(NOTHING_SELECTED)
        target_dir = self.scratch / "compile"
        code, output = self._call("compile", ["--write-catalog"], folder, target_dir)
        if not all((target_dir / name).exists() for name in ("manifest.json", "run_results.json")):
            raise failure(_error_in(output))
        raw = artifacts.read(target_dir / "run_results.json", artifacts.RawResults)
        run = artifacts.assemble(raw, artifacts.read(target_dir / "manifest.json", RawManifest), WarehouseColumns())
        failed = {result.unique_id: result for result in run.results.results if result.outcome is Outcome.FAIL}
        if code and not failed:
            raise failure(_error_in(output))
        nodes = [node for uid in selected if (node := run.manifest.nodes.get(uid)) and node.is_dataset]
        results = compiled([failed.get(node.unique_id) or _result(node) for node in nodes])
        log.info("dbt 2.0 looks up only models, seeds, snapshots and sources, so other tables are not checked.")
        invocation = profiles.describe(replace(run.invocation, command=SYNC), self.project)
        ending = Ending(Outcome.COMPLETE, datetime.now(timezone.utc))
        return FinishedRun(invocation, run.manifest, replace(results, columns=_columns(target_dir)), ending)

    def _list(self, folder: Path) -> tuple[list[str], list[str]]:
        """The selected nodes, which a compile's results do not list, and the project's hooks. This runs none."""
        target_dir = self.scratch / "list"
        options = ["--output", "json", "--output-keys", "unique_id", "--log-format", "text"]
        code, output = self._call("list", options, folder, target_dir, (*_ONLY_FOR_COMPILE, "--log-format"))
        if code:
            raise failure(_error_in(output))
        nodes = artifacts.read(target_dir / "manifest.json", RawManifest).nodes
        return _LISTED.findall(output), [unique_id for unique_id in nodes if unique_id.startswith("operation.")]

    def _call(
        self, name: str, options: Sequence[str], folder: Path, target_dir: Path, left_out: Sequence[str] = ()
    ) -> tuple[int, str]:
        """Run dbt, and return its exit code and output."""
        given = self.project.command.without(*_OURS_TO_GIVE, *left_out)[1:]
        args = [name, *given, *options, "--write-json", f"--project-dir={folder}", f"--target-path={target_dir}"]
        with (path := self.scratch / "output").open("wb") as output:
            streams = {"stdout": output, "stderr": output}
            dbt = DbtProcess(
                self.dbt,
                args,
                self.signals,
                ObserverOptions((), queries_columns=False),
                cwd=self.project.command.cwd,
                **streams,
            )
            code = dbt.wait(lambda _: None, math.inf)
        if dbt.requests:
            dbt.requests.close()
        if self.signals.received:
            raise UserError("dbt-oci was stopped before the project was compiled, so nothing was sent.")
        return code, read_text(path, "replace")


def _error_in(output: str) -> str:
    return match[0] if (match := _ERROR.search(output)) else output[-600:]


def _result(node: Node) -> NodeResult:
    now = datetime.now(timezone.utc)
    result = NodeResult(
        unique_id=node.unique_id,
        status="success",
        outcome=Outcome.COMPLETE,
        started_at=now,
        ended_at=now,
        code=node.code,
    )
    if node.code or node.kind is ResourceType.SEED:
        return result
    return replace(result, status="error", outcome=Outcome.FAIL, message="dbt gave no SQL for it.")


def _columns(target_dir: Path) -> WarehouseColumns:
    if not (path := target_dir / "catalog.json").exists():
        return WarehouseColumns(fault="dbt wrote no catalog.json, so no table is known to exist. Try `dbt debug`.")
    return replace(artifacts.columns_of(artifacts.read(path, artifacts.RawCatalog)), at=None)
