"""An OpenLineage run event as a typed value, its one way to and from JSON, and merging the events of one run."""

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import date, datetime, timedelta, timezone
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.events import upgrade
from dbt_oci_lineage.events.facets import PRODUCER, Json, JsonFacets, is_our_producer, listed, section
from dbt_oci_lineage.events.facts import JobFacts, TableFacts, job_key, read_facts, table_facts
from dbt_oci_lineage.events.secrets.masking import scrub_facet, scrub_json
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.util.errors import UserError

SPEC_URL = "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/"
_EARLIEST, _LATEST = (datetime(year, 1, 1, tzinfo=timezone.utc) for year in (1970, 9000))


class Run(Struct, frozen=True, rename="camel", omit_defaults=True):
    run_id: str
    facets: JsonFacets = {}


class Job(Struct, frozen=True, omit_defaults=True):
    namespace: str
    name: str
    facets: JsonFacets = {}


CLOCK_SLACK_SECONDS = 300  # a time further ahead than this is from a wrong clock


class Dataset(Struct, frozen=True, rename="camel", omit_defaults=True):
    namespace: str
    name: str
    facets: JsonFacets = {}
    input_facets: JsonFacets = {}
    output_facets: JsonFacets = {}


DatasetOrFacts = TypeVar("DatasetOrFacts", Dataset, TableFacts)


class RunEvent(Struct, frozen=True, kw_only=True, rename="camel"):
    event_type: EventType = EventType.OTHER
    event_time: datetime
    run: Run
    job: Job
    producer: str = PRODUCER
    inputs: tuple[Dataset, ...] = ()
    outputs: tuple[Dataset, ...] = ()
    # These two are not encoded.
    facts: JobFacts = JobFacts()
    original: Json | None = None  # if it was parsed: its JSON, which may hold fields that we do not know

    @property
    def is_ours(self) -> bool:
        return is_our_producer(self.producer)

    @property
    def job_namespace(self) -> str:
        return self.job.namespace

    @property
    def job_key(self) -> str:
        return job_key(self.job.name, self.facts.writes)


def facts_of(datasets: Iterable[Dataset]) -> tuple[TableFacts, ...]:
    return tuple(table_facts(each.namespace, each.name, each.facets) for each in datasets)


def parse_event(content: Json) -> RunEvent:
    """Return any producer's event with its secrets masked, or raise UserError."""
    msgspec.json.encode(content)  # raises now, and not in a sink, if it is not Unicode text
    return with_facts(typed_event(scrub_json(content)))


def with_facts(event: RunEvent, published_job: str | None = None) -> RunEvent:
    """Add the facts that its facets give. `published_job` is what an outbox may have stored beside it."""
    facts = read_facts(event.run.facets, event.job.facets, facts_of(event.inputs), facts_of(event.outputs))
    if not upgrade.is_needed(event.producer):
        return replace(event, facts=facts)
    facts = upgrade.facts(facts, event.run.facets, has_job_facets=bool(event.job.facets), published_job=published_job)
    return replace(event, run=replace(event.run, facets=upgrade.without_facts(event.run.facets)), facts=facts)


def typed_event(content: Json) -> RunEvent:
    """Return the event as a typed value, without its facts."""
    fields = {name: _without_nulls(value) for name, value in content.items() if value is not None}
    fields |= {"producer": str(content.get("producer")), "facts": {}, "original": content}
    try:
        event = msgspec.convert(fields, RunEvent)
    except msgspec.ValidationError as error:
        raise UserError(f"not an OpenLineage run event: {error}") from None
    return replace(event, event_time=in_utc(event.event_time))


def encode_event(event: RunEvent) -> bytes:
    parts = {"run": event.run, "job": event.job, "inputs": event.inputs, "outputs": event.outputs}
    if event.original is None:
        head = {"eventType": event.event_type, "eventTime": event.event_time.isoformat(), "producer": event.producer}
        content = head | {"schemaURL": f"{SPEC_URL}RunEvent"} | parts
    else:  # what we have not changed stays as its producer wrote it
        before = typed_event(event.original)
        content = event.original | {name: part for name, part in parts.items() if part != getattr(before, name)}
    return msgspec.json.encode(content)


def with_run_facet(event: RunEvent, name: str, facet: Json) -> RunEvent:
    return replace(event, run=replace(event.run, facets={**event.run.facets, name: facet}))


def map_facets(event: RunEvent, change: Callable[[JsonFacets], JsonFacets]) -> RunEvent:
    def changed(d: Dataset) -> Dataset:
        return Dataset(d.namespace, d.name, change(d.facets), change(d.input_facets), change(d.output_facets))

    return replace(
        event,
        run=replace(event.run, facets=change(event.run.facets)),
        job=replace(event.job, facets=change(event.job.facets)),
        inputs=tuple(map(changed, event.inputs)),
        outputs=tuple(map(changed, event.outputs)),
    )


def masked(event: RunEvent) -> RunEvent:
    """Mask the secrets in an event's facets. Its column lineage holds only names, so it is skipped."""

    def scrubbed(facets: JsonFacets) -> JsonFacets:
        return {name: each if name == "columnLineage" else scrub_facet(each, name) for name, each in facets.items()}

    return map_facets(event, scrubbed)


def without_facets(event: RunEvent, names: Collection[str]) -> RunEvent:
    """Remove the facets of these names, in any letter case."""
    if not (unwanted := {name.lower() for name in names}):
        return event
    return map_facets(event, lambda facets: {k: facet for k, facet in facets.items() if k.lower() not in unwanted})


