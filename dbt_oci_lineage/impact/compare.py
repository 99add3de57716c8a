"""Each difference between this build and production, with what it reaches."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from dbt_oci_lineage.graph.model import Column, Edge, Exposure, Graph, Table, is_built
from dbt_oci_lineage.graph.not_run import with_every_node
from dbt_oci_lineage.impact import gaps, types
from dbt_oci_lineage.impact.annotator import with_types
from dbt_oci_lineage.impact.changes import Change, Comparison, NewlyTagged, is_called
from dbt_oci_lineage.impact.compiled import Compiled
from dbt_oci_lineage.impact.faults import Fault, Kind
from dbt_oci_lineage.impact.logic import Difference, difference
from dbt_oci_lineage.impact.matching import Match
from dbt_oci_lineage.impact.moves import moved_tables, readers_of_old_name
from dbt_oci_lineage.impact.next_build import NextBuild
from dbt_oci_lineage.impact.reach import SQL, Impact, Use, reach
from dbt_oci_lineage.impact.tags import newly_reached
from dbt_oci_lineage.util.reach import closure


def compare(
    baseline: Graph,
    current: Graph,
    accept: Sequence[str] = (),
    compiled: Compiled | None = None,
    tags: Sequence[str] = (),
) -> Comparison:
    """`compiled` is given where `current` is from a compile, which has no events of unchanged models."""
    match = Match(with_every_node(baseline), current)
    before, built = match.before.tables, match.built
    logic = {id: _difference(match, id) for id in built if id in before and before[id].definition}
    if compiled:
        built = built | {id: _with_edges_of(before[id], built[id]) for id in logic if logic[id] == Difference()}
        built = with_types(match, built, logic)
    graph = match.merged(built)
    known = [id for id in logic if built[id].has_schema and before[id].has_schema]
    changes = [change for id in known for change in _of_columns(match, graph, id, logic[id], compiled)]
    moved = moved_tables(match)
    next_build = NextBuild(match, graph, moved, _new_types(changes), compiled)
    changes = _with_kept_types(changes, next_build.kept_types, graph, logic)
    changes = [_without_uses_by_place(change, next_build, graph) for change in changes]
    with_new_rows = [*(id for id in logic if logic[id].rows), *next_build.repointed]
    changes += [Change(Kind.CHANGED, reach(graph, graph.tables[id], None)) for id in with_new_rows]
    changes += [Change(Kind.REMOVED, reach(graph, graph.tables[id], None)) for id in match.gone]
    changes += [Change(Kind.MOVED, readers_of_old_name(match, graph, id)) for id in moved]
    changes = _with_faults(changes, next_build.faults, graph)

    new = [table for id, table in built.items() if id not in before]
    not_compared = list(gaps.not_compared(match, built, logic, next_build.doubts, compiled))
    # Where only a type is not known, the change of its expression has already been followed.
    settled = {*gaps.left_out(match), *(id for id in known if logic[id].is_known and id not in next_build.doubts)}
    doubtful = [each.table.id for each in not_compared if each.table.id not in settled]
    rebuild = _altered(match, graph, changes) | {table.id for table in new} | graph.downstream(doubtful)
    ids = rebuild - match.gone.keys()
    nodes = sorted(filter(is_built, ((graph.tables[id].node or "") if id in graph.tables else id for id in ids)))
    spread = [
        NewlyTagged(tag, each.table, each.column, any(is_called(each.table, each.column, name) for name in accept))
        for tag in tags
        for each in newly_reached(match, graph, tag)
    ]
    return Comparison(
        compared=len({*known, *(compiled.unchanged if compiled else ())}),
        changes=tuple(replace(change, is_accepted=any(map(change.is_called, accept))) for change in changes),
        new=tuple(new),
        not_compared=tuple(not_compared),
        rebuild=tuple(nodes),
        selectors=tuple(node.split(".", 2)[2] for node in nodes if not match.project or node in match.project.nodes),
        blind_spots=tuple(gaps.blind_spots(match)),
        spread=tuple(spread) if tags else None,
    )


def _new_types(changes: Iterable[Change]) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for change in changes:
        if change.kind is Kind.RETYPED and change.impact.column and change.after:
            found[change.impact.table.id][change.impact.column.lower()] = change.after
    return found


def _with_kept_types(
    changes: Sequence[Change], kept: set[tuple[str, str]], graph: Graph, logic: Mapping[str, Difference]
) -> list[Change]:
    """Where a table that is merged into keeps a column's type, its readers see no new type."""
    place = {id: number for number, id in enumerate(graph.parents_first())} if kept else {}
    unaffected, found = set(kept), dict(enumerate(changes))
    for index, change in sorted(found.items(), key=lambda item: place.get(item[1].impact.table.id, 0)):
        table, name = change.impact.table, (change.impact.column or "").lower()
        if change.kind is not Kind.RETYPED:
            continue
        origins = {
            (edge.table, edge.column.lower()) for c in table.columns if c.name.lower() == name for edge in c.origins
        }
        if origins & unaffected and name not in logic[table.id].columns:
            unaffected.add((table.id, name))
            del found[index]
        elif (table.id, name) in kept:
            found[index] = replace(change, keeps_type=True)
    return list(found.values())


def _without_uses_by_place(change: Change, next_build: NextBuild, graph: Graph) -> Change:
    table, column = change.impact.table, change.impact.column
    readers = [use.table.id for use in change.impact.uses if table.id in use.table.parents]
    if change.kind is not Kind.DROPPED or not column or not readers:
        return change
    if all(next_build.takes_by_place(reader, table.id, column) for reader in readers):
        return replace(change, impact=reach(graph.only({table.id}), table, column))
    return change


