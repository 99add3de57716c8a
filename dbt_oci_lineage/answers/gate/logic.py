"""Which of a model's expressions differ from the baseline's, and whether its rows do."""

import ast
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from msgspec import Struct, structs
from sqlglot import exp

from dbt_oci_lineage.answers.gate import code, masks
from dbt_oci_lineage.answers.gate.digests import Digester, Keeps, Shape, conditions, digest, keep_all
from dbt_oci_lineage.answers.graph.model import Definition, Table
from dbt_oci_lineage.events.secrets.passwords import MASK
from dbt_oci_lineage.lineage.sql.parsing import UnreadableError, parse
from dbt_oci_lineage.lineage.sql.tokens import TokenizedStatement, split
from dbt_oci_lineage.warehouses.adapters import warehouse_for
from dbt_oci_lineage.warehouses.dialect import DialectRules

log = logging.getLogger(__name__)

_KEYS_OF_ROWS = ("strategy", "unique_key")  # of an incremental model's configuration
_END_OF_USERS_PYTHON = "# This part is user provided model code"
_SHORT_SQL_CHARACTERS = 20_000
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
    unions: tuple[tuple[tuple[str, ...], ...], ...]  # the columns of the two sides of each union by position
    short_branches: tuple[tuple[str, tuple[str, ...]], ...]  # of unions: a table, and the columns that its branch lacks


@dataclass(frozen=True)
class ModelVersion:
    """One side's version of a table."""

    table: Table
    parents: Sequence[Table]  # with the names that this side knows them by
    places: frozenset[str]  # the databases, schemas and targets of both sides
    synonyms: Sequence[tuple[tuple[str, str], str]] = ()  # the schema and name that each source declares, with its id

    @property
    def definition(self) -> Definition:
        return self.table.definition or Definition(None, None, None, None, None, None, {})

    @cached_property
    def rules(self) -> DialectRules:
        return warehouse_for(self.definition.adapter or self.table.namespace.partition(":")[0]).rules

    @cached_property
    def sql(self) -> str:
        tables = dict(self.synonyms) | {table.dataset_id.lower_place: table.id for table in (*self.parents, self.table)}
        has_batches = self.definition.incremental.get("strategy") == "microbatch"
        sql = code.normalised(self.definition.sql or "", tables, self.places, has_batches=has_batches)
        return code.without_run_ids(sql, self.definition.invocation_id)

    @cached_property
    def columns(self) -> dict[str, list[str]]:
        tables = (self.table, *self.parents)
        return {
            code.marker(table.id): [column.name for column in table.columns if table.has_schema] for table in tables
        }

    def statements(self, sql: str) -> list[TokenizedStatement]:
        return list(split(sql, self.rules.dialect))

    def tree(self, sql: str) -> exp.Expr | None:
        # Long SQL that the run could not analyse within its limits is not tried here, where there are none.
        if not self.table.has_column_lineage and len(sql) >= _SHORT_SQL_CHARACTERS:
            return None
        try:
            statements = self.statements(sql)
            return parse(statements[0], self.rules) if len(statements) == 1 else None
        except (UnreadableError, RecursionError):
            return None  # the callers fall back on its words

    def names(self, parent: Table, column: str) -> bool:
        """Return whether its SQL would fail without the column, even if nothing that it returns comes from that."""
        if column.lower() not in self.sql.lower() or not (tree := self._tree):
            return False
        key = code.marker(parent.id)
        digester = Digester(self._with(key, column))
        return bool(_shape(digester, tree)) and digest(key, column.lower()) in digester.named

    def with_sql(self, sql: str) -> "ModelVersion":
        table = structs.replace(self.table, definition=structs.replace(self.definition, sql=sql))
        return ModelVersion(table, self.parents, self.places, self.synonyms)

    def with_ids(self, renames: Mapping[str, str]) -> "ModelVersion":
        table, *parents = (structs.replace(t, id=renames.get(t.id, t.id)) for t in (self.table, *self.parents))
        return ModelVersion(table, parents, self.places, self.synonyms)

    def read(self, columns: Mapping[str, Sequence[str] | None]) -> Reading | None:
        """Read its SQL against these columns of its parents and of itself, by id.

        Return None if its SQL cannot be followed.
        """
        ids = {code.marker(id): id for id in columns}
        digester = Digester({marker: columns[id] or () for marker, id in ids.items()})
        if not (self._tree and (shape := _shape(digester, self._tree))):
            return None
        missing = {
            (tuple(sorted(ids[each] for each in tables if each in ids)), name) for tables, name in digester.missing
        }
        names = None if shape.others else tuple(name for name, _ in shape.columns)
        short = tuple((ids[t], lacks) for tables, lacks in digester.short_branches for t in sorted(tables) if t in ids)
        return Reading(names, frozenset(missing), tuple(digester.unions), short)

    @cached_property
    def _tree(self) -> exp.Expr | None:
        return self.tree(self.sql) if self.sql else None

    def passes_on(self, parent: Table) -> bool:
        """Return whether a new column of the parent would show in it, as through `*`."""
        if not self.table.has_column_lineage or not (tree := self._tree):
            return True
        known = (self.columns, self._with(code.marker(parent.id), _NEW_COLUMN))
        before, after = (_shape(Digester(columns), tree) for columns in known)
        return not before or before != after or code.marker(parent.id) in before.others

    def _with(self, key: str, column: str) -> Mapping[str, Sequence[str]]:
        if not self.columns.get(key):
            return self.columns
        return self.columns | {key: [*self.columns[key], column]}


