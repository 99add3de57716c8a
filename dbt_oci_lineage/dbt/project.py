"""The one way to find the project, profile, target and settings that dbt would choose for a command."""

import contextlib
import io
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dbt_oci_lineage.dbt import jinja
from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.dbt.runner.executable import installed_version
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.settings.layers import resolve
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.files import expanded, open_text, read_text, read_yaml

PROJECT_FILE = "dbt_project.yml"
V1_12, V2 = (1, 12), (2, 0)


@dataclass(frozen=True)
class Project:
    """A dbt project's files. Each is read on first use, and may raise UserError then. `settings` never raises."""

    command: DbtCommand  # with what this dbt reads from a `.env` file
    dbt_version: str | None = None
    earlier: Mapping[str, Any] = field(default_factory=dict)  # a run's `args`, for the options that the command lacks
    known_folder: Path | None = None  # these two where dbt, or its results, have said which it chose
    known_target: str | None = None

    @cached_property
    def settings(self) -> Settings:
        return resolve(
            self.command.flags, self.folder_if_found, self.target_if_known, find_targets=self.targets_if_known
        )

    @cached_property
    def folder_if_found(self) -> Path | None:
        given = self.known_folder or self.command.setting("--project-dir")
        return _nearest(PROJECT_FILE, [expanded(given).absolute()] if given else [Path.cwd(), *Path.cwd().parents])

    @property
    def folder(self) -> Path:
        if self.folder_if_found is None:
            where = self.command.setting("--project-dir") or f"{Path.cwd()} or above it"
            raise UserError(f"There is no {PROJECT_FILE} in {where}. Run this in a dbt project, or give --project-dir.")
        return self.folder_if_found

    @property
    def name(self) -> str:
        return self._value("name") or self.folder.name

    @property
    def name_if_found(self) -> str | None:
        # Some commands work outside a project, or in one whose file dbt cannot read.
        with contextlib.suppress(UserError):
            return self.name
        return None

    @property
    def version(self) -> str | None:
        return self._value("version")

    @property
    def target_dir(self) -> Path:
        return self.folder / (self.command.setting("--target-path") or self._value("target-path") or "target")

    @property
    def target_dir_if_found(self) -> Path | None:
        with contextlib.suppress(UserError):  # some commands work outside a project
            return self.target_dir
        return None

    @property
    def packages_dir(self) -> Path:
        written = self.command.setting("--packages-install-path") or self._content.get("packages-install-path")
        return self.folder / str(self.render(written) or "dbt_packages")

    @property
    def profiles_file(self) -> Path:
        if given := self.command.setting("--profiles-dir"):
            return expanded(given).absolute() / "profiles.yml"
        home = expanded("~/.dbt")
        folders = [self.command.cwd or Path.cwd(), home, self.folder]
        if used := self.earlier.get("profiles_dir"):
            is_the_projects = used == self.earlier.get("project_dir")  # which may have moved since
            folders.insert(0, self.folder if is_the_projects else Path(used))
        return (_nearest("profiles.yml", folders) or home).absolute() / "profiles.yml"

    @property
    def profile_name(self) -> str | None:
        given = self.command.option("--profile") or self.earlier.get("profile") or self.command.setting("--profile")
        return given or self._value("profile")

    @property
    def chosen_target(self) -> str | None:
        """Return the target that the user chose, or None for the profile's default."""
        given = self.known_target or self.command.option("--target", "-t") or self.earlier.get("target")
        return given or self.command.setting("--target")

    def render(self, value: Any, variables: Mapping[str, Any] | None = None) -> Any:
        variables = {**(variables or {}), **self.given_variables()}
        return jinja.render(value, variables, self.command.environment, self.dbt_version)

    def given_variables(self) -> Mapping[str, Any]:
        return _variables(self.command.option("--vars")) or _variables(self.earlier.get("vars"))

    def declared_variables(self) -> list[Mapping[str, Any]]:
        """Return the variables of the project, and of each package."""
        files = [self.folder / PROJECT_FILE, self.folder / "vars.yml", *self.packages_dir.glob(f"*/{PROJECT_FILE}")]
        return list(map(_variables_in, files))

    def profile(self) -> Mapping[str, Any]:
        profile = read_yaml(self.profiles_file).get(self.profile_name)
        if not isinstance(profile, dict):
            fix = "Give the --profiles-dir and --profile that dbt uses."
            raise UserError(f"{self.profiles_file} has no profile {self.profile_name!r}. {fix}")
        return profile

    def outputs(self) -> dict[str, Any]:
        outputs = self.profile().get("outputs")
        return {str(name): values for name, values in outputs.items()} if isinstance(outputs, dict) else {}

    def target(self) -> str:
        return self.chosen_target or str(self.render(self.profile().get("target", "default")))

    def target_if_known(self) -> str | None:
        with contextlib.suppress(UserError):  # whatever needs the profile reports what is wrong with it
            return self.target()
        return None

    def targets_if_known(self) -> list[str]:
        with contextlib.suppress(UserError):  # as above
            return list(self.outputs())
        return []

    def under(self, target: str | None) -> "Project":
        return replace(self, known_target=target)

    def under_publishing_targets(self) -> list["Project"]:
        """Return what a command about delivery covers: the target that was given, or else each one that publishes."""
        routes = {} if self.chosen_target else self.settings.routes
        others = [self.under(name) for name, route in routes.items() if name and route and name != self.settings.target]
        return [self, *others] if self.settings.route or not others else others

    @cached_property
    def _content(self) -> Mapping[str, Any]:
        return read_yaml(self.folder / PROJECT_FILE)

    def _value(self, key: str) -> str | None:
        if (text := self._content.get(key)) is None:
            return None
        # dbt chooses the profile before it reads vars.yml.
        is_old = bool(release(self.dbt_version)) and release(self.dbt_version) < V1_12
        has_file = key != "profile" and jinja.is_template(text) and not is_old
        return str(self.render(text, _variables_in(self.folder / "vars.yml") if has_file else None))


