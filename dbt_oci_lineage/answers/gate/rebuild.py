"""The models whose data can differ after a change, and the commands that rebuild them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from dbt_oci_lineage.answers.gate.comparison import Change, ChangeKind, NotCompared, Rebuild
from dbt_oci_lineage.answers.gate.matching import Match
from dbt_oci_lineage.answers.graph.model import Graph, Table
from dbt_oci_lineage.events.ids import NodeId
from dbt_oci_lineage.util.reach import closure

_ALTERS_COLUMNS = (ChangeKind.DROPPED, ChangeKind.RETYPED)


def needed(
    match: Match, graph: Graph, changes: Sequence[Change], new: Sequence[Table], not_compared: Sequence[NotCompared]
) -> set[str]:
    def passing_on(id: str) -> list[str]:
        return [child for child in graph.children[id] if match.latest(child).passes_on(graph.tables[id])]

    changes = [change for change in changes if change.touches_data]
    left_out = match.project.left_out if match.project else ()
    ids = {table.id for c in changes for table in (c.impact.table, *(use.table for use in c.impact.uses))}
    ids |= closure({change.impact.table.id for change in changes if change.kind is ChangeKind.ADDED}, passing_on)
    ids |= {table.id for table in new}
    ids |= graph.downstream(each.table.id for each in not_compared if each.table.id not in left_out)
    ids = {id for id in ids - match.gone.keys() if NodeId.of(match.unique_id(id)).is_buildable}
    altered = {c.impact.table.id for c in changes if c.needs_full_refresh or c.kind in _ALTERS_COLUMNS}
    replaced = {id for id in ids & graph.tables.keys() if id in altered or graph.tables[id].kind in ("table", "view")}
    return ids | graph.views_dropped_with(replaced)


def commands(match: Match, graph: Graph, ids: Collection[str], changes: Sequence[Change]) -> Iterator[Rebuild]:
    # A full refresh must follow the build of its parents, and come before that of its readers.
    refreshed = {change.impact.table.id for change in changes if change.needs_full_refresh}
    turns: dict[str, int] = {}  # a full refresh has an odd one
    for id in graph.parents_first():
        turn = max((turns.get(parent, 0) for parent in graph.tables[id].parents), default=0)
        turns[id] = turn + 1 if id in ids and turn % 2 != (id in refreshed) else turn
    selectors = defaultdict(list)
    for id in ids:
        if not match.project or match.unique_id(id) in match.project.nodes:
            selectors[turns.get(id, 0)].append(match.node(id).selector or NodeId.of(match.unique_id(id)).label)
    for turn in sorted(selectors):
        yield Rebuild(tuple(sorted(selectors[turn])), is_full_refresh=turn % 2 == 1)
