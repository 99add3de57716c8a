"""The observer's lookup of columns, over an adapter that is made up."""

from collections import defaultdict
from types import SimpleNamespace

from dbt.adapters.base import BaseRelation

from dbt_oci_lineage.dbt.runner.observer.dbt_oci_observer.columns import ColumnLookup


class FakeAdapter:
    """`catalog` is what its macro lists, and `described` what it says of one table. Either may be an error."""

    def __init__(self, kind, catalog=(), described=None, relation_class=BaseRelation, connect=object):
        self.kind, self.catalog, self.described, self.Relation = kind, catalog, described or {}, relation_class
        self.config = SimpleNamespace(credentials=SimpleNamespace(database="db"))
        self.connections = SimpleNamespace(get_thread_connection=lambda: self)
        self.calls = []
        self._connect, self._handle = connect, None

    @property
    def handle(self):
        self._handle = self._handle or self._connect()
        return self._handle

    def type(self):
        return self.kind

    def supports(self, _):
        return True

    def acquire_connection(self, _=None):
        self._handle = None

    release_connection = acquire_connection

    def execute_macro(self, macro, kwargs):
        self.calls.append(macro)
        if "relation" in kwargs:
            return self.described[kwargs["relation"].database]
        headings = "TABLE_SCHEMA", "TABLE_NAME", "COLUMN_NAME", "COLUMN_INDEX", "COLUMN_TYPE"
        return SimpleNamespace(column_names=headings, rows=_or_raise(self.catalog))

    def get_columns_in_relation(self, relation):
        self.calls.append(relation.identifier)
        return _or_raise(self.described.get(relation.identifier, []))


def _or_raise(answer):
    if isinstance(answer, Exception):
        raise answer
    return answer


def relation(adapter, name):
    parts = dict(zip(("database", "schema", "identifier"), name.split("."), strict=True))
    quoting = {key: part.startswith('"') for key, part in parts.items()}
    return adapter.Relation.create(**{key: part.strip('"') for key, part in parts.items()}, quote_policy=quoting)


def look_up(adapter, *names, are_declared=True):
    """What the journal would say."""
    answer = SimpleNamespace(tables=defaultdict(list), resolved={}, views={}, error=None, caught=[], is_partial=False)

    def write(kind, rows=(), error=None, caught=None, name=None, to=None, view_columns=(), *, is_partial=False):
        if kind == "resolved":
            answer.resolved[_dotted(name)] = to and _dotted(to)
            answer.views |= {_dotted(to): list(view_columns)} if view_columns else {}
        for *table, column, _, column_type in rows:
            answer.tables[_dotted(table)].append((column, column_type))
        answer.error, answer.is_partial = answer.error or error, answer.is_partial or is_partial
        answer.caught += filter(None, [caught])

    ColumnLookup(adapter, write).look_up([relation(adapter, name) for name in names], are_declared=are_declared)
    return answer


def _dotted(name):
    return ".".join(filter(None, name))
