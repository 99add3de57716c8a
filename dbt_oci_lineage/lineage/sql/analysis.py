"""The request for an analysis of SQL, and its result. Both cross a pipe and are cached, so neither needs sqlglot."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from dbt_oci_lineage.util.enums import StrEnum
from dbt_oci_lineage.warehouses.dialect import DialectRules


class Subtype(StrEnum):
    """The subtypes of a transformation in OpenLineage's column lineage."""

    IDENTITY = "IDENTITY"
    TRANSFORMATION = "TRANSFORMATION"
    AGGREGATION = "AGGREGATION"
    JOIN = "JOIN"
    FILTER = "FILTER"
    GROUP_BY = "GROUP_BY"
    SORT = "SORT"
    WINDOW = "WINDOW"
    CONDITIONAL = "CONDITIONAL"


IDENTITY, TRANSFORMATION, AGGREGATION, JOIN, FILTER, GROUP_BY, SORT, WINDOW, CONDITIONAL = Subtype
DIRECT = (IDENTITY, TRANSFORMATION, AGGREGATION)  # weakest first


class TableName(NamedTuple):
    database: str
    schema: str
    name: str
    is_file: bool = False
    is_bare: bool = False  # the SQL gave no schema, and only the database knows which one its session has

    @classmethod
    def of_dataset(cls, parts: Sequence[str], rules: DialectRules) -> "TableName":
        """Return the table that the parts of a dataset's name stand for."""
        database, schema, name = ["", "", *parts][-3:]
        return cls(database if rules.has_databases else "", schema, name)

    def key(self, rules: DialectRules) -> "TableName":
        if self.is_file:
            return self
        return TableName(rules.key(self.database), rules.key(self.schema), rules.key(self.name))


class Origin(Struct, frozen=True, array_like=True, order=True, gc=False):
    table: int  # an index into Analysis.tables
    column: str
    kind: Subtype = IDENTITY
    is_masked: bool = False


class Rename(NamedTuple):
    old: TableName
    new: TableName
    statement: int  # an index into the request's


class AnalysisRequest(Struct, frozen=True):
    sql: str
    rules: DialectRules = DialectRules()
    default_database: str = ""
    default_schema: str = ""
    known: tuple[tuple[TableName, tuple[str, ...]], ...] = ()  # tables, and their columns' names
    # Names that stand for an editioning view: each column's name in the view, and in its table.
    views: tuple[tuple[TableName, tuple[tuple[str, str], ...]], ...] = ()
    # What ran in the same session, each perhaps several statements. With `sql`, only their temporary tables matter.
    statements: tuple[str, ...] = ()
    earlier: tuple[str, ...] = ()  # of other hooks, which made or filled work tables
    later: tuple[str, ...] = ()  # which dropped those

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.sql, *self.statements, *self.earlier)

    @property
    def size(self) -> int:
        return sum(map(len, self.texts))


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
    error: str | None = None  # `tables` is then all that is known
    writes: "tuple[Write, ...]" = ()  # for a request with no `sql`: one for each table that its statements wrote
    renames: tuple[Rename, ...] = ()  # in the order that those statements made them
    unread: int = 0  # of those statements, the ones that may have written something and could not be read

    @property
    def names(self) -> tuple[str, ...] | None:
        """Return the names of the output's columns, if every one is known."""
        names = tuple(column.name for column in self.columns if column.name is not None)
        return names if names and len(names) == len(self.columns) and not self.unlisted else None


class Write(Struct, frozen=True):
    """All that some statements put in one table. The analysis's columns have that table's names."""

    table: TableName
    analysis: Analysis
    statements: tuple[int, ...] = ()  # indexes into the request's
