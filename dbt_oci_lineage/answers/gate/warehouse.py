"""CI's warehouse, made to look like production's: each table that a model or a macro names has a stand-in."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from sqlglot import exp

from dbt_oci_lineage.answers.gate import stand_ins
from dbt_oci_lineage.answers.gate.probes import TypeProbe
from dbt_oci_lineage.answers.graph.model import Column
from dbt_oci_lineage.dbt.runner.observer.dbt_oci_observer.channel import Handlers
from dbt_oci_lineage.dbt.runner.waiting import RefusedError, SeedColumn, WaitingDbt
from dbt_oci_lineage.events.secrets.masking import scrub_error
from dbt_oci_lineage.lineage.guard import Guard, may_write
from dbt_oci_lineage.lineage.sql.analysis import AnalysisRequest
from dbt_oci_lineage.lineage.sql.parsing import UnreadableError, parse
from dbt_oci_lineage.lineage.sql.queries import analyse
from dbt_oci_lineage.lineage.sql.tokens import split
from dbt_oci_lineage.util.text import one_line
from dbt_oci_lineage.warehouses import types
from dbt_oci_lineage.warehouses.adapters import warehouse_for
from dbt_oci_lineage.warehouses.dialect import DialectRules
from dbt_oci_lineage.warehouses.gate import GateRules

DescribedColumns = tuple[Column, ...]

_READS_ROWS = re.compile(r"(?is)^(?!.*\bwhere\s+(?:false|1\s*=\s*0)\b[^)]*$).*\bfrom\s+(?!dual\b)")
_MAY_BE_SET_IN_PRODUCTION = re.compile(r"Env var required|Required var")
_SIZED_TEXT = "VARCHAR2(20)"  # if a description loses its length, text with no length proves nothing
_ALIAS = re.compile(r'\bas\s+"?[\w$#]+')
_LITERAL = re.compile(r"'[^']*'|\d+")
Sample = Sequence[Mapping[str, str]]  # the rows that a macro's query finds, with a literal for each family of type


class TableNames:
    """The tables that names in SQL stand for. The first to be given a name keeps it."""

    def __init__(self) -> None:
        self._ids: dict[tuple[str, str], dict[str, str]] = {}  # by schema and name, then by database

    def add(self, parts: Sequence[str | None], id: str) -> None:
        database, schema, name = _lower(parts)
        self._ids.setdefault((schema, name), {}).setdefault(database, id)

    def find(self, parts: Sequence[str | None]) -> str | None:
        database, schema, name = _lower(parts)
        ids = self._ids.get((schema, name), {})
        in_any_database = set(ids.values())
        return ids.get(database) or (in_any_database.pop() if len(in_any_database) == 1 else None)


class DescribedTables(NamedTuple):
    names: TableNames
    columns: Mapping[str, DescribedColumns]  # by id, for those that are known


@dataclass
class Rendering:
    """A model's SQL, and what its macros did to make it."""

    sql: str = ""
    error: str | None = None
    listed: set[str] = field(default_factory=set)  # the ids of the tables that they asked about
    reads_rows: bool = False
    is_made_from_rows: bool = False  # more than its literals may depend on the rows that they read
    refusal: str | None = None  # why one of their statements was not sent


