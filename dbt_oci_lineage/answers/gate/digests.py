"""Digests of what a query computes, which are equal however it is laid out, cased, aliased or split into CTEs.

Column lineage will not do for this: `price * 2` and `price * 3` have the same origins.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from dbt_oci_lineage.lineage.sql.scope import is_keyword

Keeps = Callable[[exp.Expr], bool]  # whether a condition of WHERE counts

_NOT_LOGIC = ("alias", "quoted", "with_", "hint", "comments")
_SAID_ELSEWHERE = ("expressions", "from_", "joins", "laterals", "where", "group", "order", "distinct", "windows")
_FOLDS_CASE = (exp.Identifier, exp.Var, exp.Anonymous)


def keep_all(condition: exp.Expr) -> bool:
    return True


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(errors="replace"), digest_size=12).hexdigest()


@dataclass(frozen=True)
class Shape:
    """The digests of a query or a table: one of its rows, and one of each column."""

    rows: str
    columns: tuple[tuple[str, str], ...] = ()  # names in lower case, and digests
    others: tuple[str, ...] = ()  # a digest for each source whose columns are not listed
    tables: frozenset[str] = frozenset()

    def find(self, name: str) -> str | None:
        return next((value for column, value in self.columns if column == name), None)

    def guess(self, name: str) -> str:
        return self.find(name) or digest(*self.others, name)


@dataclass
class _DigestScope:
    ctes: dict[str, Shape]
    outer: "_DigestScope | None" = None
    sources: list[tuple[str, Shape]] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)
    windows: dict[str, exp.Expr] = field(default_factory=dict)


class Digester:
    def __init__(self, known: Mapping[str, Sequence[str]], keeps: Keeps = keep_all, *, has_casts: bool = True) -> None:
        # `known` holds tables' columns. A table goes by its schema if that is a key there.
        self.named: set[str] = set()  # the digests of all that the SQL refers to by name, used or not
        self.missing: set[tuple[frozenset[str], str]] = set()  # names that no source has, with the tables behind those
        self.unions: list[tuple[tuple[str, ...], ...]] = []  # the columns of the two sides of each union by position
        self.short_branches: list[tuple[frozenset[str], tuple[str, ...]]] = []  # their tables, and what each lacks
        self._known, self._keeps, self._has_casts = known, keeps, has_casts

    def shape(self, query: exp.Expr, outer: _DigestScope | None = None) -> Shape:
        scope = _DigestScope(dict(outer.ctes) if outer else {}, outer)
        for cte in query.args["with_"].expressions if query.args.get("with_") else ():
            if cte.parent.args.get("recursive"):
                scope.ctes[cte.alias.lower()] = Shape("itself", others=("itself",))
            scope.ctes[cte.alias.lower()] = _renamed(self.shape(cte.this, scope), cte)
        if isinstance(query, exp.Select):
            return self._select(query, scope)
        if isinstance(query, exp.SetOperation):
            return self._set_operation(query, scope)
        return self._source(query, scope)

    def _set_operation(self, query: exp.SetOperation, scope: _DigestScope) -> Shape:
        left, right = self.shape(query.this, scope), self.shape(query.expression, scope)
        if query.args.get("by_name"):
            names = dict.fromkeys(name for name, _ in (*left.columns, *right.columns))
            columns = tuple((name, digest(left.guess(name), right.guess(name))) for name in names)
        elif left.others or right.others:  # positions are not known, so any column on the right may matter
            names = dict.fromkeys(name for name, _ in left.columns)
            columns = tuple((name, digest(left.guess(name), right.guess(name), right.columns)) for name in names)
        else:
            self.unions.append(tuple(tuple(name for name, _ in side.columns) for side in (left, right)))
            short, long = sorted((left, right), key=lambda side: len(side.columns))
            if len(short.columns) < len(long.columns):
                self.short_branches.append((short.tables, tuple(n for n, _ in long.columns if not short.find(n))))
            columns = tuple((a[0], digest(a[1], b[1])) for a, b in zip(left.columns, right.columns, strict=False))
            columns += left.columns[len(columns) :]
        others = (digest(left.others, right.others),) if left.others or right.others else ()
        compares = query.args.get("distinct") or not isinstance(query, exp.Union)
        scope.aliases = dict(columns)
        limits = self._limits(query, scope, columns)
        rows = digest(query.key, left.rows, right.rows, _values(columns, others) if compares else None, limits)
        return Shape(rows, columns, others, left.tables | right.tables)

    def _select(self, query: exp.Select, scope: _DigestScope) -> Shape:
        clauses = query.args
        scope.windows = {window.name.lower(): window for window in clauses.get("windows") or ()}
        facts: list[object] = [self._add(clauses["from_"].this, scope)] if clauses.get("from_") else ["no table"]
        facts += [self._join(join, scope) for join in clauses.get("joins") or ()]
        facts += [self._add(lateral, scope) for lateral in clauses.get("laterals") or ()]
        columns, others = self._select_list(query, scope)
        where = [self._value(c, scope) for c in conditions(clauses.get("where")) if self._keeps(c)]
        more = {"where": sorted(where), "limit": self._limits(query, scope, columns)}
        if group := clauses.get("group"):
            keys = [e for e in query.expressions if not e.find(exp.AggFunc)] if group.args.get("all") else []
            more["group"] = sorted(self._key(key, scope, columns) for key in (*keys, *group.iter_expressions()))
        if distinct := clauses.get("distinct"):
            on = distinct.args.get("on")
            more["distinct"] = [self._value(on, scope)] if on else _values(columns, others)
        for name, clause in clauses.items():
            if clause and name not in (*_SAID_ELSEWHERE, *_NOT_LOGIC, "limit", "offset"):
                more[name] = [self._value(clause, scope)]
        facts += sorted((name, said) for name, said in more.items() if said)
        rows = digest(*facts) if len(facts) > 1 else str(facts[0])
        return Shape(rows, columns, others, frozenset().union(*(shape.tables for _, shape in scope.sources)))

    def _limits(self, query: exp.Expr, scope: _DigestScope, columns: Sequence[tuple[str, str]]) -> list[str]:
        # The order of a table's rows matters only where some are cut off.
        order = query.args["order"].expressions if query.args.get("order") else ()
        keys = [
            digest(self._key(key.this, scope, columns), bool(key.args.get("desc")), bool(key.args.get("nulls_first")))
            for key in order
        ]
        cuts = [self._value(clause, scope) for name in ("limit", "offset") if (clause := query.args.get(name))]
        is_picked = query.args.get("distinct") and query.args["distinct"].args.get("on")
        is_numbered = keys and any(name.name.lower() == "rownum" for name in query.root().find_all(exp.Column))
        return [*cuts, *keys] if cuts or is_picked or is_numbered else []

    def _select_list(
        self, query: exp.Select, scope: _DigestScope
    ) -> tuple[tuple[tuple[str, str], ...], tuple[str, ...]]:
        columns: list[tuple[str, str]] = []
        others: list[str] = []
        for place, item in enumerate(query.expressions):
            if isinstance(item, exp.Star) or (isinstance(item, exp.Column) and item.is_star):
                star, qualifier = (item, "") if isinstance(item, exp.Star) else (item.this, item.table.lower())
                shapes = [shape for alias, shape in scope.sources if qualifier in ("", alias)]
                columns += self._star(star, shapes, scope)
                others += [other for shape in shapes for other in shape.others] if shapes else [digest(qualifier)]
            elif item.find(exp.Columns):
                others.append(digest(self._value(item, scope), [shape.columns for _, shape in scope.sources]))
            else:
                columns.append(((item.alias_or_name or str(place)).lower(), self._value(item, scope)))
                scope.aliases.setdefault(*columns[-1])
        return tuple(columns), tuple(others)

    def _star(self, star: exp.Expr, shapes: Sequence[Shape], scope: _DigestScope) -> Iterator[tuple[str, str]]:
        left_out = set()
        for column in star.args.get("except_") or ():
            self._value(column, scope)  # notes that the SQL needs it
            left_out.add(column.name.lower())
        replaced = {alias.alias.lower(): self._value(alias, scope) for alias in star.args.get("replace") or ()}
        renamed = {alias.this.name.lower(): alias.alias.lower() for alias in star.args.get("rename") or ()}
        for name, value in (column for shape in shapes for column in shape.columns):
            if name not in left_out:
                left_out.add(name)
                yield renamed.get(name, name), replaced.pop(name, value)
        yield from replaced.items()

    def _join(self, join: exp.Join, scope: _DigestScope) -> object:
        rows = self._add(join.this, scope)
        using = [name.name.lower() for name in join.args.get("using") or ()]
        self.named.update(shape.guess(name) for name in using for _, shape in scope.sources)
        for name in using:
            self._note_if_missing(name, [scope.sources[-1][1]])
            self._note_if_missing(name, [shape for _, shape in scope.sources[:-1]])
        on = sorted(self._value(condition, scope) for condition in conditions(join.args.get("on")))
        kind = "" if join.kind in ("INNER", "OUTER", "CROSS") else join.kind
        return join.side, kind, join.method, rows, using, on, self._value(join.args.get("match_condition"), scope)

    def _add(self, source: exp.Expr, scope: _DigestScope) -> str:
        shape = self._source(source, scope)
        # With a table on both sides of a join, it matters which side a column is from.
        if twins := sum(bool(shape.tables & earlier.tables) for _, earlier in scope.sources):
            columns = tuple((name, f"{value} {twins}") for name, value in shape.columns)
            shape = replace(shape, columns=columns, others=tuple(f"{other} {twins}" for other in shape.others))
        scope.sources.append((source.alias_or_name.lower(), shape))
        return shape.rows

    def _source(self, source: exp.Expr, scope: _DigestScope) -> Shape:
        if isinstance(source, exp.Table) and isinstance(source.this, exp.Identifier):
            shape = self._table(source, scope)
        elif isinstance(source, exp.Subquery | exp.Lateral) and isinstance(source.this, exp.Query):
            shape = self.shape(source.this, scope)
        else:  # a function, VALUES, or joins in brackets
            inside = frozenset().union(*(self._table(table, scope).tables for table in source.find_all(exp.Table)))
            whole = self._structure(source, scope)
            shape = Shape(whole, others=(whole,), tables=inside)
        for clause in (*(source.args.get("pivots") or ()), *filter(None, [source.args.get("sample")])):
            whole = digest(
                shape.rows, shape.columns, self._value(clause, _DigestScope(scope.ctes, scope, [("", shape)]))
            )
            shape = Shape(whole, others=(whole,), tables=shape.tables)
        return _renamed(shape, source)

    def _table(self, table: exp.Table, scope: _DigestScope) -> Shape:
        if not table.db and (cte := scope.ctes.get(table.name.lower())):
            return cte
        name = table.db if table.db in self._known else ".".join(part.name.lower() for part in table.parts)
        columns = tuple((column.lower(), digest(name, column.lower())) for column in self._known.get(name, ()))
        return Shape(digest(name), columns, () if columns else (name,), frozenset([name]))

    def _key(self, key: exp.Expr, scope: _DigestScope, columns: Sequence[tuple[str, str]]) -> str:
        is_place = key.is_int and 0 < int(key.name) <= len(columns)
        return columns[int(key.name) - 1][1] if is_place else self._value(key, scope)

    def _value(self, node: object, scope: _DigestScope) -> str:
        while isinstance(node, exp.Alias | exp.Paren) or (isinstance(node, exp.Cast) and not self._has_casts):
            node = node.this
        if isinstance(node, list):
            return digest(*(self._value(item, scope) for item in node))
        if not isinstance(node, exp.Expr):
            return repr(node)
        if isinstance(node, exp.Column) and not node.is_star:
            self._check(node, scope)
            column = _column(node, scope)
            self.named.add(column.partition(" ")[0])  # without a struct's fields
            return column
        if isinstance(node, exp.Query | exp.Table) and not isinstance(node.this, exp.Func):
            shape = self.shape(node.unnest(), scope)
            if isinstance(node.parent, exp.Exists):
                return digest(shape.rows)
            return digest(shape.rows, _values(shape.columns, shape.others))
        if isinstance(node, exp.EQ | exp.NEQ):
            return digest(node.key, sorted(self._value(side, scope) for side in (node.this, node.expression)))
        if isinstance(node, exp.Window) and (base := scope.windows.get(node.alias.lower())):
            return digest(self._structure(node, scope), [self._value(e, scope) for e in base.iter_expressions()][1:])
        if node.is_star and not isinstance(node.parent, exp.Count):
            return digest([(shape.columns, shape.others) for _, shape in scope.sources])
        return self._structure(node, scope)

    def _check(self, column: exp.Column, scope: _DigestScope) -> None:
        *qualifiers, name = (part.name.lower() for part in column.parts)
        scopes = [scope]
        # The `x` of `(select max(x) from this)` must be in `this`, even if the outer query has one.
        while scopes[-1].outer and (qualifiers or not isinstance(column.parent, exp.AggFunc)):
            scopes.append(scopes[-1].outer)
        sources = [source for each in scopes for source in each.sources]
        if qualifiers:
            self._note_if_missing(name, [shape for alias, shape in sources if alias == qualifiers[-1]][:1])
        elif not (is_keyword(name) or name in dict(sources) or any(name in each.aliases for each in scopes)):
            self._note_if_missing(name, [shape for _, shape in sources])

    def _note_if_missing(self, name: str, shapes: Sequence[Shape]) -> None:
        if shapes and not any(shape.others or shape.find(name) for shape in shapes):
            self.missing.add((frozenset().union(*(shape.tables for shape in shapes)), name))

    def _structure(self, node: exp.Expr, scope: _DigestScope) -> str:
        skipped = () if isinstance(node, exp.PivotAlias) else _NOT_LOGIC
        parts = {name: self._value(part, scope) for name, part in node.args.items() if part and name not in skipped}
        is_text = node.is_string or not isinstance(node.this, str) or not isinstance(node, _FOLDS_CASE)
        return digest(node.key, sorted((name, part if is_text else part.lower()) for name, part in parts.items()))


def conditions(clause: exp.Expr | None) -> Iterator[exp.Expr]:
    """Yield the operands of AND, without `true` and `1 = 1`."""
    pending = [clause] if clause else []
    while pending:
        node = pending.pop()
        if isinstance(node, exp.Where | exp.And | exp.Paren):
            pending += node.iter_expressions()
        elif not _is_always_true(node):
            yield node


def _is_always_true(node: exp.Expr) -> bool:
    if isinstance(node, exp.EQ):
        return bool(node.this.is_number and node.this == node.expression)
    return node == exp.true()


def _column(column: exp.Column, scope: _DigestScope | None) -> str:
    parts = [part.name.lower() for part in column.parts]
    unlisted: list[str] = []
    while scope:
        for place in reversed(range(1, len(parts))):
            if shape := next((shape for alias, shape in scope.sources if alias == parts[place - 1]), None):
                return _field(shape.guess(parts[place]), parts[place + 1 :])
        listed = (*(shape.find(parts[0]) for _, shape in scope.sources), scope.aliases.get(parts[0]))
        if digested := next(filter(None, listed), None):
            return _field(digested, parts[1:])
        unlisted = unlisted or [other for _, shape in scope.sources for other in shape.others]
        scope = scope.outer
    return _field(digest(*unlisted, parts[0]), parts[1:])


def _field(value: str, path: list[str]) -> str:
    return " ".join([value, *path])


def _renamed(shape: Shape, owner: exp.Expr) -> Shape:
    names = [name.lower() for name in owner.alias_column_names]
    values = [value for _, value in shape.columns] or [digest(shape.others, place) for place in range(len(names))]
    return replace(shape, columns=(*zip(names, values, strict=False), *shape.columns[len(names) :]))


def _values(columns: Sequence[tuple[str, str]], others: Sequence[str]) -> list[str]:
    return sorted([*(value for _, value in columns), *others])
