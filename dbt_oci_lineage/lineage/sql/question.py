"""What the SQL analysis is asked, and what it answers. Both cross a pipe and are cached, so neither needs sqlglot."""

from typing import Literal, NamedTuple

from msgspec import Struct

IDENTITY, TRANSFORMATION, AGGREGATION = DIRECT = ("IDENTITY", "TRANSFORMATION", "AGGREGATION")  # weakest first
JOIN, FILTER, GROUP_BY, SORT, WINDOW, CONDITIONAL = "JOIN", "FILTER", "GROUP_BY", "SORT", "WINDOW", "CONDITIONAL"


class Language(Struct, frozen=True):
    """How one warehouse reads SQL."""

    dialect: str | None = None  # sqlglot's name for it
    fold: Literal["upper", "lower"] | None = None  # what happens to a name that is not quoted
    ignores_case: bool = True
    has_lateral_aliases: bool = False  # `select 1 as a, a + 1`
    has_databases: bool = True
    reads_files: bool = False  # `from 'orders.csv'`
    using_comes_first: bool = True  # in `select *`, the columns of a join's USING
    unnest_spreads_structs: bool = False  # into columns of their own
    pivot_keeps_quotes: bool = False  # of a value, in its column's name; sqlglot does not know that

    def spell(self, name: str, is_quoted: bool) -> str:
        """A name as the warehouse stores it."""
        if is_quoted or self.fold is None:
            return name
        return name.upper() if self.fold == "upper" else name.lower()

    def key(self, stored_name: str) -> str:
        """Equal for two names that the warehouse takes to be the same."""
        return stored_name.lower() if self.ignores_case else stored_name


class TableName(NamedTuple):
    database: str
    schema: str
    name: str
    is_file: bool = False

    def key(self, language: Language) -> "TableName":
        if self.is_file:
            return self
        return TableName(language.key(self.database), language.key(self.schema), language.key(self.name))


class Origin(NamedTuple):
    table: int  # a place in Analysis.tables
    column: str
    kind: str = IDENTITY
    is_masked: bool = False


class Question(Struct, frozen=True):
    sql: str
    language: Language = Language()
    default_database: str = ""
    default_schema: str = ""
    known: tuple[tuple[TableName, tuple[str, ...]], ...] = ()  # tables, and their columns' names


class OutputColumn(Struct, frozen=True, array_like=True, gc=False):
    name: str | None  # None: the warehouse makes one up
    origins: tuple[Origin, ...] = ()
    # Its type is certain if these all agree. Each is a type's name, or a column whose type passes through.
    types: tuple[str | Origin, ...] = ()


class UnlistedColumns(Struct, frozen=True):
    """Output columns that cannot be listed: those of an unknown table, or ones computed from `origins`."""

    table: int | None
    origins: tuple[Origin, ...]


class Analysis(Struct, frozen=True):
    tables: tuple[TableName, ...] = ()
    columns: tuple[OutputColumn, ...] = ()
    unlisted: tuple[UnlistedColumns, ...] = ()
    influences: tuple[Origin, ...] = ()  # on which rows there are, and in what order
    untraced: tuple[str, ...] = ()  # names whose table could not be told
    error: str | None = None

    @property
    def names(self) -> tuple[str, ...] | None:
        """The output's columns, if every one is known."""
        names = tuple(column.name for column in self.columns if column.name is not None)
        return names if names and len(names) == len(self.columns) and not self.unlisted else None
