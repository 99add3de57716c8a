"""A view of a project without its `on-run-start` and `on-run-end` hooks, which dbt 2.0 runs even in a compile."""

import contextlib
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from dbt_oci_lineage.dbt.project import PROJECT_FILE, Project
from dbt_oci_lineage.util.errors import UserError, reason
from dbt_oci_lineage.util.files import read_text

_HOOKS = ("on-run-start", "on-run-end")


def view(project: Project, within: Path) -> Path:
    """Return the project's folder there. All but the project files are links, so relative paths lead where they did."""
    folder = project.folder.resolve()
    packages = list(replace(project, known_folder=folder).packages_dir.glob(f"*/{PROJECT_FILE}"))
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
    """It edits YAML's nodes, since loading and dumping would change values such as `no` and `010`."""
    import yaml

    try:
        content = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError:
        return text  # the caller checks that no hook is left
    if not isinstance(content, yaml.MappingNode):
        return text
    content.value = [(key, value) for key, value in content.value if key.value not in _HOOKS]
    return str(yaml.serialize(content, Dumper=yaml.SafeDumper, allow_unicode=True))
