"""What `dbt-oci doctor` checks, in order. Each failure names its fix."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from pathlib import Path

from dbt_oci_lineage.catalog.outbox.storage import opened
from dbt_oci_lineage.commands import doctor_catalog
from dbt_oci_lineage.commands.doctor_catalog import Finding, fail, note, ok
from dbt_oci_lineage.dbt import manifest, profiles
from dbt_oci_lineage.dbt.model import Invocation, Manifest
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.dbt.runner.executable import cannot_start, find_dbt
from dbt_oci_lineage.dbt.sources import artifacts
from dbt_oci_lineage.events.facts import NodeFacts
from dbt_oci_lineage.lineage.facets.project import nodes_of
from dbt_oci_lineage.lineage.naming import DatasetNamer
from dbt_oci_lineage.privacy.filter import Filter
from dbt_oci_lineage.settings import openlineage
from dbt_oci_lineage.settings.keys import Settings, unknown_targets
from dbt_oci_lineage.shared.store import SharedStore
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import count, one_line
from dbt_oci_lineage.warehouses.adapters import WAREHOUSES

_EXAMPLE_NAMES = 3


def examine(project: Project, *, probes: bool) -> Iterator[Finding]:
    settings = project.settings
    checks: dict[str, Callable[[], Iterator[Finding]]] = {
        "dbt": lambda: _dbt(settings),
        "project": lambda: _project(project),
        "settings": lambda: _settings(settings),
        "catalog": lambda: doctor_catalog.examine(settings, probes=probes),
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
    command = [str(Path(dbt).absolute()), "debug", "--config-dir"]
    env = os.environ | {"DO_NOT_TRACK": "1", "DBT_QUIET": "false"}
    try:
        with tempfile.TemporaryDirectory() as folder:  # for dbt's log
            done = subprocess.run(command, cwd=folder, env=env, capture_output=True, errors="replace", timeout=60)
    except OSError as error:
        raise cannot_start(dbt, error) from None
    except subprocess.TimeoutExpired:
        raise UserError(f"`{' '.join(command)}` did not end in a minute. Try it by hand.") from None
    version = re.search(r"(?:dbt\S*?[= ])(\d+\.\d+[\w.-]*)", done.stdout + done.stderr)
    if done.returncode and not version:
        raise UserError(f"`{' '.join(command)}` failed: {one_line(done.stderr[-200:] or done.stdout)}. Reinstall dbt.")
    yield ok("dbt", f"{version[1] if version else 'an unknown version'} at {dbt}")


def _project(project: Project) -> Iterator[Finding]:
    settings = project.settings
    blank = Invocation(id="", started_at=datetime.now(timezone.utc), command="doctor", project_name=project.name)
    invocation = profiles.describe(blank, project)
    yield ok("project", f"{project.name} in {project.folder}, target {invocation.target} ({invocation.adapter})")
    if invocation.adapter not in WAREHOUSES:
        yield note(
            "project", "dbt-oci does not know this adapter. Check the names below, and set `namespace` if needed."
        )
    path = project.target_dir / "manifest.json"
    nodes = manifest.parse(artifacts.read(path, manifest.RawManifest)) if path.exists() else Manifest()
    namer = DatasetNamer(invocation, nodes, settings)
    yield ok("namespace", namer.namespace)
    for node in [node for node in nodes.nodes.values() if node.is_dataset][:_EXAMPLE_NAMES]:
        yield ok("dataset", f"{namer.of(node).name}, as dbt last parsed it")
    if unknown := [name for name in settings.routes if name and name not in invocation.profile_targets]:
        yield note("setting", unknown_targets(unknown))
    privacy = Filter(settings)
    privacy.learn_manifest(map(NodeFacts.of, nodes_of(nodes, namer)))
    for pattern in privacy.unmatched_patterns:
        yield note("setting", f"The exclude pattern {pattern!r} matches none of the project's tables.")
    if not nodes.nodes:
        yield note("dataset", "Run `dbt parse`, and doctor will show names as they will be sent.")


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
    """Under a target that publishes, it writes one empty record."""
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
