"""What a comparison cannot judge, and why."""

from collections.abc import Collection, Iterator, Mapping

from dbt_oci_lineage.graph.model import Status, Table, is_built, label_of
from dbt_oci_lineage.impact.changes import NotCompared
from dbt_oci_lineage.impact.compiled import Compiled
from dbt_oci_lineage.impact.logic import Difference
from dbt_oci_lineage.impact.matching import Match

_NOT_BUILT = {Status.FAILED: "failed to build", Status.STOPPED: "stopped", Status.SKIPPED: "skipped"}


def not_compared(
    match: Match,
    built: Mapping[str, Table],
    logic: Mapping[str, Difference],
    doubts: Mapping[str, str],
    compiled: Compiled | None,
) -> Iterator[NotCompared]:
    before = match.before.tables
    tables = before | {id: table for id, table in match.now.tables.items() if table.status}
    if project := match.project:
        known = {*tables, *match.now.ids.values()}
        for unique_id in project.nodes:
            if unique_id not in known and not project.is_ephemeral(unique_id):
                tables[unique_id] = Table(unique_id, label_of(unique_id), label_of(unique_id), "", "", unique_id)
    for id, table in tables.items():
        if id in doubts:
            reason: str | None = doubts[id]
        elif id in built:
            reason = _gap(before[id], built[id], logic.get(id), compiled is not None) if id in before else None
        else:
            reason = _why_not_built(match, table, compiled)
        if reason and is_built(table.node):
            yield NotCompared(table, reason)


def blind_spots(match: Match) -> Iterator[str]:
    if not match.project:
        yield "Removed models: these events do not list the project's nodes"
    elif not match.before.graph.projects:
        yield "Models that the baseline lacks: it does not list the project's nodes, so they count as new"
    is_old_baseline = not match.earlier.has_places if match.earlier else not match.before.graph.projects
    if match.project and is_old_baseline:
        yield "Some moves, and new tests: an earlier release wrote the baseline. Run `dbt-oci sync` in production"


def left_out(match: Match) -> Collection[str]:
    return match.project.left_out if match.project else ()


def _why_not_built(match: Match, table: Table, compiled: Compiled | None) -> str | None:
    if match.now.tables.get(table.id) is table and table.status:
        return _NOT_BUILT.get(table.status)
    if table.node in left_out(match):
        return "disabled in this target"
    if table.id in match.gone or not match.project or table.node not in match.project.nodes:
        return None
    if compiled and table.node in compiled.unsure:
        return "its macros ask the warehouse for tables that this target lacks; add --defer and --state"
    if compiled:
        return None if table.node in compiled.unchanged else "did not compile"
    if table.id not in match.before.tables:
        return "new, but not built"
    if not table.definition:
        return "not built in the baseline"
    return "edited, but not built" if _is_edited(match, table) else None


def _gap(old: Table, new: Table, logic: Difference | None, is_inferred: bool) -> str | None:
    if logic is None:
        return "not built in the baseline"
    if not (old.has_schema and new.has_schema):
        return "its columns are not known"
    if not logic.is_known:
        return "the events have neither its code nor a checksum"
    is_seed = (new.node or "").startswith("seed.")
    edited = [c for c in new.columns if c.name.lower() in logic.columns or (is_seed and logic.rows)]
    untyped = [column.name for column in edited if is_inferred and not column.type]
    return f"a build would give the type of {', '.join(untyped)}" if untyped else None


def _is_edited(match: Match, table: Table) -> bool:
    """Its own file, or that of an ephemeral model within it."""
    project = match.project
    if not (project and table.definition and table.node in project.nodes):
        return False
    earlier = match.earlier.nodes if match.earlier else {}
    checksums = {
        id: earlier[id].checksum for id in project.upstream(table.node) if id in earlier and project.is_ephemeral(id)
    }
    checksums[table.node or ""] = table.definition.checksum
    return any(checksum not in (None, project.nodes[id].checksum) for id, checksum in checksums.items())
