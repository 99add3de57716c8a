"""Which of a model's expressions differ from the baseline's, and whether its rows do."""

import ast
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec import Struct, structs
from sqlglot import exp

from dbt_oci_lineage.graph.model import Definition, Table
from dbt_oci_lineage.impact import code
from dbt_oci_lineage.impact.digests import Digester, Keeps, Shape, conditions, digest
from dbt_oci_lineage.lineage.sql.parsing import UnreadableError, parse
from dbt_oci_lineage.lineage.sql.tokens import Statement, split
from dbt_oci_lineage.warehouses.adapters import warehouse_for
from dbt_oci_lineage.warehouses.dialect import DialectRules

log = logging.getLogger(__name__)

_KEYS_OF_ROWS = ("strategy", "unique_key")  # of an incremental model's configuration
_END_OF_USERS_PYTHON = "# This part is user provided model code"
_SHORT = 20_000  # characters
_NEW_COLUMN = "a column that is yet to be added"


class Difference(Struct, frozen=True):
    columns: frozenset[str] = frozenset()  # in lower case
    only_cast: frozenset[str] = frozenset()  # of those
    rows: bool = False
    is_known: bool = True


class Reading(Struct, frozen=True):
    """What a model's SQL comes to, against some columns. Names are in lower case."""

    names: tuple[str, ...] | None  # of its own columns, if all are known
    missing: frozenset[tuple[tuple[str, ...], str]]  # names that it needs, each with the tables that should have had it
    line_up: tuple[tuple[tuple[str, ...], ...], ...]


def place_of(table: Table) -> tuple[str, str]:
    """Its schema and name, in lower case."""
    *_, schema, name = f".{table.name.lower()}".split(".")
    return schema, name


@dataclass(frozen=True)
class Model:
    """One side's version of a table."""

    table: Table
    parents: Sequence[Table]  # with the names that this side knows them by
    places: frozenset[str]  # the schemas and targets of both sides

    @property
    def definition(self) -> Definition:
        return self.table.definition or Definition(None, None, None, None, None, None, {})

    @cached_property
    def rules(self) -> DialectRules:
        return warehouse_for(self.definition.adapter or self.table.namespace.partition(":")[0]).rules

    @cached_property
    def sql(self) -> str:
        tables = {place_of(table): table.id for table in (*self.parents, self.table)}
        has_batches = self.definition.incremental.get("strategy") == "microbatch"
        sql = code.normalised(self.definition.sql or "", tables, self.places, has_batches)
        return code.without_run_ids(sql, self.definition.invocation_id)

    @cached_property
    def columns(self) -> dict[str, list[str]]:
        tables = (self.table, *self.parents)
        return {
            code.marker(table.id): [column.name for column in table.columns if table.has_schema] for table in tables
        }

    def statements(self, sql: str) -> list[Statement]:
        return list(split(sql, self.rules.dialect))

    def tree(self, sql: str) -> exp.Expr | None:
        """Long SQL that the run could not analyse within its limits is not tried here, where there are none."""
        try:
            statements = self.statements(sql) if self.table.has_column_lineage or len(sql) < _SHORT else []
            return parse(statements[0], self.rules.dialect) if len(statements) == 1 else None
        except (UnreadableError, RecursionError):
            return None  # the callers fall back on its words

    def names(self, parent: Table, column: str) -> bool:
        """Whether its SQL would fail without the column, even if nothing that it returns comes from that."""
        if column.lower() not in self.sql.lower() or not (tree := self._tree):
            return False
        key = code.marker(parent.id)
        digester = Digester(self._with(key, column))
        return bool(_shape(digester, tree)) and digest(key, column.lower()) in digester.named

    def with_sql(self, sql: str) -> "Model":
        table = structs.replace(self.table, definition=structs.replace(self.definition, sql=sql))
        return Model(table, self.parents, self.places)

    def read(self, columns: Mapping[str, Sequence[str] | None]) -> Reading | None:
        """Against these columns of its parents and of itself, by id. None if its SQL cannot be followed."""
        ids = {code.marker(id): id for id in columns}
        digester = Digester({marker: columns[id] or () for marker, id in ids.items()})
        if not (self._tree and (shape := _shape(digester, self._tree))):
            return None
        missing = {
            (tuple(sorted(ids[each] for each in tables if each in ids)), name) for tables, name in digester.missing
        }
        names = None if shape.others else tuple(name for name, _ in shape.columns)
        return Reading(names, frozenset(missing), tuple(digester.line_up))

    @cached_property
    def _tree(self) -> exp.Expr | None:
        return self.tree(self.sql) if self.sql else None

    def passes_on(self, parent: Table) -> bool:
        """Whether a new column of the parent would show in it, as through `*`."""
        if not self.table.has_column_lineage or not (tree := self._tree):
            return True
        known = (self.columns, self._with(code.marker(parent.id), _NEW_COLUMN))
        before, after = (_shape(Digester(columns), tree) for columns in known)
        return not before or before != after or code.marker(parent.id) in before.others

    def _with(self, key: str, column: str) -> Mapping[str, Sequence[str]]:
        return self.columns | {key: [*self.columns[key], column]} if self.columns.get(key) else self.columns