def missing_in(
    sql: str, rules: DialectRules, columns: Mapping[str, Sequence[str]]
) -> set[tuple[frozenset[str], str]] | None:
    """Return the names that a query needs and its tables lack, with those tables. None: it cannot be followed."""
    digester, statements = Digester(columns), list(split(sql, rules.dialect))
    try:
        return digester.missing if statements and _shape(digester, parse(statements[-1], rules)) else None
    except (UnreadableError, RecursionError):
        return None  # the caller falls back on its words


def difference(old: ModelVersion, new: ModelVersion, incremental_words: frozenset[str]) -> Difference:
    before, after = old.definition, new.definition
    if before.code_hash and before.code_hash == after.code_hash:
        return Difference()
    is_same_file = bool(before.checksum) and before.checksum == after.checksum
    has_new_keys = any(before.incremental.get(key) != after.incremental.get(key) for key in _KEYS_OF_ROWS)
    if before.incremental and after.incremental and has_new_keys:
        return Difference(rows=True)
    if before.python and after.python:
        return _despite_masks(before, after, before.python, after.python, _of_python)
    if before.sql and after.sql:
        new_sql = new.sql
        if is_same_file:
            new_sql = code.with_old_times(old.sql, new.sql, before.started_at, after.started_at)
        compare = partial(_of_sql, old, new, incremental_words, is_same_file=is_same_file)
        return _despite_masks(before, after, old.sql, new_sql, compare)
    if before.checksum and after.checksum:
        return Difference(rows=not is_same_file)
    return Difference(is_known=False)


def _despite_masks(
    before: Definition, after: Definition, old: str, new: str, compare: Callable[[str, str], Difference]
) -> Difference:
    """Take a masked value to equal the one in its place, unless an edit was made that nothing else explains."""
    if MASK not in old and MASK not in new:
        return compare(old, new)
    old_filled = masks.filled(old, new)
    new_filled = masks.filled(new, old_filled)
    if old_filled != new_filled:
        return compare(old_filled, new_filled)
    if before.checksum != after.checksum:
        return compare(old, new)
    if not (before.variables_hash and after.variables_hash):  # so the code hashes may differ for another reason
        return Difference()
    return compare(old, new if before.variables_hash == after.variables_hash else masks.as_changed(new))


