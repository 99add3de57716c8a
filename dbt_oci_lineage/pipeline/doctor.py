"""Checks of the whole set-up. Each failure names its fix."""

import re
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime, timezone

from dbt_oci_lineage.catalog import checkup
from dbt_oci_lineage.catalog.checkup import Finding, Level
from dbt_oci_lineage.dbt import artifacts, manifest, profiles, project
from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.dbt.executable import cannot_start, find_dbt
from dbt_oci_lineage.dbt.model import Invocation, Manifest
from dbt_oci_lineage.errors import UserError, count, one_line
from dbt_oci_lineage.lineage.tables import Tables
from dbt_oci_lineage.lineage.warehouses import WAREHOUSES
from dbt_oci_lineage.pipeline import backlog, configuration, other_transports
from dbt_oci_lineage.settings import Settings

_EXAMPLE_NAMES = 3


def examine(command: DbtCommand, probes: bool) -> Iterator[Finding]:
    transports = other_transports.configured()
    settings = configuration.for_command(command, transports.own)
    checks: dict[str, Callable[[], Iterator[Finding]]] = {
        "dbt": lambda: _dbt(settings),
        "project": lambda: _project(command, settings),
        "settings": lambda: _settings(settings),
        "catalog": lambda: checkup.examine(settings, probes),
        "outbox": lambda: _outbox(settings),
    }
    for subject, check in checks.items():
        try:
            yield from check()
        except UserError as error:
            yield Finding(Level.FAIL, subject, str(error))
    if transports.others:
        yield Finding(
            Level.OK, "transport", f"Events also go to OpenLineage's {transports.others.get('type')} transport."
        )


def _dbt(settings: Settings) -> Iterator[Finding]:
    dbt = find_dbt(settings.dbt)
    try:
        done = subprocess.run([dbt, "--version"], capture_output=True, text=True, errors="replace", timeout=60)
    except OSError as error:
        raise cannot_start(dbt, error) from None
    except subprocess.TimeoutExpired:
        raise UserError(f"`{dbt} --version` did not end in a minute. Try it by hand.") from None
    if done.returncode or not (version := re.search(r"\d+\.\d+\S*", done.stdout)):
        raise UserError(f"`{dbt} --version` failed: {one_line(done.stderr[-200:] or done.stdout)}. Reinstall dbt.")
    yield Finding(Level.OK, "dbt", f"{version[0]} at {dbt}")


def _project(command: DbtCommand, settings: Settings) -> Iterator[Finding]:
    found = project.find(command)
    blank = Invocation(id="", started_at=datetime.now(timezone.utc), command="doctor", project_name=found.name)
    invocation = profiles.describe(blank, found)
    yield Finding(
        Level.OK, "project", f"{found.name} in {found.folder}, target {invocation.target} ({invocation.adapter})"
    )
    if invocation.adapter not in WAREHOUSES:
        yield Finding(
            Level.NOTE, "project", "This adapter is not a known one. Check the names, and set `namespace` if need be."
        )
    path = found.target_dir / "manifest.json"
    nodes = manifest.parse(artifacts.read(path, manifest.RawManifest)) if path.exists() else Manifest()
    tables = Tables(invocation, nodes, settings)
    yield Finding(Level.OK, "namespace", tables.namespace)
    for node in [node for node in nodes.nodes.values() if node.is_dataset][:_EXAMPLE_NAMES]:
        yield Finding(Level.OK, "dataset", f"{tables.of(node).name}, as dbt last parsed it")
    if not nodes.nodes:
        yield Finding(Level.NOTE, "dataset", "Run `dbt parse`, and doctor will show names as they will be sent.")


def _settings(settings: Settings) -> Iterator[Finding]:
    for name, origin in settings.origins.items():
        if not any(problem.startswith(f"{origin} ") for problem in settings.problems):
            value = getattr(settings, name)
            shown = (
                count(len(value), "rule")
                if name == "rename"
                else ", ".join(value)
                if isinstance(value, tuple)
                else value
            )
            yield Finding(Level.OK, "setting", f"{name} = {shown}, from {origin}")
    yield from (Finding(Level.FAIL, "setting", problem) for problem in settings.problems)


def _outbox(settings: Settings) -> Iterator[Finding]:
    states = Counter(entry.state for entry in backlog.entries(settings))
    if not states:
        yield Finding(Level.OK, "outbox", f"empty, in {settings.state_folder}")
        return
    held = ", ".join(f"{number:,} {state}" for state, number in states.items())
    yield Finding(Level.NOTE, "outbox", f"{held}, in {settings.state_folder}. See `dbt-oci outbox list`, then `flush`.")
