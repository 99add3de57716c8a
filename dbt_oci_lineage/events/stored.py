"""An event as it is kept in `openlineage.jsonl` and in shared state: its facts, and its text.

Its facets are decoded when they are first used, since most questions need few of them.
"""

from collections.abc import Collection, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from dbt_oci_lineage.events import upgrade
from dbt_oci_lineage.events.declared import Facets
from dbt_oci_lineage.events.event import Dataset, Job, Run, RunEvent, encode_event, in_utc, typed_event
from dbt_oci_lineage.events.facets import OWN_FACET, Json, is_our_producer, section
from dbt_oci_lineage.events.facts import (
    DATASET_FACETS_WITH_FACTS,
    JOB_FACETS_WITH_FACTS,
    RUN_FACETS_WITH_FACTS,
    JobFacts,
    TableFacts,
    job_key,
    read_facts,
    table_facts,
)
from dbt_oci_lineage.events.ids import JobId
from dbt_oci_lineage.events.secrets.masking import is_clean, scrub_json
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.util.errors import UserError

_RawFacets = dict[str, Raw] | None  # some producers write null


class _RawRun(Struct, rename="camel"):
    run_id: str
    facets: _RawFacets = None


class _RawJob(Struct, gc=False):
    namespace: str
    name: str
    facets: _RawFacets = None


class _RawDataset(_RawJob, rename="camel", gc=False):
    input_facets: _RawFacets = None
    output_facets: _RawFacets = None


class _RawEvent(Struct, rename="camel"):
    event_time: datetime
    run: _RawRun
    job: _RawJob
    event_type: EventType | None = None
    producer: Any = None
    inputs: list[_RawDataset] | None = None
    outputs: list[_RawDataset] | None = None


_DECODER = msgspec.json.Decoder(_RawEvent)


class StoredDataset(Facets):
    """A dataset of a stored event, with its own facets as attributes."""

    def __init__(
        self,
        namespace: str,
        name: str,
        facets: Mapping[str, Any] | None = None,
        input_facets: Mapping[str, Any] | None = None,
        output_facets: Mapping[str, Any] | None = None,
    ) -> None:
        self.namespace, self.name, self.given = namespace, name, facets or {}
        self._input_facets, self._output_facets = input_facets, output_facets

    @property
    def as_input(self) -> Facets:
        return Facets(self._input_facets)

    @property
    def as_output(self) -> Facets:
        return Facets(self._output_facets)


