"""Each difference between this build and production, with what it reaches."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from dbt_oci_lineage.answers.gate import gaps, rebuild, sources, spread
from dbt_oci_lineage.answers.gate.causes import with_causes
from dbt_oci_lineage.answers.gate.code_readers import CodeReaders
from dbt_oci_lineage.answers.gate.comparison import BuildFault, Change, ChangeKind, Comparison, without_table
from dbt_oci_lineage.answers.gate.differences import Differences
from dbt_oci_lineage.answers.gate.edits import Findings
from dbt_oci_lineage.answers.gate.logic import Difference
from dbt_oci_lineage.answers.gate.matching import Match
from dbt_oci_lineage.answers.gate.moves import readers_of_old_name
from dbt_oci_lineage.answers.gate.next_build import NextBuild
from dbt_oci_lineage.answers.graph.model import Graph, Table
from dbt_oci_lineage.answers.impact.output import column_name
from dbt_oci_lineage.answers.impact.reach import SQL, UNKNOWN, Impact, Use, reach
from dbt_oci_lineage.events.facet_fields import Exposure
from dbt_oci_lineage.warehouses import types


def compare(baseline: Graph, current: Graph, *, accept: Sequence[str] = (), tags: Sequence[str] = ()) -> Comparison:
    return comparison_of(NextBuild(Match(baseline, current)), accept=accept, tags=tags)


def comparison_of(build: NextBuild, *, accept: Sequence[str], tags: Sequence[str]) -> Comparison:
    match, differences, compiled = build.match, build.differences, build.compiled
    graph, logic = differences.graph, differences.logic
    CodeReaders(build).check()
    changes = _with_kept_types(differences.of_columns(), build.kept_types, graph, logic)
    changes = [_with_real_readers(change, build) for change in changes]
    changes = _with_suited_readers(changes, compiled) if compiled else changes
    changes += differences.of_rows(build.repointed)
    changes += [Change(ChangeKind.REMOVED, reach(graph, graph.tables[id], None)) for id in match.newly_gone]
    changes += [Change(ChangeKind.MOVED, readers_of_old_name(match, graph, id)) for id in build.moved]
    changes = _with_faults(changes, build.faults, graph)
    changes = sources.with_drift_noted(changes, (match.before.tables, match.now.tables), logic)
    changes = [replace(change, is_accepted=any(map(change.is_called, accept))) for change in changes]
    if compiled:
        changes += [*_invalid(differences, compiled, changes, accept), *_invalid_tests(compiled, changes, accept)]
    not_compared = list(gaps.not_compared(match, logic, build.not_compared, compiled))
    new = [table for id, table in match.built.items() if id not in match.before.tables]
    ids = rebuild.needed(match, graph, changes, new, not_compared)
    compared = {*differences.known, *(compiled.unchanged | compiled.invalid.keys() if compiled else ())}
    return Comparison(
        project=match.project.name if match.project else None,
        compared=len(compared - build.not_compared.keys()),
        changes=tuple(with_causes(changes, match)),
        new=tuple(new),
        not_compared=tuple(not_compared),
        unchecked=tuple(gaps.unchecked(match, graph, changes, not_compared, compiled)),
        rebuild=tuple(sorted(match.unique_id(id) for id in ids)),
        commands=tuple(rebuild.commands(match, graph, ids, changes)),
        blind_spots=tuple(gaps.blind_spots(match, compiled)),
        spread=tuple(spread.newly_tagged(match, graph, tags, accept)) if tags else None,
        incremental=frozenset(id for id, kept in build.kept.items() if kept.node.materialized == "incremental"),
    )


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
        if unaffected.intersection(table.origins_in_any_case(name)) and name not in logic[table.id].columns:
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


def _with_real_readers(change: Change, build: NextBuild) -> Change:
    """Leave out each reader of a column that is known to do without it, or that is not known to use it."""
    graph, table, column = build.differences.graph, change.impact.table, change.impact.column
    if (
        change.kind not in (ChangeKind.DROPPED, ChangeKind.RETYPED)
        or not column
        or change.is_drift
        or change.is_widening
    ):
        return change
    is_dropped = change.kind is ChangeKind.DROPPED
    spared = {id for id in graph.children[table.id] if is_dropped and build.does_without(id, table.id, column)}
    names = {column, *(name for use in change.impact.uses for name in use.columns)}
    for reader in (use.table for use in change.impact.uses if use.whole is UNKNOWN and use.table.id not in spared):
        if not reader.has_column_lineage and _may_do_without(reader, names, build):
            spared.add(reader.id)
            why = f"it has no column lineage, and may use {column_name(table.label, column)}"
            build.not_compared.setdefault(reader.id, why)
    if not spared:
        return change
    named_by = [use.table.id for use in change.impact.uses if use.whole is SQL and use.table.id not in spared]
    return replace(change, impact=reach(graph, table, column, named_by, spared))


def _may_do_without(reader: Table, columns: set[str], build: NextBuild) -> bool:
    """Return whether its code does not name any of the columns. Code that was edited and not compiled may not."""
    if build.compiled and reader.id in build.compiled.edited and reader.id not in build.match.built:
        return True
    code = reader.definition and (reader.definition.python or reader.definition.sql)
    return bool(code) and not any(re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", code or "") for name in columns)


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


def _invalid_tests(compiled: Findings, changes: Sequence[Change], accept: Sequence[str]) -> Iterator[Change]:
    # A test is not listed again if it is already named as the reader of a breaking change.
    named = {reader.key for change in changes if change.is_breaking for reader in change.impact.other_readers}
    for id, error in compiled.tests.items():
        if error and id not in named:
            change = Change(ChangeKind.INVALID, Impact(without_table(id), None), is_fault=True, reason=error)
            yield replace(change, is_accepted=any(map(change.is_called, accept)))


def _makes_fail(change: Change, table: Table) -> bool:
    if change.impact.table.id == table.id:
        return change.needs_full_refresh
    return any(use.table.id == table.id for use in change.impact.uses)