def without_datasets(event: RunEvent, is_unwanted: Callable[[str, str], bool]) -> RunEvent:
    """Remove datasets from the inputs, the outputs and the origins of columns.

    `is_unwanted` takes a namespace and a name.
    """

    def origins(owner: Json, name: str) -> list[Json]:
        return [
            each for each in listed(owner, name) if not is_unwanted(str(each.get("namespace")), str(each.get("name")))
        ]

    def cleaned(dataset: Dataset) -> Dataset:
        if not (lineage := section(dataset.facets, "columnLineage")):
            return dataset
        fields = {}
        for name, column in section(lineage, "fields").items():
            if left := origins(section(column), "inputFields"):
                fields[name] = column | {"inputFields": left}
        lineage = lineage | {"fields": fields}
        if "dataset" in lineage:
            lineage["dataset"] = origins(lineage, "dataset")
        return replace(dataset, facets={**dataset.facets, "columnLineage": lineage})

    def kept(tables: tuple[DatasetOrFacts, ...]) -> tuple[DatasetOrFacts, ...]:
        return tuple(table for table in tables if not is_unwanted(table.namespace, table.name))

    return replace(
        event,
        inputs=tuple(map(cleaned, kept(event.inputs))),
        outputs=tuple(map(cleaned, kept(event.outputs))),
        facts=replace(event.facts, inputs=kept(event.facts.inputs), outputs=kept(event.facts.outputs)),
    )


def in_utc(time: datetime) -> datetime:
    # A time at either end of the calendar is moved inwards, since adding to it would overflow.
    aware = time if time.tzinfo else time.replace(tzinfo=timezone.utc)
    return min(max(aware, _EARLIEST), _LATEST).astimezone(timezone.utc)


def moment(timestamp: float) -> datetime:
    return _EARLIEST + timedelta(seconds=min(max(timestamp, 0), _LATEST.timestamp()))


def parse_time(option: str, given: date | str | None) -> datetime | None:
    try:
        return None if given is None else in_utc(datetime.fromisoformat(str(given).strip().replace("Z", "+00:00")))
    except (ValueError, OverflowError):
        raise UserError(f"{option} {given!r} is not a time. Write it as 2026-03-01 or 2026-03-01T06:00:00Z.") from None


def is_future(time: datetime) -> bool:
    """Return whether a clock that was well ahead wrote it, so that it says nothing of what came after what."""
    return in_utc(time) > datetime.now(timezone.utc) + timedelta(seconds=CLOCK_SLACK_SECONDS)


def _without_nulls(part: Any) -> Any:
    # Some producers write null for facets that they do not have.
    if isinstance(part, list):
        return list(map(_without_nulls, part))
    return {name: value for name, value in part.items() if value is not None} if isinstance(part, dict) else part


def as_wanted(event: RunEvent, wanted: Collection[EventType]) -> RunEvent:
    """Return a test that ran to its end and failed as COMPLETE, unless FAIL is wanted. Or its last pass would stand."""
    if (
        event.event_type is not EventType.FAIL
        or EventType.FAIL in wanted
        or not (event.is_ours and event.facts.is_check)
    ):
        return event
    if not (event.outputs or "test" in event.run.facets or any(each.input_facets for each in event.inputs)):
        return event  # its query failed, so it has no verdict
    original = event.original and event.original | {"eventType": EventType.COMPLETE.value}
    return without_facets(replace(event, event_type=EventType.COMPLETE, original=original), ["errorMessage"])


def only_wanted(events: Iterable[RunEvent], wanted: Collection[EventType]) -> list[RunEvent]:
    return [event for event in (as_wanted(event, wanted) for event in events) if event.event_type in wanted]


def merge_run(events: Sequence[RunEvent], wanted: Collection[EventType]) -> list[RunEvent]:
    """Return the wanted events, oldest first.

    Each also says what the unwanted ones before it said, and the last says all.
    """
    events = [as_wanted(event, wanted) for event in events]
    oldest_first = sorted(events, key=lambda event: (event.event_time, event.event_type is not EventType.START))
    kept = [event for event in oldest_first if event.event_type in wanted]
    merged = []
    for event in kept:
        until = len(oldest_first) if event is kept[-1] else oldest_first.index(event) + 1
        parts = [each for each in oldest_first[:until] if each is event or each.event_type not in wanted]
        merged.append(with_all_of(event, parts))
    return merged


def with_all_of(event: RunEvent, parts: Sequence[RunEvent]) -> RunEvent:
    # `parts` are in order, and include the event. Ours are whole already: a failed model has no outputs on purpose.
    if event.is_ours or len(parts) == 1:
        return event
    contents = [part.original or {} for part in parts]
    whole = dict(event.original or {})
    for owner in ("run", "job"):
        whole[owner] = _with_facets(whole[owner], [section(content, owner) for content in contents])
    for side in ("inputs", "outputs"):
        by_name: dict[tuple[str, str], list[Json]] = {}
        for dataset in (dataset for content in contents for dataset in listed(content, side)):
            by_name.setdefault((dataset["namespace"], dataset["name"]), []).append(dataset)
        if by_name:
            whole[side] = [_with_facets(versions[-1], versions) for versions in by_name.values()]
    return parse_event(whole)


def _with_facets(owner: Json, versions: Sequence[Json]) -> Json:
    # A later facet replaces an earlier one of the same name.
    merged = dict(owner)
    for kind in ("facets", "inputFacets", "outputFacets"):
        if facets := {name: facet for version in versions for name, facet in section(version, kind).items()}:
            merged[kind] = facets
    return merged
