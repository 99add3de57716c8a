"""Each difference between this build and production, with what it reaches."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.graph.model import Column, Graph, Status, Table, closure
from dbt_oci_lineage.impact import types
from dbt_oci_lineage.impact.logic import Difference, difference
from dbt_oci_lineage.impact.matching import Match
from dbt_oci_lineage.impact.reach import Impact, reach
from dbt_oci_lineage.util.enums import StrEnum


class Kind(StrEnum):
    ADDED = "added"
    DROPPED = "dropped"
    RETYPED = "retyped"
    CHANGED = "changed"
    REMOVED = "removed"


class Change(Struct, frozen=True):
    kind: Kind
    impact: Impact
    before: str | None = None  # types
    after: str | None = None
    is_accepted: bool = False

    @property
    def is_widening(self) -> bool:
        return bool(self.before and self.after and types.widens(self.before, self.after))

    @property
    def is_breaking(self) -> bool:
        return self.kind not in (Kind.ADDED, Kind.CHANGED) and not self.is_widening and self.impact.is_breaking

    def is_called(self, name: str) -> bool:
        table, column = self.impact.table, f".{self.impact.column or ''}"
        return table.is_called(name) or (
            name.lower().endswith(column.lower()) and table.is_called(name[: -len(column)])
        )


class NotCompared(Struct, frozen=True):
    table: Table
    reason: str


class Comparison(Struct, frozen=True):
    compared: int
    changes: tuple[Change, ...]
    new: tuple[Table, ...]
    not_compared: tuple[NotCompared, ...]
    rebuild: tuple[str, ...]  # unique ids
    selectors: tuple[str, ...]  # for those of them that are this project's
    knows_project: bool  # so a removed model would have been seen

    @property
    def is_breaking(self) -> bool:
        return any(change.is_breaking and not change.is_accepted for change in self.changes)


def compare(
    baseline: Graph, current: Graph, accept: Sequence[str] = (), unchanged: Collection[str] | None = None
) -> Comparison:
    """`unchanged` is given for a compile. It holds the nodes whose code is the baseline's, which need no events."""
    match = Match(baseline, current)
    before, built = match.before.tables, match.built
    logic = {id: _difference(match, id) for id in built if id in before and before[id].definition}
    if unchanged is not None:
        built = built | {id: _with_edges_of(before[id], built[id]) for id in logic if logic[id] == Difference()}
    graph = match.merged(built)
    known = [id for id in logic if built[id].has_schema and before[id].has_schema]
    changes = [change for id in known for change in _of_columns(match, graph, id, logic[id], unchanged is not None)]
    changes += [Change(Kind.CHANGED, reach(graph, graph.tables[id], None)) for id in logic if logic[id].rows]
    changes += [Change(Kind.REMOVED, reach(graph, graph.tables[id], None)) for id in match.gone]
    new = [table for id, table in built.items() if id not in before]
    not_compared = list(_not_compared(match, logic, unchanged))
    # Where only a type is not known, the change of its expression has already been followed.
    settled = {*_left_out(match), *(id for id in known if logic[id].is_known)}
    doubtful = [each.table.id for each in not_compared if each.table.id not in settled]
    rebuild = (
        _altered(match, graph, changes) | {table.id for table in new} | closure(doubtful, graph.children.__getitem__)
    )
    nodes = sorted(filter(None, (_node_built(graph.tables[id]) for id in rebuild - match.gone.keys())))
    return Comparison(
        compared=len({*known, *(unchanged or ())}),
        changes=tuple(replace(change, is_accepted=any(map(change.is_called, accept))) for change in changes),
        new=tuple(new),
        not_compared=tuple(not_compared),
        rebuild=tuple(nodes),
        selectors=tuple(node.split(".", 2)[2] for node in nodes if not match.project or node in match.project.nodes),
        knows_project=match.project is not None,
    )


def _difference(match: Match, id: str) -> Difference:
    node = match.project.nodes.get(match.built[id].node or "") if match.project else None
    return difference(match.model(id, False), match.model(id, True), node.incremental_words if node else frozenset())


