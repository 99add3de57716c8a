"""The tables that a statement names, and what each name stands for: a real table, a file or a temporary table."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sqlglot import exp

from dbt_oci_lineage.lineage.sql.analysis import (
    Analysis,
    AnalysisRequest,
    Origin,
    OutputColumn,
    TableName,
    UnlistedColumns,
)
from dbt_oci_lineage.lineage.sql.rows import LOST, UNKNOWN, Field, Rows, Unlisted, table_field
from dbt_oci_lineage.lineage.sql.tokens import NAME, WORD, TokenizedStatement

_FILE_NAME = re.compile(r".*\.(csv|tsv|parquet|json|jsonl|ndjson|xlsx)(\.gz|\.zst)?|\w+://.*", re.I)
_ALWAYS_TEMPORARY = re.compile(r"(.*\.)?(#|ora\$ptt_|(pg_temp|_session|global_temp)\.).*", re.I)
_TEMPORARY_SCHEMAS = ("temp", "temp.main", "pg_temp", "_session", "global_temp", "tempdb")

_NAME = re.compile(rf"(?<!\S){NAME}")
_CTE = re.compile(
    rf"(?<!\S)(?:with|recursive|,) (?P<name>{WORD})(?:\(\d+ [^()]*\)\d+ )?as (?:not )?(?:materialized )?\("
)
_ENDS_FROM = re.compile(
    r"where|(group|order|order_siblings|connect|cluster|distribute|sort)(_by)?|start(_with)?|having|qualify"
    r"|window|limit|offset|fetch|for|union|intersect|except|minus|model|when|returning|into|view|settings|option|;"
)
_NOT_A_TABLE = re.compile(r"select|with|from|values|lateral|table|unnest|only|stream|@.*")


@dataclass(frozen=True)
class Contents:
    """Rows, and all the real tables that were read to make them."""

    rows: Rows = Rows((UNKNOWN,))  # noqa: RUF009  # it is frozen
    tables: tuple[int, ...] = ()


class Tables:
    def __init__(self, request: AnalysisRequest) -> None:
        self.rules = request.rules
        self._request = request
        self._known = {table.key(request.rules): columns for table, columns in request.known}
        self._views = {table.key(request.rules): columns for table, columns in request.views}
        self._current_schema: str | None = None  # once a statement has changed it
        self._names: list[TableName] = []  # in the order that origins count them
        self._real: dict[TableName, Contents] = {}  # by key
        self._temporary: dict[TableName, Contents] = {}
        self._read: list[int] = []

    def read(self, table: exp.Table) -> Rows:
        return self._reading(self.contents(table))

    def read_file(self, path: str) -> Rows:
        return self._reading(self._of_real(TableName("", "", path, is_file=True)))

    @property
    def names(self) -> tuple[TableName, ...]:
        """Return every real table so far, even one that only gave its columns' names to an empty copy."""
        return tuple(self._names)

    def known_columns(self) -> Iterator[str]:
        return (column for columns in self._known.values() for column in columns)

    def take_read(self) -> tuple[int, ...]:
        """Return the real tables that were read since the last call."""
        read, self._read = self._read, []
        return tuple(dict.fromkeys(read))

    def contents(self, table: exp.Table) -> Contents:
        parts = self._parts(table)
        if self.is_temporary(table):
            return self._temporary.get(self._temporary_key(table), Contents())
        if ".".join(parts).upper() in ("DUAL", "SYS.DUAL"):
            dummy = self.rules.spell("dummy", is_quoted=False)
            return Contents(Rows((Field(dummy, self.rules.key(dummy)),)))
        if len(parts) == 1 and self.rules.reads_files and _FILE_NAME.fullmatch(parts[0]):
            return self._of_real(TableName("", "", parts[0], is_file=True))
        return self._of_real(self.name(table))

    def name(self, table: exp.Table) -> TableName:
        parts = self._parts(table)
        database, schema = self._request.default_database, self._current_schema or self._request.default_schema
        is_searched_for = self.rules.has_plsql or self.rules.views_search_own_schema
        is_bare = len(parts) == 1 and "@" not in parts[0] and is_searched_for and not self._current_schema
        if "@" in parts:
            at = parts.index("@")
            parts[at - 1 : at + 2] = ["".join(parts[at - 1 : at + 2])]
        if link := next((place + 1 for place, part in enumerate(parts) if "@" in part), None):
            parts, schema = [*parts[: link - 1], ".".join(parts[link - 1 :])], ""  # Oracle's table@link.domain
        if len(parts) == 1:
            parts = [schema, *parts]
        database, schema, name = [database, *parts][-3:]
        return TableName(database if self.rules.has_databases else "", schema, name, is_bare=is_bare)

    def set_current_schema(self, schema: exp.Table) -> None:
        self._current_schema = self._parts(schema)[-1]

    def called(self, call: exp.Table) -> exp.Table | None:
        """Return the table that `name(...)` is: one that we were told of, or one quoted in full, as dbt does."""
        if not isinstance(call.this, exp.Anonymous):
            return None
        name = exp.to_identifier(call.this.this, quoted=None if isinstance(call.this.this, exp.Expr) else False)
        table = exp.Table(this=name, **{key: part.copy() for key in ("db", "catalog") if (part := call.args.get(key))})
        is_rendered = len(table.parts) == 3 and all(part.args.get("quoted") for part in table.parts)
        return table if is_rendered or self.name(table).key(self.rules) in self._known else None

    def is_temporary(self, table: exp.Table) -> bool:
        is_made = bool(self._temporary) and self._temporary_key(table) in self._temporary
        return is_made or bool(_ALWAYS_TEMPORARY.fullmatch(".".join(self._parts(table))))

    def set_temporary(self, table: exp.Table, contents: Contents) -> None:
        self._temporary[self._temporary_key(table)] = contents

    def drop_temporary(self, table: exp.Table) -> None:
        self._temporary.pop(self._temporary_key(table), None)

    def analysis(self, contents: Contents) -> Analysis:
        # Origins are numbered afresh, by the tables that were read for these contents alone.
        rows, places = contents.rows, {table: place for place, table in enumerate(contents.tables)}

        def numbered(origins: Iterable[Origin]) -> tuple[Origin, ...]:
            return tuple(
                sorted(Origin(places[o.table], o.column, o.kind, o.is_masked) for o in origins if o.table in places)
            )

        def column(field: Field) -> OutputColumn:
            named = sorted(type_ for type_ in field.types if isinstance(type_, str))
            passed = numbered(type_ for type_ in field.types if not isinstance(type_, str))
            return OutputColumn(field.name, numbered(field.origins), (*named, *passed))

        unlisted = [
            UnlistedColumns(origin.table if origin else None, numbered(rest.origins))
            for rest in rows.unlisted
            for origin in numbered(rest.tables) or (None,)
        ]
        untraced = {o.column for item in rows.items for o in item.origins if o.table == LOST}
        untraced |= {origin.column for origin in rows.influences if origin.table == LOST}
        untraced |= {"*" for rest in rows.unlisted if len(rest.tables) > 1}
        return Analysis(
            tables=tuple(self._names[table] for table in contents.tables),
            columns=tuple(column(item) for item in rows.items if isinstance(item, Field)),
            unlisted=tuple(unlisted),
            influences=numbered(rows.influences),
            untraced=tuple(sorted(untraced)),
        )

    def _reading(self, contents: Contents) -> Rows:
        self._read += contents.tables
        return contents.rows

    def _of_real(self, table: TableName) -> Contents:
        key = table.key(self.rules)
        if key not in self._real:
            place = len(self._names)
            self._names.append(table)
            names = self._views.get(key) or [(name, name) for name in self._known.get(key, ())]
            fields = tuple(table_field(place, stored, seen, self.rules.key(seen)) for seen, stored in names)
            self._real[key] = Contents(Rows(fields or (Unlisted(frozenset([Origin(place, "")])),)), (place,))
        return self._real[key]

    def _parts(self, table: exp.Table) -> list[str]:
        parts = [
            self.rules.spell(part.name, is_quoted=bool(part.args.get("quoted")) or part.is_string)
            for part in table.parts
        ]
        if table.this.args.get("global_"):
            parts[-1] = f"##{parts[-1]}"
        elif table.this.args.get("temporary"):
            parts[-1] = f"#{parts[-1]}"
        return parts

    def _temporary_key(self, table: exp.Table) -> TableName:
        *qualifiers, name = self._parts(table)
        is_bare = not qualifiers or ".".join(qualifiers).lower() in _TEMPORARY_SCHEMAS
        own = TableName("", "", name) if is_bare and not self.rules.temporaries_are_in_schemas else self.name(table)
        return own.key(self.rules)