class StandInWarehouse:
    def __init__(
        self, dbt: WaitingDbt, adapter: str, tables: DescribedTables, kind_of: Callable[[str], str | None]
    ) -> None:
        # `tables` are as production's next build will find them. `kind_of` says `table` or `view` of an id.
        self.gate = warehouse_for(adapter).gate
        self._dbt, self._tables, self._kind_of = dbt, tables, kind_of
        self._rules = warehouse_for(adapter).rules
        self._dialect, self._guard = self._rules.dialect, Guard(self._rules, dbt.functions)
        self._stand_in, self.probe = cache(dbt.stand_in), TypeProbe(dbt)

    def render(self, unique_id: str, *, without: str | None = None, pivoted: Sequence[str] = ()) -> Rendering:
        # `without` is the id of a table that macros must not find. `pivoted` are columns that rows may have named.

        def rendered(sample: Sample) -> Rendering:
            rendering = Rendering()
            try:
                rendering.sql = self._dbt.render(unique_id, self._answers(rendering, without, sample))
            except RefusedError as error:
                rendering.error = str(error)
            return rendering

        first = rendered(_sample("ab"))
        if not first.reads_rows or first.refusal:
            return first
        is_alike = _LITERAL.sub("", first.sql) == _LITERAL.sub("", rendered(_sample("cde")).sql)
        first.is_made_from_rows |= bool(first.error) or not is_alike
        words = set(re.findall(r"\w+", first.sql.lower()))
        if values := [name.lower() for name in pivoted if name.isidentifier() and name.lower() not in words]:
            as_in_production = rendered(_sample(values))
            first.sql = first.sql if as_in_production.error else as_in_production.sql
        return first

    def can_describe(self, sql: str) -> bool:
        return not may_write(sql, self._dialect)

    def describe(self, sql: str, tables: DescribedTables | None = None) -> DescribedColumns:
        """Return the query's columns, or raise RefusedError with the warehouse's error."""
        if not self.can_describe(sql):
            raise RefusedError("it is not a plain query")
        described = self._dbt.describe(self._with_stand_ins(sql, tables or self._tables))
        names = [column.name for column in described]
        if repeated := next((name for name in names if names.count(name) > 1), None):  # a query may, but not a table
            raise RefusedError(f'column "{repeated}" is selected more than once')
        return tuple(Column(column.name, column.type) for column in described)

    def of_model(self, sql: str, materialized: str | None, tables: DescribedTables | None = None) -> DescribedColumns:
        """Return the columns of a table or a view of this query, or raise RefusedError if none can be made."""
        if self.gate.has_sequences and materialized in ("table", "incremental"):
            sql = stand_ins.without_sequences(sql, self._dialect)
        columns = self.describe(sql, tables)
        if self.gate.table_fault:
            kinds = {column.name: column.type for column in columns} if self.probe.is_exact(_SIZED_TEXT) else {}
            if error := self.gate.table_fault(kinds, _unnamed(sql, self._rules), is_view=materialized == "view"):
                raise RefusedError(error)
        return columns

    def of_contract(self, unique_id: str, sql: str) -> DescribedColumns:
        """Return the contract's columns, or raise RefusedError with dbt's error if the SQL does not match them."""

        def query(sql: str, adapter: str) -> tuple[str, str | None]:
            # dbt only describes the model's SQL, so it may call any function and name any table.
            return self._with_stand_ins(sql, self._tables), None if self.can_describe(sql) else "it is not a query"

        answers: Handlers = {**self._answers(Rendering(), None, ()), "query": query}
        return self.describe(self._dbt.check_contract(unique_id, sql, answers))

    def of_seed(self, unique_id: str, old: DescribedColumns, *, is_kept: bool) -> DescribedColumns:
        # A table that dbt keeps has its old types, and nothing is lost if those hold the file's values.
        columns = self._dbt.read_seed(unique_id)
        described = self.describe(self._dbt.stand_in([(each.name, each.type) for each in columns], quotes=False))
        described = with_length_units(described, " ".join(f"{each.type}) {each.name}" for each in columns), ())
        was = {column.name: column for column in old}

        def next_column(column: SeedColumn, new: Column) -> Column:
            before = was.get(new.name, new)
            fits = not column.values_need or types.holds(before.type or "", column.values_need)
            stays = fits if is_kept else not (column.values_need or column.is_typed)
            kind, need = (before if stays else new).type or "", column.values_need or ""
            if types.family(need) == "text" == types.family(kind) and not types.holds(kind, need) and new == before:
                raise RefusedError(f"a value of {new.name} has {types.length(need):.0f} bytes, and its type is {kind}")
            return before if stays else new

        return tuple(map(next_column, columns, described))

    def used_without_stand_in(self, sql: str, parents: Sequence[str], selected: DescribedColumns = ()) -> Column | None:
        """Return a column that the query names or selects, and whose type no stand-in can have."""
        used = set(re.findall(r"[\w$#]+", _ALIAS.sub("", sql.lower())))
        used.update(column.name.lower() for column in selected if "*" in sql)
        refused = (column for id in parents for column in self._refused(self._tables.columns.get(id, ())))
        return next((column for column in refused if column.name.lower() in used), None)

    def accepts(self, sql: str, tables: DescribedTables | None = None) -> bool:
        try:
            self.describe(sql, tables)
        except RefusedError:
            return False
        return True

    def may_be_its_own_lack(self, error: str, sql: str, parents: Sequence[str], *, has_control: bool) -> bool:
        """Return whether an error may come from this warehouse or from a stand-in, so that production need not have
        it.
        """
        if (
            _MAY_BE_SET_IN_PRODUCTION.search(error)
            or self.gate.is_no_verdict(error, sql)
            or self.gate.needs_real_tables(sql)
        ):
            return True
        has_stand_ins = all(self.accepts(query) for id in parents if (query := self._query_for(id, self._tables)))
        if not has_stand_ins or self.used_without_stand_in(sql, parents):
            return True
        missing = self.gate.missing_object_in(error)
        return missing is not None and not has_control and not _is_built_in(missing, self._dialect)

    def _answers(self, rendering: Rendering, without: str | None, sample: Sample) -> Handlers:
        def kind(name: list[str | None]) -> str | None:
            # An empty answer says that there is no such table, and None that the real warehouse must be asked.
            if not (id := self._tables.names.find(name)):
                return None
            answer = "" if id == without else self._kind_of(id)
            if answer is None:
                rendering.listed.add(id)
            return answer

        def columns(name: list[str | None]) -> list[tuple[str, str | None]] | None:
            if not (id := self._tables.names.find(name)):
                return None
            rendering.listed.add(id)
            if id == without:
                return []
            return [(each.name, each.type or "") for each in self._tables.columns.get(id, ())] or None

        def query(sql: str, adapter: str) -> tuple[str, str | None]:
            sent = self._with_stand_ins(sql, self._tables, rendering.listed, sample)
            if refusal := self._guard.refusal(sql) or _reading_of_real_rows(sent, self._rules, self.gate):
                rendering.refusal = refusal
            elif _READS_ROWS.search(sql):
                rendering.reads_rows = True
                rendering.is_made_from_rows |= sent == sql  # it reads the data dictionary, which is only CI's
            return sent, refusal

        def no_rows() -> bool:
            rendering.is_made_from_rows |= rendering.reads_rows
            return True

        return {"kind": kind, "columns": columns, "query": query, "no_rows": no_rows}

    def _with_stand_ins(
        self, sql: str, tables: DescribedTables, read: set[str] | None = None, sample: Sample = ()
    ) -> str:
        def stand_in(parts: Sequence[str]) -> str | None:
            id = tables.names.find(parts)
            if id and read is not None:
                read.add(id)
            return self._query_for(id, tables, sample) if id else None

        return stand_ins.with_stand_ins(sql, self._dialect, stand_in)

    def _refused(self, columns: DescribedColumns) -> list[Column]:
        self.probe.ask(column.type or "" for column in columns)
        return [column for column in columns if self.probe.is_refused(column.type or "")]

    def _query_for(self, id: str, tables: DescribedTables, sample: Sample = ()) -> str | None:
        refused = self._refused(tables.columns.get(id, ()))
        columns = tuple((c.name, "" if c in refused else c.type or "") for c in tables.columns.get(id, ()))
        rows = tuple(tuple(row.get(types.family(kind), "null") for _, kind in columns) for row in sample)
        return self._stand_in(columns, rows) if columns else None