def _of_python(old: str, new: str) -> Difference:
    return Difference(rows=_python(old) != _python(new))


def _of_sql(
    old: ModelVersion,
    new: ModelVersion,
    incremental_words: frozenset[str],
    old_sql: str,
    new_sql: str,
    *,
    is_same_file: bool,
) -> Difference:
    if old_sql == new_sql:
        return Difference()
    old_tree, new_tree = old.tree(old_sql), new.tree(new_sql)
    if old_tree and new_tree:
        trees = old_tree, new_tree
        own, is_incremental = code.marker(new.table.id), new.table.kind == "incremental"
        keeps = _ordinary(trees, own, incremental_words, is_same_file=is_same_file) if is_incremental else keep_all
        if compared := _of_trees(trees, old, new, keeps):
            # One side was built afresh, and the other reads its own table in more than a condition.
            is_other_branch = is_incremental and is_same_file and (own in old_sql) != (own in new_sql)
            return Difference() if compared.rows and is_other_branch else compared
    old_words = [_words(statement) for statement in old.statements(old_sql)]
    new_words = [_words(statement) for statement in new.statements(new_sql)]
    return Difference(rows=old_words != new_words)


def _of_trees(trees: Sequence[exp.Expr], old: ModelVersion, new: ModelVersion, keeps: Keeps) -> Difference | None:
    # A parent's columns are the same on both sides, so that its own change is not blamed on this model.
    known = dict(old.columns)
    for key, names in new.columns.items():
        known[key] = list(dict.fromkeys([*known.get(key, ()), *names]))
    in_both = {c.name.lower() for c in old.table.columns} & {c.name.lower() for c in new.table.columns}

    def compared(*, has_casts: bool) -> Difference | None:
        before, after = (_shape(Digester(known, keeps, has_casts=has_casts), tree) for tree in trees)
        if not (before and after):
            return None
        columns = frozenset(name for name in in_both if before.guess(name) != after.guess(name))
        return Difference(columns, rows=before.rows != after.rows)

    if not ((whole := compared(has_casts=True)) and (without_casts := compared(has_casts=False))):
        return None
    return Difference(whole.columns, whole.columns - without_casts.columns, whole.rows)


def _shape(digester: Digester, tree: exp.Expr) -> Shape | None:
    try:
        return digester.shape(tree)
    except Exception:  # the callers then assume the worst
        log.debug("No digest", exc_info=True)
        return None


def _ordinary(trees: Sequence[exp.Expr], own: str, words: frozenset[str], *, is_same_file: bool) -> Keeps:
    """Leave out the conditions that an incremental model has only when its table already exists."""
    old, new = ({c for where in tree.find_all(exp.Where) for c in conditions(where)} for tree in trees)
    ctes = (cte for tree in trees for cte in tree.find_all(exp.CTE))
    of_itself = {cte.alias for cte in ctes if {table.db for table in cte.find_all(exp.Table)} == {own}}

    def keeps(condition: exp.Expr) -> bool:
        if any(table.db == own or table.name in of_itself for table in condition.find_all(exp.Table)):
            return False
        if condition in old and condition in new:
            return True
        is_in_block = bool(words) and {column.name.lower() for column in condition.find_all(exp.Column)} <= words
        is_only_added = is_same_file and (old <= new or new <= old)
        return not (is_in_block or is_only_added)

    return keeps


def _words(statement: TokenizedStatement) -> list[str]:
    return [
        t.text if word == "'" else t.text.lower() for t, word in zip(statement.tokens, statement.words, strict=True)
    ]


def _python(source: str) -> str:
    own = source.partition(_END_OF_USERS_PYTHON)[0]
    try:
        return ast.dump(ast.parse(own))
    except (SyntaxError, ValueError, RecursionError):  # it may be for a newer Python
        return own