def _with_faults(changes: Sequence[Change], faults: Iterable[Fault], graph: Graph) -> list[Change]:
    """Each joins the change of its column, if there is one."""
    found = list(changes)
    for fault in faults:
        kinds = (Kind.DROPPED, Kind.ADDED, Kind.RETYPED, Kind.MISSING, Kind.REORDERED)
        keys = [
            (each.impact.table.id, (each.impact.column or "").lower()) if each.kind in kinds else None for each in found
        ]
        key = fault.table, fault.column or ""
        if key not in keys:
            found.append(Change(fault.kind, Impact(graph.tables[fault.table], fault.column)))
            keys.append(key)
        change = found[keys.index(key)]
        impact, reader = change.impact, fault.reader
        if isinstance(reader, str) and reader not in (fault.table, *(use.table.id for use in impact.uses)):
            impact = replace(impact, uses=(Use(graph.tables[reader], (), SQL), *impact.uses))
        elif isinstance(reader, Exposure) and reader.unique_id not in (e.unique_id for e in impact.other_readers):
            impact = replace(impact, other_readers=(*impact.other_readers, reader))
        found[keys.index(key)] = replace(
            change,
            impact=impact,
            is_fault=True,
            reason=change.reason or fault.reason or ("its own SQL names it" if reader == fault.table else None),
            needs_full_refresh=change.needs_full_refresh or fault.needs_full_refresh,
        )
    return found


def _difference(match: Match, id: str) -> Difference:
    node = match.project.nodes.get(match.built[id].node or "") if match.project else None
    return difference(match.model(id, False), match.model(id, True), node.incremental_words if node else frozenset())


def _with_edges_of(old: Table, new: Table) -> Table:
    """A compile traces nothing to a column that is gone, but the unchanged SQL still reads it."""
    if not new.has_schema:
        return old
    origins = {column.name.lower(): column.origins for column in old.columns}
    columns = (
        replace(column, origins=(*column.origins, *origins.get(column.name.lower(), ()))) for column in new.columns
    )
    return replace(new, columns=tuple(columns), influences=(*new.influences, *old.influences))


def _of_columns(match: Match, graph: Graph, id: str, logic: Difference, compiled: Compiled | None) -> Iterator[Change]:
    table, key = graph.tables[id], match.model(id, True).rules.key
    old, new = ({key(column.name): column for column in each.columns} for each in (match.before.tables[id], table))
    was_selected = _selected_in_baseline(match, id, old.keys() != new.keys())
    for name, was in old.items():
        if not (now := new.get(name)):
            if was_selected is None or name.lower() in was_selected:
                yield Change(Kind.DROPPED, _readers_of(match, graph, table, was.name, compiled), was.type)
            continue
        is_changed = name.lower() in logic.columns
        # SQL spells a type in its own way, so an inferred one counts only if something behind it has changed.
        is_comparable = not compiled or is_changed or _is_passed_on(now) or _has_retyped_origin(match, graph, now)
        if is_comparable and was.type and now.type and not types.is_same(was.type, now.type):
            yield Change(Kind.RETYPED, reach(graph, table, now.name), was.type, now.type)
            is_changed = is_changed and name.lower() not in logic.only_cast
        if is_changed:
            yield Change(Kind.CHANGED, reach(graph, table, now.name))
    for name, column in new.items():
        if name not in old and name.lower() not in (was_selected or ()):
            yield Change(Kind.ADDED, Impact(table, column.name), after=column.type)


def _selected_in_baseline(match: Match, id: str, is_needed: bool) -> Collection[str] | None:
    """A table that is merged into may have long had more or fewer columns than its query, which is not a change."""
    model = match.model(id, False)
    if not (is_needed and model.table.kind in ("incremental", "snapshot")):
        return None
    tables = (model.table, *model.parents)
    reading = model.read(
        {each.id: [c.name.lower() for c in each.columns] if each.has_schema else None for each in tables}
    )
    return reading.names if reading else None


def _readers_of(match: Match, graph: Graph, table: Table, column: str, compiled: Compiled | None) -> Impact:
    named_by = [child for child in graph.children[table.id] if match.latest(child).names(table, column)]
    impact = reach(graph, table, column, named_by)
    # A macro that asks the warehouse for columns will stop naming this one. Its model is listed as not compared.
    asking = compiled.asking if compiled else {}
    if all(use.table.id in asking and column.lower() not in asking[use.table.id] for use in impact.uses):
        return replace(impact, uses=())
    return impact


def _has_retyped_origin(match: Match, graph: Graph, column: Column) -> bool:
    def type_in(tables: Mapping[str, Table], edge: Edge) -> str | None:
        columns = tables[edge.table].columns if edge.table in tables else ()
        return next((each.type for each in columns if each.name == edge.column), None)

    pairs = ((type_in(match.before.tables, edge), type_in(graph.tables, edge)) for edge in column.origins)
    return any(old and new and not types.is_same(old, new) for old, new in pairs)


def _is_passed_on(column: Column) -> bool:
    return bool(column.origins) and all(edge.kind == "IDENTITY" for edge in column.origins)


def _altered(match: Match, graph: Graph, changes: Sequence[Change]) -> set[str]:
    def passing_on(id: str) -> list[str]:
        return [child for child in graph.children[id] if match.latest(child).passes_on(graph.tables[id])]

    reached = {table.id for c in changes for table in (c.impact.table, *(use.table for use in c.impact.uses))}
    return reached | closure({change.impact.table.id for change in changes if change.kind is Kind.ADDED}, passing_on)
