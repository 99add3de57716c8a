"""The namespace and name of every table and file."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from urllib.parse import urlsplit

from dbt_oci_lineage.dbt.model import Invocation, Manifest, Node, Relation, RelationName, ViewColumns, WarehouseColumns
from dbt_oci_lineage.events.ids import ResourceType
from dbt_oci_lineage.events.secrets.masking import scrub_location
from dbt_oci_lineage.lineage.sql.analysis import TableName
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.warehouses.adapters import warehouse_for

_FILE_SOURCE = re.compile(r"(?:\w+\(\s*\[?\s*)?'([^']+)'")  # dbt-duckdb's 'path' or read_csv('path', ...)


@dataclass(frozen=True)
class NamedTable:
    namespace: str
    name: str
    stored: TableName = field(compare=False)  # as the warehouse spells it
    node: Node | None = field(default=None, compare=False)
    is_deferred: bool = field(default=False, compare=False)
    sources: tuple[Node, ...] = field(default=(), compare=False)  # others that point at it
    is_absent: bool = field(default=False, compare=False)  # the warehouse has said so
    view_columns: ViewColumns = field(default=(), compare=False)  # if the project reaches it by an editioning view

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.node, *self.sources) if self.node else ()


class DatasetNamer:
    def __init__(
        self, invocation: Invocation, manifest: Manifest, settings: Settings, reported: WarehouseColumns | None = None
    ) -> None:
        resolved, views = (reported.resolved, reported.views) if reported else ((), ())
        self.bare_names: set[RelationName] = set()  # so far. Only the database can say which schema they are in
        self.warehouse = warehouse_for(invocation.adapter)
        self.rules = self.warehouse.rules
        self.default_schema = self.rules.spell(self.warehouse.default_schema(invocation.connection), is_quoted=False)
        database = self.warehouse.default_database(invocation.connection)
        self.default_database = self.rules.spell(database, is_quoted=self.rules.fold == "lower")
        self._manifest, self._renames = manifest, settings.rename
        self._may_redirect = manifest.overrides_ref or invocation.defers
        self._external_root = invocation.connection.get("external_root") or "."
        self._has_own_namespace = bool(settings.namespace)
        attached = self.warehouse.attachments(invocation.connection).items()
        self._attachments = {alias.lower(): (scrub_location(where), name) for alias, (where, name) in attached}
        self._resolved = {self._stored(*name).key(self.rules): to and self._stored(*to) for name, to in resolved}
        self._synonyms: dict[TableName, list[TableName]] = {}
        for name, to in resolved:
            if to:
                real = self._stored(*to)
                self._synonyms.setdefault(real, [real]).append(self._stored(*name))
        self._views = {self._stored(*name): columns for name, columns in views}
        self._reported = reported.relations if reported else {}
        self._declared: dict[str, NamedTable] = {}
        self.namespace = settings.namespace or scrub_location(self.warehouse.namespace(invocation.connection))
        symlink = self.warehouse.symlink_namespace
        self.symlink_namespace = symlink(invocation.connection) if symlink else None
        try:
            self._service = self.warehouse.service(invocation.connection) if self.warehouse.service else None
        except UserError:
            self._service = ""  # `namespace` is set, so the tables can still be named

    @property
    def warehouse_name(self) -> str:
        # One target's name may lead to several warehouses, as through `env_var`.
        return f"{self.namespace}/{self._service or self.default_database}"

    def database_of(self, node: Node) -> str:
        return self._service or node.relation.database or ""

    def of(self, node: Node) -> NamedTable:
        # A source that points at a model is that model's table.
        if node.unique_id not in self._declared:
            own = self._relation(node.relation, node)
            self._declared[node.unique_id] = self._shared(own) if node.is_dataset else own
        return self._declared[node.unique_id]

    def deferred(self, node: Node) -> NamedTable:
        return self._shared(self._relation(node.deferred, node, is_deferred=True)) if node.deferred else self.of(node)

    def read_by(self, code: str, parent: Node, *, may_be_elsewhere: bool = False) -> NamedTable:
        """Return the parent's own table, or the one that `--defer` or the project's own `ref` put in its place."""
        may_be_elsewhere = may_be_elsewhere or self._may_redirect
        if not (parent.deferred or may_be_elsewhere) or mentions(code, parent.relation):
            return self.of(parent)
        if parent.deferred and mentions(code, parent.deferred):
            return self.deferred(parent)
        namesakes = _namesakes(code, parent.relation) if may_be_elsewhere else ()
        tables = {self._relation(each, parent, is_deferred=True) for each in namesakes}
        unknown = [table for table in tables if table.stored.key(self.rules) not in self._by_key]
        is_own_read = any(t.stored.key(self.rules) == self.of(parent).stored.key(self.rules) for t in tables)
        return unknown[0] if len(unknown) == 1 and not is_own_read else self.of(parent)

    def named(self, written: TableName) -> NamedTable:
        """Return a table that some SQL names."""
        if written.is_file:
            return self._by_key.get(written) or self.file(written.name)
        written = written._replace(is_bare=written.is_bare and self.rules.has_plsql)
        stored = self._real(self._as_looked_up(written))
        is_absent = self._resolved.get(stored.key(self.rules), stored) is None
        if is_absent and written.is_bare:
            stored = written
        return self._by_key.get(stored.key(self.rules)) or replace(self._table(stored, stored[:3]), is_absent=is_absent)

    def beside(self, written: TableName, view: NamedTable | None) -> NamedTable | None:
        """Return the table in a view's own schema that the view's SQL names alone, where that comes first."""
        if not (view and written.is_bare and self.rules.views_search_own_schema):
            return None
        name = view.stored._replace(name=written.name)
        self.bare_names.add(name[:3])
        key = name.key(self.rules)
        return (
            self.named(name)
            if key != view.stored.key(self.rules) and (key in self._by_key or key in self._listed)
            else None
        )

    def names_of(self, table: NamedTable) -> list[TableName]:
        """Return what to look up to confirm it: its own name, and those that are known to stand for it."""
        return self._synonyms.get(table.stored) or ([] if table.stored.is_bare else [table.stored])

    def external_file(self, node: Node) -> NamedTable | None:
        """Return what dbt-duckdb's `external` materialization writes, beside a view of it."""
        if node.materialized != "external":
            return None
        default = f"{self._external_root}/{node.relation.identifier}.{node.config.get('format', 'parquet')}"
        return self.file(node.config.get("location") or default)

    def file(self, path: str, node: Node | None = None) -> NamedTable:
        stored = TableName("", "", path, is_file=True)
        path = scrub_location(path)  # unlike a table's name, a path may be built from a secret
        if "://" not in path:
            return NamedTable("file", self._renamed(os.path.abspath(path).replace("\\", "/")), stored, node)  # noqa: PTH100
        url = urlsplit(path)
        host = url.netloc.rpartition("@")[2] if url.password else url.netloc
        namespace, name = (f"{url.scheme}://{host}", url.path.lstrip("/")) if host else ("file", url.path)
        return NamedTable(namespace, self._renamed(name or "/"), stored, node)

    @cached_property
    def _by_key(self) -> dict[TableName, NamedTable]:
        # Where several nodes name one table, a model comes first, then its deferred self, then sources.
        nodes = sorted((node for node in self._manifest.nodes.values() if node.is_dataset), key=lambda n: n.unique_id)
        tables = [self._relation(node.relation, node) for node in nodes]
        tables += [self._relation(node.deferred, node, is_deferred=True) for node in nodes if node.deferred]
        by_key: dict[TableName, NamedTable] = {}
        for table in sorted(tables, key=_is_of_source):
            key = table.stored.key(self.rules)
            first = by_key.setdefault(key, table)
            if first is not table and _is_of_source(table):
                by_key[key] = replace(first, sources=(*first.sources, *table.nodes))
        return by_key

    @cached_property
    def _listed(self) -> set[TableName]:
        return {self._stored(*name).key(self.rules) for name in self._reported}

    def _shared(self, own: NamedTable) -> NamedTable:
        first = self._by_key.get(own.stored.key(self.rules), own)
        return first if _is_of_source(own) else replace(own, sources=first.sources)

    def _as_looked_up(self, written: TableName) -> TableName:
        # A bare name is in the profile's schema until the database has said where it is.
        if not written.is_bare:
            return written
        bare = TableName("", "", written.name)
        self.bare_names.add(bare[:3])
        return bare if bare.key(self.rules) in self._resolved else written

    def _real(self, name: TableName) -> TableName:
        """Follow a synonym, or a two-part name that starts with an attached database."""
        if real := self._resolved.get(name.key(self.rules)):
            return real
        is_database = name.schema.lower() in self._attachments and name.database.lower() not in self._attachments
        return self._real(TableName(name.schema, self.default_schema, name.name)) if is_database else name

    def _stored(self, database: str, schema: str, name: str) -> TableName:
        return TableName(database if self.rules.has_databases else "", schema, name)

    def _relation(self, relation: Relation, node: Node, *, is_deferred: bool = False) -> NamedTable:
        if node.kind is ResourceType.SOURCE and (path := _FILE_SOURCE.match(relation.rendered or "")):
            return self.file(path[1], node)
        written = [(part or "").strip('"') for part in (relation.database, relation.schema, relation.identifier)]
        quoted = zip(written, self._quoting(relation, written), strict=True)
        stored = self._stored(*(self.rules.spell(part, is_quoted=is_quoted) for part, is_quoted in quoted))
        key = stored.key(self.rules)
        real = self._resolved.get(key)
        if not real or real.key(self.rules) == key:
            real = stored
        parts: Sequence[str] = real[:3]
        if real is stored and self._service is None:
            # Names stay as the project writes them, as in dbt-ol, unless a service stands for the database.
            parts = (written[0] if stored.database else "", *map(self.rules.cut, written[1:]))
        return replace(self._table(real, parts), node=node, is_deferred=is_deferred)

    def _quoting(self, relation: Relation, parts: list[str]) -> list[bool]:
        if relation.source_quoting is not None:
            given = map(relation.source_quoting.get, ("database", "schema", "identifier"))
            quoting = [self.warehouse.quotes_sources if is_quoted is None else is_quoted for is_quoted in given]
            written = (relation.database, relation.schema, relation.identifier)
            return [is_quoted or (part or "").startswith('"') for is_quoted, part in zip(quoting, written, strict=True)]
        rendered = (relation.rendered or "").replace("`", '"')
        return [rendered.startswith(f'"{parts[0]}".'), f'"{parts[1]}".' in rendered, rendered.endswith('"')]

    def _table(self, stored: TableName, parts: Sequence[str]) -> NamedTable:
        namespace, database = self._attachments.get(stored.database.lower()) or (self.namespace, parts[0])
        name = ".".join(filter(None, (self._service or database, *parts[1:])))
        namespace = self.namespace if self._has_own_namespace else namespace
        return NamedTable(namespace, self._renamed(name), stored, view_columns=self._views.get(stored, ()))

    def _renamed(self, name: str) -> str:
        for pattern, replacement in self._renames:
            name = pattern.sub(replacement, name)
        return name


