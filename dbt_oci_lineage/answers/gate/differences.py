"""How the two sides' tables differ in themselves, whatever production's next build would make of that."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from dbt_oci_lineage.answers.gate import sources
from dbt_oci_lineage.answers.gate.comparison import Change, ChangeKind
from dbt_oci_lineage.answers.gate.edits import Findings
from dbt_oci_lineage.answers.gate.logic import Difference
from dbt_oci_lineage.answers.gate.matching import Match
from dbt_oci_lineage.answers.graph.edges import Edge
from dbt_oci_lineage.answers.graph.model import Column, Graph, Table
from dbt_oci_lineage.answers.impact.reach import Impact, reach
from dbt_oci_lineage.events.source_changes import is_retyped
from dbt_oci_lineage.warehouses import types


class Differences:
    """Takes the tables parents first, and then lists their changes."""

    def __init__(self, match: Match, compiled: Findings | None = None, *, are_of_one_target: bool = False) -> None:
        # Between two builds of one target, every difference is real. CI's may come from its own warehouse.
        self.match, self._compiled, self._are_of_one_target = match, compiled, are_of_one_target
        self.logic: dict[str, Difference] = {}
        self.known: dict[str, None] = {}  # the models whose columns both sides have, in order
        self._sources = self._seen_sources()
        self._repointed = {id for id in self._sources if sources.is_repointed(match.earlier_node(id), match.node(id))}
        # A model that no edit reaches has not changed, however it compiles or builds in CI.
        files = (id for id, table in match.now.tables.items() if table.namespace == "file" and table.node_id.is_source)
        self.touched = {*match.gone, *self._repointed, *(compiled.files if compiled else files)}
        self._tables: dict[str, Table] = {}
        for id, columns in self._sources.items():
            old = match.before.tables[id]
            columns = columns if id in self._repointed else sources.with_new_columns(old.columns, columns)
            self._tables[id] = replace(old, columns=tuple(columns))

    def add(self, id: str) -> None:
        match, old = self.match, self.match.before.tables.get(id)
        new = match.built.get(id)
        if new and old and old.definition:
            self.logic[id] = match.difference(id, id)
            if new.has_schema and old.has_schema:
                self.known[id] = None
        parents = [parent for table in (old, new or match.now.tables.get(id)) if table for parent in table.parents]
        if self._are_of_one_target or not self.touched.isdisjoint(parents) or self._is_edited(id):
            self.touched.add(id)
        if new:
            self._tables[id] = self._as_it_will_be(id)

    def table(self, id: str) -> Table:
        """Return the table as production would have it."""
        return self._tables.get(id) or self.match.before.tables.get(id) or self.match.now.tables[id]

    @cached_property
    def graph(self) -> Graph:
        """Return production as it would be, once every table has been added."""
        return self.match.merged(self._tables)

    def retyped(self, id: str) -> dict[str, str]:
        """Return the new type of each column that the change retypes, by its name in lower case."""
        if not (id in self._repointed or (id in self.known and id in self.touched)):
            return {}
        old = {column.name.lower(): column for column in self.match.before.tables[id].columns}
        columns = (now for now in self.table(id).columns if now.name.lower() in old)
        return {c.name.lower(): c.type or "" for c in columns if self._is_retyped(id, old[c.name.lower()], c)}

    def of_columns(self) -> list[Change]:
        changes = [
            replace(change, is_drift=id not in self._repointed)
            for id, columns in self._sources.items()
            for change in sources.source_changes(self.graph, self.match.before.tables[id], columns)
        ]
        return changes + [change for id in self.known if id in self.touched for change in self._of_model(id)]

    def of_models(self) -> list[Change]:
        return [*(change for id in self.known for change in self._of_model(id)), *self.of_rows()]

    def of_rows(self, repointed: Sequence[str] = ()) -> list[Change]:
        ids = [*(id for id in self.logic if self.logic[id].rows), *repointed, *sorted(self._repointed)]
        return [Change(ChangeKind.CHANGED, reach(self.graph, self.graph.tables[id], None)) for id in ids]

    def _seen_sources(self) -> dict[str, Sequence[Column]]:
        before, now = self.match.before.tables, self.match.now.tables
        seen: Mapping[str, Sequence[Column]] = {id: t.columns for id, t in now.items() if t.has_schema}
        seen = self._compiled.sources if self._compiled else seen
        return {id: seen[id] for id in seen if id in before and before[id].kind == "source" and before[id].has_schema}

    def _is_edited(self, id: str) -> bool:
        match, compiled = self.match, self._compiled
        if compiled and id in compiled.edited and id not in compiled.queries:
            return True
        if id not in match.built or match.is_unedited(id):
            return False
        sides = match.before.tables, match.built
        old, new = ([(c.name, c.type) for c in each[id].columns] if id in each else [] for each in sides)
        return self.logic.get(id) != Difference() or old != new

    def _as_it_will_be(self, id: str) -> Table:
        old, new = self.match.before.tables.get(id), self.match.built[id]
        if old and id in self.known and id not in self.touched:
            columns = sources.with_new_columns(old.columns, new.columns)
            if added := {column.name: new.origins(column.name) for column in columns[len(old.columns) :]}:
                old = old.with_lineage(old.lineage.with_more(added))
            return replace(old, columns=columns, definition=new.definition)
        if not (old and self._compiled and self.logic.get(id) == Difference()):
            return new
        if not new.has_schema:
            return old
        # A compile traces nothing to a column that is gone, but the unchanged SQL still reads it.
        origins = {name.lower(): edges for name, edges in old.lineage.by_column.items()}
        both = new.lineage.with_more({column.name: origins.get(column.name.lower(), ()) for column in new.columns})
        return new.with_lineage(replace(both, influences=(*both.influences, *old.lineage.influences)))

    def _of_model(self, id: str) -> Iterator[Change]:
        match, graph, logic = self.match, self.graph, self.logic[id]
        table, key = graph.tables[id], match.current_model(id).rules.key
        old, new = ({key(c.name): c for c in each.columns} for each in (match.before.tables[id], table))
        was_selected = self._selected_in_baseline(id) if old.keys() != new.keys() else None
        for name, was in old.items():
            if not (now := new.get(name)):
                if was_selected is None or name.lower() in was_selected:
                    named_by = [child for child in graph.children[id] if match.latest(child).names(table, was.name)]
                    yield Change(ChangeKind.DROPPED, reach(graph, table, was.name, named_by), was.type)
                continue
            is_changed = name.lower() in logic.columns
            if self._is_retyped(id, was, now):
                yield Change(ChangeKind.RETYPED, reach(graph, table, now.name), was.type, now.type)
                is_changed = is_changed and name.lower() not in logic.only_cast
            if is_changed:
                yield Change(ChangeKind.CHANGED, reach(graph, table, now.name))
        for name, column in new.items():
            if name not in old and name.lower() not in (was_selected or ()):
                yield Change(ChangeKind.ADDED, Impact(table, column.name), after=column.type)

    def _is_retyped(self, id: str, was: Column, now: Column) -> bool:
        if not is_retyped(was, now):
            return False
        if not self._compiled or id in self._compiled.queries or id in self._sources:
            return True
        # SQL spells a type in its own way, so an inferred one counts only if something behind it has changed.
        origins = self.table(id).origins(now.name)
        is_passed_on = bool(origins) and all(edge.kind == "IDENTITY" for edge in origins)
        return now.name.lower() in self.logic[id].columns or is_passed_on or self._is_any_retyped(origins)

    def _selected_in_baseline(self, id: str) -> Collection[str] | None:
        # A table that is merged into may have long had more or fewer columns than its query, which is not a change.
        model = self.match.baseline_model(id)
        if self._are_of_one_target or model.table.kind not in ("incremental", "snapshot"):
            return None
        if self._compiled and id in self._compiled.selected_before:
            return self._compiled.selected_before[id]
        tables = (model.table, *model.parents)
        reading = model.read({t.id: [c.name.lower() for c in t.columns] if t.has_schema else None for t in tables})
        return reading.names if reading else None

    def _is_any_retyped(self, origins: Sequence[Edge]) -> bool:
        def type_in(table: Table, edge: Edge) -> str | None:
            return next((each.type for each in table.columns if each.name == edge.column), None)

        before = self.match.before.tables
        edges = (edge for edge in origins if edge.table in before)
        pairs = ((type_in(before[edge.table], edge), type_in(self.table(edge.table), edge)) for edge in edges)
        return any(old and new and not types.is_same(old, new) for old, new in pairs)


def between_builds(before: Graph, after: Graph) -> tuple[Match, list[Change]]:
    """Compare two builds of one target."""
    match = Match(before, after)
    differences = Differences(match, are_of_one_target=True)
    for id in match.built:
        differences.add(id)
    return match, differences.of_models()
