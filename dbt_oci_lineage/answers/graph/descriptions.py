"""What events say of a table itself, and its label. A job that only reads it may know just a part of it."""

import contextlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from sys import intern

from msgspec import ValidationError
from msgspec.structs import replace

from dbt_oci_lineage.answers.graph.model import Column, Table
from dbt_oci_lineage.events.facet_fields import Exposure, Identifier, Symlink
from dbt_oci_lineage.events.facets import OWN_FACET, SEMANTIC_FACET
from dbt_oci_lineage.events.ids import DatasetId, NodeId
from dbt_oci_lineage.events.stored import StoredDataset, StoredEvent
from dbt_oci_lineage.warehouses import types

# Of namespaces that hold files. A slash in a name does not make one, since SAP's tables have such names.
_FILE_SCHEMES = {
    *("file", "oci", "s3", "s3a", "s3n", "gs", "abfs", "abfss", "wasb", "wasbs", "adl", "hdfs", "dbfs"),
    *("ftp", "sftp", "http", "https"),
}
_STREAMS = ("kafka", "pubsub", "kinesis", "pulsar", "amqp")  # whose names have no qualifiers to leave out
_DESCRIBING = (  # the facets that `_describe` reads
    *("schema", "documentation", "tags", "ownership", "datasetType", "dbt_model", "dbt_exposures"),
    *(OWN_FACET, SEMANTIC_FACET),
)
_SAYS_NOTHING = re.compile(r"v?\d+|\w+=.*|latest|current|data", re.I)


class TableReader:
    def __init__(self, events: Sequence[StoredEvent]) -> None:
        self.tables: dict[str, Table] = {}
        self._from_dbt: set[str] = set()  # tables whose schema dbt's warehouse gave
        self._names: dict[tuple[str, str], tuple[str, str]] = {}  # each leads to another name of the same table
        self._ids: dict[tuple[str, str], str] = {}
        self._builders: dict[str, str | None] = {}  # the dbt project that builds each table
        self._last_said: dict[str, object] = {}  # by table
        linked = [dataset for event in events for dataset in event.datasets_with("symlinks")]
        ours = {(d.namespace, d.name) for e in (events if linked else ()) if e.is_ours for d in (*e.inputs, *e.outputs)}
        for dataset in linked:
            for link in _symlinks(dataset):
                own = self._name(dataset)
                other = self._name(DatasetId(str(link.namespace), str(link.name)))
                if own != other and not {own, other} <= ours:
                    is_better = other in ours or (own not in ours and link.type == "TABLE")
                    self._names |= {own: other} if is_better else {other: own}

    def id(self, dataset: StoredDataset | Identifier | DatasetId) -> str:
        key = dataset.namespace, dataset.name
        return self._ids.get(key) or self._ids.setdefault(key, " ".join(self._name(dataset)))

    def note(self, dataset: StoredDataset, event: StoredEvent, *, is_output: bool = False) -> str:
        """Note what the event says of the table, and return the table's id."""

        id = self.id(dataset)
        if id in self.tables and not dataset.given:
            if is_output:  # a failed build may give the table another node
                self._last_said.pop(id, None)
            return id
        # The readers of a table mostly repeat what its build said, which need be read only once.
        said = [dataset.given.get(name) for name in _DESCRIBING], event.is_ours, event.facts.project
        if is_output or self._last_said.get(id) != said:
            self._describe(id, dataset, event, is_output=is_output)
            self._last_said[id] = said
        return id

    def _describe(self, id: str, dataset: StoredDataset, event: StoredEvent, *, is_output: bool) -> None:
        is_ours, project = event.is_ours, event.facts.project
        namespace, name = self._name(dataset)
        is_file = dataset.dataset_type.dataset_type == "FILE" or namespace.partition(":")[0] in _FILE_SCHEMES
        table = self.tables.get(id) or Table(id, name, "", "file" if is_file else "table", namespace)
        node = dataset.own.unique_id
        if node and is_output and event.facts.builds:
            self._builders[id] = project
        # Another project knows little of the table: to dbt, even a seed that it reads is a model.
        is_of_another_project = self._builders.get(id, project) != project
        is_source_of_a_model = NodeId.of(node).is_source and table.node and table.kind != "source"
        is_second_hand = bool(node and (is_of_another_project or is_source_of_a_model))
        if node and not is_second_hand:
            table = _of_node(table, node, dataset)
        readers = (*(dataset.dbt_exposures.exposures or ()), *map(Exposure.of, dataset.semantic.readers or ()))
        tags = [tag for tag in dataset.tags.tags or () if tag.value != "false"]
        is_whole = not is_second_hand and (is_ours or (is_output and id not in self._from_dbt))
        if dataset.schema.fields:
            columns = [Column(intern(f.name), f.type and intern(f.type), f.description) for f in dataset.schema.fields]
            if dataset.own.lacks_sizes:
                columns = [replace(each, lacks_size=not types.has_size(each.type or "")) for each in columns]
            is_known = table.has_schema and not is_output
            kept = _joined(table.columns, columns, is_all=is_whole and bool(node), is_whole=is_whole, adds=not is_known)
            table = replace(table, columns=kept, has_schema=table.has_schema or is_ours or is_output)
            if is_ours:
                self._from_dbt.add(id)
        if any(tag.field for tag in tags):
            by_field = [(*c.tags, *(tag.text for tag in tags if tag.field == c.name)) for c in table.columns]
            tagged = (replace(c, tags=(*dict.fromkeys(keys),)) for c, keys in zip(table.columns, by_field, strict=True))
            table = replace(table, columns=tuple(tagged))
        new, old = dataset.documentation.description, table.description
        owners = tuple(owner.name for owner in dataset.ownership.owners or ())
        self.tables[id] = replace(
            table,
            view_columns=dataset.own.view_columns or table.view_columns,
            owners=(owners or table.owners) if is_whole else (table.owners or owners),
            description=(new or old) if is_whole else (old or new),
            tags=tuple(dict.fromkeys((*table.tags, *(tag.text for tag in tags if not tag.field)))),
            exposures=tuple(dict.fromkeys((*table.exposures, *readers))),
        )

    def _name(self, dataset: StoredDataset | Identifier | DatasetId) -> tuple[str, str]:
        name = dataset.namespace, dataset.name
        while name in self._names:
            name = self._names[name]
        return name


