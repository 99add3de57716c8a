"""What dbt does to a table that it keeps: an incremental model, a snapshot, a seed or a materialized view.

CI builds these from nothing, so it never shows this. The rules are those of each adapter's materializations.
"""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from dbt_oci_lineage.answers.gate.code import STAR
from dbt_oci_lineage.answers.gate.comparison import BuildFault, ChangeKind
from dbt_oci_lineage.answers.graph.model import VIEWS, Column, Graph, Table
from dbt_oci_lineage.events.project import ProjectNode
from dbt_oci_lineage.warehouses import types
from dbt_oci_lineage.warehouses.adapters import warehouse_for
from dbt_oci_lineage.warehouses.gate import KeptRules

_UNSIZED_TEXT = 256  # the length that dbt takes text to have, if it has none


_ON_SCHEMA_CHANGE = ("ignore", "fail", "append_new_columns", "sync_all_columns")
_UNKEYED_STRATEGIES = ("append", "insert_overwrite")


@dataclass(frozen=True)
class KeptTable:
    old: Table
    node: ProjectNode
    earlier: ProjectNode | None  # as the baseline lists it
    mode: str
    adapter: str
    read_by_views: Collection[str]  # its columns, in lower case
    knows_true: bool  # Oracle has had the word TRUE since 23ai

    @classmethod
    def of(
        cls, id: str, before: Graph, node: ProjectNode, earlier: ProjectNode | None, *, knows_true: bool = False
    ) -> "KeptTable | None":
        """Return None if production's next build makes the table afresh."""
        old = before.tables.get(id)
        if not (old and old.definition and old.has_schema):
            return None
        adapter, config = old.definition.adapter or old.namespace.partition(":")[0], node.keeping
        mode = node.materialized or ""
        if mode == "incremental" and old.kind != "view":
            mode = config.on_schema_change if config.on_schema_change in _ON_SCHEMA_CHANGE else "ignore"
        elif mode not in ("snapshot", "seed") and not mode == old.kind == "materialized_view":
            return None
        table = cls(old, node, earlier, mode, adapter, _read_by_views(old, before), knows_true)
        if mode == "materialized_view":
            replaced = (each for each in before.upstream([id]) if before.tables[each].kind in ("table", "view"))
            is_dropped = id in before.views_dropped_with(each for each in replaced if before.tables[each].definition)
            if is_dropped or (table.rules.applies_new_query and config.on_configuration_change in (None, "apply")):
                return None
        return None if config.full_refresh and mode != "snapshot" and old.kind != "view" else table

    @cached_property
    def rules(self) -> KeptRules:
        return warehouse_for(self.adapter).gate.kept_rules(self.mode)

    def next_columns(self, query: Sequence[Column]) -> list[Column]:
        """Return the table's columns after the next build. If that goes wrong, a full refresh gives it the query's."""
        if any(fault.needs_full_refresh for fault in self.faults(query)):
            return list(query)
        return self._merged(_by_name(query))

    def _merged(self, new: dict[str, Column]) -> list[Column]:
        rules, columns = self.rules, dict(self._old)

        def alter(name: str, kind: str | None) -> None:
            column = columns[name] if rules.alters_in_place else columns.pop(name)
            columns[name] = replace(column, type=kind)

        for name in new:
            if name in columns and (widened := self._widened(columns[name].type, new[name].type)):
                alter(name, widened)
        columns |= {name: column for name, column in new.items() if name not in columns and rules.adds}
        for name in new if rules.syncs else ():
            if self._differs_to_dbt(columns[name].type, new[name].type):
                alter(name, new[name].type)
        return [column for name, column in columns.items() if name in new or not rules.syncs]

    def faults(self, query: Sequence[Column], *, has_new_logic: bool = False) -> Iterator[BuildFault]:
        new = _by_name(query)
        if self.old.kind in ("view", "materialized_view") and self.old.kind != self.mode:
            why = f"dbt does not replace a {self.old.kind.replace('_', ' ')} with this table, so drop it first"
            yield BuildFault(self.old.id, None, ChangeKind.CHANGED, why)
        elif self.mode == "materialized_view":
            if has_new_logic or [(n, c.type) for n, c in new.items()] != [(n, c.type) for n, c in self._old.items()]:
                yield self._of_materialized_view()
        else:
            yield from self._of_columns(new)
            yield from self._of_types(new)
            yield from self._of_views(new)
            yield from self._of_keys(new)
            yield from self._of_predicates(new)
            yield from self._of_snapshot(new)

    def lacks(self, name: str, why: str) -> BuildFault:
        return self._fault(name, ChangeKind.MISSING, why)

    def _of_materialized_view(self) -> BuildFault:
        fails = self.rules.applies_new_query and self.node.keeping.on_configuration_change == "fail"
        why = (
            "its next build fails under on_configuration_change: fail"
            if fails
            else "dbt only refreshes the view, which keeps its old query"
        )
        return BuildFault(self.old.id, None, ChangeKind.CHANGED, why, needs_full_refresh=True)

    def _of_columns(self, new: dict[str, Column]) -> Iterator[BuildFault]:
        lost, added = ([name for name in a if name not in b] for a, b in ((self._old, new), (new, self._old)))
        is_by_name = self.rules.merges_by_name and self._strategy == "merge"
        if self.rules.fails_on_dropped and not (is_by_name and not self.node.keeping.merge_exclude_columns):
            yield from (self._fault(name, ChangeKind.DROPPED, self._fails) for name in lost)
        elif self.earlier and not self.rules.syncs:
            why = "production's table keeps it, with its not_null constraint, so its next build fails"
            required = self.earlier.keeping.required_columns
            yield from (self._fault(name, ChangeKind.DROPPED, why) for name in lost if name in required)
        if self.rules.fails_on_added:
            yield from (self._fault(name, ChangeKind.ADDED, self._fails) for name in added)
        if self.rules.loads_by_position and not (lost or added) and list(new) != list(self._old):
            yield self._fault(
                None, ChangeKind.REORDERED, "dbt loads its file by position, into the old table's columns"
            )

    def _of_types(self, new: dict[str, Column]) -> Iterator[BuildFault]:
        for name, column in new.items():
            old_type, new_type = self._old.get(name, column).type, column.type
            if not (old_type and new_type) or old_type == new_type:
                continue
            widened = self._widened(old_type, new_type)
            if self.rules.fails_on_retyped and self._differs_to_dbt(widened or old_type, new_type):
                yield self._fault(name, ChangeKind.RETYPED, self._fails)
            elif types.is_same(old_type, new_type) or _text_length(new_type) == _UNSIZED_TEXT <= _text_length(old_type):
                continue  # text with no length is taken to fit where dbt takes it to
            elif self.rules.syncs and not types.converts(old_type, new_type):
                yield self._fault(name, ChangeKind.RETYPED, "its old values may not convert to the new type")
            elif not (self.rules.syncs or widened or types.holds(old_type, new_type)):
                why = f"production's table stays {old_type}, which some values of {new_type} do not fit"
                yield self._fault(name, ChangeKind.RETYPED, why)
            elif name in self._compared and not (self.rules.syncs or self._can_compare(old_type, new_type)):
                yield self._fault(name, ChangeKind.RETYPED, "its next build must compare values of the two types")

    def _of_views(self, new: dict[str, Column]) -> Iterator[BuildFault]:
        """Find the columns that a view reads. Dropping one fails, and altering one drops the view, which dbt needs."""
        merged = _by_name(self._merged(new))
        for name in () if self.rules.alters_under_views else sorted(self._old.keys() & set(self.read_by_views)):
            if name not in merged or merged[name].type != self._old[name].type:
                kind = ChangeKind.RETYPED if name in merged else ChangeKind.DROPPED
                yield self._fault(name, kind, "its next build fails, since dbt alters a column that a view reads")

    def _of_keys(self, new: dict[str, Column]) -> Iterator[BuildFault]:
        for setting, names in self._keys.items():
            # A snapshot reads its key from the table before it adds columns.
            is_read_from_table = setting == "unique_key" if self.mode == "snapshot" else not self.rules.adds
            for name in names:
                if name not in new:
                    why = f"its {setting} names it, so its next build fails"
                    yield BuildFault(self.old.id, name, ChangeKind.MISSING, why)
                elif is_read_from_table and name not in self._old:
                    yield self.lacks(name, f"its {setting} names it, and production's table lacks it")

    def _of_predicates(self, new: dict[str, Column]) -> Iterator[BuildFault]:
        config = self.node.keeping
        if "unique_key" not in self._keys:
            return
        for name in sorted(config.predicate_words & (self._old.keys() | new.keys())):
            if name not in new and (self.rules.syncs or "dbt_internal_source" in config.predicate_words):
                why = "its incremental_predicates name it, so its next build fails"
                yield BuildFault(self.old.id, name, ChangeKind.MISSING, why)
            elif name not in self._old and not self.rules.adds:
                yield self.lacks(name, "its incremental_predicates name it, and production's table lacks it")
            elif not self.rules.updates_join_columns and self._is_updated(name, new):
                why = "its incremental_predicates name a column that the merge updates (ORA-38104)"
                yield BuildFault(self.old.id, name, ChangeKind.CHANGED, why)

    def _of_snapshot(self, new: dict[str, Column]) -> Iterator[BuildFault]:
        config = self.node.keeping
        for name in (name for name in new if name not in self._old and self.rules.compares_new_columns):
            if name in self._keys.get("check_cols", ()) or config.hard_deletes == "new_record":
                yield self._fault(
                    name, ChangeKind.ADDED, "dbt reads it from the old table, so add it there by hand first"
                )
            elif config.strategy == "check" and config.checks_all_columns and not self.knows_true:
                yield self._fault(
                    name, ChangeKind.ADDED, "before Oracle 23ai, dbt fails to add it, so add it by hand first"
                )

    def _is_updated(self, name: str, new: dict[str, Column]) -> bool:
        """Return whether the merge newly updates a column of the old table that a predicate names."""
        config, was = self.node.keeping, self.earlier.keeping if self.earlier else None
        is_new = was is None or name not in was.predicate_words
        updated = set(self._keys.get("merge_update_columns") or new) - config.merge_exclude_columns
        is_merged = self._strategy == "merge" and "dbt_internal_dest" in config.predicate_words
        return is_merged and is_new and name in updated - set(self._keys["unique_key"])

    def _widened(self, old_type: str | None, new_type: str | None) -> str | None:
        """Return the type that dbt gives a text column before it writes longer text into it."""
        lengths = _text_length(old_type), _text_length(new_type)
        if not self.rules.widens_text or self.node.has_contract or not 0 < lengths[0] < lengths[1]:
            return None
        return self.rules.widened_text.format(lengths[1])

    def _differs_to_dbt(self, table_type: str | None, query_type: str | None) -> bool:
        if not (table_type and query_type):
            return False
        in_table, in_query = _text_length(table_type), _text_length(query_type)
        if 0 < in_query < in_table:  # dbt lets shorter text into a longer column
            return False
        if self.rules.texts_go_by_length and in_table == in_query > 0:
            return table_type != query_type and math.inf in (types.length(table_type), types.length(query_type))
        return not types.is_same(table_type, query_type)

    def _can_compare(self, old_type: str, new_type: str) -> bool:
        return self.rules.compares_families or types.family(old_type) == types.family(new_type)

    def _fault(self, name: str | None, kind: ChangeKind, reason: str) -> BuildFault:
        return BuildFault(self.old.id, name, kind, reason, needs_full_refresh=self.mode != "snapshot")

    @property
    def _fails(self) -> str:
        if self.mode == "seed":
            return "dbt loads the new file into the old table"
        return f"its next build fails under on_schema_change: {self.mode}"

    @cached_property
    def _old(self) -> dict[str, Column]:
        return _by_name(self.old.columns)

    @property
    def _strategy(self) -> str:
        return self.node.keeping.strategy or self.rules.default_strategy

    @cached_property
    def _keys(self) -> dict[str, list[str]]:
        """Return the columns that this strategy's statements name, by the config that lists them."""
        strategy = self._strategy
        is_used = {
            "unique_key": strategy not in _UNKEYED_STRATEGIES,
            "merge_update_columns": strategy == "merge" and "unique_key" in self.node.key_columns,
            "event_time": strategy == "microbatch",
            "check_cols": strategy == "check",
        }
        listed = self.node.key_columns.items()
        return {key: [name.lower() for name in names] for key, names in listed if is_used.get(key, True)}

    @cached_property
    def _compared(self) -> set[str]:
        checks_all = self._strategy == "check" and self.node.keeping.checks_all_columns
        return {
            *self._keys.get("unique_key", ()),
            *self._keys.get("check_cols", ()),
            *(self._old if checks_all else ()),
        }


def _read_by_views(table: Table, graph: Graph) -> set[str]:
    # A view depends on each column that it names, or that a `*` in it takes, even if it makes no use of that.
    names, read = {column.name.lower() for column in table.columns}, set()
    for view in (graph.tables[id] for id in graph.children[table.id] if graph.tables[id].kind in VIEWS):
        sql = (view.definition and view.definition.sql) or ""
        read |= names if STAR.search(sql) else names.intersection(re.findall(r"\w+", sql.lower()))
    return read


def _by_name(columns: Sequence[Column]) -> dict[str, Column]:
    return {column.name.lower(): column for column in columns}


def _text_length(kind: str | None) -> int:
    """Return the length as dbt sees it, and 0 for a type that is not text."""
    if not kind or types.family(kind) != "text":
        return 0
    return _UNSIZED_TEXT if types.length(kind) == math.inf else int(types.length(kind))