def with_length_units(described: DescribedColumns, sql: str, known: Sequence[Column]) -> DescribedColumns:
    # Oracle's description does not say whether a length counts characters. A cast does, or a column of that name.

    def with_unit(column: Column) -> Column:
        sized = re.fullmatch(r"((?:VARCHAR2|CHAR)\((\d+))\)", column.type or "")
        if not sized:
            return column
        cast = re.search(rf'(?i)\(\s*{sized[2]}\s*(char|byte)?\s*\)\s*\)\s*(?:as\s+)?"?{re.escape(column.name)}\b', sql)
        namesakes = [
            each.type for each in known if each.name == column.name and types.family(each.type or "") == "text"
        ]
        same_length = [kind for kind in namesakes if kind and types.length(kind) == int(sized[2])]
        unit = (cast[1] or "") if cast else next(iter(same_length or namesakes), None) or ""
        return Column(column.name, f"{sized[1]} CHAR)") if unit.upper().rstrip(")").endswith("CHAR") else column

    return tuple(map(with_unit, described))


def _unnamed(sql: str, rules: DialectRules) -> str | None:
    """Return the first expression that the query selects with no alias."""
    try:
        query = parse(next(split(sql, rules.dialect)), rules).unnest()
    except (UnreadableError, RecursionError):
        return None  # the warehouse has accepted the query, and that verdict stands
    selected = (each.unnest() for each in query.selects) if isinstance(query, exp.Query) else ()
    unnamed = (each for each in selected if not isinstance(each, exp.Alias | exp.Column | exp.Dot | exp.Star))
    return next((each.sql(rules.dialect, comments=False) for each in unnamed), None)


def _reading_of_real_rows(sql: str, rules: DialectRules, gate: GateRules) -> str | None:
    """Return why a macro's query, with its stand-ins, must not be sent. It may read only the data dictionary."""
    if re.match(r"(?is)(?:\s|/\*.*?\*/|--[^\n]*)*(?:describe|desc|show)\b", sql):
        return None
    names = (".".join(filter(None, table[1:3])) for table in analyse(AnalysisRequest(sql, rules)).tables)
    real = [*(name for name in names if not gate.is_in_dictionary(name)), *gate.functions_that_read(sql)]
    return f"its macros' query reads {real[0]}, which has no stand-in" if real else None


def _sample(texts: Sequence[str]) -> Sample:
    """Make a row for each text. Every sample spans the same numbers and dates, so a date spine is as long in each."""
    days = [1, 9, *[5] * len(texts)]
    return [
        {"number": str(day), "text": f"'{text}'", "time": f"date '2020-01-0{day}'", "boolean()": "false"}
        for day, text in zip(days, [*texts, texts[0]], strict=False)
    ]


def _is_built_in(function: str, dialect: str | None) -> bool:
    # PostgreSQL also says that `sum(text)` does not exist.
    from sqlglot import Dialect

    return function.upper() in Dialect.get_or_raise(dialect).parser_class.FUNCTIONS


def _lower(parts: Sequence[str | None]) -> tuple[str, str, str]:
    database, schema, name = ((part or "").strip('"').lower() for part in ("", "", *parts)[-3:])
    return database, schema, name


def shown_error(error: str) -> str:
    """Return an error without its secrets, and without the SQL that it quotes, which is not the user's."""
    return one_line(
        re.sub(
            r"(?m)^\s*(?:LINE \d+:.*|\^+|Database Error|Runtime Error|Candidate functions:[\s\S]*)\s*$",
            "",
            scrub_error(error),
        ),
        600,
    )
