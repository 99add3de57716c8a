"""Columns from Oracle's data dictionary: one bound query an owner, and more only for names that are not tables."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

from .answers import Answers, LookupAnswer, TableKey, TypedColumns, WantedRelation
from .column_types import sized

_MAX_LIST_ITEMS = 1000  # ORA-01795
_ROWS_A_FETCH = 5000  # the driver's default is a round trip for each 100
_PUBLIC = "PUBLIC"

# An invisible column has no COLUMN_ID, and `select *` leaves it out.
_COLUMNS = """
select table_name, column_name,
       data_type, data_type_owner, data_type_mod, data_length, data_precision, data_scale, char_length, char_used
from sys.all_tab_columns
where owner = :owner_name and table_name in ({names}) and column_id is not null
order by column_id
"""
# A database with no vectors has no VECTOR_INFO.
_VECTORS = """
select table_name, column_name, vector_info from sys.all_tab_columns
where owner = :owner_name and table_name in ({names}) and data_type = 'VECTOR'
"""
# This view can take minutes on a large database.
_SYNONYMS = """
select synonym_name, table_owner, table_name, db_link from sys.all_synonyms
where owner = :owner_name and synonym_name in ({names})
"""
_EDITIONING_VIEWS = """
select v.view_name, v.table_name, c.view_column_name, c.table_column_name
from sys.all_editioning_views v
join sys.all_editioning_view_cols c on c.owner = v.owner and c.view_name = v.view_name
where v.owner = :owner_name and v.view_name in ({names})
order by c.view_column_id
"""
_SESSION = "select sys_context('userenv', 'session_user'), sys_context('userenv', 'current_schema') from dual"


class OracleObject(NamedTuple):
    owner: str
    name: str  # with its `@LINK`, if it is remote

    @property
    def is_remote(self) -> bool:
        return "@" in self.name


class DataType(NamedTuple):
    name: str | None
    owner: str | None
    modifier: str | None
    length: int
    precision: int | None
    scale: int | None
    char_length: int | None
    char_used: str | None

    @property
    def ddl(self) -> str:
        name = self.name or ""
        if self.owner:  # an object type. Oracle's own, such as XMLTYPE, are written alone
            qualified = name if self.owner in ("SYS", _PUBLIC) else f"{self.owner}.{name}"
            return f"{self.modifier} {qualified}" if self.modifier else qualified
        if name in ("CHAR", "VARCHAR2", "NCHAR", "NVARCHAR2") and self.char_length:
            counts_characters = self.char_used == "C" and not name.startswith("N")
            return f"{name}({self.char_length}{' CHAR' if counts_characters else ''})"
        if name == "NUMBER" and self.scale is not None:
            return sized(name, self.precision or "*", self.scale)
        if name in ("NUMBER", "FLOAT"):
            return sized(name, self.precision)
        return sized(name, self.length if name in ("RAW", "UROWID") else None)


class Need(NamedTuple):
    """An object that must be read first. Those that need the quickest query go first."""

    is_synonym: bool
    object: OracleObject


class Dictionary:
    """What has been read of Oracle's data dictionary so far."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._tables: dict[OracleObject, TypedColumns] = {}  # empty for a name that is not a table
        self._synonyms: dict[OracleObject, OracleObject | None] = {}

    def read_columns(self, owner: str, names: list[str]) -> None:
        rows = self._about(_COLUMNS, owner, names)
        vectors = [table for table, _, kind, type_owner, *_ in rows if kind == "VECTOR" and not type_owner]
        exact = {(table, column): kind for table, column, kind in self._about(_VECTORS, owner, vectors)}
        self._tables |= {OracleObject(owner, name): [] for name in names}
        for table, column, *data_type in rows:
            self._tables[OracleObject(owner, table)].append(
                (column, exact.get((table, column)) or DataType(*data_type).ddl)
            )

    def read_synonyms(self, owner: str, names: list[str]) -> None:
        rows = self._about(_SYNONYMS, owner, names)
        self._synonyms |= dict.fromkeys(OracleObject(owner, name) for name in names)
        for name, to_owner, to_name, link in rows:
            self._synonyms[OracleObject(owner, name)] = OracleObject(
                to_owner or "", f"{to_name}@{link}" if link else to_name
            )

    def resolve(self, wanted: WantedRelation) -> LookupAnswer | Need:
        """Resolve a name as Oracle does: a table or a private synonym in the schema, and then a public synonym."""
        named = OracleObject(*wanted.name[1:])
        may_be_public = not wanted.is_declared and not named.is_remote
        places = [named]
        if may_be_public:  # it had no schema in the SQL, or one that ALTER SESSION may have given it
            places = [OracleObject(named.owner or self._session[1], named.name), OracleObject(_PUBLIC, named.name)]
        followed: set[OracleObject] = set()
        while places:
            place = places.pop(0)
            if place.is_remote or self._tables.get(place):
                return LookupAnswer(wanted, (wanted.name[0], *place), self._tables.get(place, []))
            if place not in self._tables and place.owner != _PUBLIC:
                return Need(is_synonym=False, object=place)
            if place not in self._synonyms:
                return Need(is_synonym=True, object=place)
            if (target := self._synonyms[place]) and place not in followed:
                followed.add(place)
                # For a synonym of a public synonym, TABLE_OWNER is the former's creator.
                places = [target, OracleObject(_PUBLIC, target.name)]
        # ALL_SYNONYMS hides another user's synonyms for remote tables, so only the user's own schema is certain.
        is_absent = may_be_public and not followed and named.owner in ("", self._session[0])
        return LookupAnswer(wanted, None if is_absent else wanted.name, [])

    def behind_editioning_views(self, owner: str, answers: list[LookupAnswer]) -> list[LookupAnswer]:
        """Return a new answer for each editioning view, with the table that it covers."""
        tables: dict[str, str] = {}
        columns = defaultdict(list)
        names = [answer.table[2] for answer in answers if answer.table]
        for view, table, in_view, in_table in self._about(_EDITIONING_VIEWS, owner, names):
            tables[view] = table
            columns[view].append((in_view, in_table))
        self.read_columns(owner, list(tables.values()))
        behind = []
        for answer in answers:
            if answer.table and (view := answer.table[2]) in tables:
                # A user who may read only the view is not shown the table's other columns.
                types = dict(answer.columns)
                shown = [(in_table, types[in_view]) for in_view, in_table in columns[view] if in_view in types]
                own = self._tables[OracleObject(owner, tables[view])] or shown
                behind.append(
                    LookupAnswer(answer.wanted, (answer.table[0], owner, tables[view]), own, tuple(columns[view]))
                )
        return behind

    @cached_property
    def _session(self) -> tuple[str, str]:
        """Return the user, and the schema of a bare name.

        Under IAM, or after a logon trigger, neither is the profile's.
        """
        ((user, schema),) = self._rows(_SESSION)
        return user, schema

    def _about(self, query: str, owner: str, names: list[str]) -> list[Any]:
        unique, rows = list(dict.fromkeys(names)), []
        for start in range(0, len(unique), _MAX_LIST_ITEMS):
            binds = {f"n{place}": name for place, name in enumerate(unique[start : start + _MAX_LIST_ITEMS])}
            rows += self._rows(query.format(names=", ".join(f":{bind}" for bind in binds)), owner_name=owner, **binds)
        return rows

    def _rows(self, sql: str, **binds: str) -> list[Any]:
        with self._connection.cursor() as cursor:
            cursor.arraysize = _ROWS_A_FETCH
            cursor.execute(sql, binds)
            return list(cursor.fetchall())


