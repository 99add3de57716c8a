"""Each table's columns: from the warehouse where it has reported them, else from the project and its SQL."""

import csv
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path

from dbt_oci_lineage.dbt.model import DocumentedColumn, Node, WarehouseColumn, WarehouseColumns
from dbt_oci_lineage.events.ids import ResourceType
from dbt_oci_lineage.lineage.naming import DatasetNamer, NamedTable
from dbt_oci_lineage.lineage.sql.analysis import Analysis, OutputColumn
from dbt_oci_lineage.util.files import as_text
from dbt_oci_lineage.warehouses import types

Columns = tuple[WarehouseColumn, ...]
Times = Mapping[str, datetime]  # by unique id
# Where built tables are after hooks' renames. None: another table has its name.
Moves = Mapping[NamedTable, NamedTable | None]
ColumnsOf = Callable[[NamedTable], Columns | None]


class SchemaResolver:
    def __init__(
        self, namer: DatasetNamer, project_dir: Path | None, reported: WarehouseColumns, built_at: Times, moves: Moves
    ) -> None:
        self._moves = moves
        self._warehouse, self._rules, self._project_dir = namer.warehouse, namer.rules, project_dir
        self._reported_at, self._built_at = reported.at, built_at
        self._has_answered = bool(reported.relations) and reported.at is None and not reported.fault
        self._fallback = reported.fallback and SchemaResolver(namer, project_dir, reported.fallback, built_at, {})
        self._reported: dict[tuple[str, ...], dict[str, Columns]] = defaultdict(dict)
        for (database, schema, name), columns in reported.relations.items():
            lacks_sizes = reported.at and self._warehouse.catalog_lacks_sizes
            listed = tuple(map(_from_catalog, columns)) if lacks_sizes else columns
            self._reported[self._key(database, schema, name)][name] = listed

    def reported(self, table: NamedTable) -> Columns | None:
        """Return the columns that the warehouse reported, unless the table has changed since."""
        if table in self._moves:  # its name now stands for another table, or for none
            moved = self._moves[table]
            return self._listed(moved) if moved else None
        return self._listed(table)

    def lacks(self, table: NamedTable) -> bool:
        """Return whether the warehouse has just been asked for the columns of this declared table, and gave none."""
        is_listed = self._key(*table.stored[:3]) in self._reported
        return self._has_answered and not (is_listed or table.stored.is_file or table in self._moves)

    def _listed(self, table: NamedTable) -> Columns | None:
        by_name = self._reported.get(self._key(*table.stored[:3]))
        if not by_name or table.stored.is_file:
            return self._fallback.reported(table) if self._fallback else None
        if self._reported_at and table.node and not table.is_deferred:
            built_at = self._built_at.get(table.node.unique_id)
            if (built_at.timestamp() if built_at else table.node.changed_at) > self._reported_at.timestamp():
                return None
        return by_name.get(table.stored.name) or (next(iter(by_name.values())) if len(by_name) == 1 else None)

    def declared(self, node: Node) -> Columns | None:
        """Return the columns that a seed's header or an enforced contract declares."""
        if node.kind is ResourceType.SEED:
            return self._of_seed(node)
        contract = node.config.get("contract") or {}
        if contract.get("enforced") and node.materialized != "view":
            aliases = self._warehouse.contract_types if contract.get("alias_types", True) else {}
            return tuple(self._contracted(column, aliases) for column in node.columns)
        return None

    def inferred(self, node: Node, analysis: Analysis | None, of_inputs: list[Columns | None]) -> Columns | None:
        # `of_inputs` holds the columns of each of the analysis's tables.
        columns = self.declared(node)
        if not columns and analysis and analysis.names:
            known = [{column.name: column.type for column in reversed(each or ())} for each in of_inputs]
            columns = tuple(
                WarehouseColumn(column.name or "", self._type(column, known)) for column in analysis.columns
            )
        has_repeats = columns and len({self._rules.key(column.name) for column in columns}) < len(columns)
        return None if has_repeats else columns  # the warehouse renames repeats in its own way

    def _contracted(self, column: DocumentedColumn, aliases: Mapping[str, str]) -> WarehouseColumn:
        written = column.data_type and aliases.get(column.data_type.upper(), column.data_type)
        return WarehouseColumn(
            self._rules.spell(column.name, is_quoted=bool(column.quote)), written and self._warehouse.type_name(written)
        )

    def _type(self, column: OutputColumn, of_inputs: list[dict[str, str | None]]) -> str | None:
        kinds = {
            self._warehouse.type_name(kind) if isinstance(kind, str) else of_inputs[kind.table].get(kind.column)
            for kind in column.types
        }
        return kinds.pop() if len(kinds) == 1 else None

    def _of_seed(self, seed: Node) -> Columns | None:
        folders = [self._project_dir, self._project_dir / "dbt_packages" / seed.package] if self._project_dir else []
        folders = [Path(seed.package_dir), *folders] if seed.package_dir else folders
        path = next((folder / seed.file for folder in folders if (folder / seed.file).is_file()), None)
        header = _header(path, seed.config.get("delimiter") or ",") if path else []
        # dbt makes up names for empty and repeated headers.
        if not header or not all(header) or len(set(header)) < len(header):
            return None
        kinds = {name: self._warehouse.type_name(str(t)) for name, t in (seed.config.get("column_types") or {}).items()}
        return tuple(WarehouseColumn(self._stored_name(name, seed), kinds.get(name)) for name in header)

    def _stored_name(self, header: str, seed: Node) -> str:
        is_quoted = bool(seed.config.get("quote_columns", self._warehouse.quotes_seed_column(header)))
        return self._rules.spell(header if is_quoted else header.strip(), is_quoted=is_quoted)

    def _key(self, database: str, schema: str, name: str) -> tuple[str, ...]:
        # The observer spells names as the warehouse does. In `catalog.json`, some adapters spell them otherwise.
        key = self._rules.key if self._reported_at is None else str.lower
        return tuple(key(part.strip('"')) for part in (database if self._rules.has_databases else "", schema, name))


def _from_catalog(column: WarehouseColumn) -> WarehouseColumn:
    return WarehouseColumn(column.name, column.type, lacks_size=not types.has_size(column.type or ""))


def _header(path: Path, delimiter: str) -> list[str]:
    try:
        with path.open("rb") as stream, as_text(stream, errors="replace") as text:
            return next(csv.reader(text, delimiter=delimiter), [])
    except (OSError, csv.Error, TypeError):
        return []  # the summary counts a table whose columns are not known
