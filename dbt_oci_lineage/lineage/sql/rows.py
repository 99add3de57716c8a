"""The result of any query, CTE or table: its columns, and where each one comes from."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property

from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.lineage.sql.analysis import DIRECT, IDENTITY, TRANSFORMATION, Origin, Subtype

Origins = frozenset[Origin]
Types = frozenset[str | Origin]  # see OutputColumn.types; empty when the type is not known

LOST = -1  # an origin's table, when it could not be told. Those that reach the output are counted.
# These two exist only while a column's steps are sought.
STEP = -2  # the table of an origin that stands for an expression. Its column is the step's key.
ITS_ROWS = ""  # the column of an origin that stands for a table's rows


def lost(name: str = "*") -> Origins:
    return frozenset([Origin(LOST, name)])


@cache
def stronger(outer: Subtype, inner: Subtype) -> Subtype:
    """Return the kind of a two-step path. An indirect step decides it, and the one nearest the output first."""
    if outer not in DIRECT:
        return outer
    return max(outer, inner, key=DIRECT.index) if inner in DIRECT else inner


def through(kind: Subtype, origins: Iterable[Origin], *, masks: bool = False) -> Origins:
    if kind is IDENTITY and not masks:
        return frozenset(origins)
    return frozenset([Origin(o.table, o.column, stronger(kind, o.kind), masks or o.is_masked) for o in origins])


class Field(Struct, frozen=True, gc=False):
    name: str | None = None
    key: str | None = None
    origins: Origins = frozenset()
    types: Types = frozenset()
    members: "Rows | None" = None  # of a struct or a whole row, or an array of either, that the query itself packed
    is_struct: bool = False  # certainly one, and not an array

    def merged(self, other: "Field") -> "Field":
        types = self.types | other.types if self.types and other.types else frozenset()
        if self.members and other.members:
            members: Rows | None = self.members.union_by_name(other.members)
        elif not other.origins:  # it is NULL or a constant
            members = self.members
        else:
            members = None if self.origins else other.members
        return Field(self.name, self.key, self.origins | other.origins, types, members)

    def member(self, name: str, key: str) -> "Field":
        member = self.members and self.members.find(name, key)
        return (member or Field(name, key, self.origins)).through(TRANSFORMATION)

    def through(self, kind: Subtype, also: Origins = frozenset()) -> "Field":
        members = self.members and self.members.through(kind, also)
        return Field(self.name, self.key, through(kind, self.origins) | also, members=members)

    def named(self, name: str | None, key: str | None) -> "Field":
        return Field(name, key, self.origins, self.types, self.members, self.is_struct)


def table_field(table: int, column: str, name: str, key: str) -> Field:
    """Return a table's column, under the name that SQL has for it."""
    itself = frozenset([Origin(table, column)])
    return Field(name, key, itself, itself)


class Unlisted(Struct, frozen=True, gc=False):
    """Any number of columns with unknown names: those of some tables, or ones computed from `origins`."""

    tables: frozenset[Origin] = frozenset()  # each column comes from its namesake in these, in this way
    origins: Origins = frozenset()
    claims: frozenset[str] = frozenset()  # keys that are its own, if the SQL uses them, and no unknown table's

    def field(self, name: str, key: str) -> Field:
        own = frozenset(replace(table, column=name) for table in self.tables)
        is_unchanged = not self.origins and all(origin.kind == IDENTITY for origin in own)
        origins = frozenset(replace(o, column=name) if o.table == LOST else o for o in self.origins)
        return Field(name, key, own | origins, frozenset(own if is_unchanged else ()))

    def through(self, kind: Subtype, also: Origins = frozenset()) -> "Unlisted":
        return Unlisted(through(kind, self.tables), through(kind, self.origins) | also, self.claims)


UNKNOWN = Unlisted(origins=lost())
Item = Field | Unlisted


