"""`dbt-oci doctor`: its checks, in order. Each failure names its fix."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from enum import Enum
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
from openlineage.client.uuid import generate_new_uuid

from dbt_oci_lineage.catalog.oci import payload, policy, replies
from dbt_oci_lineage.catalog.oci.destination import SANDBOX, Destination
from dbt_oci_lineage.catalog.oci.metadata import Metadata
from dbt_oci_lineage.catalog.oci.replies import ReplyKind
from dbt_oci_lineage.catalog.oci.resources import PROVIDER_TYPE, CallFailed, DataAsset, Resources
from dbt_oci_lineage.catalog.outbox.storage import opened
from dbt_oci_lineage.cli import messages
from dbt_oci_lineage.cli.options import SettingsCommand, dbt_options, in_project
from dbt_oci_lineage.dbt import manifest, profiles
from dbt_oci_lineage.dbt.model import Invocation, Manifest
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.dbt.runner.executable import cannot_start, find_dbt, why_no_observer
from dbt_oci_lineage.dbt.sources import artifacts
from dbt_oci_lineage.events.event import Dataset, Job, Run, RunEvent
from dbt_oci_lineage.events.facts import NodeFacts
from dbt_oci_lineage.events.privacy.filter import Filter
from dbt_oci_lineage.lineage.facets.project import nodes_of
from dbt_oci_lineage.lineage.naming import DatasetNamer
from dbt_oci_lineage.settings import openlineage
from dbt_oci_lineage.settings.keys import HOW_TO_SET_IDS, Settings, unknown_targets
from dbt_oci_lineage.state.shared.store import SharedStore
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.util.errors import CHECK_FAILED, UserError
from dbt_oci_lineage.util.text import count, one_line
from dbt_oci_lineage.warehouses.adapters import WAREHOUSES

PROBE_NAME = "dbt-oci-doctor-probe"
_FOLLOW_SECONDS = _DBT_SECONDS = 120
_EXAMPLE_NAMES = 3


class Level(Enum):
    OK = "ok"
    NOTE = "note"
    FAIL = "FAIL"


class Finding(NamedTuple):
    level: Level
    subject: str
    text: str


ok, note, fail = (partial(Finding, level) for level in Level)


@click.command(cls=SettingsCommand)
@click.option("--probe", is_flag=True, help="Also send one test event, and follow its import job.")
@in_project
def doctor(project: Project, *, probe: bool) -> None:
    """Check the set-up, and name each fix."""

    colours = {Level.OK: "green", Level.NOTE: "yellow", Level.FAIL: "red"}
    has_failed = False
    for finding in _examine(project, probes=probe):
        mark = click.style(f"{finding.level.value:<4}", fg=colours[finding.level])
        click.echo(f"{mark}  {finding.subject:<11}  {messages.printable(finding.text)}")
        has_failed |= finding.level is Level.FAIL
    sys.exit(CHECK_FAILED if has_failed else 0)


def _examine(project: Project, *, probes: bool) -> Iterator[Finding]:
    settings = project.settings
    checks: dict[str, Callable[[], Iterator[Finding]]] = {
        "dbt": lambda: _dbt(settings),
        "project": lambda: _project(project),
        "settings": lambda: _settings(settings),
        "catalog": lambda: _catalog(settings, probes=probes),
        "shared": lambda: _shared_state(settings),
        "outbox": lambda: _outbox(settings),
    }
    for subject, check in checks.items():
        try:
            yield from check()
        except UserError as error:
            yield fail(subject, str(error))
    if others := openlineage.transports().others:
        yield ok("transport", f"Events also go to OpenLineage's {others.get('type')} transport.")


def _dbt(settings: Settings) -> Iterator[Finding]:
    dbt = find_dbt(settings.dbt)
    # Not `--version`, which looks up the latest release on the internet. This prints the version too, and no more.
    with tempfile.TemporaryDirectory() as folder:  # for dbt's log
        done = _run_dbt(settings, ["debug", "--config-dir"], folder)
    version = re.search(r"(?:dbt\S*?[= ])(\d+\.\d+[\w.-]*)", done.stdout + done.stderr)
    if done.returncode and not version:
        raise UserError(
            f"`{dbt} debug --config-dir` failed: {one_line(done.stderr[-200:] or done.stdout)}. Reinstall dbt."
        )
    yield ok("dbt", f"{version[1] if version else 'an unknown version'} at {dbt}")
    if why := why_no_observer(dbt):
        yield note("dbt", f"Without dbt-oci's plugin, columns are inferred and hooks have no lineage. Here {why}.")


def _project(project: Project) -> Iterator[Finding]:
    settings = project.settings
    blank = Invocation(id="", started_at=datetime.now(timezone.utc), command="doctor", project_name=project.name)
    invocation = profiles.describe(blank, project)
    yield ok("project", f"{project.name} in {project.folder}, target {invocation.target} ({invocation.adapter})")
    if invocation.adapter not in WAREHOUSES:
        yield note(
            "project", "dbt-oci does not know this adapter. Check the names below, and set `namespace` if needed."
        )
    try:
        nodes = _parsed(project)
    except UserError as error:
        nodes = Manifest()
        yield note("dataset", f"The names of tables were not checked. {error}")
    namer = DatasetNamer(invocation, nodes, settings)
    yield ok("namespace", namer.namespace)
    for node in [node for node in nodes.nodes.values() if node.is_dataset][:_EXAMPLE_NAMES]:
        yield ok("dataset", namer.of(node).name)
    if unknown := [name for name in settings.routes if name and name not in invocation.profile_targets]:
        yield note("setting", unknown_targets(unknown))
    privacy = Filter(settings)
    privacy.learn_manifest(map(NodeFacts.of, nodes_of(nodes, namer)))
    for pattern in privacy.unmatched_patterns:
        yield note("setting", f"The exclude pattern {pattern!r} matches none of the project's tables.")


def _parsed(project: Project) -> Manifest:
    """Have dbt parse the project, since a manifest that is already there may be another target's."""

    options = [option for option in dbt_options(project.command) if not option.startswith("--target-path=")]
    with tempfile.TemporaryDirectory() as folder:
        done = _run_dbt(project.settings, ["parse", *options, f"--target-path={folder}", f"--log-path={folder}"])
        if not (path := Path(folder, "manifest.json")).exists():
            why = "failed" if done.returncode else "wrote no manifest"
            raise UserError(f"`dbt parse` {why}. Run it by hand to see why.")
        return manifest.parse(artifacts.read(path, manifest.RawManifest))


