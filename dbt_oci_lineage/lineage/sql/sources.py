"""What a FROM clause brings into scope: tables, files, CTEs and subqueries, joined."""

import re

from sqlglot import exp

from dbt_oci_lineage.lineage.sql import operands, reshaping
from dbt_oci_lineage.lineage.sql.question import JOIN, Question, TableName
from dbt_oci_lineage.lineage.sql.rows import Field, Rows, Unlisted, table_field, through
from dbt_oci_lineage.lineage.sql.scope import Scope

_FILE_NAME = re.compile(r".*\.(csv|tsv|parquet|json|jsonl|ndjson|xlsx)(\.gz|\.zst)?|\w+://.*", re.I)
_FILE_READER = re.compile(r"READ_(CSV|PARQUET|(ND)?JSON|XLSX)(_AUTO)?|(PARQUET|DELTA|ICEBERG)_SCAN")


class Sources:
    def __init__(self, question: Question) -> None:
        self.tables: dict[TableName, TableName] = {}  # by key, in the order that origins count them
        self._question = question
        self._language = question.language
        self._known = {table.key(question.language): columns for table, columns in question.known}
        self._rows: dict[TableName, Rows] = {}

    def add(self, source: exp.Expr, scope: Scope, join: exp.Join | None = None) -> None:
        rows = self.read(source, scope)
        scope.influences |= rows.influences
        left = scope.visible
        scope.visible = _joined(left, rows, join, scope) if join else Rows(left.items + rows.items)
        if join:
            scope.influence(JOIN, [join.args.get("on"), join.args.get("match_condition")])
            if join.kind in ("SEMI", "ANTI"):
                scope.visible = left
        self.add_joins(source, scope)

    def add_joins(self, owner: exp.Expr, scope: Scope) -> None:
        for join in owner.args.get("joins") or ():
            self.add(join.this, scope, join)
        for lateral in owner.args.get("laterals") or ():
            self.add(lateral, scope)

    def read(self, source: exp.Expr, scope: Scope) -> Rows:
        """Also makes the source known to the scope by its name."""
        alias = source.args.get("alias")
        rows = self._rows_of(source, alias.columns if alias else [], scope)
        self._name(source, rows, scope)
        for pivot in source.args.get("pivots") or ():
            rows = reshaping.pivoted(rows, pivot, scope)
            if pivot.alias and (names := pivot.args["alias"].columns):
                rows = rows.renamed(list(map(scope.name, names)))
            self._name(pivot if pivot.alias else source, rows, scope)
        return rows

    def _name(self, source: exp.Expr, rows: Rows, scope: Scope) -> None:
        if source.alias:
            scope.sources[scope.key(source.args["alias"].this),] = rows
        elif isinstance(source, exp.Table) and isinstance(source.this, exp.Identifier):
            keys = tuple(map(scope.key, source.parts))
            scope.sources |= {keys[start:]: rows for start in range(len(keys))}

    def _rows_of(self, source: exp.Expr, names: list[exp.Expr], scope: Scope) -> Rows:
        body = source.this if isinstance(source, exp.Table | exp.Lateral | exp.TableFromRows | exp.Subquery) else source
        if isinstance(source, exp.Subquery) and isinstance(body, exp.Table | exp.Subquery | exp.Values):
            inner = scope.nested()  # a join in brackets
            self.add(body, inner)
            scope.sources |= inner.sources
            rows = Rows(inner.visible.items, frozenset(inner.influences))
        elif isinstance(body, exp.Query | exp.Pivot):
            rows = scope.read_subquery(body, scope if isinstance(source, exp.Lateral) else scope.beside())
        elif isinstance(source, exp.Table) and isinstance(body, exp.Identifier | exp.Dot) and not body.find(exp.Func):
            rows = self._named_table(source, scope)
        elif _FILE_READER.fullmatch(operands.function_name(body)):
            rows = self._files(body)
        else:
            return reshaping.function_rows(body, names, scope)
        return rows.renamed(list(map(scope.name, names))) if names else rows

    def _named_table(self, table: exp.Table, scope: Scope) -> Rows:
        parts = [scope.name(part)[0] for part in table.parts]
        if len(parts) == 1 and (key := self._language.key(parts[0])) in scope.ctes:
            return scope.ctes[key]
        if ".".join(parts).upper() in ("DUAL", "SYS.DUAL"):
            return Rows((Field(*scope.name(exp.to_identifier("dummy"))),))
        if len(parts) == 1 and self._language.reads_files and _FILE_NAME.fullmatch(parts[0]):
            return self._table(TableName("", "", parts[0], is_file=True))
        if table.this.args.get("temporary"):
            return Rows((Unlisted(),))
        database, schema = self._question.default_database, self._question.default_schema
        if link := next((place + 1 for place, part in enumerate(parts) if "@" in part), None):
            parts, schema = [*parts[: link - 1], ".".join(parts[link - 1 :])], ""  # Oracle's table@link.domain
        database, schema, name = [database, schema][: max(0, 3 - len(parts))] + parts[-3:]
        return self._table(TableName(database if self._language.has_databases else "", schema, name))

    def _files(self, reader: exp.Expr) -> Rows:
        first = next(reader.iter_expressions(), None)
        paths = [
            path.name
            for path in (first.expressions if isinstance(first, exp.Array) else [first])
            if path and path.is_string
        ]
        each = [self._table(TableName("", "", path, is_file=True)) for path in paths]
        return Rows(tuple(item for rows in each for item in rows.items) or (Unlisted(),))

    def _table(self, table: TableName) -> Rows:
        key = table.key(self._language)
        if key not in self.tables:
            place = len(self.tables)
            self.tables[key] = table
            fields = tuple(table_field(place, name, self._language.key(name)) for name in self._known.get(key, ()))
            self._rows[key] = Rows(fields or (Unlisted(place),))
        return self._rows[key]


def _joined(left: Rows, right: Rows, join: exp.Join, scope: Scope) -> Rows:
    names = [scope.name(name) for name in join.args.get("using") or ()]
    if join.method == "NATURAL":
        names = [
            (f.name, f.key) for f in left.items if isinstance(f, Field) and f.name and f.key and f.key in right.by_key
        ]
    shared: dict[str | None, Field] = {}
    for name, key in names:
        mine, theirs = (rows.find(name, key) or Field(name, key) for rows in (left, right))
        scope.influences |= through(JOIN, mine.origins | theirs.origins)
        shared[key] = {"RIGHT": theirs, "FULL": mine.merged(theirs)}.get(join.side, mine)
    if not scope.language.using_comes_first:
        in_place = [shared.get(item.key, item) if isinstance(item, Field) else item for item in left.items]
        return Rows((*in_place, *(f for key, f in shared.items() if key not in left.by_key), *right.without(shared)))
    return Rows((*shared.values(), *left.without(shared), *right.without(shared)))
