"""The order in which flags, variables and files decide each setting."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dbt_oci_lineage.settings import openlineage, values
from dbt_oci_lineage.settings.file import SettingsFile, file_in, read_file
from dbt_oci_lineage.settings.keys import (
    FILE_NAME,
    KEYS,
    VARIABLE_PREFIX,
    Settings,
    key_named,
    lacks_partner,
    nearest_key,
)
from dbt_oci_lineage.settings.values import Pattern, patterns
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import nearest, one_line

_TRANSPORT_KEYS = ("type", "name", "priority", "transports")  # the OpenLineage client's, not ours
_HOLD_BACK = ("exclude", "omit_facets", "dry_run", "sandbox")


@dataclass(frozen=True)
class _Layer:
    """Values from one place, as they were written."""

    values: Mapping[Any, object]
    place: str
    folder: Path | None = None  # a file's relative paths start here
    lines: Mapping[str, int] = field(default_factory=dict)

    def origin(self, written: object) -> str:
        return f"{written} in {self.place}" if self.place else str(written)

    def origin_and_line(self, written: object) -> str:
        line = self.lines.get(str(written))
        return f"{self.origin(written)} (line {line})" if line else self.origin(written)


def resolve(
    flags: Mapping[str, object],
    project_dir: Path | None = None,
    find_target: Callable[[], str | None] = lambda: None,
    transports: Sequence[openlineage.OpenLineageConfig] | None = None,
    find_targets: Callable[[], Collection[str]] = tuple,
) -> Settings:
    """Resolve settings from flags, variables, the project's file and our transport's configuration, in that order.

    It never raises: what is wrong is listed in `problems`. Reading the profile for its target, or for all its targets,
    is slow, so it is done only if it matters.
    """
    variables = {name: value for name, value in os.environ.items() if name.startswith(VARIABLE_PREFIX) and value}
    common, of_targets, target, unread = [], {}, None, None
    try:
        if project_dir and (path := file_in(project_dir)):
            file = read_file(path)
            common = [_Layer(file.keys, path.name, project_dir, file.lines_of(None))]
            for name, keys in file.targets.items():
                of_targets[name] = [_Layer(keys, f"{path.name}, target {name}", project_dir, file.lines_of(name))]
            if file.targets:
                target = find_target() or ""
                _check_spelling(target, file, find_targets)
    except Exception as error:
        unread = str(error) if isinstance(error, UserError) else f"{FILE_NAME} could not be read: {one_line(error)}."
    try:
        for config in openlineage.own_transports() if transports is None else transports:
            own = {key: value for key, value in config.items() if key not in _TRANSPORT_KEYS}
            common.append(_Layer(own, "the OpenLineage transport"))
    except Exception as error:  # it names our transport, whose settings may hold something back
        unread = f"The OpenLineage configuration could not be read: {one_line(error)}. Check openlineage.yml."

    def of(name: str | None) -> Settings:
        return _merge(
            [_Layer(flags, ""), _Layer(variables, ""), *of_targets.get(name or "", ()), *common], name, unread
        )

    return replace(of(target), targets={name: of(name) for name in (*of_targets, "")} if of_targets else {})


def _check_spelling(target: str, file: SettingsFile, find_targets: Callable[[], Collection[str]]) -> None:
    # A block that holds lineage back must not be ignored because of a typo in its target's name.
    if target in file.targets:
        return
    for name, keys in file.targets.items():
        holds_back = any(key_named(key) in _HOLD_BACK for key in keys)
        if holds_back and nearest(target.lower(), [name.lower()], 0.65) and name not in find_targets():
            raise UserError(
                f"{file.path}, line {file.lines.get(('targets', name), 1)}, has settings for {name}, but the profile "
                f"has no such target. Did you mean {target}? If not, add `{target}: {{}}` under `targets`."
            )


def _merge(layers: Sequence[_Layer], target: str | None, unread: str | None) -> Settings:
    # The first layer that names a key decides it. An empty value asks for the default.
    chosen: dict[str, Any] = {}
    origins: dict[str, str] = {}
    named = {key_named(written) for layer in layers for written in layer.values}
    problems = [unread] if unread else []
    is_safe = not unread
    warnings = []
    for layer in layers:
        for written, value in layer.values.items():
            name = key_named(written)
            if name is None and not _is_the_users_own(written, named):
                hint, may_guard = _guess(written, value)
                problems.append(f"{layer.origin_and_line(written)} is not a setting. {hint}")
                is_safe &= not may_guard
            elif name and name not in origins:
                origins[name] = layer.origin(written)
                try:
                    if value not in (None, ""):
                        chosen[name] = _parse(name, value, layer)
                except Exception as error:  # dbt must run whatever the value is
                    fault = error if isinstance(error, ValueError) else f"could not be read: {one_line(error)}"
                    problems.append(f"{layer.origin_and_line(written)} {fault}.")
                    is_safe &= not KEYS[name].guards
            elif name == "exclude" and (lost := _lost_patterns(value, chosen.get(name, ()))):
                replaced = f"{origins[name]} replaces {layer.origin_and_line(written)}"
                warnings.append(f"{replaced}, so these are not excluded: {lost}. To keep them, add them to the first.")
    for name, partner in (("catalog_id", "data_asset_key"), ("data_asset_key", "catalog_id")):
        if name in chosen and partner not in origins:
            problems.append(lacks_partner(name, partner))
    return Settings(
        **chosen,
        target=target,
        origins=origins,
        problems=tuple(problems),
        warnings=tuple(warnings),
        is_safe_to_send=is_safe,
    )


def _is_the_users_own(written: object, named: Collection[str | None]) -> bool:
    """Return whether it is a variable for a profile, such as DBT_OCI_DATABASE."""
    return str(written).startswith(VARIABLE_PREFIX) and nearest_key(written, 0.8) in (None, *named)


def _guess(written: object, value: object) -> tuple[str, bool]:
    """Return a hint for an unknown key, and whether it may have been meant to hold something back."""
    if nearest(values.plain(written), ["targets"], 0.8):
        return "Did you mean targets, at the top of the file?", True
    near = nearest_key(written)
    hint = f"Did you mean {near}?" if near else "See `dbt-oci run --help`."
    return hint, isinstance(value, dict | list) or bool(near and KEYS[near].guards)


def _lost_patterns(replaced: object, chosen: Collection[Pattern]) -> str:
    try:
        return ", ".join(str(pattern) for pattern in patterns(replaced or "") if pattern not in chosen)
    except (ValueError, RecursionError):
        return "patterns that cannot be read"


def _parse(name: str, value: object, layer: _Layer) -> object:
    parsed = KEYS[name].parse(value)
    is_command_name = name == "dbt" and parsed.name == values.text(value)
    if isinstance(parsed, Path) and not is_command_name:
        return (layer.folder or Path.cwd()) / parsed
    return parsed