def difference(old: Model, new: Model, incremental_words: frozenset[str]) -> Difference:
    before, after = old.definition, new.definition
    is_same_file = bool(before.checksum) and before.checksum == after.checksum
    merges_anew = any(before.incremental.get(key) != after.incremental.get(key) for key in _KEYS_OF_ROWS)
    if before.incremental and after.incremental and merges_anew:
        return Difference(rows=True)
    if before.python and after.python:
        return Difference(rows=_python(before.python) != _python(after.python))
    if not (before.sql and after.sql):
        return Difference(rows=not is_same_file) if before.checksum and after.checksum else Difference(is_known=False)
    texts = [
        old.sql,
        code.with_old_times(old.sql, new.sql, before.started_at, after.started_at) if is_same_file else new.sql,
    ]
    if texts[0] == texts[1]:
        return Difference()
    old_tree, new_tree = old.tree(texts[0]), new.tree(texts[1])
    if old_tree and new_tree:
        trees = old_tree, new_tree
        own, is_incremental = code.marker(new.table.id), new.table.kind == "incremental"
        keeps = _ordinary(trees, own, incremental_words, is_same_file) if is_incremental else lambda _: True
        if found := _of_trees(trees, (old, new), keeps):
            # One side was built afresh, and the other reads its own table in more than a condition.
            is_mode = found.rows and is_incremental and is_same_file and (own in texts[0]) != (own in texts[1])
            return Difference() if is_mode else found
    words = [
        [_words(statement) for statement in model.statements(text)]
        for model, text in zip((old, new), texts, strict=True)
    ]
    return Difference(rows=words[0] != words[1])


def _of_trees(trees: Sequence[exp.Expr], models: Sequence[Model], keeps: Keeps) -> Difference | None:
    # A parent's columns are the same on both sides, so that its own change is not blamed on this model.
    known = {
        key: list(dict.fromkeys([*models[0].columns.get(key, ()), *names])) for key, names in models[1].columns.items()
    }
    known = models[0].columns | known
    names = set.intersection(*({column.name.lower() for column in model.table.columns} for model in models))
    changed = []
    for has_casts in (True, False):
        old, new = (_shape(Digester(known, keeps, has_casts), tree) for tree in trees)
        if not (old and new):
            return None
        changed.append((frozenset(name for name in names if old.guess(name) != new.guess(name)), old.rows != new.rows))
    return Difference(changed[0][0], changed[0][0] - changed[1][0], changed[0][1])


def _shape(digester: Digester, tree: exp.Expr) -> Shape | None:
    try:
        return digester.shape(tree)
    except Exception:  # the callers then assume the worst
        log.debug("No digest", exc_info=True)
        return None


def _ordinary(trees: Sequence[exp.Expr], own: str, words: frozenset[str], is_same_file: bool) -> Keeps:
    """Leaves out the conditions that an incremental model has only when its table already exists."""
    old, new = ({c for where in tree.find_all(exp.Where) for c in conditions(where)} for tree in trees)
    ctes = (cte for tree in trees for cte in tree.find_all(exp.CTE))
    of_itself = {cte.alias for cte in ctes if {table.db for table in cte.find_all(exp.Table)} == {own}}

    def keeps(condition: exp.Expr) -> bool:
        if any(table.db == own or table.name in of_itself for table in condition.find_all(exp.Table)):
            return False
        if condition in old and condition in new:
            return True
        is_in_block = bool(words) and {column.name.lower() for column in condition.find_all(exp.Column)} <= words
        return not (is_in_block or (is_same_file and (old <= new or new <= old)))

    return keeps


def _words(statement: Statement) -> list[str]:
    return [
        t.text if word == "'" else t.text.lower() for t, word in zip(statement.tokens, statement.words, strict=True)
    ]


def _python(source: str) -> str:
    own = source.partition(_END_OF_USERS_PYTHON)[0]
    try:
        return ast.dump(ast.parse(own))
    except (SyntaxError, ValueError, RecursionError):  # it may be for a newer Python
        return own
