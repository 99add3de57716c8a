"""What a comparison cannot judge, and why."""

from collections.abc import Iterator, Mapping, Sequence

from dbt_oci_lineage.answers.gate.comparison import Change, ChangeKind, NotCompared, without_table
from dbt_oci_lineage.answers.gate.edits import Findings
from dbt_oci_lineage.answers.gate.logic import Difference
from dbt_oci_lineage.answers.gate.matching import Match
from dbt_oci_lineage.answers.graph.model import Graph, Status, Table, Verdict
from dbt_oci_lineage.events.ids import ResourceType
from dbt_oci_lineage.util.text import count, some

_OF_COLUMNS = (ChangeKind.ADDED, ChangeKind.DROPPED, ChangeKind.RETYPED)
_NOT_BUILT = {
    Status.FAILED: "failed to build",
    Status.STOPPED: "stopped",
    Status.SKIPPED: "skipped",
    Status.MISSING: "missing",
}


def not_compared(
    match: Match, logic: Mapping[str, Difference], reasons: Mapping[str, str], compiled: Findings | None
) -> Iterator[NotCompared]:
    before, listed = match.before.tables, set()
    tables = match.now.tables | before | {id: table for id, table in match.now.tables.items() if table.status}
    for id, table in tables.items():
        if compiled and id in compiled.invalid:
            continue
        if id in reasons:
            reason: str | None = reasons[id]
        elif id in match.built:
            is_inferred = compiled is not None and id not in compiled.queries
            reason = _gap(before[id], match.built[id], logic.get(id), is_inferred=is_inferred) if id in before else None
        else:
            reason = _why_not_built(match, table, compiled)
        is_held_back = compiled and compiled.was_asked and id not in compiled.edited and id not in reasons
        if reason and table.node_id.is_buildable and not (is_held_back and id in match.built):
            listed.add(id)
            yield NotCompared(table, reason)
    broken = (c.node for table in match.now.tables.values() for c in table.checks if c.status is Verdict.ERROR)
    for test in sorted(set(filter(None, broken)) - match.ids.keys()):
        yield NotCompared(without_table(test), "its query failed in this build")
    for unique_id, why in compiled.code_not_compared.items() if compiled else ():
        if (id := match.ids.get(unique_id, unique_id)) not in listed and not (compiled and id in compiled.invalid):
            yield NotCompared(tables.get(id) or without_table(id), why)


def unchecked(
    match: Match,
    graph: Graph,
    changes: Sequence[Change],
    not_compared: Sequence[NotCompared],
    compiled: Findings | None,
) -> Iterator[Table]:
    """Yield each model that is new, has changed or reads new columns, and whose SQL no warehouse has seen."""
    changes = [change for change in changes if change.touches_data]
    ids = {change.impact.table.id for change in changes if change.impact.column or change.kind is ChangeKind.CHANGED}
    ids |= {child for c in changes if c.kind in _OF_COLUMNS for child in graph.children[c.impact.table.id]}
    ids |= match.built.keys() - match.before.tables.keys()
    ids -= compiled.queries.keys() | compiled.invalid.keys() if compiled else match.built.keys()
    ids -= {each.table.id for each in not_compared}
    ids -= {use.table.id for change in changes if change.is_breaking for use in change.impact.uses}
    return (table for id, table in graph.tables.items() if id in ids and table.definition and table.definition.sql)


def blind_spots(match: Match, compiled: Findings | None) -> Iterator[str]:
    if not match.project:
        yield "Removed models: these events do not list the project's nodes"
    elif not match.before.graph.projects:
        yield "Models that the baseline lacks: it does not list the project's nodes, so they count as new"
    if compiled and compiled.inexact_types:
        kinds = some(sorted(compiled.inexact_types), 3)
        yield f"Some sizes of types: this warehouse does not describe a stand-in of {kinds} as that type"
    lacks_details = not match.earlier.is_detailed if match.earlier else not match.before.graph.projects
    if match.project and lacks_details:
        yield "Some moves, and new tests: the baseline does not list them. Run `dbt-oci sync` in production"
    elif compiled and compiled.went_by_file:
        yield (
            f"Edits to the macros and variables of {count(len(compiled.went_by_file), 'model')}: the baseline has no "
            "hash of them, and their SQL depends on the warehouse. Run `dbt-oci sync` in production"
        )


def _why_not_built(match: Match, table: Table, compiled: Findings | None) -> str | None:
    if match.now.tables.get(table.id) is table and table.status:
        return _NOT_BUILT.get(table.status)
    if match.project and table.node in match.project.left_out:
        return "disabled in this target"
    if table.id in match.gone or not match.project or table.node not in match.project.nodes:
        return None
    if compiled:
        return None if table.id in compiled.unchanged else "did not compile"
    if table.id not in match.before.tables:
        return "new, but not built"
    if not table.definition:
        return "not built in the baseline"
    return "edited, but not built" if _is_edited(match, table) else None


def _gap(old: Table, new: Table, logic: Difference | None, *, is_inferred: bool) -> str | None:
    if logic is None:
        return "not built in the baseline"
    if not (old.has_schema and new.has_schema):
        return "its columns are not known"
    if not logic.is_known:
        return "the events have neither its code nor a checksum"
    is_seed = new.node_id.kind is ResourceType.SEED
    return "a build would give its types" if is_inferred and is_seed and logic.rows else None


def _is_edited(match: Match, table: Table) -> bool:
    """Return whether its own file is edited, or that of an ephemeral model within it."""
    project = match.project
    if not (project and table.definition and table.node in project.nodes):
        return False
    earlier = match.earlier.nodes if match.earlier else {}
    checksums = {
        id: earlier[id].checksum for id in project.upstream(table.node) if id in earlier and project.is_ephemeral(id)
    }
    checksums[table.node or ""] = table.definition.checksum
    return any(checksum not in (None, project.nodes[id].checksum) for id, checksum in checksums.items())
