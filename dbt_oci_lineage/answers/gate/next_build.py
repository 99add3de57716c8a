"""Production's next build, table by table: the columns that each will have, and whether its readers find theirs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import zip_longest
from typing import TYPE_CHECKING

from msgspec.structs import replace

from dbt_oci_lineage.answers.gate import code
from dbt_oci_lineage.answers.gate.comparison import BuildFault, ChangeKind
from dbt_oci_lineage.answers.gate.differences import Differences
from dbt_oci_lineage.answers.gate.kept import KeptTable
from dbt_oci_lineage.answers.gate.logic import Difference, ModelVersion, Reading
from dbt_oci_lineage.answers.gate.matching import Match
from dbt_oci_lineage.answers.gate.moves import moved_tables
from dbt_oci_lineage.answers.graph.model import Column, Status, Table
from dbt_oci_lineage.events.facet_fields import Exposure
from dbt_oci_lineage.util.reach import closure
from dbt_oci_lineage.util.text import some

if TYPE_CHECKING:  # it needs dbt's parts, which a comparison of two builds does not
    from dbt_oci_lineage.answers.gate.compiled import CompiledChange

Names = Sequence[str] | None  # of columns, in lower case. None: not known.


class NextBuild:
    """Predicts what production's next build fails on.

    It walks the tables once, parents first. A model's columns are the warehouse's if that has described the model, or
    else they come from CI's build or from its SQL.
    """

    def __init__(self, match: Match, change: "CompiledChange | None" = None) -> None:
        # `change` is given where nothing was built, so that the match has no models yet.
        self.match, self._change = match, change
        self.compiled = compiled = change.findings if change else None
        self.differences, self.moved = Differences(match, compiled), moved_tables(match)
        self.faults: list[BuildFault] = []
        self.not_compared = compiled.not_compared if compiled else {}  # by table: why it cannot be judged
        self.repointed: list[str] = []  # tables that were not built, and whose `ref` now leads elsewhere
        self.kept: dict[str, KeptTable] = {}
        self.kept_types: set[tuple[str, str]] = set()  # retyped columns whose tables will keep the old type
        self._unions: set[str] = set()  # that find every column which they name, and keep their own columns
        self._accepted = compiled.queries.keys() if compiled else set()
        self._order = self._parents_first()
        self.old = {id: names_of(table) for id, table in match.before.tables.items()}
        self.next = {id: names_of(self.differences.table(id)) for id in self._order}
        self.ignored: dict[str, dict[str, str]] = defaultdict(dict)  # columns that only CI has, and the model to blame
        for id in self._order:
            self._visit(id)
        if change:
            change.finish()

    def _parents_first(self) -> list[str]:
        order = self.match.merged(self.match.built).parents_first()
        if not self._change:
            return order
        own = self._change.edits.parents_first()
        others = [id for id in order if id not in self._change.edits.nodes]
        with_parents = {id for id in others if self.differences.table(id).parents}
        return [*(id for id in others if id not in with_parents), *own, *(id for id in others if id in with_parents)]

    def _visit(self, id: str) -> None:
        change, kept_table = self._change, cache(partial(self._kept_table, id))
        if change and id in change.edits.nodes:
            change.visit(id, kept_table)
        self.differences.add(id)
        table = self.differences.table(id)
        self.next[id] = names_of(table)
        if not table.node_id.is_buildable or id in self.match.gone:
            return
        has_new_query = id in self.match.built and self.match.built[id].has_schema
        kept_columns = self._build(id, kept_table() if has_new_query else None)
        self._check_event_times(id)
        if change and change.rehearsal and id in self._accepted:
            change.rehearsal.settle(id, kept_columns or change.findings.queries[id])

    def does_without(self, reader: str, table: str, column: str) -> bool:
        # The warehouse has accepted the reader, or in a union's later branch its `*` takes another column instead.
        is_gone = column.lower() not in (self.next[table] or [column.lower()])
        return is_gone and (reader in self._accepted or reader in self._unions)

    def _build(self, id: str, kept: KeptTable | None) -> tuple[Column, ...]:
        """Note the faults of the model's next build. If dbt keeps its table, return the columns that this will have."""
        match, compiled = self.match, self.compiled
        is_built_now = id in match.built
        has_failed = id in match.now.tables and match.now.tables[id].status is Status.FAILED
        model = self._failed_model(id) if has_failed else match.latest(id)
        instead = {} if is_built_now or has_failed else self._new_parents(id, model)
        parents = {
            parent.id: self.next.get(instead.get(parent.id, parent.id), names_of(parent)) for parent in model.parents
        }
        has_other_parents = any(
            self.ignored[each] or names != self.old.get(each, names) for each, names in parents.items()
        )
        if compiled and id in compiled.edited and not is_built_now:
            return ()  # neither its old SQL nor its new says what it reads
        # What CI has built against the same columns needs no reading.
        if not (has_other_parents or has_failed or instead or kept or (is_built_now and compiled)):
            return ()
        incremental_sql = compiled.incremental_sql.get(id) if compiled else None
        if kept and incremental_sql:
            model = model.with_sql(incremental_sql)
        reading = model.read({id: self.old.get(id) if kept or not is_built_now else None} | parents)
        if reading:
            if id not in self._accepted:
                self._check_names(id, model, reading, instead, kept, is_proven=is_built_now and not compiled)
            self._check_unions(id, model, reading, instead)
        self._note_columns(id, model, reading)
        if not kept:
            return ()
        columns = self._keep(id, kept, reading)
        if not incremental_sql and match.node(id).incremental_words:
            self._check_incremental_words(id, model, kept)
        return columns

    def _kept_table(self, id: str) -> KeptTable | None:
        if id in self.moved:
            return None
        match, node = self.match, self.match.node(id)
        rehearsal = self._change.rehearsal if self._change else None
        knows_true = bool(rehearsal and node.materialized == "snapshot" and rehearsal.knows_true)
        return KeptTable.of(id, match.before.shared_graph, node, match.earlier_node(id), knows_true=knows_true)

    def _note_columns(self, id: str, model: ModelVersion, reading: Reading | None) -> None:
        """Take the query's columns from the warehouse if it has described the model, and else from its SQL."""
        query, names = self.next[id], reading.names if reading else None
        if id in self._accepted:
            self._check_contract(id, self.compiled.selected.get(id) if self.compiled else None)
        if not names or query is None or id in self._accepted:
            return
        inherited = {name: root for parent in model.parents for name, root in self.ignored[parent.id].items()}
        self.ignored[id] = {name: inherited[name] for name in query if name not in names and name in inherited}
        if id not in self.match.built and model.table.kind in ("table", "view"):
            query = names if not any(map(str.isdecimal, names)) else query  # a number stands for one with no name
        elif not self.ignored[id]:
            self._check_contract(id, names)
        self.next[id] = [name for name in query if name not in self.ignored[id]]

    def _check_contract(self, id: str, selected: Names) -> None:
        node = self._change.edits.nodes.get(id) if self._change else None
        if node and node.has_contract and selected:
            wrong = {column.name.lower() for column in node.columns} ^ set(selected)
            why = "its SQL no longer matches its enforced contract"
            self.faults += [BuildFault(id, name, ChangeKind.MISSING, why) for name in sorted(wrong)]

    def _keep(self, id: str, kept: KeptTable, reading: Reading | None) -> tuple[Column, ...]:
        self.kept[id] = kept
        old = {column.name.lower(): column.type for column in kept.old.columns}
        retyped, logic = self.differences.retyped(id), self.differences.logic.get(id, Difference())
        selected = {column.name.lower(): column for column in self.differences.table(id).columns}
        # dbt tells `text` from `varchar`, which is no change otherwise. An inferred type counts only as a change.
        is_exact = id in self._accepted or not self.compiled
        types = {name: c.type for name, c in selected.items()} if is_exact else {**old, **retyped}
        unsure = (c.name.lower() for c in (*kept.old.columns, *selected.values()) if c.lacks_size)
        types |= {name: old[name] for name in unsure if name in old and name not in retyped}
        query = [Column(selected[name].name, types.get(name)) for name in self.next[id] or ()]
        self.faults += kept.faults(query, has_new_logic=bool(logic.rows or logic.columns))
        if kept.mode == "snapshot" and reading and reading.names and kept.old.kind != "view":
            why = "dbt cannot add its own columns to an existing snapshot"
            self.faults += [kept.lacks(name, why) for name in self.next[id] or () if name not in (*reading.names, *old)]
        merged = tuple(Column(column.name, column.type) for column in kept.next_columns(query))
        columns = {column.name.lower(): column.type for column in merged}
        self.kept_types |= {(id, name) for name in retyped if columns.get(name) == old.get(name)}
        self.ignored[id] |= {name: id for name in self.next[id] or () if name not in columns}
        self.next[id] = list(columns)
        return merged

    def _check_event_times(self, id: str) -> None:
        # dbt filters each parent of a microbatch model by that parent's `event_time`.
        if self.match.node(id).keeping.strategy != "microbatch":
            return
        for parent in self.differences.table(id).parents:
            for name in map(str.lower, self.match.node(parent).key_columns.get("event_time", ())):
                if name not in (self.next.get(parent) or [name]):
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
        in_ci = {name for parent in (model.table, *model.parents) for name in names_of(parent) or ()}
        for tables, name in sorted(reading.missing):
            if name in not_columns or (is_proven and name not in in_ci):
                continue
            if kept and tables == (id,):
                self.faults.append(kept.lacks(name, "its is_incremental() branch reads it from production's table"))
            else:
                self.note_missing([instead.get(table, table) for table in tables if table != id] or [id], name, id)

    def _check_unions(self, id: str, model: ModelVersion, reading: Reading, instead: Mapping[str, str]) -> None:
        # A warehouse accepts a union whose columns have changed places, and then swaps their values.
        if not reading.unions:
            return
        if not reading.missing and list(reading.names or ()) == self.old.get(id):
            self._unions.add(id)
        old = {parent.id: self.old.get(parent.id, names_of(parent)) for parent in (model.table, *model.parents)}
        if (as_before := model.read(old)) and _pairs(reading) - _pairs(as_before):
            parents = [instead.get(each.id, each.id) for each in model.parents]
            changed = [
                now for now, was in zip(parents, model.parents, strict=False) if self.next.get(now) != old[was.id]
            ]
            why = "its columns no longer line up in a union"
            for table, names in reading.short_branches[:1]:
                why += f" where {self.differences.table(instead.get(table, table)).label} lacks {some(names, 5)}"
            self.faults += [BuildFault(table, None, ChangeKind.REORDERED, why, id) for table in changed]

    def _words_that_are_no_columns(self, id: str) -> set[str]:
        """Return the words that production ran with, though no table had such a column."""
        if id not in self.match.before.tables:
            return set()
        baseline = self.match.baseline_model(id)
        reading = baseline.read({each.id: names_of(each) for each in (baseline.table, *baseline.parents)})
        return {name for _, name in reading.missing} if reading else set()

    def _check_incremental_words(self, id: str, model: ModelVersion, kept: KeptTable) -> None:
        """Judge an `is_incremental()` branch that has not been compiled, by its words."""
        node, own = self.match.node(id), names_of(model.table) or ()
        available = {*own, *(name for parent in model.parents for name in self.next.get(parent.id) or ())}
        for parent in model.parents:
            lost = {*(self.old.get(parent.id) or ()), *self.ignored[parent.id]} - available
            for name in sorted(lost & node.incremental_words):
                self.note_missing([parent.id], name, id)
        why = "its is_incremental() branch reads it from production's table"
        self.faults += [
            kept.lacks(name, why) for name in own if name in node.own_words and name not in (self.old[id] or ())
        ]
        earlier = self.match.earlier.nodes.get(node.unique_id) if self.match.earlier else None
        has_run = id in self.match.built and model.table.id in _tables_named(model)
        if earlier and not has_run and node.incremental_words - earlier.incremental_words - available:
            self.not_compared[id] = "its is_incremental() branch has changed, and has not been compiled"

    def note_missing(self, tables: Sequence[str], name: str, reader: str | Exposure) -> None:
        upstream = closure(tables, lambda id: self.differences.table(id).parents)
        above = [id for id in self._order if id in upstream]
        if root := next((self.ignored[id][name] for id in above if name in self.ignored[id]), None):
            fault = self.kept[root].lacks(name, "production's table does not get it under on_schema_change: ignore")
            self.faults.append(replace(fault, reader=reader))
            return
        lost = [
            id
            for id in above
            if name in (self.old.get(id) or ()) and name not in (names_of(self.differences.table(id)) or [name])
        ]
        parents_that_lost_it = [table for table in lost if table in tables]
        if parents_that_lost_it:
            blamed = parents_that_lost_it[0]
        elif lost and any(name in (self.old.get(table) or ()) for table in tables):  # it was lost further upstream
            blamed = lost[0]
        else:  # it never existed
            blamed = tables[0]
        self.faults.append(BuildFault(blamed, name, ChangeKind.MISSING, reader=reader))

    def _failed_model(self, id: str) -> ModelVersion:
        model = self.match.current_model(id)
        return model.with_sql(model.table.sql or "")

    def _new_parents(self, id: str, model: ModelVersion) -> dict[str, str]:
        """Find each parent that an unbuilt model's `ref` has left, as when `latest_version` moves."""
        project, earlier, node = self.match.project, self.match.earlier, model.table.node or ""
        if not (project and earlier and node in project.nodes and node in earlier.nodes):
            return {}
        was, now = earlier.upstream(node), project.upstream(node)
        left, joined = sorted(was - now), sorted(now - was)
        if not (left and joined) or project.nodes[node].checksum != earlier.nodes[node].checksum:
            return {}
        self.repointed.append(id)
        known = self.match.before.tables.keys() | self.match.built.keys()
        if len(left) != len(joined) or not known.issuperset(joined) or not self.next.keys() >= set(joined):
            self.not_compared[id] = "it now reads another model, and was not built"
            return {}
        return dict(zip(left, joined, strict=True))


def names_of(table: Table) -> Names:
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