def by_dictionary(adapter: Any, batch: list[WantedRelation]) -> Answers:
    """Run one query at a time, so that its answers are written before the next can get stuck."""
    dictionary = Dictionary(adapter.connections.get_thread_connection().handle)
    may_be_editioned = defaultdict(list)  # by owner
    while batch:
        steps = {wanted: dictionary.resolve(wanted) for wanted in batch}
        answers = [step for step in steps.values() if isinstance(step, LookupAnswer)]
        yield answers
        for answer in answers:
            if answer.table and answer.columns and _may_be_editioned(answer.wanted.name, answer.table):
                may_be_editioned[answer.table[1]].append(answer)
        batch = [wanted for wanted, step in steps.items() if isinstance(step, Need)]
        if needs := [step for step in steps.values() if isinstance(step, Need)]:
            is_synonym, (owner, _) = min(needs, key=lambda need: need.is_synonym)
            names = [need.object.name for need in needs if (need.is_synonym, need.object.owner) == (is_synonym, owner)]
            read = dictionary.read_synonyms if is_synonym else dictionary.read_columns
            read(owner, list(dict.fromkeys(names))[:_MAX_LIST_ITEMS])
    for owner, answers in may_be_editioned.items():
        yield dictionary.behind_editioning_views(owner, answers)


def _may_be_editioned(asked: TableKey, resolved: TableKey) -> bool:
    # E-Business Suite reaches its editioning views through synonyms, and ends their names with `#`.
    is_through_synonym = asked[2] != resolved[2] or asked[1] not in ("", resolved[1])
    return is_through_synonym or resolved[2].endswith("#")