def _of_node(table: Table, node: str, dataset: StoredDataset) -> Table:
    # A dbt project says all that it knows each time, so what it said before goes. Other projects' exposures stay.
    kind = (dataset.dbt_model.config or {}).get("materialized") or NodeId.of(node).kind
    if node != table.node:
        return replace(table, node=node, kind=kind)
    others = (
        exposure
        for exposure in table.exposures
        if NodeId.of(exposure.unique_id).package not in ("", NodeId.of(node).package)
    )
    return replace(table, kind=kind, tags=(), owners=(), exposures=tuple(others))


def _joined(
    old: Iterable[Column], new: list[Column], *, is_all: bool, is_whole: bool, adds: bool
) -> tuple[Column, ...]:
    """Join a table's old and new columns.

    `is_whole` says that the new list has every column, and `is_all` that it also has all that is known of them.
    """
    if is_all:
        return tuple(new)
    known = {column.name.lower(): column for column in old}
    if not is_whole:
        return (*old, *(column for column in new if adds and column.name.lower() not in known))
    earlier = (known.get(column.name.lower(), column) for column in new)
    return tuple(
        replace(c, description=c.description or e.description, tags=e.tags) for c, e in zip(new, earlier, strict=True)
    )


def _symlinks(dataset: StoredDataset) -> list[Symlink]:
    with contextlib.suppress(ValidationError):  # a link that is not valid joins no names
        return dataset.symlinks.identifiers or []
    return []


def labels(tables: Collection[Table]) -> dict[str, str]:
    choices = {table.id: _ever_longer(table) for table in tables}
    chosen = {id: next(names) for id, names in choices.items()}
    while True:
        uses = Counter(chosen.values())
        clashing = [id for id, label in chosen.items() if uses[label] > 1]
        longer = {id: name for id in clashing if (name := next(choices[id], None))}
        if not longer:
            return chosen
        chosen |= longer


def _ever_longer(table: Table) -> Iterator[str]:
    if table.node:
        yield table.node_id.label
    separator = "/" if table.kind == "file" else "."
    parts = [table.name] if table.namespace.startswith(_STREAMS) else table.name.rstrip("/").split(separator)
    fewest_parts = 2 if table.node else 1  # a node's own name has been tried
    for start in range(len(parts) - fewest_parts, -1, -1):
        if not start or (parts[start] and not _SAYS_NOTHING.fullmatch(parts[start])):
            yield separator.join(parts[start:]) or table.name
    yield f"{table.name} ({table.namespace})" if table.namespace else table.node or table.name