class Rows(Struct, frozen=True, dict=True):
    items: tuple[Item, ...] = ()
    influences: Origins = frozenset()
    distinct_by: Origins = frozenset()  # these become influences once the rows are counted or summed

    @cached_property
    def by_key(self) -> dict[str | None, Field]:
        return {item.key: item for item in reversed(self.items) if isinstance(item, Field)}

    @cached_property
    def unlisted(self) -> list[Unlisted]:
        return [item for item in self.items if isinstance(item, Unlisted)]

    @property
    def origins(self) -> Origins:
        """Return the origins of all the columns together."""
        listed = frozenset(origin for item in self.items for origin in item.origins)
        return listed | lost() if any(rest.tables for rest in self.unlisted) else listed

    def through(self, kind: Subtype, also: Origins = frozenset()) -> "Rows":
        return Rows(tuple(item.through(kind, also) for item in self.items), self.influences)

    def find(self, name: str, key: str) -> Field | None:
        # The SQL ran, so a name that is not listed belongs to the only table whose columns are unknown.
        if key in self.by_key:
            return self.by_key[key]
        owners = [rest for rest in self.unlisted if key in rest.claims] or self.unlisted
        return owners[0].field(name, key) if len(owners) == 1 else None

    def without(self, keys: Iterable[str | None]) -> tuple[Item, ...]:
        unwanted = set(keys)
        return tuple(item for item in self.items if isinstance(item, Unlisted) or item.key not in unwanted)

    def renamed(self, names: Sequence[tuple[str, str]]) -> "Rows":
        """Rename the columns as `alias (a, b)` does.

        A name that falls after unlisted columns cannot be matched to its column.
        """
        known = self.items[: self.items.index(self.unlisted[0])] if self.unlisted else self.items
        fields = [item for item in known if isinstance(item, Field)]
        rest = self.items[len(names) :]
        if len(names) > len(known):
            origins = Rows(self.items[len(known) :]).origins if self._ends_with_one_function else lost()
            later = Unlisted(origins=origins)
            fields += [later.field(*name) for name in names[len(known) :]]
            rest = (later,) if self.unlisted else ()
        named = (field.named(*name) for field, name in zip(fields, names, strict=False))
        return replace(self, items=(*named, *rest))

    @property
    def _ends_with_one_function(self) -> bool:
        """Return whether its only unlisted columns are a table function's, and come last."""
        if len(self.unlisted) != 1:
            return False
        return self.unlisted[0] == self.items[-1] and not self.unlisted[0].tables

    def union(self, other: "Rows") -> "Rows":
        items = list(self.items)
        has_same_shape = len(self.unlisted) <= 1 and list(map(type, self.items)) == list(map(type, other.items))
        for place, (mine, theirs) in enumerate(zip(self.items, other.items, strict=False)):
            if isinstance(mine, Field) and isinstance(theirs, Field):
                items[place] = mine.merged(theirs)
            elif has_same_shape and isinstance(mine, Unlisted) and isinstance(theirs, Unlisted):
                items[place] = Unlisted(mine.tables | theirs.tables, mine.origins | theirs.origins)
            else:  # from here on, the columns cannot be lined up
                missing = lost() if Rows(other.items[place:]).origins else frozenset()
                items[place:] = [item.through(IDENTITY, missing) for item in items[place:]]
                break
        return Rows(tuple(items), self.influences | other.influences)

    def union_by_name(self, other: "Rows") -> "Rows":
        def matched(field: Field, rows: Rows) -> Field:
            if not field.name or not field.key or (field.key not in rows.by_key and not rows.unlisted):
                return field
            return field.merged(rows.find(field.name, field.key) or UNKNOWN.field(field.name, field.key))

        mine = [matched(item, other) if isinstance(item, Field) else item for item in self.items]
        theirs = [matched(item, self) if isinstance(item, Field) else item for item in other.without(self.by_key)]
        items = (*mine, *(item for item in theirs if item not in self.unlisted))
        return Rows(items, self.influences | other.influences)