def tables_read(statement: TokenizedStatement) -> Iterator[exp.Table]:
    """Yield the tables of a statement that cannot be parsed, from its tokens alone.

    A name that may be something else is left out: a CTE's, a function's, or an array of an earlier table.
    """
    names = {span.start: span for span in map(statement.span, _NAME.finditer(statement.outline))}
    words = [*statement.words, "", ""]
    texts = [token.text.lower() for token in statement.tokens]
    ctes = {texts[statement.span(match, "name").start] for match in _CTE.finditer(statement.outline)}
    aliases: set[str] = set()
    for place in _sources(statement):
        if not (span := names.get(place)) or _NOT_A_TABLE.fullmatch(words[place]):
            continue
        is_call = words[span.stop].startswith(("(", "{", "-"))
        if not is_call and texts[place] not in (ctes if span.stop == place + 1 else ctes | aliases):
            yield statement.table(span)
        alias = span.stop + 1 if words[span.stop] == "as" else span.stop
        aliases.update(texts[alias : alias + 1], [texts[span.stop - 1]])


def _sources(statement: TokenizedStatement) -> Iterator[int]:
    """Yield the places where an item of a FROM clause starts."""
    clauses = [""]  # the one that each open bracket is in; FROM in `extract(day from d)` follows no SELECT
    is_next = False
    for place, word in enumerate(statement.words):
        before = statement.words[place - 1] if place else ""
        starts_item, is_next = is_next, False
        if word in ("[", "{") or (word.startswith("(") and word != "(+)"):
            is_next = starts_item and word.startswith("(")
            clauses.append("from" if is_next else "")
        elif word in ("]", "}") or word.startswith(")"):
            clauses = clauses[:-1] or [""]
        elif before == ".":
            continue
        elif word == "from":
            is_operator = before == "distinct" or statement.words[place + 1 : place + 2] in (["first"], ["last"])
            if not is_operator and (clauses[-1] in ("select", "set") or not place):
                clauses[-1], is_next = "from", True
        elif word == "using" and statement.words[0] == "merge" and clauses == [""]:
            clauses[-1], is_next = "from", True
        elif word in (",", "join"):
            is_next = clauses[-1] == "from" and before != "array"
        elif word in ("select", "set") or (clauses[-1] == "from" and _ENDS_FROM.fullmatch(word)):
            clauses[-1] = word
        elif starts_item:
            yield place