class StoredEvent(Struct, frozen=True, omit_defaults=True, dict=True):
    run_id: str
    event_type: EventType = field(name="type")
    event_time: datetime = field(name="time")  # in shared state, by the storage's clock
    job_namespace: str
    job_name: str
    facts: JobFacts
    body: Raw
    is_trimmed: bool = False  # to what our questions read

    @classmethod
    def of(cls, event: RunEvent) -> "StoredEvent":
        job, body = event.job, Raw(encode_event(event))
        return cls(event.run.run_id, event.event_type, event.event_time, job.namespace, job.name, event.facts, body)

    @classmethod
    def parse(cls, text: bytes, *, is_masked: bool = True) -> "StoredEvent":
        """Read an event and its facts from one line of JSON, or raise UserError. Mask it, unless it `is_masked`."""
        try:
            raw = _DECODER.decode(text)
        except msgspec.ValidationError as error:
            raise UserError(f"not an OpenLineage run event: {error}") from None
        if not (is_masked or _has_nothing_to_mask(raw)):
            return cls.parse(msgspec.json.encode(scrub_json(msgspec.json.decode(text))))
        run, job = _decoded(raw.run.facets, RUN_FACETS_WITH_FACTS), _decoded(raw.job.facets, JOB_FACETS_WITH_FACTS)
        facts = read_facts(run, job, _table_facts(raw.inputs), _table_facts(raw.outputs))
        is_old = upgrade.is_needed(str(raw.producer))
        if is_old:
            facts = upgrade.facts(
                facts, _decoded(raw.run.facets, raw.run.facets or ()), has_job_facets=bool(raw.job.facets)
            )
        kind, at = raw.event_type or EventType.OTHER, in_utc(raw.event_time)
        event = cls(raw.run.run_id, kind, at, raw.job.namespace, raw.job.name, facts, Raw(text))
        if not is_old:
            vars(event).update(_raw=raw, is_ours=is_our_producer(str(raw.producer)))  # so that it is not decoded again
        return event

    @cached_property
    def run(self) -> Facets:
        return Facets(self._raw.run.facets)

    @property
    def job(self) -> Facets:
        return Facets(self._raw.job.facets)

    @property
    def inputs(self) -> list[StoredDataset]:
        """Return the inputs afresh, so that their decoded facets take memory only while they are used."""
        return _datasets(self._raw.inputs)

    @property
    def outputs(self) -> list[StoredDataset]:
        return _datasets(self._raw.outputs)

    def datasets_with(self, facet: str) -> list[StoredDataset]:
        both = (*(self._raw.inputs or ()), *(self._raw.outputs or ()))
        return _datasets([each for each in both if each.facets and facet in each.facets])

    @cached_property
    def is_ours(self) -> bool:
        return is_our_producer(str(self._raw.producer))

    @property
    def job_id(self) -> JobId:
        return self.facts.job_id(self.job_namespace, self.job_name)

    @property
    def job_key(self) -> str:
        return job_key(self.job_name, self.facts.writes)

    def as_run_event(self) -> RunEvent:
        """Decode all of it, so that it can be changed or sent."""
        return replace(typed_event(msgspec.json.decode(self.body)), facts=self.facts, event_time=self.event_time)

    def as_line(self) -> bytes:
        """Return the event as it stands in a file, where the facts cannot travel beside it."""
        if not self.facts.recovered_at:
            return bytes(self.body)
        content = msgspec.json.decode(self.body)
        section(content, "run", "facets", OWN_FACET)["recoveredAt"] = self.facts.recovered_at
        return msgspec.json.encode(content)

    def trimmed(self) -> "StoredEvent":
        """Keep only what our questions read, since every run must hold all of shared state's events in memory."""
        if self.is_trimmed:
            return self

        def datasets(side: list[StoredDataset]) -> tuple[Dataset, ...]:
            return tuple(
                Dataset(d.namespace, d.name, *(each.only_what_is_read() for each in (d, d.as_input, d.as_output)))
                for d in side
            )

        event = RunEvent(
            event_type=self.event_type,
            event_time=self.event_time,
            run=Run(self.run_id, self.run.only_what_is_read()),
            job=Job(self.job_namespace, self.job_name, self.job.only_what_is_read()),
            producer=str(self._raw.producer),
            inputs=datasets(self.inputs),
            outputs=datasets(self.outputs),
        )
        return replace(self, body=Raw(encode_event(event)), is_trimmed=True)

    @cached_property
    def _raw(self) -> _RawEvent:
        raw = _DECODER.decode(self.body)
        if upgrade.is_needed(str(raw.producer)):
            return _DECODER.decode(msgspec.json.encode(upgrade.event(msgspec.json.decode(self.body), self.facts)))
        return raw


AnyEvent = RunEvent | StoredEvent  # for what needs only an event's facts, its job and its time


def _has_nothing_to_mask(raw: _RawEvent) -> bool:
    datasets = (*(raw.inputs or ()), *(raw.outputs or ()))
    names = list({text for each in (raw.job, *datasets) for text in (each.namespace, each.name)})
    groups = [raw.run.facets, raw.job.facets]
    groups += [facets for each in datasets for facets in (each.facets, each.input_facets, each.output_facets)]
    facets = [(bytes(facet), name) for group in groups if group for name, facet in group.items()]
    return all(is_clean(facet, name) for facet, name in facets) and scrub_json(names, "name") == names


def _datasets(side: list[_RawDataset] | None) -> list[StoredDataset]:
    return [StoredDataset(d.namespace, d.name, d.facets, d.input_facets, d.output_facets) for d in side or ()]


def _table_facts(side: list[_RawDataset] | None) -> tuple[TableFacts, ...]:
    return tuple([table_facts(d.namespace, d.name, _decoded(d.facets, DATASET_FACETS_WITH_FACTS)) for d in side or ()])


def _decoded(facets: _RawFacets, names: Collection[str]) -> Json:
    return {name: msgspec.json.decode(facets[name]) for name in names if name in facets} if facets else {}
