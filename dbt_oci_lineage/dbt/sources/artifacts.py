"""A run that has ended, from the files that dbt wrote."""

from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from dbt_oci_lineage.dbt import manifest as manifests
from dbt_oci_lineage.dbt import profiles, targets
from dbt_oci_lineage.dbt import results as node_results
from dbt_oci_lineage.dbt.command import FRESHNESS, FRESHNESS_OF_ALL, LINEAGE_COMMANDS, DbtCommand, selection_hash
from dbt_oci_lineage.dbt.manifest import ArtifactMetadata, RawManifest, decode_json
from dbt_oci_lineage.dbt.model import Ending, Invocation, Manifest, NodeResult, Outcome, WarehouseColumns
from dbt_oci_lineage.dbt.project import V2, Project, find_project, release
from dbt_oci_lineage.dbt.sources.parts import FinishedRun, NodeResults, Source
from dbt_oci_lineage.events.event import in_utc, is_future
from dbt_oci_lineage.events.facets import section
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.files import read_text
from dbt_oci_lineage.util.text import one_line

T = TypeVar("T")


class RawResults(Struct, frozen=True):
    metadata: ArtifactMetadata
    results: list[Raw]
    elapsed_time: float = 0.0
    args: dict[str, Any] = {}

    @property
    def command(self) -> str:
        if "/sources/" in self.metadata.dbt_schema_version:
            return FRESHNESS
        if "/freshness/" in self.metadata.dbt_schema_version:
            return FRESHNESS_OF_ALL
        return str(self.args.get("which") or self.args.get("rpc_method") or "build")


class _CatalogColumn(Struct):
    name: str
    index: int = 0
    type: str | None = None


class _CatalogName(Struct):
    name: str
    schema: str
    database: str | None = None


class _CatalogTable(Struct):
    metadata: _CatalogName
    columns: dict[str, _CatalogColumn]


class RawCatalog(Struct):
    metadata: ArtifactMetadata
    nodes: dict[str, _CatalogTable] = {}
    sources: dict[str, _CatalogTable] = {}


def parse(text: str | bytes, shape: type[T], name: object) -> T:
    try:
        return decode_json(text, shape)
    except msgspec.ValidationError as error:
        raise UserError(
            f"{name} is not in the format that dbt writes ({one_line(error)}). Run dbt again to rewrite it."
        ) from None
    except (msgspec.DecodeError, RecursionError, ValueError):
        state = "incomplete or corrupt" if text.strip() else "empty"
        raise UserError(f"{name} is {state}. Run dbt again to rewrite it.") from None


def read(path: Path, shape: type[T]) -> T:
    return parse(read_text(path), shape, path)


def results_file(command: str) -> str:
    return {FRESHNESS: "sources.json", FRESHNESS_OF_ALL: "freshness.json"}.get(command, "run_results.json")


def read_latest_results(target_dir: Path) -> RawResults:
    """Read the results of the last build, or of the last check of freshness if nothing was built."""
    paths = [
        path for name in ("build", FRESHNESS_OF_ALL, FRESHNESS) if (path := target_dir / results_file(name)).exists()
    ]
    if not paths:
        raise UserError(f"{target_dir} has no run_results.json. Run dbt first, or give its --target-path.")
    if paths[0].name == "run_results.json":
        return read(paths[0], RawResults)
    checks = [read(path, RawResults) for path in paths]
    if len({raw.metadata.invocation_id for raw in checks}) == 1:  # `dbt freshness` writes sources.json too
        return checks[0]
    return max(checks, key=lambda raw: in_utc(raw.metadata.generated_at or datetime.min))


def read_if_written_by(command: DbtCommand, target_dir: Path, started_at: datetime) -> RawResults | None:
    """Read the results only if this command wrote them, and not an earlier or a concurrent one."""
    path = target_dir / results_file(command.name)
    if not path.exists() or path.stat().st_mtime < started_at.timestamp() - 2:  # some disks keep coarse times
        return None
    raw = read(path, RawResults)
    typed = " ".join(command.args)
    is_same = raw.command == command.name and typed in raw.args.get("invocation_command", typed)
    is_ours = is_same or command.name == "retry"
    written_at = in_utc(raw.metadata.generated_at or started_at)
    return raw if is_ours and written_at >= started_at and not is_future(written_at) else None


def manifest_of(raw: RawResults, target_dir: Path) -> Manifest:
    """Read the manifest of a run that selected nothing. It is empty if the file is another run's."""
    path = target_dir / "manifest.json"
    manifest = read(path, RawManifest) if path.exists() else None
    if manifest and manifest.metadata.invocation_id == raw.metadata.invocation_id:
        return manifests.parse(manifest)
    return Manifest()


def _read_files(target_dir: Path, raw: RawResults, project_dir: Path) -> FinishedRun:
    if raw.command not in LINEAGE_COMMANDS:
        command = "docs generate" if raw.command == "generate" else raw.command
        raise UserError(
            f"{target_dir / 'run_results.json'} is from `dbt {command}`, which builds nothing and replaced the last "
            "build's results. Send events before that command, or use `dbt docs generate --no-compile`."
        )
    run = assemble(raw, read(target_dir / "manifest.json", RawManifest), read_catalog(target_dir))
    state = raw.args.get("defer_state") or raw.args.get("state")
    if state and (raw.args.get("defer") or raw.command == "clone"):
        run = replace(run, manifest=_with_deferred(run.manifest, project_dir / state / "manifest.json"))
    results = tuple(with_batch_code(result, run.manifest, target_dir) for result in run.results.results)
    return replace(run, results=replace(run.results, results=results))


