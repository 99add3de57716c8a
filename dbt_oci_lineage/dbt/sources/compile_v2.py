"""The project as it stands under dbt 2.0, which has no observer: from a compile's artifacts in a scratch folder.

dbt 2.0 runs `on-run-start` and `on-run-end` even in a compile, so it is given a view of the project without them.
No statement can be stopped either, so each node that can send one is left out.
"""

import contextlib
import dataclasses
import logging
import math
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from msgspec.structs import replace

from dbt_oci_lineage.dbt import manifest as manifests
from dbt_oci_lineage.dbt import profiles
from dbt_oci_lineage.dbt.command import SYNC
from dbt_oci_lineage.dbt.manifest import RawManifest
from dbt_oci_lineage.dbt.model import Ending, Node, NodeResult, Outcome, WarehouseColumns
from dbt_oci_lineage.dbt.project import PROJECT_FILE, Project
from dbt_oci_lineage.dbt.runner.journal import ObserverOptions
from dbt_oci_lineage.dbt.runner.process import DbtProcess
from dbt_oci_lineage.dbt.runner.signals import StopSignals
from dbt_oci_lineage.dbt.selectors import exact_selector
from dbt_oci_lineage.dbt.sources import artifacts
from dbt_oci_lineage.dbt.sources.compile import NOTHING_SELECTED, REFUSED, compiled, failure
from dbt_oci_lineage.dbt.sources.parts import FinishedRun, Source
from dbt_oci_lineage.dbt.sources.senders import Macros, senders
from dbt_oci_lineage.events.ids import NodeId, ResourceType
from dbt_oci_lineage.util.errors import UserError, reason
from dbt_oci_lineage.util.files import read_text
from dbt_oci_lineage.util.text import named_values

log = logging.getLogger(__name__)

_OURS_TO_GIVE = ("--project-dir", "--target-path", "--write-json", "--no-write-json", "--write-catalog")
_ONLY_FOR_COMPILE = ("-f", "--full-refresh", "--static-analysis")
_ERROR = re.compile(r"^(\[error\]|error:).*(\n(?!\s+\d+: |\[error\]).+)*", re.M)  # the first, without its backtrace
_LISTED = re.compile(r'^\{"unique_id":\s*"((?:model|seed|snapshot)\.[^"]+)"', re.M)

_HOOKS = ("on-run-start", "on-run-end")
_NOT_TABLES = [f"resource_type:{kind}" for kind in ("test", "unit_test", "analysis")]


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
        profiles.learn_secrets(self.project)
        folder = self.project.folder
        selected, hooks = self._list(folder)
        if hooks:
            folder = view_without_hooks(self.project, self.scratch / "project")
            if hooks := self._list(folder)[1]:
                fix = "Use `dbt-oci build`, or `dbt-oci send-events` after it."
                raise UserError(f"dbt 2.0 would run {hooks[0]} in a compile, and it cannot be left out. {fix}")
        if not selected:
            raise UserError(NOTHING_SELECTED)
        target_dir = self.scratch / "compile"
        sending, options, left_out = self._without_senders(folder, selected)
        code, output = self._call("compile", [*options, "--write-catalog"], folder, target_dir, left_out)
        if not all((target_dir / name).exists() for name in ("manifest.json", "run_results.json")):
            raise failure(_error_in(output))
        raw = artifacts.read(target_dir / "run_results.json", artifacts.RawResults)
        run = artifacts.assemble(raw, artifacts.read(target_dir / "manifest.json", RawManifest), WarehouseColumns())
        failed = {result.unique_id: result for result in run.results.results if result.outcome is Outcome.FAIL}
        if code and not failed:
            raise failure(_error_in(output))
        nodes = [node for uid in selected if (node := run.manifest.nodes.get(uid)) and node.is_dataset]
        failed |= {node.unique_id: _left_out(node) for node in nodes if node.unique_id in sending}
        results = compiled([failed.get(node.unique_id) or _result(node) for node in nodes])
        log.info("dbt 2.0 looks up only models, seeds, snapshots and sources, so other tables are not checked.")
        invocation = profiles.describe(replace(run.invocation, command=SYNC), self.project)
        ending = Ending(Outcome.COMPLETE, datetime.now(timezone.utc))
        return FinishedRun(invocation, run.manifest, replace(results, columns=_columns(target_dir)), ending)

    def _without_senders(self, folder: Path, selected: Sequence[str]) -> tuple[set[str], list[str], list[str]]:
        """Return the nodes that can send a statement, the options that leave them out, and the options to drop."""
        path = self.scratch / "list" / "manifest.json"
        manifest = manifests.parse(artifacts.read(path, RawManifest))
        variables = named_values([*self.project.declared_variables(), self.project.given_variables()])
        sending = senders(manifest, artifacts.read(path, Macros), variables)
        options = ["--exclude", *_NOT_TABLES, *(exact_selector(manifest.nodes[id]) for id in sorted(sending))]
        left_out = []
        if self.project.command.option("--selector"):  # beside which dbt ignores `--exclude`
            options += ["--select", *(exact_selector(manifest.nodes[id]) for id in selected)]
            left_out = ["--selector"]
        if still_selected := sending.intersection(self._list(folder, options, left_out)[0]):
            fix = "Use `dbt-oci build`, or `dbt-oci send-events` after it."
            raise UserError(f"{min(still_selected)} can send a statement, and dbt 2.0 did not leave it out. {fix}")
        return sending, options, left_out

    def _list(
        self, folder: Path, more: Sequence[str] = (), left_out: Sequence[str] = ()
    ) -> tuple[list[str], list[str]]:
        """List the selected nodes, which a compile's results omit, and the project's hooks. No hook runs."""
        target_dir = self.scratch / "list"
        options = [*more, "--output", "json", "--output-keys", "unique_id", "--log-format", "text"]
        code, output = self._call("list", options, folder, target_dir, (*_ONLY_FOR_COMPILE, *left_out, "--log-format"))
        if code:
            raise failure(_error_in(output))
        nodes = artifacts.read(target_dir / "manifest.json", RawManifest).nodes
        return _LISTED.findall(output), [unique_id for unique_id in nodes if NodeId.of(unique_id).is_operation]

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


