"""A target's connection: the values that name its warehouse, and the ones that are secret."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from dbt_oci_lineage.dbt.model import Invocation
from dbt_oci_lineage.dbt.project import Project
from dbt_oci_lineage.events.secrets.known import (
    exempt,
    remember_defaults,
    remember_environment,
    remember_secrets,
    remember_variables,
)
from dbt_oci_lineage.events.secrets.passwords import passwords_in
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.files import read_text
from dbt_oci_lineage.warehouses.adapters import warehouse_for
from dbt_oci_lineage.warehouses.oracle import VARIABLES as ORACLE_VARIABLES

_SECRET_KEY = re.compile(r"pass|pwd|secret|token|credential|authorization|signature|key($|_id)|private_?key", re.I)
_ABOUT_A_SECRET = re.compile(r"(_ur[il]|_path|_file|_endpoint|_type|_expiry)$|^schema_", re.I)
_ORACLE_LOGIN = re.compile(r"^\w+/([^@\s]+)@")
_PUBLIC_KEYS = ("type", "user", "database", "dbname", "schema", "host", "service")
_NAME_KEYS = ("database", "dbname", "schema", "service")

Render = Callable[[Any], Any]


class RenderedTarget(Mapping[str, Any]):
    """Renders a value only when it is read, so that an unset password does not matter."""

    def __init__(self, values: Mapping[str, Any], render: Render) -> None:
        self._values, self._render = values, render

    def __getitem__(self, key: str) -> Any:
        return self._render(self._values[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def learn_secrets(project: Project) -> None:
    """Learn the secrets in the environment, the variables and the profile, before any of dbt's text is read."""
    environment = project.command.environment
    remember_environment(environment)
    with contextlib.suppress(UserError):  # dbt cannot run with a broken file, and what needs one says what is wrong
        learn_variables(project.declared_variables(), [project.given_variables()], environment)
    with contextlib.suppress(UserError):
        connection(project, project.target())


def learn_secrets_in_code(project: Project) -> None:
    """Learn the project's secrets with no manifest, for events that an earlier release may not have masked."""

    learn_secrets(project)
    with contextlib.suppress(UserError):  # some commands work outside a project
        for path in project.folder.rglob("*.sql"):
            if not path.is_relative_to(project.target_dir) and path.is_file():
                remember_defaults(read_text(path, "replace"))


def learn_variables(
    declared: Iterable[Mapping[str, Any]], given: Iterable[Mapping[str, Any]], environment: Mapping[str, str]
) -> None:
    for variables in declared:
        remember_variables(variables, environment, were_given=False)
    for variables in given:
        remember_variables(variables, environment, were_given=True)


def describe(invocation: Invocation, project: Project) -> Invocation:
    """Add what only the project's files know."""
    project = dataclasses.replace(project, dbt_version=invocation.dbt_version)
    target = project.target()
    fields = connection(project, target)
    return replace(
        invocation,
        project_name=invocation.project_name or project.name,
        project_version=project.version,
        project_dir=project.folder,
        profile_name=project.profile_name,
        target=target,
        profile_targets=tuple(project.outputs()),
        adapter=str(fields.get("type") or invocation.adapter),
        connection=fields,
    )


def connection(project: Project, target: str) -> RenderedTarget:
    targets = project.outputs()
    values = targets.get(target)
    if not isinstance(values, dict):
        fix = f"Give --target one of: {', '.join(targets)}." if targets else "Add it under `outputs`."
        raise UserError(f"Profile {project.profile_name!r} in {project.profiles_file} has no target {target!r}. {fix}")
    _remember_connection(values, project.render)
    _exempt_names(values, project.render, project.command.environment)
    return RenderedTarget(values, project.render)


def as_dbt_rendered(values: Mapping[str, Any], environment: Mapping[str, str]) -> Mapping[str, Any]:
    """Return the connection as dbt rendered it, in an environment that a script or `.env` may have added to."""
    remember_environment(environment)
    _remember_connection(values, lambda value: value)
    _exempt_names(values, lambda value: value, environment)
    return {**values, **{name: environment[name] for name in ORACLE_VARIABLES if name in environment}}


def _remember_connection(values: Mapping[str, Any], render: Render) -> None:
    public = {str(values.get(key)) for key in _PUBLIC_KEYS}
    with contextlib.suppress(UserError):
        public |= {str(render(values.get(key))) for key in _PUBLIC_KEYS}
    # Masking a password that equals the adapter's or the host's name would falsify the namespace.
    remember_secrets(secret for secret in _secrets(dict(values), render) if secret not in public)


def _exempt_names(values: Mapping[str, Any], render: Render, environment: Mapping[str, str]) -> None:
    # A variable that holds a schema's name is public in every table's, and masking it would falsify the SQL.
    in_names = (*_NAME_KEYS, "user") if warehouse_for(str(values.get("type"))).user_is_a_schema else _NAME_KEYS
    for key in _PUBLIC_KEYS:
        with contextlib.suppress(UserError):  # it is reported where the value is needed
            exempt(str(render(values.get(key))), key, environment, is_in_names=key in in_names)


def _secrets(value: Any, render: Render, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _secrets(item, render, str(name))
    elif isinstance(value, list):
        for item in value:
            yield from _secrets(item, render, "" if isinstance(item, dict) else key)
    elif value is not None:
        with contextlib.suppress(UserError):  # what cannot be rendered here cannot leak from here
            text = str(render(value))
            if _SECRET_KEY.search(key) and not _ABOUT_A_SECRET.search(key):
                yield text
            yield from (*passwords_in(text), *_ORACLE_LOGIN.findall(text))
