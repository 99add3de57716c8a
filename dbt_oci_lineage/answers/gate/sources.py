"""Sources whose columns differ from the baseline's. Unless the change edits the source, that is not its doing."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec.structs import replace

from dbt_oci_lineage.answers.gate.comparison import Change, ChangeKind
from dbt_oci_lineage.answers.gate.logic import Difference
from dbt_oci_lineage.answers.graph.model import Column, Graph, Table
from dbt_oci_lineage.answers.impact.reach import Impact, reach
from dbt_oci_lineage.events.project import ProjectNode
from dbt_oci_lineage.events.source_changes import column_changes


def is_repointed(was: ProjectNode | None, now: ProjectNode) -> bool:
    """Return whether a source was edited to name another table. Its schema alone may differ because the target does."""
    if not (was and was.relation and now.relation):
        return False
    old, new = ([part.lower() for part in node.relation or ()] for node in (was, now))
    if was.code_hash and now.code_hash:
        return old != new and was.code_hash != now.code_hash
    return old[1] != new[1]


def with_new_columns(old: Sequence[Column], seen: Sequence[Column]) -> tuple[Column, ...]:
    # A change may read a column that its source has only lately been given.
    names = {column.name.lower() for column in old}
    return (*old, *(column for column in seen if column.name.lower() not in names))


def source_changes(graph: Graph, old: Table, columns: Sequence[Column]) -> Iterator[Change]:
    table = graph.tables[old.id]
    for each in column_changes(old.columns, columns):
        impact = Impact(table, each.column) if each.change == ChangeKind.ADDED else reach(graph, table, each.column)
        yield Change(ChangeKind(each.change), impact, each.before, each.after)


def with_drift_noted(
    changes: Sequence[Change], sides: Collection[Mapping[str, Table]], logic: Mapping[str, Difference]
) -> list[Change]:
    """Mark each change of a column that only passes on a source's drift. `sides` are the tables before and after."""
    drifted = {change.key for change in changes if change.is_drift and change.impact.column}

    def has_drifted(id: str, name: str) -> bool:
        is_fed = any(drifted.intersection(tables[id].origins_in_any_case(name)) for tables in sides if id in tables)
        return is_fed and name not in logic.get(id, Difference()).columns

    while drifted and (more := {each.key for each in changes if each.key not in drifted and has_drifted(*each.key)}):
        drifted |= more
    return [replace(each, is_drift=True, needs_full_refresh=False) if each.key in drifted else each for each in changes]