def _left_out(node: Node) -> NodeResult:
    why = "its code or macros can send a statement, which cannot be stopped under dbt 2.0"
    return replace(_result(node), status="error", outcome=Outcome.FAIL, message=REFUSED + why)


def _columns(target_dir: Path) -> WarehouseColumns:
    if not (path := target_dir / "catalog.json").exists():
        return WarehouseColumns(fault="dbt wrote no catalog.json, so no table is known to exist. Try `dbt debug`.")
    return replace(artifacts.columns_of(artifacts.read(path, artifacts.RawCatalog)), at=None)


def view_without_hooks(project: Project, within: Path) -> Path:
    """Return the project's folder there. All but the project files are links, so relative paths lead where they did."""
    folder = project.folder.resolve()
    packages = list(dataclasses.replace(project, known_folder=folder).packages_dir.glob(f"*/{PROJECT_FILE}"))
    named = [folder / PROJECT_FILE, *packages, *(file.resolve() for file in packages)]  # a local package is a link
    files = {Path(os.path.normpath(file)) for file in named}
    top = Path(os.path.commonpath([folder.parent.parent, *files]))
    try:
        _link(top, within, files)
    except OSError as error:
        raise UserError(
            f"The project cannot be linked into {within} to leave its hooks out: {reason(error)}."
        ) from None
    return within / folder.relative_to(top)


def _link(original: Path, link: Path, project_files: Collection[Path]) -> None:
    if original in project_files:
        link.write_text(_without_hooks(read_text(original)), encoding="utf-8")
    elif below := [file for file in project_files if original in file.parents]:
        link.mkdir()
        names = {file.relative_to(original).parts[0] for file in below}
        with contextlib.suppress(PermissionError):  # a folder above the project need not be readable
            names |= {entry.name for entry in original.iterdir()}
        for name in names:
            _link(original / name, link / name, below)
    else:
        link.symlink_to(original)


def _without_hooks(text: str) -> str:
    """Remove the hooks from YAML's nodes, since loading and dumping would change values such as `no` and `010`."""
    import yaml

    try:
        content = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError:
        return text  # the caller checks that no hook is left
    if not isinstance(content, yaml.MappingNode):
        return text
    content.value = [(key, value) for key, value in content.value if key.value not in _HOOKS]
    return str(yaml.serialize(content, Dumper=yaml.SafeDumper, allow_unicode=True))