def find_project(
    command: DbtCommand, dbt_version: str | None = None, earlier: Mapping[str, Any] | None = None
) -> Project:
    command = replace(command, dotenv={})
    dbt_version = dbt_version or _version_for_dotenv(command)
    project = Project(_with_dotenv(command, dbt_version), dbt_version, earlier or {})
    if command.name == "retry" and not earlier:
        with contextlib.suppress(UserError, ValueError, KeyError):  # dbt will say what is wrong
            state = project.folder / (command.setting("--state") or project.target_dir)
            args = json.loads(read_text(state / "run_results.json"))["args"]
            return replace(project, earlier={**args, "profiles_dir": None})
    return project


def release(dbt_version: str | None) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", dbt_version or "")[:2]))


def _with_dotenv(command: DbtCommand, dbt_version: str | None) -> DbtCommand:
    # Before its options, dbt 1.12 reads the nearest `.env` file, and 2.0 the one where it runs.
    if release(dbt_version) < V1_12:
        return command
    cwd = command.cwd or Path.cwd()
    if not (folder := _nearest(".env", [cwd] if release(dbt_version) >= V2 else [cwd, *cwd.parents])):
        return command
    from dotenv import dotenv_values

    try:
        values = dotenv_values(stream=io.StringIO(read_text(folder / ".env", "replace")))
    except UserError:  # dbt must still run, and will say that it cannot read the file
        return command
    return replace(command, dotenv={name: value for name, value in values.items() if value is not None})


def _version_for_dotenv(command: DbtCommand) -> str | None:
    # Looked for only if there is a `.env` file: of the installed dbt, or a newer one that wrote the results.
    if not (with_dotenv := _with_dotenv(command, "1.12")).dotenv:
        return None
    installed = installed_version(Project(command).settings.dbt)
    if release(installed) >= V1_12:
        return installed
    for name in ("run_results.json", "sources.json"):
        with contextlib.suppress(UserError), open_text(Project(with_dotenv).target_dir / name) as file:
            match = re.search(r'"dbt_version":\s*"([^"]+)"', file.read(4096))
            if match and release(match[1]) >= V1_12:
                return match[1]
    return installed


def _nearest(name: str, folders: list[Path]) -> Path | None:
    # Path.is_file() would raise on a name that is too long, and dbt must still run.
    return next((folder for folder in folders if os.path.isfile(folder / name)), None)  # noqa: PTH113


def _variables(given: object) -> Mapping[str, Any]:
    if isinstance(given, str):
        import yaml

        try:
            given = yaml.safe_load(given)
        except yaml.YAMLError:
            raise UserError("--vars is not valid YAML. Write it as '{name: value}'.") from None
    return given if isinstance(given, dict) else {}


def _variables_in(path: Path) -> Mapping[str, Any]:
    variables = read_yaml(path).get("vars") if path.exists() else None
    return variables if isinstance(variables, dict) else {}