def _run_dbt(settings: Settings, args: list[str], cwd: str | None = None) -> "subprocess.CompletedProcess[str]":
    dbt = find_dbt(settings.dbt)
    command, env = [str(Path(dbt).absolute()), *args], os.environ | {"DO_NOT_TRACK": "1", "DBT_QUIET": "false"}
    try:
        return subprocess.run(command, cwd=cwd, env=env, capture_output=True, errors="replace", timeout=_DBT_SECONDS)
    except OSError as error:
        raise cannot_start(dbt, error) from None
    except subprocess.TimeoutExpired:
        raise UserError(f"`{dbt} {args[0]}` did not end in {_DBT_SECONDS} s. Try it by hand.") from None


def _settings(settings: Settings) -> Iterator[Finding]:
    for name, origin in settings.origins.items():
        if not any(problem.startswith(f"{origin} ") for problem in settings.problems):
            value = getattr(settings, name)
            shown = ", ".join(map(str, value)) if type(value) is tuple else value
            shown = count(len(value), "rule") if name == "rename" else shown
            yield ok("setting", f"{name} = {shown}, from {origin}")
    yield from (fail("setting", problem) for problem in settings.problems)
    yield from (note("setting", warning) for warning in settings.warnings)


def _shared_state(settings: Settings) -> Iterator[Finding]:
    """Check shared state. Under a target that publishes, the check writes one empty record."""
    if not settings.shared_state or not settings.is_safe_to_send:
        return
    if settings.sandbox:
        yield note("shared", f"{settings.shared_state} is not used under the sandbox.")
        return
    state = SharedStore(settings)
    history = state.read()
    yield ok("shared", f"{state} can be read" + ("" if history.names else ", and is empty"))
    yield from (note("shared", warning) for warning in state.warnings)
    if settings.shares_state:
        state.note()
        yield ok("shared", f"{state} can be written")


def _outbox(settings: Settings) -> Iterator[Finding]:
    with opened(settings.outbox_folder) as outbox:
        states = outbox.counts()
    if not states:
        yield ok("outbox", f"empty, in {settings.outbox_folder}")
        return
    held = ", ".join(f"{number:,} {state}" for state, number in states.items())
    fix = "See `dbt-oci outbox list`, then run `dbt-oci outbox flush`"
    yield note("outbox", f"{held}, in {settings.outbox_folder}. {fix}.")


