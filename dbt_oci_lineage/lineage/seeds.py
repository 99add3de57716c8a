"""A seed's columns, from the first line of its file."""

import csv
import re
from pathlib import Path

from dbt_oci_lineage.dbt.model import Column, Node
from dbt_oci_lineage.files import decode
from dbt_oci_lineage.lineage.warehouses import Warehouse

_HEAD_BYTES = 2**18
# dbt-oracle quotes a header that Oracle reserves. These are the reserved words that people name columns with.
_ORACLE_WORDS = re.compile(
    "admin|block|body|cache|change|check|close|cluster|column|comment|contents|count|current|cycle|database|date|default"
    "|desc|end|events|file|from|function|group|groups|index|indicator|initial|instance|key|language|layer|level|link"
    "|manual|max|min|mode|module|new|next|normal|number|offline|old|online|open|option|order|package|plan|precision"
    "|primary|private|procedure|profile|public|quota|raw|read|resource|role|roles|row|rows|schema|section|segment"
    "|sequence|session|set|share|size|snapshot|sort|start|statistics|stop|storage|sum|system|table|thread|time|to"
    "|transaction|uid|user|values|view|work",
    re.I,
)


def columns(seed: Node, project_dir: Path | None, warehouse: Warehouse) -> tuple[Column, ...] | None:
    folders = [project_dir, project_dir / "dbt_packages" / seed.package] if project_dir else []
    folders = [Path(seed.package_dir), *folders] if seed.package_dir else folders
    path = next((folder / seed.file for folder in folders if (folder / seed.file).is_file()), None)
    header = _header(path, seed.config.get("delimiter") or ",") if path else []
    # dbt makes up names for empty and repeated headers.
    if not header or not all(header) or len(set(header)) < len(header):
        return None
    types = seed.config.get("column_types") or {}
    return tuple(Column(_stored_name(name, seed, warehouse), types.get(name)) for name in header)


def _header(path: Path, delimiter: str) -> list[str]:
    try:
        with path.open("rb") as file:
            text = decode(file.read(_HEAD_BYTES), path, errors="replace")
        return next(csv.reader(text.splitlines(keepends=True), delimiter=delimiter), [])
    except (OSError, csv.Error, TypeError):
        return []


def _stored_name(name: str, seed: Node, warehouse: Warehouse) -> str:
    is_quoted = seed.config.get("quote_columns", warehouse.quotes_seed_columns)
    if warehouse.language.dialect == "oracle":
        is_plain = re.fullmatch(r"[A-Za-z][\w$#]*", name) and not _ORACLE_WORDS.fullmatch(name)
        is_quoted = is_quoted or not is_plain or any(column.name == name and column.quote for column in seed.columns)
    return warehouse.language.spell(name if is_quoted else name.strip(), is_quoted)
