"""What dbt says of each table and column, and the tags that it inherits, as they are to stand in the catalog."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import timezone

from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.answers.graph.model import Column, Graph, Table
from dbt_oci_lineage.answers.graph.states import state_of
from dbt_oci_lineage.answers.impact.tags import (
    How,
    TagHolders,
    followed,
    lost_columns,
    tagged_in,
    unknown_tag,
    with_ephemeral_tags,
)
from dbt_oci_lineage.catalog.oci import metadata
from dbt_oci_lineage.catalog.oci.metadata import CODE, DESCRIPTION, HEALTH, LAST_BUILT, OWNER, PROPERTIES
from dbt_oci_lineage.events.ids import NodeId
from dbt_oci_lineage.events.privacy.filter import Filter

CUT_MARK = " [cut: dbt has the rest]"
HIDDEN_CAUSE = "the cause is not shown"
TIME_FORMAT = "%Y-%m-%d %H:%M UTC"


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


def _held(graph: Graph, tag: str) -> TagHolders:
    tagged = tagged_in(graph, tag)
    for table, _ in lost_columns(graph, tag):  # its values may go on under another name
        tagged.setdefault(table.id, {}).setdefault(None, How.UNKNOWN)
    if not tagged:
        raise unknown_tag(graph, tag)
    return followed(graph, tagged)


class Wanted(Struct, frozen=True):
    """What one table or column should have.

    What is not known is left out or None, and stays in the catalog as it is.
    """

    texts: Mapping[str, str] = {}  # by field. An empty one removes ours.
    tags: tuple[str, ...] | None = None
    unknown_tags: tuple[str, ...] = ()  # which it may or may not inherit, so they are neither added nor removed

    @property
    def has_content(self) -> bool:
        return any(self.texts.values()) or bool(self.tags)


NOTHING = Wanted(dict.fromkeys((DESCRIPTION, *PROPERTIES), ""), ())
NOTHING_ON_A_COLUMN = Wanted({DESCRIPTION: ""}, ())


class WantedTable(Struct, frozen=True):
    node: str
    name: str  # the dataset's
    label: str
    itself: Wanted = NOTHING
    columns: Mapping[str, Wanted] = {}
    other_columns: Wanted = NOTHING_ON_A_COLUMN


class Annotations:
    def __init__(self, graph: Graph, privacy: Filter, inheritance: Inheritance) -> None:
        self.withheld: list[str] = []  # where a text is left out, because it names an excluded table
        self.not_traced: list[str] = []  # tables that may or may not hold the values of an inherited tag
        self._graph, self._privacy, self._inheritance = graph, privacy, inheritance
        self._columns = {(table.id, column.name): column for table in graph.tables.values() for column in table.columns}

    def is_excluded(self, table: Table) -> bool:
        return self._privacy.excludes_node(table.node) or self._privacy.excludes_table(table.namespace, table.name)

    def of(self, table: Table) -> WantedTable:
        names = [table.name, table.label, table.node or "", *(column.name for column in table.columns)]
        texts = self._of_its_build(table, names)
        if self._inheritance.has_unknown(table):
            self.not_traced.append(table.label)
        # These two are also in our own facets, which `omit_facets` leaves in place.
        texts[OWNER] = "" if self._privacy.omits("ownership") else ", ".join(table.owners)
        hides_code = self._privacy.omits("sourceCodeLocation") or self._privacy.omits("dbt_node")
        texts[CODE] = "" if hides_code else table.url or _file(table)
        if not _is_described(table):
            itself = self._safe(table.label, texts, None, names)
            return WantedTable(table.node or "", table.name, table.label, itself, other_columns=Wanted())
        itself = self._safe(table.label, texts | {DESCRIPTION: table.description or ""}, table.tags, names)
        columns = {column.name: self._of_column(table, column, names) for column in table.columns}
        others = NOTHING_ON_A_COLUMN if table.has_schema else Wanted()
        return WantedTable(table.node or "", table.name, table.label, itself, columns, others)

    def _of_its_build(self, table: Table, names: list[str]) -> dict[str, str | None]:
        # A project that only reads a table does not know how its build went.
        if not table.node_id.is_buildable:
            return {LAST_BUILT: "", HEALTH: ""}
        if table.node_id.package != table.project and not (table.status or table.definition):  # another project's model
            return {}
        return {LAST_BUILT: _last_built(table), HEALTH: self._health(table, names)}

    def _of_column(self, table: Table, column: Column, names: list[str]) -> Wanted:
        tags = [*column.tags, *self._inheritance.certain(table, column.name)]
        wanted = self._with_description(table, replace(column, tags=tuple(tags)), names)
        return replace(wanted, unknown_tags=tuple(self._inheritance.unknown(table, column.name)))

    def _with_description(self, table: Table, column: Column, names: list[str]) -> Wanted:
        label = f"{table.label}.{column.name}"
        described = self._described_origin(table, column)
        if described is None:
            return self._safe(label, {}, column.tags, names)
        origin, origin_column = described
        note = ""
        if origin_column is not column and origin_column.description:
            note = f"\n\nInherited from {origin.label}.{origin_column.name}."
        texts = {DESCRIPTION: origin_column.description or ""}
        return self._safe(label, texts, column.tags, [*names, origin.label, origin_column.name], note)

    def _described_origin(self, table: Table, column: Column) -> tuple[Table, Column] | None:
        """Follow an unchanged column upstream until it has a description. Return None if the events end before that."""
        seen = set()
        while not column.description and (table.id, column.name) not in seen:
            seen.add((table.id, column.name))
            if not _is_described(table):
                return None
            origins = table.origins(column.name)
            if len(origins) != 1 or (edge := origins[0]).kind != "IDENTITY":
                break
            origin = self._columns.get((edge.table, edge.column))
            if not origin or self.is_excluded(self._graph.tables[edge.table]):
                break
            table, column = self._graph.tables[edge.table], origin
        return table, column

    def _health(self, table: Table, names: list[str]) -> str | None:
        """Return the table's state and its cause, without the error message, which may quote the data."""
        if not (problem := self._graph.problems.get(table.id)):
            return state_of(self._graph, table)
        root = self._graph.tables[problem.root]
        if problem.cause == table.node:
            return problem.state
        node = NodeId.of(problem.cause)
        cause = root.label if problem.cause in (root.node, root.name) else node.label
        if node.is_test:
            is_on_root = any(check.node == problem.cause for check in root.checks)
            cause = f"the test {node.name} failed" + (f" on {root.label}" if is_on_root else "")
        is_private = self.is_excluded(root) or None in (
            self._privacy.text(each, names) for each in (problem.cause, cause)
        )
        return f"{problem.state}: {HIDDEN_CAUSE if is_private else cause}"

    def _safe(
        self, label: str, texts: Mapping[str, str | None], tags: Iterable[str] | None, names: list[str], note: str = ""
    ) -> Wanted:
        """Return the texts and tags with no secret and no excluded table, cut to the service's limits."""

        def safe(field: str, text: str, most_bytes: int, ending: str = "") -> str:
            allowed = self._privacy.text(text, names)
            if allowed is None or self._privacy.text(ending, names) is None:
                self.withheld.append(f"{label} ({field})")
                return ""
            return _cut(allowed.strip(), most_bytes - len(ending.encode())) + ending

        safe_texts = {}
        for field, text in texts.items():
            if text is not None and field == DESCRIPTION:
                safe_texts[field] = safe(field, text, metadata.MOST_DESCRIPTION_BYTES, note)
            elif text is not None:
                safe_texts[field] = safe(field, text, metadata.MOST_VALUE_BYTES)
        if tags is None:
            return Wanted(safe_texts)
        # `meta` with a value is held as `KEY: VALUE`. It is often another tool's configuration, so it is left out.
        tags = () if self._privacy.omits("tags") else tags  # our own facet has them too
        safe_tags = [safe("tag", tag, metadata.MOST_TAG_BYTES) for tag in tags if ": " not in tag]
        return Wanted(safe_texts, tuple({tag.lower(): tag for tag in safe_tags if tag}.values()))


def _is_described(table: Table) -> bool:
    # A model's events lack its descriptions if it has never been built or synced here.
    return not table.node_id.is_buildable or table.definition is not None


def _file(table: Table) -> str | None:
    is_of_a_package = table.file and table.node_id.package != table.project
    return f"{table.file} in the package {table.node_id.package}" if is_of_a_package else table.file


def _last_built(table: Table) -> str | None:
    return table.built_at.astimezone(timezone.utc).strftime(TIME_FORMAT) if table.built_at else None


def _cut(text: str, most_bytes: int) -> str:
    if len(text.encode()) <= most_bytes:
        return text
    start = text.encode()[: most_bytes - len(CUT_MARK) + 1].decode(errors="ignore")
    whole_words = re.sub(r"\s+\S{0,80}$", "", start)  # a language may have no spaces
    return (whole_words if whole_words != start else start[:-1]) + CUT_MARK