def _catalog(settings: Settings, *, probes: bool) -> Iterator[Finding]:
    resources = Metadata.open(_destination(settings), settings)
    client = resources.client
    yield ok("credentials", "a throwaway key for the sandbox" if settings.sandbox else client.credentials.kind)
    try:
        asset, response = resources.data_asset(client.destination.data_asset_key)
        finding, headers = _asset(resources, asset), response.headers
    except CallFailed as error:
        if error.status is None:
            raise UserError(f"{error} Check the region, the endpoint and any proxy.") from None
        denied = "It cannot be read, which is normal if the IAM policy only allows importing."
        if not probes:
            denied += " `doctor --probe` tests the ids and the policy."
        finding = note("data asset", denied) if error.is_denied else fail("data asset", str(error))
        headers = error.headers
    yield ok("endpoint", f"{client.endpoint} answers")
    if (skew := replies.clock_skew(headers)) is not None:
        is_right = abs(skew) <= replies.MAX_CLOCK_SKEW_SECONDS
        text = f"{abs(skew):.0f} s from the server's" + ("" if is_right else ", and OCI allows 300. Set the clock.")
        yield Finding(Level.OK if is_right else Level.FAIL, "clock", text)
    yield finding
    if not settings.sandbox:
        yield _annotating(resources)
    if probes and settings.dry_run:
        raise UserError("dry_run is on, so no probe is sent. Add --oci-no-dry-run.")
    if probes:
        yield from _probe(resources, settings)


def _destination(settings: Settings) -> Destination:
    if settings.sandbox:
        return SANDBOX
    if not settings.is_safe_to_send:
        raise UserError("It was not checked. Fix the settings above first.")
    if destination := Destination.of(settings):
        return destination
    if target := next((name for name, route in settings.routes.items() if name and route), None):
        raise UserError(f"This target does not publish. Check one that does, with --target {target}.")
    raise UserError(f"No catalog is set. {HOW_TO_SET_IDS}")


def _asset(resources: Resources, asset: DataAsset) -> Finding:
    state, kind = asset.lifecycle_state or "ACTIVE", None
    with contextlib.suppress(CallFailed):  # the finding says that it cannot be read
        kind = resources.type_of(asset.type_key).name if asset.type_key else None
    if state != "ACTIVE" or (kind and "lineage" not in kind.lower()):
        fix = f"Give the key of an active asset of type {PROVIDER_TYPE}."
        return fail("data asset", f"{asset.name} is {state}, of type {kind}. {fix}")
    return ok("data asset", f"{asset.name}, of type {kind}" if kind else f"{asset.name}; its type cannot be read")


def _annotating(metadata: Metadata) -> Finding:
    client = metadata.client
    statements = "; ".join(policy.to_annotate(client.credentials.kind, client.destination.catalog_id))
    try:
        metadata.properties()
    except CallFailed as error:
        why = "Custom properties cannot be read." if error.is_denied else str(error)
        return note("annotate", f"This is optional. {why} `dbt-oci annotate` needs: {statements}")
    return ok("annotate", "custom properties can be read; writing is not tested")


def _probe(resources: Resources, settings: Settings) -> Iterator[Finding]:
    reply = resources.client.send(_probe_event(settings))
    if reply.verdict is not ReplyKind.ACCEPTED or not reply.job:
        hint = ""
        if reply.verdict is ReplyKind.REFUSED:
            hint = " Try --oci-payload-encoding plain, or --oci-omit-facets debug."
        yield fail("probe", f"{reply.reason}{hint} (opc-request-id {reply.request_id})")
        return
    yield ok("probe", f"The event of job {PROBE_NAME} was accepted (opc-request-id {reply.request_id}).")
    job_key, execution_key = reply.job
    by_hand = f"Look for execution {execution_key} among the catalog's jobs."
    if not job_key:
        yield note("import job", by_hand)
        return
    try:
        yield from _import_job(resources, job_key, execution_key)
    except CallFailed as error:
        yield note("import job", f"{by_hand} {error}")


def _import_job(resources: Resources, job_key: str, key: str) -> Iterator[Finding]:
    deadline = time.monotonic() + _FOLLOW_SECONDS
    job = resources.execution(job_key, key)
    while not (job.has_succeeded or job.has_failed) and time.monotonic() < deadline:
        time.sleep(1)
        job = resources.execution(job_key, key)
    level = Level.OK if job.has_succeeded else Level.NOTE
    if job.has_failed:
        level = Level.FAIL
    yield Finding(level, "import job", f"{job.lifecycle_state} {job.error_message or ''}".strip())
    for line in resources.logs(job_key, key):
        yield note("import log", f"{line.severity or ''} {line.log_message or ''}".strip())


def _probe_event(settings: Settings) -> payload.Payload:
    namespace = settings.namespace or "oracle://dbt-oci-probe.invalid:1521"
    event = RunEvent(
        event_type=EventType.COMPLETE,
        event_time=datetime.now(timezone.utc),
        run=Run(str(generate_new_uuid())),
        job=Job("dbt-oci", PROBE_NAME),
        inputs=(Dataset(namespace, "PROBE.DBT_OCI.PROBE_INPUT"),),
        outputs=(Dataset(namespace, "PROBE.DBT_OCI.PROBE_OUTPUT"),),
    )
    if not (allowed := Filter(settings).new([event])):
        raise UserError("No probe is sent, because `exclude` covers its table. Add --oci-exclude= to send it.")
    return payload.prepare(allowed[0], settings)
