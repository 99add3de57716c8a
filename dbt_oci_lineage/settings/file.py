"""`dbt_oci.yml`, with the line of each key. YAML would let a repeated key replace the first without a word."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dbt_oci_lineage.settings.keys import FILE_NAME
from dbt_oci_lineage.settings.values import plain
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.files import read_text, read_yaml

Lines = dict[tuple[str, ...], int]  # by the path to a key


@dataclass(frozen=True)
class SettingsFile:
    path: Path
    keys: dict[Any, object]  # for every target
    targets: dict[str, dict[Any, object]]
    lines: Lines

    def lines_of(self, target: str | None) -> dict[str, int]:
        within = () if target is None else ("targets", target)
        return {path[-1]: line for path, line in self.lines.items() if path[:-1] == within}


def file_in(project_dir: Path) -> Path | None:
    names = FILE_NAME, "dbt_oci.yaml", "dbt-oci.yml", "dbt-oci.yaml"
    files = [project_dir / name for name in names if (project_dir / name).exists()]
    if len(files) > 1 or (files and files[0].name not in names[:2]):
        raise UserError(f"{files[-1]} is not read. Move its settings to {FILE_NAME}, and delete it.")
    return files[0] if files else None


def read_file(path: Path) -> SettingsFile:
    import yaml

    content = read_yaml(path, was_pasted=True)
    lines: Lines = {}
    _note_lines(yaml.compose(read_text(path).replace("\u00a0", " "), yaml.SafeLoader), (), lines, path)
    as_written = next((key for key in content if plain(key) == "targets"), "targets")
    targets = content.pop(as_written, None) or {}
    if not isinstance(targets, dict) or not all(isinstance(keys or {}, dict) for keys in targets.values()):
        line = lines.get(("targets",), 1)
        raise UserError(
            f"targets in {path}, line {line}, must give each target's settings, as in `ci: {{dry_run: true}}`."
        )
    return SettingsFile(path, content, {str(name): keys or {} for name, keys in targets.items()}, lines)


def _note_lines(node: Any, within: tuple[str, ...], lines: Lines, file: Path) -> None:
    if node is None or node.id == "scalar" or len(within) > 4:
        return
    if node.id == "sequence":
        for place, item in enumerate(node.value):
            _note_lines(item, (*within, str(place)), lines, file)
        return
    seen: dict[str, int] = {}
    for key, value in node.value:
        written, line = str(key.value), key.start_mark.line + 1
        spelling = written if within == ("targets",) else plain(written)  # a target's name must match exactly
        if spelling and spelling in seen:
            raise UserError(
                f"{file}, line {line}, repeats `{written}` from line {seen[spelling]}. Merge the two into one."
            )
        seen[spelling] = line
        path = (*within, "targets" if spelling == "targets" else written)
        lines[path] = line
        _note_lines(value, path, lines, file)
