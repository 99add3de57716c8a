"""From events to a graph. For each table, the newest event that says a thing is believed."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain

import msgspec
from msgspec.structs import replace

from dbt_oci_lineage.events import Event
from dbt_oci_lineage.report.event_shapes import Assertion, Dataset, InputField, RunEvent
from dbt_oci_lineage.report.graph import Check, Column, Edge, Graph, Table

_STATUSES = {"COMPLETE": "built", "FAIL": "failed", "ABORT": "stopped"}


def graph_of(events: Iterable[Event], complain: Callable[[str], None]) -> Graph:
    reader = _Reader()
    for event in sorted(events, key=lambda event: (event.time, event.type in _STATUSES)):
        try:
            reader.note(event, msgspec.json.decode(event.body, type=RunEvent))
        except msgspec.ValidationError as error:
            complain(f"The {event.type} event of {event.job_name} is left out: {error}.")
    return reader.graph()


class _Reader:
    def __init__(self) -> None:
        self._tables: dict[str, Table] = {}
        self._origins: dict[str, dict[str, tuple[Edge, ...]]] = {}
        self._checks: dict[str, dict[tuple[str, str | None], Check]] = defaultdict(dict)
        # A run may name its datasets in any of its events.
        self._run_inputs: dict[str, dict[str, None]] = defaultdict(dict)
        self._run_outputs: dict[str, dict[str, Dataset]] = defaultdict(dict)

    def note(self, event: Event, content: RunEvent) -> None:
        for dataset in content.inputs or ():
            self._run_inputs[event.run_id][id := self._describe(dataset)] = None
            found = dataset.input_facets.data_quality_assertions.assertions or ()
            self._checks[id] |= {(a.name or a.assertion, a.column): _check(a) for a in found}
        for dataset in content.outputs or ():
            self._run_outputs[event.run_id][self._describe(dataset)] = dataset
        if event.type in _STATUSES:
            for id, dataset in self._run_outputs[event.run_id].items():
                self._write(id, dataset, event, content)

    def graph(self) -> Graph:
        mentioned = defaultdict(list)  # all that is known of the columns of a table with no schema
        for id, table in self._tables.items():
            for edge in chain(table.influences, *self._origins.get(id, {}).values()):
                mentioned[edge.table].append(edge.column)
        return Graph({id: self._whole(table, mentioned[id]) for id, table in self._tables.items()})

    def _describe(self, dataset: Dataset) -> str:
        id, facets = _id(dataset), dataset.facets
        is_file = dataset.namespace == "file" or "/" in dataset.name
        label = dataset.name.rstrip("/").rpartition("/" if is_file else ".")[2] or dataset.name
        table = self._tables.get(id) or Table(
            id, dataset.name, label, "file" if is_file else "table", dataset.namespace
        )
        if node := facets.own.unique_id:
            kind, _, *names = node.split(".") if "." in node else (node, "", node)
            materialized = facets.dbt_model.config.materialized if facets.dbt_model.config else None
            table = replace(table, node=node, label=".".join(names) or label, kind=materialized or kind, exposures=())
        if fields := facets.schema.fields:
            table = replace(
                table, has_schema=True, columns=tuple(Column(f.name, f.type, f.description) for f in fields)
            )
        self._tables[id] = replace(
            table,
            description=facets.documentation.description or table.description,
            exposures=tuple(facets.dbt_exposures.exposures or table.exposures),
        )
        return id

    def _write(self, id: str, dataset: Dataset, event: Event, content: RunEvent) -> None:
        table = replace(self._tables[id], status=_STATUSES[event.type], error=content.run.facets.error_message.message)
        if event.type == "COMPLETE" or table.built_at is None:
            job = content.job.facets
            parents = tuple(parent for parent in self._run_inputs[event.run_id] if parent != id)
            table = replace(table, parents=parents, sql=job.sql.query or job.source_code.source_code)
        if event.type == "COMPLETE":
            lineage = dataset.facets.column_lineage
            self._origins[id] = {name: _edges(f.input_fields) for name, f in lineage.fields.items()} if lineage else {}
            table = replace(
                table,
                built_at=event.time.isoformat(timespec="seconds"),
                rows=dataset.output_facets.output_statistics.row_count,
                has_column_lineage=lineage is not None,
                influences=_edges(lineage.dataset or ()) if lineage else (),
            )
        self._tables[id] = table

    def _whole(self, table: Table, mentioned: Iterable[str]) -> Table:
        origins = self._origins.get(table.id, {})
        columns = table.columns or tuple(map(Column, dict.fromkeys([*origins, *mentioned])))
        columns = tuple(replace(column, origins=origins.get(column.name, ())) for column in columns)
        return replace(table, columns=columns, checks=tuple(self._checks[table.id].values()))


def _id(dataset: Dataset | InputField) -> str:
    return f"{dataset.namespace} {dataset.name}"


def _edges(inputs: Iterable[InputField]) -> tuple[Edge, ...]:
    return tuple(Edge(_id(i), i.field, (i.transformations and i.transformations[0].subtype) or "") for i in inputs)


def _check(found: Assertion) -> Check:
    return Check(
        found.assertion, "pass" if found.success else "warn" if found.severity == "warn" else "fail", found.column
    )
