"""The names that one SELECT can see, and the tracing of an expression back through them."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from sqlglot import exp

from dbt_oci_lineage.lineage.sql import operands
from dbt_oci_lineage.lineage.sql.analysis import CONDITIONAL, DIRECT, IDENTITY, TRANSFORMATION, WINDOW, Origin, Subtype
from dbt_oci_lineage.lineage.sql.rows import ITS_ROWS, STEP, Field, Origins, Rows, Types, lost, stronger, through
from dbt_oci_lineage.lineage.sql.tokens import generator_of
from dbt_oci_lineage.warehouses.dialect import DialectRules

# Words that parse as columns, and must not be taken for those of a table whose columns are unknown.
_ROW_PSEUDO_COLUMN = re.compile(
    r"rowid|ora_rowscn|ctid|tableoid|_partition(time|date)|_table_suffix|_file_name|_metadata|metadata\$\w+"
    r"|versions_(xid|operation|(start|end)(scn|time))|object_value|sys_nc_\w+\$",
    re.I,
)
_PSEUDO_COLUMN = re.compile(
    r"rownum|sysdate|systimestamp|user|uid|(db|session)timezone|(session|system)_user|connect_by_\w+|localtime(stamp)?"
    rf"|current_(date|time|timestamp|user|role|schema|catalog|database)|binary_(float|double)_(nan|infinity)"
    rf"|{_ROW_PSEUDO_COLUMN.pattern}",
    re.I,
)
_DATE_PART = re.compile(r"(iso)?(year|quarter|month|week|day|hour|minute|(milli|micro|nano)?second)s?|epoch|dow", re.I)
_DATE_FUNCTION = re.compile(r"(?!(TRY_)?TO_).*(DATE|TIME|TRUNC).*")
_VECTOR_OPTION = re.compile(
    r"cosine|dot|euclidean(_squared)?|l2_squared|hamming|manhattan|jaccard|int8|float(32|64)|binary|dense|sparse", re.I
)
_CLAUSES = (Subtype.JOIN, Subtype.FILTER, Subtype.GROUP_BY, Subtype.SORT)
_NAME_HOLDERS = (exp.Column, exp.ColumnDef)
_HAVE_NO_ORIGINS = (exp.Identifier, exp.Literal, exp.DataType)
ACCESSES = (exp.Dot, exp.Bracket, exp.StructExtract, exp.JSONExtract, exp.JSONExtractScalar)  # of a struct's field
_LEAVES = (exp.Column, exp.Star, exp.Columns, exp.Exists, exp.Query, *ACCESSES)
_TYPE_KEEPERS = (exp.Alias, exp.Paren, exp.Min, exp.Max)


def is_keyword(word: str) -> bool:
    """Return whether it may be a pseudo-column or a date's part, on some warehouse."""
    return bool(_PSEUDO_COLUMN.fullmatch(word) or _DATE_PART.fullmatch(word)) or word.lower() == "level"


class NotedStep(NamedTuple):
    name: str | None  # that it defines
    expression: exp.Expr
    origins: Origins


