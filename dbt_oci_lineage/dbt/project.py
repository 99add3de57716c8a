"""The project, profile and target that dbt would choose for a command."""

import contextlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dbt_oci_lineage.dbt import jinja
from dbt_oci_lineage.dbt.command import DbtCommand
from dbt_oci_lineage.errors import UserError
from dbt_oci_lineage.files import read_bytes, read_yaml

PROJECT_FILE = "dbt_project.yml"


@dataclass(frozen=True)
class Project:
    folder: Path
    name: str
    version: str | None
    target_dir: Path
    profiles_file: Path
    profile_name: str | None
    chosen_target: str | None  # None: the profile's default
    variables: Mapping[str, Any]
    environment: Mapping[str, str] = field(default_factory=lambda: os.environ)

    def render(self, value: Any) -> Any:
        return jinja.render(value, self.variables, self.environment)

    def profile(self) -> Mapping[str, Any]:
        profile = read_yaml(self.profiles_file).get(self.profile_name)
        if not isinstance(profile, dict):
            raise UserError(
                f"{self.profiles_file} has no profile {self.profile_name!r}. Give the --profiles-dir and --profile "
                "that dbt uses."
            )
        return profile

    def target(self) -> str:
        return self.chosen_target or str(self.render(self.profile().get("target", "default")))

    def with_dotenv(self) -> "Project":
        """From 1.12, dbt reads the nearest `.env` file."""
        from dotenv import dotenv_values, find_dotenv

        values = {name: value for name, value in dotenv_values(find_dotenv(usecwd=True)).items() if value is not None}
        return replace(self, environment={**values, **self.environment})


def find_folder(command: DbtCommand) -> Path | None:
    given = command.setting("--project-dir")
    candidates = [Path(given).expanduser().absolute()] if given else [Path.cwd(), *Path.cwd().parents]
    return next((folder for folder in candidates if (folder / PROJECT_FILE).is_file()), None)


def find(command: DbtCommand, earlier: Mapping[str, Any] | None = None) -> Project:
    """`earlier` is the `args` of a run's results: they say what the command leaves unsaid."""
    folder = find_folder(command)
    if folder is None:
        where = command.setting("--project-dir") or f"{Path.cwd()} or above it"
        raise UserError(f"There is no {PROJECT_FILE} in {where}. Run this in a dbt project, or give --project-dir.")
    earlier = earlier or {}
    variables = _variables(command.option("--vars")) or _variables(earlier.get("vars"))
    content = read_yaml(folder / PROJECT_FILE)

    def value(key: str) -> str | None:
        return None if content.get(key) is None else str(jinja.render(content[key], variables, os.environ))

    return Project(
        folder=folder,
        name=value("name") or folder.name,
        version=value("version"),
        target_dir=folder / (command.setting("--target-path") or value("target-path") or "target"),
        profiles_file=_profiles_file(command, earlier, folder),
        profile_name=command.option("--profile")
        or earlier.get("profile")
        or command.setting("--profile")
        or value("profile"),
        chosen_target=command.option("--target", "-t") or earlier.get("target") or command.setting("--target"),
        variables=variables,
    )


def find_for_run(command: DbtCommand) -> Project:
    project = find(command)
    if command.name == "retry":
        state = project.folder / (command.setting("--state") or project.target_dir)
        with contextlib.suppress(UserError, ValueError, KeyError):  # dbt will say what is wrong
            return find(command, {**json.loads(read_bytes(state / "run_results.json"))["args"], "profiles_dir": None})
    return project


def _profiles_file(command: DbtCommand, earlier: Mapping[str, Any], project_dir: Path) -> Path:
    if given := command.setting("--profiles-dir"):
        return Path(given).expanduser().absolute() / "profiles.yml"
    home = Path.home() / ".dbt"
    used = earlier.get("profiles_dir")
    used = project_dir if used and used == earlier.get("project_dir") else used  # the project may have moved since
    folders = [*([Path(used)] if used else []), Path.cwd(), home, project_dir]
    return next((folder for folder in folders if (folder / "profiles.yml").exists()), home).absolute() / "profiles.yml"


def _variables(given: object) -> Mapping[str, Any]:
    if isinstance(given, str):
        import yaml

        try:
            given = yaml.safe_load(given)
        except yaml.YAMLError:
            raise UserError("--vars is not valid YAML. Write it as '{name: value}'.") from None
    return given if isinstance(given, dict) else {}
