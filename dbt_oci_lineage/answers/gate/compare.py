"""Each difference between this build and production, with what it reaches."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from dbt_oci_lineage.answers.gate import gaps, rebuild, sources, spread
from dbt_oci_lineage.answers.gate.comparison import BuildFault, Change, ChangeKind, Comparison
from dbt_oci_lineage.answers.gate.edits import Findings
from dbt_oci_lineage.answers.gate.logic import Difference, difference
from dbt_oci_lineage.answers.gate.matching import Match
from dbt_oci_lineage.answers.gate.moves import moved_tables, readers_of_old_name
from dbt_oci_lineage.answers.gate.next_build import NextBuild
from dbt_oci_lineage.answers.graph.model import Column, Edge, Graph, Table
from dbt_oci_lineage.answers.impact.reach import SQL, Impact, Use, reach
from dbt_oci_lineage.events.facet_fields import Exposure
from dbt_oci_lineage.warehouses import types


def compare(
    baseline: Graph,
    current: Graph,
    *,
    accept: Sequence[str] = (),
    compiled: Findings | None = None,
    tags: Sequence[str] = (),
) -> Comparison:
    # `compiled` is given where `current` is from a compile, which has no events of unchanged models.
    match = Match(baseline, current)
    differences = Differences(match, compiled)
    graph, logic = differences.graph, differences.logic
    changes = differences.of_columns()
    moved = moved_tables(match)
    next_build = NextBuild(match, graph, moved, changes, logic, compiled)
    changes = _with_kept_types(changes, next_build.kept_types, graph, logic)
    changes = [_with_real_readers(change, next_build, graph) for change in changes]
    changes = _with_suited_readers(changes, compiled) if compiled else changes
    changes += differences.of_rows(next_build.repointed)
    changes += [Change(ChangeKind.REMOVED, reach(graph, graph.tables[id], None)) for id in match.newly_gone]
    changes += [Change(ChangeKind.MOVED, readers_of_old_name(match, graph, id)) for id in moved]
    changes = _with_faults(changes, [*(compiled.faults if compiled else ()), *next_build.faults], graph)
    changes = sources.with_drift_noted(changes, (match.before.tables, match.now.tables), logic)
    changes = [replace(change, is_accepted=any(map(change.is_called, accept))) for change in changes]
    if compiled:
        changes += _invalid(differences, compiled, changes, accept)

    not_compared = list(gaps.not_compared(match, logic, next_build.not_compared, compiled))
    new = [table for id, table in match.built.items() if id not in match.before.tables]
    ids = rebuild.needed(match, graph, changes, new, not_compared)
    compared = {*differences.known, *(compiled.unchanged | compiled.invalid.keys() if compiled else ())}
    return Comparison(
        project=match.project.name if match.project else None,
        compared=len(compared - next_build.not_compared.keys()),
        changes=tuple(changes),
        new=tuple(new),
        not_compared=tuple(not_compared),
        unchecked=tuple(gaps.unchecked(match, graph, changes, not_compared, compiled)),
        rebuild=tuple(sorted(match.unique_id(id) for id in ids)),
        commands=tuple(rebuild.commands(match, graph, ids, changes)),
        blind_spots=tuple(gaps.blind_spots(match, compiled)),
        spread=tuple(spread.newly_tagged(match, graph, tags, accept)) if tags else None,
    )


class Differences:
    """How the two sides' tables differ in themselves, whatever production's next build would make of that."""

    def __init__(self, match: Match, compiled: Findings | None = None, *, are_of_one_target: bool = False) -> None:
        # Between two builds of one target, every difference is real. CI's may come from its own warehouse.
        self.match, self._compiled, self._are_of_one_target = match, compiled, are_of_one_target
        before, built = match.before.tables, match.built
        self.logic = {id: _difference(match, id) for id in built if id in before and before[id].definition}
        self.known = [id for id in self.logic if built[id].has_schema and before[id].has_schema]
        self._sources = self._seen_sources()
        self._repointed = {id for id in self._sources if sources.is_repointed(match.earlier_node(id), match.node(id))}
        self.touched = set(built) if are_of_one_target else self._reached_by_edits()
        tables = {id: self._as_it_will_be(id) for id in built}
        for id, columns in self._sources.items():
            columns = columns if id in self._repointed else sources.with_new_columns(before[id].columns, columns)
            tables[id] = replace(before[id], columns=tuple(columns))
        self.graph = match.merged(tables)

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

    def _reached_by_edits(self) -> set[str]:
        # A model that no edit reaches has not changed, however it compiles or builds in CI.
        match, before = self.match, self.match.before.tables

        def has_changed(id: str) -> bool:
            if match.is_unedited(id):
                return False
            old, new = (
                [(c.name, c.type) for c in each[id].columns] if id in each else [] for each in (before, match.built)
            )
            return self.logic.get(id) != Difference() or old != new

        edits = {*filter(has_changed, match.built), *match.gone, *self._repointed}
        edits |= self._compiled.edited - self._compiled.queries.keys() if self._compiled else set()
        return match.merged(match.built).downstream(edits) | match.before.shared_graph.downstream(edits)

    def _as_it_will_be(self, id: str) -> Table:
        old, new = self.match.before.tables.get(id), self.match.built[id]
        if old and id in self.known and id not in self.touched:
            return replace(old, columns=sources.with_new_columns(old.columns, new.columns), definition=new.definition)
        if not (old and self._compiled and self.logic.get(id) == Difference()):
            return new
        if not new.has_schema:
            return old
        # A compile traces nothing to a column that is gone, but the unchanged SQL still reads it.
        origins = {column.name.lower(): column.origins for column in old.columns}
        columns = (replace(c, origins=(*c.origins, *origins.get(c.name.lower(), ()))) for c in new.columns)
        return replace(new, columns=tuple(columns), influences=(*new.influences, *old.influences))

    def _of_model(self, id: str) -> Iterator[Change]:
        match, graph, logic = self.match, self.graph, self.logic[id]
        table, key = graph.tables[id], match.current_model(id).rules.key
        old, new = ({key(c.name): c for c in each.columns} for each in (match.before.tables[id], table))
        was_selected = self._selected_in_baseline(id) if old.keys() != new.keys() else None
        is_inferred = self._compiled is not None and id not in self._compiled.queries
        for name, was in old.items():
            if not (now := new.get(name)):
                if was_selected is None or name.lower() in was_selected:
                    named_by = [child for child in graph.children[id] if match.latest(child).names(table, was.name)]
                    yield Change(ChangeKind.DROPPED, reach(graph, table, was.name, named_by), was.type)
                continue
            is_changed = name.lower() in logic.columns
            # SQL spells a type in its own way, so an inferred one counts only if something behind it has changed.
            is_comparable = not is_inferred or is_changed or _is_passed_on(now) or self._has_retyped_origin(now)
            if is_comparable and was.type and now.type and not types.is_same(was.type, now.type):
                yield Change(ChangeKind.RETYPED, reach(graph, table, now.name), was.type, now.type)
                is_changed = is_changed and name.lower() not in logic.only_cast
            if is_changed:
                yield Change(ChangeKind.CHANGED, reach(graph, table, now.name))
        for name, column in new.items():
            if name not in old and name.lower() not in (was_selected or ()):
                yield Change(ChangeKind.ADDED, Impact(table, column.name), after=column.type)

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

    def _has_retyped_origin(self, column: Column) -> bool:
        def type_in(tables: Mapping[str, Table], edge: Edge) -> str | None:
            columns = tables[edge.table].columns if edge.table in tables else ()
            return next((each.type for each in columns if each.name == edge.column), None)

        pairs = ((type_in(self.match.before.tables, e), type_in(self.graph.tables, e)) for e in column.origins)
        return any(old and new and not types.is_same(old, new) for old, new in pairs)


def _difference(match: Match, id: str) -> Difference:
    return difference(match.baseline_model(id), match.current_model(id), match.node(id).incremental_words)


def _is_passed_on(column: Column) -> bool:
    return bool(column.origins) and all(edge.kind == "IDENTITY" for edge in column.origins)


def _with_kept_types(
    changes: Sequence[Change], kept: set[tuple[str, str]], graph: Graph, logic: Mapping[str, Difference]
) -> list[Change]:
    # Where a table that is merged into keeps a column's type, its readers see no new type.
    place = {id: number for number, id in enumerate(graph.parents_first())} if kept else {}
    unaffected, numbered = set(kept), dict(enumerate(changes))
    for index, change in sorted(numbered.items(), key=lambda item: place.get(item[1].impact.table.id, 0)):
        table, name = change.impact.table, change.key[1]
        if change.kind is not ChangeKind.RETYPED:
            continue
        origins = {(e.table, e.column.lower()) for c in table.columns if c.name.lower() == name for e in c.origins}
        if origins & unaffected and name not in logic[table.id].columns:
            unaffected.add(change.key)
            del numbered[index]
        elif change.key in kept:
            numbered[index] = replace(change, keeps_type=True)
    return list(numbered.values())


def _with_suited_readers(changes: Sequence[Change], compiled: Findings) -> list[Change]:
    # A new type of the same family breaks nothing if the warehouse accepts each reader, and none loses values.
    accepted = (compiled.queries.keys() | compiled.unchanged) - compiled.unchecked
    retyped = {each.key: (each.before, each.after) for each in changes if each.before and each.after}
    narrowed = {key for key, (old, new) in retyped.items() if not types.holds(new, old)}

    def suits(change: Change) -> bool:
        old, new, impact = change.before, change.after, change.impact
        if not (old and new and types.family(old) == types.family(new)) or impact.exposures or impact.metrics:
            return False
        reached = {(use.table.id, name.lower()) for use in impact.uses for name in use.columns}
        return all(use.table.id in accepted for use in impact.uses) and not reached & narrowed

    return [replace(change, suits_readers=suits(change)) for change in changes]


def _with_real_readers(change: Change, next_build: NextBuild, graph: Graph) -> Change:
    """Leave out each reader of a dropped column that is known to do without it."""
    table, column = change.impact.table, change.impact.column
    if change.kind is not ChangeKind.DROPPED or not column:
        return change
    spared = {id for id in graph.children[table.id] if next_build.does_without(id, table.id, column)}
    if not spared:
        return change
    named_by = [use.table.id for use in change.impact.uses if use.whole is SQL and use.table.id not in spared]
    return replace(change, impact=reach(graph, table, column, named_by, spared))


def _with_faults(changes: Sequence[Change], faults: Iterable[BuildFault], graph: Graph) -> list[Change]:
    """Join each fault to the change of its column, so that a column is listed once."""
    joined = list(changes)
    for fault in faults:
        kinds = (
            (fault.kind, ChangeKind.DROPPED, ChangeKind.ADDED, ChangeKind.RETYPED, ChangeKind.MISSING)
            if fault.column
            else (fault.kind,)
        )
        key = fault.table, fault.column or ""
        if fault.kind is ChangeKind.MISSING:  # it has no expression left to compare
            joined = [each for each in joined if not (each.key == key and each.kind is ChangeKind.CHANGED)]
        place = next((place for place, each in enumerate(joined) if each.key == key and each.kind in kinds), None)
        if place is None:
            place = len(joined)
            joined.append(Change(fault.kind, Impact(graph.tables[fault.table], fault.column)))
        change, reader = joined[place], fault.reader
        impact = change.impact
        if isinstance(reader, str) and reader not in (fault.table, *(use.table.id for use in impact.uses)):
            impact = replace(impact, uses=(Use(graph.tables[reader], (), SQL), *impact.uses))
        elif isinstance(reader, Exposure) and reader.unique_id not in (e.unique_id for e in impact.other_readers):
            impact = replace(impact, other_readers=(*impact.other_readers, reader))
        joined[place] = replace(
            change,
            impact=impact,
            is_fault=True,
            reason=change.reason or fault.reason or ("its own SQL names it" if reader == fault.table else None),
            needs_full_refresh=change.needs_full_refresh or fault.needs_full_refresh,
        )
    return joined


def _invalid(
    differences: Differences, compiled: Findings, changes: Sequence[Change], accept: Sequence[str]
) -> Iterator[Change]:
    # An unedited model is not listed again if it is already named as the reader of a breaking change.
    graph = differences.graph
    for id, error in compiled.invalid.items():
        table = graph.tables[id]
        causes = [change for change in changes if change.is_breaking and _makes_fail(change, table)]
        if id in compiled.edited or not causes:
            impact = reach(graph, table, None)
            change = Change(
                ChangeKind.INVALID, impact, is_fault=True, reason=error, is_drift=id not in differences.touched
            )
            is_cause_accepted = bool(causes) and all(each.is_accepted for each in causes)
            yield replace(change, is_accepted=is_cause_accepted or any(map(change.is_called, accept)))


def _makes_fail(change: Change, table: Table) -> bool:
    if change.impact.table.id == table.id:
        return change.needs_full_refresh
    return any(use.table.id == table.id for use in change.impact.uses)
