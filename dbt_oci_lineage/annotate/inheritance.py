"""`--inherit`: the tags that columns get with their values. The answer is that of `impact tag:NAME`."""

from collections.abc import Sequence

from dbt_oci_lineage.graph.model import Graph, Table
from dbt_oci_lineage.impact.ephemeral_tags import with_ephemeral_tags
from dbt_oci_lineage.impact.tags import Held, How, followed, lost_columns, tagged_in, unknown_tag


class Inheritance:
    def __init__(self, graph: Graph, tags: Sequence[str]) -> None:
        graph = with_ephemeral_tags(graph).with_older_rows() if tags else graph
        self._held = {tag: _held(graph, tag) for tag in tags}

    def certain(self, table: Table, column: str) -> list[str]:
        return [tag for tag in self._held if self._how(tag, table, column) >= How.VALUE]

    def unknown(self, table: Table, column: str | None) -> list[str]:
        return [tag for tag in self._held if self._how(tag, table, column) == How.UNKNOWN]

    def has_unknown(self, table: Table) -> bool:
        return any(How.UNKNOWN in held.get(table.id, {}).values() for held in self._held.values())

    def _how(self, tag: str, table: Table, column: str | None) -> int:
        columns = self._held[tag].get(table.id, {})
        return max(columns.get(column, 0), columns.get(None, 0))


def _held(graph: Graph, tag: str) -> Held:
    tagged = tagged_in(graph, tag)
    for table, _ in lost_columns(graph, tag):  # its values may go on under another name
        tagged.setdefault(table.id, {}).setdefault(None, How.UNKNOWN)
    if not tagged:
        raise unknown_tag(graph, tag)
    return followed(graph, tagged)
