"""The warehouse's answer for one model: its columns in production's next build, found with no tables."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property

from dbt_oci_lineage.answers.gate import masks
from dbt_oci_lineage.answers.gate.data_tests import DataTests
from dbt_oci_lineage.answers.gate.edits import Edits, Findings
from dbt_oci_lineage.answers.gate.sources import with_new_columns
from dbt_oci_lineage.answers.gate.warehouse import (
    DescribedColumns,
    DescribedTables,
    Rendering,
    StandInWarehouse,
    shown_error,
    with_length_units,
)
from dbt_oci_lineage.answers.graph.model import Column, Table
from dbt_oci_lineage.dbt.model import Node
from dbt_oci_lineage.dbt.runner.waiting import RefusedError, WaitingDbt
from dbt_oci_lineage.events.ids import NodeId, ResourceType
from dbt_oci_lineage.events.secrets.passwords import MASK
from dbt_oci_lineage.lineage.analyzer import snapshot_columns
from dbt_oci_lineage.warehouses import types

_INVALID = "which is invalid"
_ROWS = "its SQL is made from rows of the warehouse, which only a build reads"


class _NotComparedError(Exception):
    """A model cannot be compared. The message says why, or is empty if the answer need not list the model."""


class Rehearsal:
    def __init__(self, edits: Edits, dbt: WaitingDbt, findings: Findings) -> None:
        self._edits, self._dbt, self._findings = edits, dbt, findings
        self._old = {id: _typed(table) for id, table in edits.before.items() if _typed(table)}
        self._next = dict(self._old)
        self._warehouse = StandInWarehouse(dbt, edits.adapter, DescribedTables(edits.names, self._next), self._kind_of)
        self._altered = set(edits.own_files)  # tables whose columns will differ from production's
        self._unknown: dict[str, str] = {}  # tables whose next columns are not known, each with its label
        self._ephemeral, self._control = cache(self._warehouse.render), cache(self._describe_baseline)
        self._baseline_sql = cache(self._without_masks)
        findings.was_asked, findings.files = True, edits.own_files
        self._look_up_sources()

    def settle(self, id: str, columns: DescribedColumns) -> None:
        """Take the columns that a described model's table will have, which its stand-in then has."""
        self._next[id] = columns
        if columns != self._old.get(id):
            self._altered.add(id)

    def check_tests(self) -> None:
        old = DescribedTables(self._edits.names, self._old)
        DataTests(self._edits, self._warehouse, old, self._findings).check(self._altered, self._unknown)

    @cached_property
    def knows_true(self) -> bool:
        query = self._warehouse.gate.query_with_true
        return bool(query and self._warehouse.accepts(query))

    def _look_up_sources(self) -> None:
        sources = self._edits.sources
        places = [(node.unique_id, node.relation.schema or "", node.relation.identifier) for node in sources.values()]
        for (id, node), seen in zip(sources.items(), self._look_up(places), strict=True):
            was, old = self._edits.match.earlier_node(id), self._old.get(id, ())
            if seen:
                self._findings.sources[id] = seen
            if id in self._edits.own_files:  # its readers are described over the file itself
                self._next.pop(id, None)
            elif was and was.relation and id in self._edits.repointed:
                self._next[id] = seen
                if not seen and not self._look_up([(node.unique_id, *was.relation)])[0]:
                    self._unknown[id] = f"the source {node.name}, which this target cannot see"
            elif old or seen:
                is_behind_view = id in self._edits.before and self._edits.before[id].view_columns
                self._next[id] = old if is_behind_view else with_new_columns(old, seen)
            elif not (id in self._edits.before and self._edits.before[id].namespace):  # so no control has read it
                self._unknown[id] = f"the source {node.name}, which this target cannot see"
            if self._next.get(id, ()) != old:
                self._altered.add(id)

    def _look_up(self, places: Sequence[tuple[str, str, str]]) -> list[DescribedColumns]:
        try:
            tables, error = self._dbt.look_up(places)
        except RefusedError as refusal:
            tables, error = [() for _ in places], str(refusal)
        if error:
            self._findings.problems.append(
                f"The warehouse did not list the columns of some sources: {shown_error(error)}"
            )
        return [tuple(Column(each.name, each.type) for each in columns) for columns in tables]

    def visit(self, id: str, is_kept: Callable[[], object]) -> None:
        """Ask about the model, if the change reaches it. `is_kept` says whether dbt keeps production's table."""
        findings, node, parents = self._findings, self._edits.nodes[id], self._edits.parents(id)
        is_edited = not self._edits.repointed.isdisjoint(parents) or self._edits.is_edited(id)
        has_new_parents = any(each in self._altered or each in self._unknown for each in parents)
        if is_edited is False and not has_new_parents:
            findings.unchanged.add(id)
            return
        afresh = self._render(id, without=id)
        if is_edited is None:
            is_edited = self._seems_edited(id, afresh)
        (findings.edited if is_edited else findings.unchanged).add(id)
        if is_edited or has_new_parents:
            self._judge(id, node, afresh, is_edited=is_edited, is_kept=bool(is_kept()))

    def _seems_edited(self, id: str, afresh: Rendering) -> bool:
        """Go by the model's SQL, or by its file if CI's own warehouse had a part in making that SQL."""
        if self._edits.looks_unedited(id, afresh.sql):
            return False
        if (afresh.reads_rows or afresh.refusal) and self._edits.has_same_file(id):
            self._findings.went_by_file.add(id)
            return False
        return True

    def _judge(self, id: str, node: Node, afresh: Rendering, *, is_edited: bool, is_kept: bool) -> None:
        """Record the model's next columns, or that it is invalid, or why neither is known."""
        findings = self._findings
        if afresh.listed & self._altered:
            findings.relisted.add(id)
        unknown = next((self._unknown[each] for each in self._edits.parents(id) if each in self._unknown), None)
        try:
            self._require_known_tables(afresh, unknown, is_edited=is_edited)
            findings.queries[id] = self._describe(id, node, afresh, is_edited=is_edited, is_kept=is_kept)
        except _NotComparedError as reason:
            if str(reason):
                findings.not_compared[id] = str(reason)
        except RefusedError as error:
            if unknown:
                findings.not_compared[id] = f"it reads {unknown}"
            else:
                findings.invalid[id] = shown_error(str(error))

        is_described = id in findings.queries
        may_differ_in_production = findings.not_compared.get(id) == _ROWS or not afresh.listed.isdisjoint(self._unknown)
        if not (afresh.error or afresh.refusal) and (is_described or not may_differ_in_production):
            findings.sql[id] = afresh.sql
        if unknown or not is_described:
            findings.unchecked.add(id)
            why = _INVALID if id in findings.invalid else "whose columns are not known"
            self._unknown[id] = unknown or f"{node.name}, {why}"

    def _require_known_tables(self, afresh: Rendering, unknown_parent: str | None, *, is_edited: bool) -> None:
        listed = sorted(afresh.listed & self._unknown.keys())
        if unknown_parent and not is_edited:
            needs_own_line = listed and not unknown_parent.endswith(_INVALID)
            raise _NotComparedError(f"it reads {unknown_parent}" if needs_own_line else "")
        for id in listed:
            if not self._next.get(id):  # it has no stand-in, so the macros got CI's answer and not production's
                raise _NotComparedError(f"it reads {self._unknown[id]}")

    def _describe(self, id: str, node: Node, afresh: Rendering, *, is_edited: bool, is_kept: bool) -> DescribedColumns:
        """Raise RefusedError if production's next build would fail, and _NotComparedError if that is not known."""
        if node.language != "sql":
            raise _NotComparedError("only a build shows the columns of a Python model" if is_edited else "")
        if node.kind is ResourceType.SEED:
            return self._of_seed(id, node, is_kept=is_kept)
        if is_kept and node.materialized == "incremental":
            return self._of_incremental(id, node, afresh, is_edited=is_edited)
        return self._of_model(id, node, afresh, is_edited=is_edited, may_use_baseline=True)

    def _of_seed(self, id: str, node: Node, *, is_kept: bool) -> DescribedColumns:
        try:
            columns = self._warehouse.of_seed(node.unique_id, self._old.get(id, ()), is_kept=is_kept)
        except RefusedError as error:
            raise _NotComparedError(f"its file may not load: {shown_error(str(error))}") from None
        return _spelled_as(self._old.get(id, ()), columns, self._is_same_type)

    def _of_incremental(self, id: str, node: Node, afresh: Rendering, *, is_edited: bool) -> DescribedColumns:
        later = self._render(id, without=None)
        if is_edited or later.is_made_from_rows:
            first = self._of_model(id, node, afresh, is_edited=is_edited, may_use_baseline=True)
        try:
            columns = self._of_model(id, node, later, is_edited=is_edited, may_use_baseline=False)
        except _NotComparedError:
            if not later.is_made_from_rows or later.refusal:
                raise
            return first  # that branch then goes by its words
        finally:
            if not (later.error or later.is_made_from_rows):
                self._findings.incremental_sql[id] = later.sql
        return columns

    def _of_model(
        self, id: str, node: Node, rendering: Rendering, *, is_edited: bool, may_use_baseline: bool
    ) -> DescribedColumns:
        old, baseline_sql = self._old.get(id, ()), self._baseline_sql(id)
        tables = None
        if may_use_baseline and baseline_sql and not is_edited and not rendering.listed & self._altered:
            rendering, tables = Rendering(baseline_sql), DescribedTables(self._edits.baseline_names, self._next)
        if rendering.refusal:
            raise _NotComparedError(rendering.refusal)
        if not self._warehouse.can_describe(rendering.sql):
            raise _NotComparedError("its SQL is not a plain query" if is_edited else "")
        try:
            if rendering.error:
                raise RefusedError(rendering.error)
            described = self._warehouse.of_model(rendering.sql, node.materialized, tables)
        except RefusedError as error:
            self._require_own_fault(id, node, rendering, str(error))
            raise
        self._require_stand_ins(id, rendering.sql, described)
        if is_edited:
            sized = [column.type for column in old if column.type and types.has_size(column.type)]
            self._warehouse.probe.ask(sized)
            self._findings.inexact_types.update(kind for kind in sized if not self._warehouse.probe.is_exact(kind))
        self._findings.selected[id] = [column.name.lower() for column in described]
        known = [*(column for parent in self._edits.parents(id) for column in self._next.get(parent, ())), *old]
        described = with_length_units(described, rendering.sql, known)
        if described != old:
            described = self._as_in_table(id, node, described, rendering)
        return (
            self._with_contract(id, node, described, rendering.sql) if node.has_contract and not tables else described
        )

    def _require_stand_ins(self, id: str, sql: str, selected: DescribedColumns = ()) -> None:
        if column := self._warehouse.used_without_stand_in(sql, self._edits.parents(id), selected):
            raise _NotComparedError(f"it uses {column.name}, and this warehouse has no stand-in for {column.type}")

    def _require_own_fault(self, id: str, node: Node, rendering: Rendering, error: str) -> None:
        self._require_stand_ins(id, rendering.sql)
        words = re.findall(r"\w+", error.lower().partition("\n")[0])
        may_lack_pivoted = rendering.reads_rows and any(c.name.lower() in words for c in self._old.get(id, ()))
        if rendering.is_made_from_rows or may_lack_pivoted:
            raise _NotComparedError(_ROWS)
        control = self._control(id)
        # CI has not built the project's functions.
        has_functions = any(NodeId.of(parent).kind is ResourceType.FUNCTION for parent in node.parents)
        has_control = isinstance(control, tuple) and not has_functions
        if isinstance(control, str):
            raise _NotComparedError(f"this target refuses production's SQL too: {shown_error(control)}")
        if self._warehouse.may_be_its_own_lack(error, rendering.sql, self._edits.parents(id), has_control=has_control):
            raise _NotComparedError(f"this target may lack what production has: {shown_error(error)}")

    def _as_in_table(self, id: str, node: Node, described: DescribedColumns, rendering: Rendering) -> DescribedColumns:
        """Return the columns that a table of this query would have, with types spelled as the baseline spells them."""
        old, control = self._old.get(id, ()), self._control(id)
        if isinstance(control, tuple):
            self._findings.selected_before[id] = [column.name.lower() for column in control]
            before = {column.name: column.type for column in control}

            def is_same(was: Column, now: Column) -> bool:
                return before.get(now.name) == now.type or (self._is_same_type(was, now) and not self._is_exact(was))

            described = _spelled_as(old, described, is_same)
            # A hook or a custom materialization adds these.
            more = [] if node.materialized in ("incremental", "snapshot") else [c for c in old if c.name not in before]
        else:
            described, more = _spelled_as(old, described, self._is_same_type), []
        if node.kind is ResourceType.SNAPSHOT:
            was, text = {column.name.lower(): column for column in old}, self._warehouse.gate.text_type
            for meaning, name in snapshot_columns(node, self._edits.rules).items():
                kind = text if meaning in ("dbt_scd_id", "dbt_is_deleted") else "timestamp"
                more.append(was.get(name.lower(), Column(name, kind)))
        names = {column.name.lower() for column in described}
        columns = (*described, *(column for column in more if column.name.lower() not in names))
        if rendering.reads_rows and not {column.name for column in old} <= {column.name for column in columns}:
            raise _NotComparedError(_ROWS)
        if rendering.is_made_from_rows and not self._edits.has_same_file(id):
            raise _NotComparedError(_ROWS)
        return old if rendering.reads_rows and set(old) == set(columns) else columns  # rows come in any order

    def _with_contract(self, id: str, node: Node, described: DescribedColumns, sql: str) -> DescribedColumns:
        declared, selected = ({each.name.lower() for each in columns} for columns in (node.columns, described))
        if declared != selected:
            return described  # the walk reports that
        contracted = self._warehouse.of_contract(node.unique_id, sql)
        if node.materialized == "view":
            return described
        written = " ".join(f"{each.data_type}) {each.name}" for each in node.columns)
        return _spelled_as(self._old.get(id, ()), with_length_units(contracted, written, ()), self._is_same_type)

    def _without_masks(self, id: str) -> str | None:
        """Return production's SQL with a value for each mask, since `'*****'` may be no valid number or UUID."""
        if not (sql := self._edits.baseline_sql(id)) or MASK not in sql:
            return sql
        sql = masks.filled(sql, self._render(id, without=id).sql)
        is_accepted = self._warehouse.accepts(sql, DescribedTables(self._edits.baseline_names, self._old))
        return sql if is_accepted else masks.as_nulls(sql)

    def _describe_baseline(self, id: str) -> DescribedColumns | str | None:
        """Describe production's SQL over production's tables, or return the error. A new model has no control."""
        if not (sql := self._baseline_sql(id)) or self._edits.own_files.intersection(self._edits.parents(id)):
            return None  # or production's file is not here
        try:
            described = self._warehouse.of_model(
                sql, self._edits.before[id].kind, DescribedTables(self._edits.baseline_names, self._old)
            )
        except RefusedError as error:
            return str(error)
        parents = self._edits.before[id].parents
        return with_length_units(described, sql, [c for each in (*parents, id) for c in self._old.get(each, ())])

    def _render(self, id: str, *, without: str | None) -> Rendering:
        node = self._edits.nodes[id]
        if node.kind is ResourceType.SEED:
            return Rendering()
        inlined = [self._ephemeral(unique_id) for unique_id in self._edits.ephemeral_parents(node)]
        pivoted = [column.name for column in self._old.get(id, ())] if self._edits.has_same_file(id) else []
        rendering = self._warehouse.render(node.unique_id, without=without, pivoted=pivoted)
        for each in inlined:
            rendering.listed |= each.listed
            rendering.reads_rows |= each.reads_rows
            rendering.is_made_from_rows |= each.is_made_from_rows
            rendering.refusal = rendering.refusal or each.refusal
        return rendering

    def _kind_of(self, id: str) -> str | None:
        node, old = self._edits.nodes.get(id), self._edits.before.get(id)
        if not (node or self._next.get(id)):
            return None
        is_to_be_built = node and (id in self._findings.queries or not old)
        kind = node.materialized if node and is_to_be_built else old and old.kind
        return "view" if kind == "view" else "table"

    def _is_same_type(self, old: Column, new: Column) -> bool:
        if not (old.type and new.type):
            return False
        if types.is_same(old.type, new.type):
            return True
        return types.family(old.type) == types.family(new.type) and not self._is_exact(old)

    def _is_exact(self, column: Column) -> bool:
        return self._warehouse.probe.is_exact(column.type or "")


def _typed(table: Table) -> DescribedColumns:
    """Return the table's columns, or none unless all are known with their types."""
    is_known = table.has_schema and all(column.type for column in table.columns)
    kinds = {column.name: column.type for column in table.columns} if is_known else {}
    names = table.view_columns or [(name, name) for name in kinds]  # SQL sees only an editioning view's
    return tuple(Column(seen, kinds[stored]) for seen, stored in names if stored in kinds)


def _spelled_as(
    old: Iterable[Column], new: DescribedColumns, is_same: Callable[[Column, Column], bool]
) -> DescribedColumns:
    was = {column.name: column for column in old}
    return tuple(was[each.name] if each.name in was and is_same(was[each.name], each) else each for each in new)