def _with_edges_of(old: Table, new: Table) -> Table:
    """A compile traces nothing to a column that is gone, but the unchanged SQL still reads it."""
    origins = {column.name.lower(): column.origins for column in old.columns}
    columns = (
        replace(column, origins=(*column.origins, *origins.get(column.name.lower(), ()))) for column in new.columns
    )
    return (
        replace(new, columns=tuple(columns), influences=(*new.influences, *old.influences)) if new.has_schema else old
    )


def _of_columns(match: Match, graph: Graph, id: str, logic: Difference, is_inferred: bool) -> Iterator[Change]:
    table, key = graph.tables[id], match.model(id, True).rules.key
    old, new = ({key(column.name): column for column in side.tables[id].columns} for side in (match.before, match.now))
    for name, was in old.items():
        if not (now := new.get(name)):
            named_by = [child for child in graph.children[id] if match.latest(child).names(table, was.name)]
            yield Change(Kind.DROPPED, reach(graph, table, was.name, named_by), was.type)
            continue
        is_changed = name.lower() in logic.columns
        # SQL spells a type in its own way, so an inferred one counts only if something behind it has changed.
        is_comparable = not is_inferred or is_changed or _is_passed_on(now)
        if is_comparable and was.type and now.type and not types.is_same(was.type, now.type):
            yield Change(Kind.RETYPED, reach(graph, table, now.name), was.type, now.type)
            is_changed = is_changed and name.lower() not in logic.only_cast
        if is_changed:
            yield Change(Kind.CHANGED, reach(graph, table, now.name))
    yield from (Change(Kind.ADDED, Impact(table, c.name), after=c.type) for name, c in new.items() if name not in old)


def _is_passed_on(column: Column) -> bool:
    return bool(column.origins) and all(edge.kind == "IDENTITY" for edge in column.origins)


def _altered(match: Match, graph: Graph, changes: Sequence[Change]) -> set[str]:
    def passing_on(id: str) -> list[str]:
        return [child for child in graph.children[id] if match.latest(child).passes_on(graph.tables[id])]

    reached = {table.id for c in changes for table in (c.impact.table, *(use.table for use in c.impact.uses))}
    return reached | closure({change.impact.table.id for change in changes if change.kind is Kind.ADDED}, passing_on)


def _node_built(table: Table) -> str | None:
    return table.node if (table.node or "").startswith(("model.", "seed.", "snapshot.")) else None


def _left_out(match: Match) -> Collection[str]:
    return match.project.left_out if match.project else ()


def _not_compared(
    match: Match, logic: Mapping[str, Difference], unchanged: Collection[str] | None
) -> Iterator[NotCompared]:
    before = match.before.tables
    for id, table in (before | {id: t for id, t in match.now.tables.items() if t.status}).items():
        if id in match.built:
            reason = _gap(before[id], table, logic.get(id), unchanged is not None) if id in before else None
        elif match.now.tables.get(id) is table:
            reason = {Status.FAILED: "failed to build", Status.STOPPED: "stopped", Status.SKIPPED: "skipped"}.get(
                table.status or Status.BUILT
            )
        elif table.node in _left_out(match):
            reason = "disabled in this target"
        elif unchanged is not None:
            is_own = match.project and table.node in match.project.nodes and table.definition
            reason = "did not compile" if is_own and table.node not in unchanged and id not in match.gone else None
        else:
            reason = "edited, but not built" if id not in match.gone and _is_edited(match, table) else None
        if reason and _node_built(table):
            yield NotCompared(table, reason)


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
    earlier = next((each.nodes for each in match.before.graph.projects if each.name == project.name), {})
    checksums = {
        id: earlier[id].checksum for id in project.upstream(table.node) if id in earlier and project.is_ephemeral(id)
    }
    checksums[table.node or ""] = table.definition.checksum
    return any(checksum not in (None, project.nodes[id].checksum) for id, checksum in checksums.items())