class Scope(Struct):
    rules: DialectRules
    read_subquery: Callable[[exp.Expr, "Scope"], Rows]
    read_member: Callable[[exp.Expr, "Scope"], Field | None]  # of a struct
    outer: "Scope | None" = None
    ctes: dict[str, Rows] = {}
    sources: dict[tuple[str, ...], Rows] = {}  # by alias, or by name with any qualifiers
    visible: Rows = Rows()  # what `*` means
    aliases: dict[str | None, Field] = {}  # of the select list, where they may be used
    windows: dict[str, exp.Window] = {}
    influences: set[Origin] = set()
    distinct_by: Origins = frozenset()  # of its sources
    has_hierarchy: bool = False
    has_met_struct: bool = False  # or something that may be one, in the expressions that it has traced
    each_column: Field | None = None  # what DuckDB's COLUMNS() stands for at the moment
    followed: dict[int | None, str] = {}  # the statement's names so far, by place in the text
    steps: dict[str, NotedStep] | None = None  # the statement's expressions so far, if they are wanted

    def nested(self) -> "Scope":
        ctes = dict(self.ctes)
        return Scope(
            self.rules, self.read_subquery, self.read_member, self, ctes, followed=self.followed, steps=self.steps
        )

    def beside(self) -> "Scope":
        """Return the scope of a subquery in FROM, which reaches the tables before it only by their names."""
        return Scope(
            self.rules,
            self.read_subquery,
            self.read_member,
            self.outer,
            self.ctes,
            self.sources,
            followed=self.followed,
            steps=self.steps,
        )

    def with_step(self, made: Field, expression: exp.Expr) -> Field:
        """Note that the expression defines the field. The step then travels on as one more of its origins."""
        if self.steps is None or (isinstance(expression.unnest(), exp.Column) and made.origins):
            return made
        key, origins = f"{id(expression)} {made.name}", made.origins
        self.steps.setdefault(key, NotedStep(made.name, expression, origins))
        reads_no_column = all(origin.table == STEP for origin in origins)
        if reads_no_column and (operands.has_aggregate(expression) or expression.find(exp.Window)):
            origins |= {origin for origin in self.influences if origin.column == ITS_ROWS}
        return replace(made, origins=origins | {Origin(STEP, key)})

    def name(self, identifier: exp.Expr) -> tuple[str, str]:
        """Return the name as the warehouse stores it, and as it compares."""
        identifier = identifier.this if isinstance(identifier, _NAME_HOLDERS) else identifier
        is_quoted = bool(identifier.args.get("quoted")) or identifier.is_string
        stored = self.rules.spell(identifier.name, is_quoted=is_quoted)
        self.followed[identifier.meta.get("start")] = stored
        return stored, self.rules.key(stored)

    def key(self, identifier: exp.Expr) -> str:
        return self.name(identifier)[1]

    def influence(self, kind: Subtype, expressions: Iterable[exp.Expr | None]) -> None:
        for expression in filter(None, expressions):
            self.influences |= self.trace(expression, kind)

    def trace(self, expression: exp.Expr, kind: Subtype = IDENTITY) -> Origins:
        # A loop, not recursion, because a sum of a thousand terms is a thousand levels deep.
        traced: set[Origin] = set()
        variables: set[str] = set()
        is_clause = kind in _CLAUSES
        pending = [(expression, kind, False)]
        while pending:
            node, kind, is_masked = pending.pop()
            if isinstance(node, _HAVE_NO_ORIGINS):
                continue
            if isinstance(node, exp.Comprehension):
                variables.add(self.key(node.expression))
            elif isinstance(node, exp.Window) and (base := self.windows.get(node.alias.lower())):
                pending.append((base, stronger(kind, WINDOW), is_masked))
            if variables and isinstance(node, exp.Column) and self.key(node.parts[0]) in variables:
                self.name(node)
            elif isinstance(node, _LEAVES) and (origins := self._leaf(node, is_clause=is_clause)) is not None:
                traced |= through(kind, origins, masks=is_masked)
            elif kind in DIRECT:
                traits = operands.traits_of(node)
                if traits.returns_rows:
                    self.influence(Subtype.JOIN, node.iter_expressions())
                self.has_met_struct |= traits.packs
                is_masked = is_masked or traits.masks
                for child, use in traits.uses(node):
                    pending.append((child, stronger(kind, use), is_masked))
            else:
                pending += [(child, kind, is_masked) for child in node.iter_expressions() if not child.is_star]
        return frozenset(traced)

    def trace_all(self, expressions: Iterable[exp.Expr], kind: Subtype = TRANSFORMATION) -> Origins:
        return frozenset(origin for expression in expressions for origin in self.trace(expression, kind))

    def types(self, expression: exp.Expr) -> Types:
        while isinstance(expression, _TYPE_KEEPERS) and not expression.expressions:
            expression = expression.this
        if isinstance(expression, exp.Cast):
            return frozenset([generator_of(self.rules.dialect).generate(expression.to)])
        return self.column(expression).types if isinstance(expression, exp.Column) else frozenset()

    def column(self, column: exp.Column) -> Field:
        parts = column.parts
        for size in range(len(parts) - 1, 0, -1):
            if (source := self.source(parts[:size])) is not None:
                name, key = self.name(parts[size])
                is_pseudo = key not in source.by_key and _ROW_PSEUDO_COLUMN.fullmatch(name)
                field, inside = Field(name, key) if is_pseudo else source.find(name, key), parts[size + 1 :]
                break
        else:
            if len(parts) > 1 and (not self.rules.has_bare_structs or column.name.lower() in ("nextval", "currval")):
                return Field(*self.name(parts[-1]))
            field, inside = self._unqualified(parts[0], column), parts[1:]
        if field is None:
            return Field(*self.name(parts[-1]), lost(".".join(part.name for part in parts)))
        for part in inside:
            field = field.member(*self.name(part))
        return field

    def source(self, qualifiers: Sequence[exp.Expr]) -> Rows | None:
        key = tuple(map(self.key, qualifiers))
        if key in self.sources:
            return self.sources[key]
        rows = next((scope.sources[key] for scope in self._outwards() if key in scope.sources), None)
        if rows is None and len(key) == 2 and not self.rules.has_bare_structs:
            return self.source(qualifiers[1:])  # Oracle lets `hr.emp.id` name a column of `from emp`
        return rows

    def owner(self, column: exp.Column) -> str | None:
        """Return the name of this query's own source that has the column, which is empty if it has no name."""
        *qualifiers, key = map(self.key, column.parts)
        if qualifiers:
            return qualifiers[-1] if (qualifiers[-1],) in self.sources else None
        if key in self.visible.by_key:
            return next((name[-1] for name, rows in self.sources.items() if key in rows.by_key), "")
        unknown = {name[-1] for name, rows in self.sources.items() if rows.unlisted}
        return unknown.pop() if len(unknown) == 1 and self.column(column).origins else None

    def _leaf(self, node: exp.Expr, *, is_clause: bool) -> Origins | None:
        if isinstance(node, exp.Column) and not isinstance(node.this, exp.Star):
            column = self.column(node)
            self.has_met_struct |= column.members is not None
            return column.origins
        self.has_met_struct = True  # each of these may be one, or be taken from one
        if isinstance(node, exp.Column):
            return (self.source(node.parts[:-1]) or Rows()).origins
        if isinstance(node, exp.Star | exp.Columns):
            return self.each_column.origins if self.each_column else self.visible.origins
        if isinstance(node, exp.Exists) and isinstance(node.this, exp.Query):
            return through(CONDITIONAL, self.read_subquery(node.this, self).influences)
        if isinstance(node, exp.Query):
            rows = self.read_subquery(node, self)
            if not is_clause:
                return rows.origins | through(CONDITIONAL, rows.influences)
            self.influences |= rows.influences
            return rows.origins
        if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Func):
            return through(TRANSFORMATION, self._receiver(node.this) | self.trace(node.expression))
        if member := self.read_member(node, self):
            return member.origins
        return None

    def _receiver(self, receiver: exp.Expr) -> Origins:
        """Return what stands before the dot of a call: a column, or else the function's schema or package."""
        parts = list(receiver.flatten()) if isinstance(receiver, exp.Dot) else [receiver]
        if not all(isinstance(part, exp.Identifier) for part in parts):
            return lost()  # sqlglot has turned its columns into bare words
        key = self.key(parts[0])
        if len(parts) > 1 and (source := self.source(parts[:1])) is not None:
            field = source.find(*self.name(parts[1]))
            return field.origins if field else lost(parts[1].name)
        if self.rules.has_bare_structs and (field := self.visible.by_key.get(key) or self.aliases.get(key)):
            return field.origins
        return lost(parts[0].name) if self.rules.chains_functions and self.visible.unlisted else frozenset()

    def _unqualified(self, identifier: exp.Expr, column: exp.Column) -> Field | None:
        name, key = self.name(identifier)
        if key in self.visible.by_key:
            return self.visible.by_key[key]
        # After `trim(a) as a`, the table is known to have an `a`, which wins.
        if (alias := self.aliases.get(key)) and not (self.visible.unlisted and self._reads_itself(alias)):
            return alias
        if self._is_keyword(identifier, column):
            return Field(name, key)
        whole_row = self.sources.get((key,))
        if whole_row and (_is_argument(column) or not any(u.tables for u in whole_row.unlisted)):
            return Field(name, key, through(TRANSFORMATION, whole_row.origins), members=whole_row)
        if not self.visible.unlisted:
            return self.outer._unqualified(identifier, column) if self.outer else None
        could_be_outer = any(key in scope.visible.by_key for scope in self._outwards())
        return None if could_be_outer else self.visible.find(name, key)

    def _reads_itself(self, alias: Field) -> bool:
        return any(self.rules.key(origin.column) == alias.key for origin in alias.origins)

    def _is_keyword(self, identifier: exp.Expr, column: exp.Column) -> bool:
        if identifier.args.get("quoted"):
            return False
        word = identifier.name
        call = column.parent
        if _is_vector_option(column):
            return True
        if self.rules.has_bare_date_parts and _DATE_PART.fullmatch(word) and isinstance(call, exp.Anonymous):
            return len(call.expressions) > 1 and bool(_DATE_FUNCTION.fullmatch(operands.function_name(call)))
        return bool(_PSEUDO_COLUMN.fullmatch(word)) or (self.has_hierarchy and word.lower() == "level")

    def _outwards(self) -> Iterable["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.outer


def _is_vector_option(column: exp.Column) -> bool:
    """Return whether it is a metric or a number format, as in `vector_distance(a, b, cosine)`."""
    is_option = bool(column.index) and _VECTOR_OPTION.fullmatch(column.name)
    return bool(is_option) and "VECTOR" in operands.function_name(column.parent)


def _is_argument(column: exp.Column) -> bool:
    parent = column.parent
    while (
        isinstance(parent, exp.Order | exp.Limit | exp.Distinct | exp.IgnoreNulls | exp.HavingMax)
        and column.arg_key == "this"
    ):
        parent = parent.parent
    return isinstance(parent, exp.Func)