def _is_of_source(table: NamedTable) -> bool:
    return table.node is not None and table.node.kind is ResourceType.SOURCE


def _namesakes(code: str, relation: Relation) -> Iterator[Relation]:
    """Yield the tables of the same name that the code reads, in any schema."""
    part, identifier = r"""(?:"[^"]+"|`[^`]+`|[\w$#]+)\.""", re.escape(relation.identifier.strip('"'))
    dots = (relation.rendered or "").count(".")
    # After a comma or a quote, only a name in full is a table's, and not a column's.
    start = rf"""(?:\b(?:from|join)\s+|[,"]\s*(?=(?:{part}){{{max(dots, 1)}}}))"""
    pattern = rf"""{start}(((?:{part}){{1,2}})["`]?({identifier})["`]?)(?![\w$#.(])"""
    for match in re.finditer(pattern, code.replace('\\"', '"'), re.I):
        *database, schema = (each.strip('"`.') for each in re.findall(part, match[2]))
        yield Relation(database[0] if database else relation.database, schema, match[3], match[1])


def mentions(code: str, relation: Relation) -> bool:
    # A Python model holds the name in a string, with its quotes escaped.
    pattern = rf"(?<![\w.]){re.escape(relation.rendered or '')}(?!\w)"
    return bool(relation.rendered and re.search(pattern, code.replace('\\"', '"')))
