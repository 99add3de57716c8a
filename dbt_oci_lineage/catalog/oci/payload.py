"""What goes into a call. No live catalog has confirmed these choices, so a setting undoes each."""

import base64
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage.catalog.outbox import changes
from dbt_oci_lineage.events.event import (
    SPEC_URL,
    RunEvent,
    encode_event,
    parse_event,
    typed_event,
    with_facts,
    with_run_facet,
    without_facets,
)
from dbt_oci_lineage.events.facets import PRODUCER, Json, section
from dbt_oci_lineage.events.facts import JobFacts
from dbt_oci_lineage.events.privacy.filter import Filter, Held
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.util.enums import EventType

MAX_EVENT_BYTES = 16 * 2**20


class JobKey(NamedTuple):
    name: str
    namespace: str


class Payload(Struct, frozen=True):
    """An encoded event, with the fields that order it."""

    job: JobKey
    run_id: str
    type: EventType
    time: datetime
    body: bytes
    retries: int = 0  # since it was first rejected
    fingerprint: bytes | None = None  # of a closing event of ours
    published_job: str | None = None  # as the ledger stores it
    failed_imports: int = 0  # of its job, ever
    facts: JobFacts | None = None  # None: the outbox has none, so they are read from the event


def prepare(event: RunEvent, settings: Settings, *, names_every_producer: bool = False) -> Payload:
    name = settings.application_name
    if not name and (event.is_ours or names_every_producer):
        name = event.facts.project or event.job.namespace
    if name and "debug" not in map(str.lower, settings.omit_facets):
        event = _with_application_name(event, name)
    return Payload(
        job_of(event),
        event.run.run_id,
        event.event_type,
        event.event_time,
        encode_event(event),
        fingerprint=fingerprint(event, settings),
        published_job=_published_job(event),
        facts=event.facts,
    )


def filtered(stored: Payload, privacy: Filter, *, is_followed: bool) -> Payload | Held | None:
    """Return what may be sent of it now.

    Its body, and so its retry token, changes only if the filter takes something out.
    """
    event = typed_event(msgspec.json.decode(stored.body))
    event = replace(event, facts=stored.facts) if stored.facts else with_facts(event, stored.published_job)
    allowed = privacy.stored(event, is_followed=is_followed)
    if not isinstance(allowed, RunEvent):
        return allowed
    if allowed == event:
        return stored
    published_job = stored.published_job and _published_job(allowed)
    return replace(stored, body=encode_event(allowed), fingerprint=None, published_job=published_job)


def job_of(event: RunEvent) -> JobKey:
    return JobKey(event.job_key, event.job.namespace)


def fingerprint(event: RunEvent, settings: Settings) -> bytes | None:
    # A setting that changes what the catalog gets is a change too.
    salt = settings.application_name, settings.omit_facets, settings.payload_encoding
    is_closing = event.event_type in (EventType.COMPLETE, EventType.FAIL, EventType.ABORT)
    return changes.fingerprint(event, salt) if event.is_ours and is_closing else None


def encode(body: bytes, encoding: str) -> str:
    # Oracle's Java sample passes bytes, which its SDK writes as base64. The Python SDK encodes nothing.
    return base64.b64encode(body).decode() if encoding == "base64" else body.decode()


def without_code(body: bytes) -> bytes:
    return encode_event(without_facets(parse_event(msgspec.json.decode(body)), ("sql", "sourceCode")))


def _published_job(event: RunEvent) -> str | None:
    node = changes.published_job(event)
    return msgspec.json.encode(node).decode() if node else None


def _with_application_name(event: RunEvent, name: str) -> RunEvent:
    """Put the name where `spark.openlineage.application.name` lands in the events of Oracle's Spark sample."""
    debug: Json = {"_producer": PRODUCER, "_schemaURL": f"{SPEC_URL}RunFacet"} | section(event.run.facets, "debug")
    own = section(debug, "config", "openLineageConfig") | {"application.name": name}
    debug["config"] = section(debug, "config") | {"openLineageConfig": own}
    return with_run_facet(event, "debug", debug)
