"""The order in which flags, variables and files decide each setting."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dbt_oci_lineage.settings import openlineage, values
from dbt_oci_lineage.settings.keys import (
    FILE_NAME,
    KEYS,
    VARIABLE_PREFIX,
    Settings,
    key_named,
    lacks_partner,
    nearest_key,
)
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.files import read_yaml
from dbt_oci_lineage.util.text import one_line

_TRANSPORT_KEYS = ("type", "name", "priority", "transports")  # the OpenLineage client's, not ours


@dataclass(frozen=True)
class _Layer:
    """Values from one place, as they were written."""

    values: Mapping[Any, object]
    place: str
    folder: Path | None = None  # a file's relative paths start here

    def origin(self, written: object) -> str:
        return f"{written} in {self.place}" if self.place else str(written)


def file_in(project_dir: Path) -> Path | None:
    return next((path for path in (project_dir / FILE_NAME, project_dir / "dbt_oci.yaml") if path.exists()), None)


def resolve(
    flags: Mapping[str, object],
    project_dir: Path | None = None,
    find_target: Callable[[], str | None] = lambda: None,
    transports: Sequence[openlineage.Config] | None = None,
) -> Settings:
    """From flags, variables, the project's file and our transport's configuration, in that order.

    It never raises: what is wrong is listed in `problems`. `find_target` is slow, so it is called only if it matters.
    """
    variables = {name: value for name, value in os.environ.items() if name.startswith(VARIABLE_PREFIX) and value}
    common, of_targets, target, unread = [], {}, None, None
    try:
        if project_dir and (path := file_in(project_dir)):
            keys, targets = _read_file(path)
            common = [_Layer(keys, path.name, project_dir)]
            of_targets = {name: [_Layer(k, f"{path.name}, target {name}", project_dir)] for name, k in targets.items()}
            target = (find_target() or "") if targets else None
    except Exception as error:
        unread = str(error) if isinstance(error, UserError) else f"{FILE_NAME} could not be read: {one_line(error)}."
    for config in openlineage.own_transports() if transports is None else transports:
        own = {key: value for key, value in config.items() if key not in _TRANSPORT_KEYS}
        common.append(_Layer(own, "the OpenLineage transport"))

    def of(name: str | None) -> Settings:
        return _merge(
            [_Layer(flags, ""), _Layer(variables, ""), *of_targets.get(name or "", ()), *common], name, unread
        )

    return replace(of(target), routes={name: of(name).route for name in (*of_targets, "") if of_targets})


def _merge(layers: Sequence[_Layer], target: str | None, unread: str | None) -> Settings:
    """The first layer that names a key decides it. An empty value asks for the default."""
    chosen: dict[str, Any] = {}
    origins: dict[str, str] = {}
    named = {key_named(written) for layer in layers for written in layer.values}
    problems, is_safe = ([unread], False) if unread else ([], True)
    for layer in layers:
        for written, value in layer.values.items():
            name = key_named(written)
            if (
                name is None
                and str(written).startswith(VARIABLE_PREFIX)
                and nearest_key(written, 0.8) in (None, *named)
            ):
                continue  # the user's own, such as DBT_OCI_DATABASE for a profile
            if name is None:
                hint = f"Did you mean {near}?" if (near := nearest_key(written)) else "See `dbt-oci run --help`."
                problems.append(f"{layer.origin(written)} is not a setting. {hint}")
                is_safe &= not (near and KEYS[near].guards)
            elif name not in origins:
                origins[name] = layer.origin(written)
                try:
                    chosen |= {} if value in (None, "") else {name: _parse(name, value, layer)}
                except ValueError as error:
                    problems.append(f"{origins[name]} {error}.")
                    is_safe &= not KEYS[name].guards
    for name, partner in (("catalog_id", "data_asset_key"), ("data_asset_key", "catalog_id")):
        if name in chosen and partner not in origins:
            problems.append(lacks_partner(name, partner))
    return Settings(**chosen, target=target, origins=origins, problems=tuple(problems), is_safe_to_send=is_safe)


def _parse(name: str, value: object, layer: _Layer) -> object:
    parsed = KEYS[name].parse(value)
    is_command_name = name == "dbt" and parsed.name == values.text(value)
    if isinstance(parsed, Path) and not is_command_name:
        return (layer.folder or Path.cwd()) / parsed
    return parsed


def _read_file(path: Path) -> tuple[dict[Any, object], dict[str, dict[Any, object]]]:
    """The keys for every target, and those of each target."""
    content = read_yaml(path, was_pasted=True)
    targets = content.pop(next((key for key in content if values.plain(key) == "targets"), None), None) or {}
    if not isinstance(targets, dict) or not all(isinstance(keys or {}, dict) for keys in targets.values()):
        raise UserError(f"targets in {path} must give each target's settings, as in `ci: {{dry_run: true}}`.")
    return content, {str(name): keys or {} for name, keys in targets.items()}
