"""Production's next build, table by table: the columns that each will have, and whether its readers find theirs."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import zip_longest

from msgspec.structs import replace

from dbt_oci_lineage.answers.gate import code
from dbt_oci_lineage.answers.gate.comparison import BuildFault, Change, ChangeKind
from dbt_oci_lineage.answers.gate.edits import Findings
from dbt_oci_lineage.answers.gate.kept import KeptTable
from dbt_oci_lineage.answers.gate.logic import Difference, ModelVersion, Reading
from dbt_oci_lineage.answers.gate.matching import Match
from dbt_oci_lineage.answers.graph.model import Column, Graph, Status, Table
from dbt_oci_lineage.dbt.code_readers import COLUMN_TEST
from dbt_oci_lineage.events.facet_fields import Exposure
from dbt_oci_lineage.warehouses import types

Names = Sequence[str] | None  # of columns, in lower case. None: not known.


class NextBuild:
    """Predicts what production's next build fails on.

    The warehouse's answer holds for each model that it has described, and column lineage for the others.
    """

    def __init__(
        self,
        match: Match,
        graph: Graph,
        moved: Collection[str],
        changes: Sequence[Change],
        logic: Mapping[str, Difference],
        compiled: Findings | None,
    ) -> None:
        self.faults: list[BuildFault] = []
        self.not_compared = dict(compiled.not_compared) if compiled else {}  # by table: why it cannot be judged
        self.repointed: list[str] = []  # tables that were not built, and whose `ref` now leads elsewhere
        self.kept_types: set[tuple[str, str]] = set()  # retyped columns whose tables will keep the old type
        self._unions: set[str] = set()  # that find every column which they name, and keep their own columns
        self._match, self._graph, self._moved, self._logic, self._compiled = match, graph, moved, logic, compiled
        self._accepted = compiled.queries.keys() if compiled else set()
        self._retyped: dict[str, dict[str, str]] = defaultdict(dict)  # new types, by table and column
        for change in changes:
            if change.kind is ChangeKind.RETYPED and change.after and not change.is_drift:
                self._retyped[change.impact.table.id][change.key[1]] = change.after
        self._old = {id: _names(table) for id, table in match.before.tables.items()}
        self._next = {id: _names(table) for id, table in graph.tables.items()}
        self._kept: dict[str, KeptTable] = {}
        self._ignored: dict[str, dict[str, str]] = defaultdict(dict)  # columns that only CI has, and the model to blame
        self._order = graph.parents_first()
        for id in self._order:
            if graph.tables[id].node_id.is_buildable and id not in match.gone:
                self._build(id)
                self._check_event_times(id)
        self._check_code_readers()

    def does_without(self, reader: str, table: str, column: str) -> bool:
        # The warehouse has accepted the reader, or in a union's later branch its `*` takes another column instead.
        is_gone = column.lower() not in (self._next[table] or [column.lower()])
        return is_gone and (reader in self._accepted or reader in self._unions)

    def _build(self, id: str) -> None:
        match, compiled = self._match, self._compiled
        is_built_now = id in match.built
        has_failed = id in match.now.tables and match.now.tables[id].status is Status.FAILED
        model = self._failed_model(id) if has_failed else match.latest(id)
        instead = {} if is_built_now or has_failed else self._new_parents(id, model)
        parents = {
            parent.id: self._next.get(instead.get(parent.id, parent.id), _names(parent)) for parent in model.parents
        }
        has_other_parents = any(
            self._ignored[each] or names != self._old.get(each, names) for each, names in parents.items()
        )
        if compiled and id in compiled.edited and not is_built_now:
            return  # neither its old SQL nor its new says what it reads
        kept = self._kept_table(id) if is_built_now else None
        # What CI has built against the same columns needs no reading.
        if not (has_other_parents or has_failed or instead or kept or (is_built_now and compiled)):
            return
        incremental_sql = compiled.incremental_sql.get(id) if compiled else None
        if kept and incremental_sql:
            model = model.with_sql(incremental_sql)
        reading = model.read({id: self._old.get(id) if kept or not is_built_now else None} | parents)
        if reading:
            if id not in self._accepted:
                self._check_names(id, model, reading, instead, kept, is_proven=is_built_now and not compiled)
            self._check_unions(id, model, reading, instead)
        self._note_columns(id, model, reading)
        if kept:
            self._keep(id, kept, reading)
            if not incremental_sql and match.node(id).incremental_words:
                self._check_incremental_words(id, model, kept)

    def _kept_table(self, id: str) -> KeptTable | None:
        match, knows_true = self._match, bool(self._compiled and self._compiled.knows_true)
        if id in self._moved or not match.built[id].has_schema:
            return None
        return KeptTable.of(
            id, match.before.shared_graph, match.node(id), match.earlier_node(id), knows_true=knows_true
        )

    def _note_columns(self, id: str, model: ModelVersion, reading: Reading | None) -> None:
        query, names = self._next[id], reading.names if reading else None
        if not names or query is None or id in self._accepted:
            return
        inherited = {name: root for parent in model.parents for name, root in self._ignored[parent.id].items()}
        self._ignored[id] = {name: inherited[name] for name in query if name not in names and name in inherited}
        if id not in self._match.built and model.table.kind in ("table", "view"):
            query = names if not any(map(str.isdecimal, names)) else query  # a number stands for one with no name
        elif self._compiled and self._match.node(id).has_contract and not self._ignored[id]:
            why = "its SQL no longer matches its enforced contract"
            self.faults += [BuildFault(id, name, ChangeKind.MISSING, why) for name in sorted(set(query) ^ set(names))]
        self._next[id] = [name for name in query if name not in self._ignored[id]]

    def _keep(self, id: str, kept: KeptTable, reading: Reading | None) -> None:
        self._kept[id] = kept
        old = {column.name.lower(): column.type for column in kept.old.columns}
        query = [Column(name, self._retyped[id].get(name) or old.get(name)) for name in self._next[id] or ()]
        logic = self._logic.get(id, Difference())
        self.faults += kept.faults(query, has_new_logic=bool(logic.rows or logic.columns))
        if kept.mode == "snapshot" and reading and reading.names and kept.old.kind != "view":
            why = "dbt cannot add its own columns to an existing snapshot"
            self.faults += [kept.lacks(c.name, why) for c in query if c.name not in (*reading.names, *old)]
        columns = {column.name.lower(): column.type for column in kept.next_columns(query)}
        self.kept_types |= {(id, name) for name in self._retyped[id] if columns.get(name) == old.get(name)}
        self._ignored[id] |= {column.name: id for column in query if column.name not in columns}
        self._next[id] = list(columns)

    def _check_event_times(self, id: str) -> None:
        # dbt filters each parent of a microbatch model by that parent's `event_time`.
        if self._match.node(id).keeping.strategy != "microbatch":
            return
        for parent in self._graph.tables[id].parents:
            for name in map(str.lower, self._match.node(parent).key_columns.get("event_time", ())):
                if name not in (self._next[parent] or [name]):
                    self.faults.append(BuildFault(parent, name, ChangeKind.MISSING, "it is the table's event_time", id))

    def _check_names(
        self,
        id: str,
        model: ModelVersion,
        reading: Reading,
        instead: Mapping[str, str],
        kept: KeptTable | None,
        *,
        is_proven: bool,
    ) -> None:
        # `is_proven`: CI has run this SQL, so a name that CI's tables lacked too is not a column at all.
        not_columns = self._words_that_are_no_columns(id)
        in_ci = {name for parent in (model.table, *model.parents) for name in _names(parent) or ()}
        for tables, name in sorted(reading.missing):
            if name in not_columns or (is_proven and name not in in_ci):
                continue
            if kept and tables == (id,):
                self.faults.append(kept.lacks(name, "its is_incremental() branch reads it from production's table"))
            else:
                self._note_missing([instead.get(table, table) for table in tables if table != id] or [id], name, id)

    def _check_unions(self, id: str, model: ModelVersion, reading: Reading, instead: Mapping[str, str]) -> None:
        # A warehouse accepts a union whose columns have changed places, and then swaps their values.
        if not reading.unions:
            return
        if not reading.missing and list(reading.names or ()) == self._old.get(id):
            self._unions.add(id)
        old = {parent.id: self._old.get(parent.id, _names(parent)) for parent in (model.table, *model.parents)}
        if (as_before := model.read(old)) and _pairs(reading) - _pairs(as_before):
            parents = [instead.get(each.id, each.id) for each in model.parents]
            changed = [
                now for now, was in zip(parents, model.parents, strict=False) if self._next.get(now) != old[was.id]
            ]
            why = "its columns no longer line up in a union"
            self.faults += [BuildFault(table, None, ChangeKind.REORDERED, why, id) for table in changed]

    def _words_that_are_no_columns(self, id: str) -> set[str]:
        """Return the words that production ran with, though no table had such a column."""
        if id not in self._match.before.tables:
            return set()
        baseline = self._match.baseline_model(id)
        reading = baseline.read({each.id: _names(each) for each in (baseline.table, *baseline.parents)})
        return {name for _, name in reading.missing} if reading else set()

    def _check_incremental_words(self, id: str, model: ModelVersion, kept: KeptTable) -> None:
        """Judge an `is_incremental()` branch that has not been compiled, by its words."""
        node, own = self._match.node(id), _names(model.table) or ()
        available = {*own, *(name for parent in model.parents for name in self._next.get(parent.id) or ())}
        for parent in model.parents:
            lost = {*(self._old.get(parent.id) or ()), *self._ignored[parent.id]} - available
            for name in sorted(lost & node.incremental_words):
                self._note_missing([parent.id], name, id)
        why = "its is_incremental() branch reads it from production's table"
        self.faults += [
            kept.lacks(name, why) for name in own if name in node.own_words and name not in (self._old[id] or ())
        ]
        earlier = self._match.earlier.nodes.get(node.unique_id) if self._match.earlier else None
        has_run = id in self._match.built and model.table.id in _tables_named(model)
        if earlier and not has_run and node.incremental_words - earlier.incremental_words - available:
            self.not_compared[id] = "its is_incremental() branch has changed, and has not been compiled"

    def _note_missing(self, tables: Sequence[str], name: str, reader: str | Exposure) -> None:
        upstream = self._graph.upstream(tables)
        above = [id for id in self._order if id in upstream]
        if root := next((self._ignored[id][name] for id in above if name in self._ignored[id]), None):
            fault = self._kept[root].lacks(name, "production's table does not get it under on_schema_change: ignore")
            self.faults.append(replace(fault, reader=reader))
            return
        lost = [
            id
            for id in above
            if name in (self._old.get(id) or ()) and name not in (_names(self._graph.tables[id]) or [name])
        ]
        parents_that_lost_it = [table for table in lost if table in tables]
        if parents_that_lost_it:
            blamed = parents_that_lost_it[0]
        elif lost and any(name in (self._old.get(table) or ()) for table in tables):  # it was lost further upstream
            blamed = lost[0]
        else:  # it never existed
            blamed = tables[0]
        self.faults.append(BuildFault(blamed, name, ChangeKind.MISSING, reader=reader))

    def _check_code_readers(self) -> None:
        code_readers = (self._match.project.code_readers if self._match.project else None) or {}
        read_by = defaultdict(list)
        for id, readers in code_readers.items():
            for reader in readers:
                read_by[reader.unique_id].append(id)
        for id, readers in code_readers.items():
            if self._next.get(id) is not None:
                for reader in readers:
                    others = [other for other in read_by[reader.unique_id] if other != id]
                    self._check_code_reader(id, reader, others)

    def _check_code_reader(self, id: str, reader: Exposure, other_tables: Sequence[str]) -> None:
        columns = set(self._next[id] or ())
        if selected := _names(self._graph.tables[id]):
            columns &= set(selected)  # a column that stays in a table, and that its query has lost, is null in new rows
        named = set(reader.columns or ())
        missing = named & ({*(self._old.get(id) or ()), *self._ignored[id]} - columns)
        earlier = self._match.earlier
        if reader.type != COLUMN_TEST:
            missing -= {name for other in other_tables for name in self._next.get(other) or ()}
            if retyped := named & self._of_another_family(id):
                self.not_compared[id] = f"the {reader.type} {reader.name} may fail on the new type of {min(retyped)}"
        elif earlier and earlier.code_readers is not None and reader not in earlier.code_readers.get(id, ()):
            missing = named - columns if self._is_judged(id) else set()
        for name in sorted(missing):
            self._note_missing([id], name, reader)

    def _of_another_family(self, id: str) -> set[str]:
        """Return columns that change from text to a number, say."""
        if not self._retyped[id]:
            return set()
        old = {column.name.lower(): column.type or "" for column in self._match.before.tables[id].columns}
        return {name for name, new in self._retyped[id].items() if types.family(new) != types.family(old[name])}

    def _is_judged(self, id: str) -> bool:
        """Return whether its columns in the next build are known, and are not merely the baseline's."""
        earlier = self._match.before.tables.get(id)
        is_unedited = earlier and (
            not earlier.definition or earlier.definition.checksum == self._match.node(id).checksum
        )
        return id not in self.not_compared and (id in self._match.built or bool(is_unedited))

    def _failed_model(self, id: str) -> ModelVersion:
        model = self._match.current_model(id)
        return model.with_sql(model.table.sql or "")

    def _new_parents(self, id: str, model: ModelVersion) -> dict[str, str]:
        """Find each parent that an unbuilt model's `ref` has left, as when `latest_version` moves."""
        project, earlier, node = self._match.project, self._match.earlier, model.table.node or ""
        if not (project and earlier and node in project.nodes and node in earlier.nodes):
            return {}
        was, now = earlier.upstream(node), project.upstream(node)
        left, joined = sorted(was - now), sorted(now - was)
        if not (left and joined) or project.nodes[node].checksum != earlier.nodes[node].checksum:
            return {}
        self.repointed.append(id)
        known = self._match.before.tables.keys() | self._match.built.keys()
        if len(left) != len(joined) or not known.issuperset(joined) or not self._next.keys() >= set(joined):
            self.not_compared[id] = "it now reads another model, and was not built"
            return {}
        return dict(zip(left, joined, strict=True))


def _names(table: Table) -> Names:
    return [column.name.lower() for column in table.columns] if table.has_schema else None


def _tables_named(model: ModelVersion) -> set[str]:
    return {table.id for table in (model.table, *model.parents) if code.marker(table.id) in model.sql}


def _pairs(reading: Reading) -> set[tuple[int, str | None, str | None]]:
    """Find the columns of each union that meet none, or meet another though their namesake is there."""
    pairs = set()
    for place, (lefts, rights) in enumerate(reading.unions):
        for left, right in zip_longest(lefts, rights):
            if left != right and (not (left and right) or left in rights or right in lefts):
                pairs.add((place, left, right))
    return pairs
