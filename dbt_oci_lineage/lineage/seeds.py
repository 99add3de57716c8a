"""A seed's columns, from the first line of its file."""

import csv
from pathlib import Path

from dbt_oci_lineage.dbt.model import Column, Node
from dbt_oci_lineage.files import decode
from dbt_oci_lineage.lineage.warehouses import Warehouse

_HEAD_BYTES = 2**18


def columns(seed: Node, project_dir: Path | None, warehouse: Warehouse) -> tuple[Column, ...] | None:
    folders = [project_dir, project_dir / "dbt_packages" / seed.package] if project_dir else []
    folders = [Path(seed.package_dir), *folders] if seed.package_dir else folders
    path = next((folder / seed.file for folder in folders if (folder / seed.file).is_file()), None)
    header = _header(path, seed.config.get("delimiter") or ",") if path else []
    # dbt makes up names for empty and repeated headers.
    if not header or not all(header) or len(set(header)) < len(header):
        return None
    types = {name: warehouse.type_name(str(kind)) for name, kind in (seed.config.get("column_types") or {}).items()}
    return tuple(Column(_stored_name(name, seed, warehouse), types.get(name)) for name in header)


def _header(path: Path, delimiter: str) -> list[str]:
    try:
        with path.open("rb") as file:
            text = decode(file.read(_HEAD_BYTES), path, errors="replace")
        return next(csv.reader(text.splitlines(keepends=True), delimiter=delimiter), [])
    except (OSError, csv.Error, TypeError):
        return []


def _stored_name(name: str, seed: Node, warehouse: Warehouse) -> str:
    is_quoted = bool(seed.config.get("quote_columns", warehouse.quotes_seed_columns))
    if warehouse.needs_quotes:
        is_quoted |= warehouse.needs_quotes(name) or any(c.name == name and c.quote for c in seed.columns)
    return warehouse.language.spell(name if is_quoted else name.strip(), is_quoted)