def assemble(raw: RawResults, raw_manifest: RawManifest, columns: WarehouseColumns) -> FinishedRun:
    ended_at = in_utc(raw.metadata.generated_at or datetime.now(timezone.utc))
    profiles.learn_variables((), [section(raw.args, "vars")], {})
    manifest = manifests.parse(raw_manifest)
    is_same_run = raw_manifest.metadata.invocation_id == raw.metadata.invocation_id
    if not is_same_run:
        _check_same_target(raw, manifest)
    results, faults = node_results.parse_all(raw.results, ended_at)
    started_at = raw.metadata.invocation_started_at or (raw_manifest.metadata.generated_at if is_same_run else None)
    invocation = Invocation(
        id=raw.metadata.invocation_id or ended_at.isoformat(),
        started_at=in_utc(started_at or ended_at - timedelta(seconds=raw.elapsed_time)),
        command=raw.command,
        project_name=raw_manifest.metadata.project_name or "",
        adapter=raw_manifest.metadata.adapter_type or "",
        dbt_version=raw.metadata.dbt_version,
        full_refresh=raw.args.get("full_refresh") is True,
        defers=raw.args.get("defer") is True,
        reads_all_rows=not (raw.args.get("empty") or raw.args.get("sample")),
        selection=selection_hash(raw.args),
    )
    outcome = Outcome.FAIL if any(result.outcome is Outcome.FAIL for result in results) else Outcome.COMPLETE
    return FinishedRun(invocation, manifest, NodeResults(results, columns, faults), Ending(outcome, ended_at))


def read_catalog(target_dir: Path) -> WarehouseColumns:
    path = target_dir / "catalog.json"
    try:
        return columns_of(read(path, RawCatalog)) if path.exists() else WarehouseColumns()
    except UserError as error:
        return WarehouseColumns(fault=f"{error} Columns are inferred without it.")


def columns_of(catalog: RawCatalog) -> WarehouseColumns:
    if catalog.metadata.generated_at is None or is_future(catalog.metadata.generated_at):  # its age is not known
        return WarehouseColumns()
    rows = {
        (table.metadata.database or "", table.metadata.schema, table.metadata.name, c.name, c.index, c.type or "")
        for table in (catalog.nodes | catalog.sources).values()
        for c in table.columns.values()
        if c.name != "<unknown>"  # dbt-bigquery's one column for an external table
    }
    return WarehouseColumns(node_results.group_columns(rows), in_utc(catalog.metadata.generated_at))


def _check_same_target(raw: RawResults, manifest: Manifest) -> None:
    # Any later dbt command rewrites the manifest, perhaps for another target.
    for row in map(msgspec.json.decode, raw.results):
        node = manifest.nodes.get(str(row.get("unique_id"))) if isinstance(row, Mapping) else None
        if node and node.is_dataset and row.get("relation_name") not in (None, node.relation.rendered):
            raise UserError(
                f"manifest.json was rewritten after the run, and no longer names {row['relation_name']}. "
                "Run `dbt parse` with the run's target, then try again."
            )


def _with_deferred(manifest: Manifest, state_file: Path) -> Manifest:
    if not state_file.exists():
        return manifest
    state = manifests.parse(read(state_file, RawManifest)).nodes
    deferred = {uid: replace(n, deferred=state[uid].relation) for uid, n in manifest.nodes.items() if uid in state}
    return replace(manifest, nodes={**manifest.nodes, **deferred})


def with_batch_code(result: NodeResult, manifest: Manifest, target_dir: Path) -> NodeResult:
    # A microbatch model's SQL is in no artifact, only in a file for each batch.
    node = manifest.nodes.get(result.unique_id)
    if result.code or not node or node.config.get("incremental_strategy") != "microbatch":
        return result
    batches = (target_dir / "compiled" / node.package / node.file).with_suffix("").glob("*.sql")
    newest = max(batches, key=lambda path: path.stat().st_mtime, default=None)
    return replace(result, code=read_text(newest)) if newest else result


def project_of(raw: RawResults, command: DbtCommand, *, is_its_command: bool) -> Project:
    """Return the project under the run's target.

    `is_its_command` is false for a later command, which may lack the run's options.
    """
    project = find_project(command, raw.metadata.dbt_version, raw.args)
    is_named = command.option("--target", "-t") or raw.args.get("target")
    if is_named or release(project.dbt_version) < V2:  # 1.x records any target but the default
        return project
    if not project.profiles_file.exists():
        routes = project.settings.routes
        if routes and not project.chosen_target:
            raise targets.unknown([*filter(None, routes), "another"])
        return project
    relations = read(project.target_dir / "manifest.json", targets.Relations)
    expected = project.target() if is_its_command else project.chosen_target
    return project.under(targets.of_run(project.outputs(), relations, expected))


def latest_run(command: DbtCommand) -> Source:
    raw = read_latest_results(find_project(command).target_dir)
    project = project_of(raw, command, is_its_command=False)
    settings = project.settings.checked()
    return Source(settings, read_run(raw, project).parts(settings, project.target_dir, command.job_name))


def read_run(raw: RawResults, project: Project) -> FinishedRun:
    """Read the run, with the connection that names its tables. `namespace` can stand in for a missing profile."""
    profiles.learn_secrets(project)
    run = _read_files(project.target_dir, raw, project.folder)
    if project.settings.namespace and not project.profiles_file.exists():
        name = run.invocation.project_name or project.name
        invocation = replace(
            run.invocation, project_name=name, project_dir=project.folder, target=project.chosen_target
        )
        return replace(run, invocation=invocation)
    return replace(run, invocation=profiles.describe(run.invocation, project))
