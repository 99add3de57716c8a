"""An OpenLineage event as it travels: scrubbed JSON, with the few fields that route it."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, Literal

import msgspec

from dbt_oci_lineage import __version__, secrets
from dbt_oci_lineage.errors import UserError

PRODUCER = f"urn:dbt-oci:{__version__}"
OWN_FACET = "dbt_oci"

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Event:
    job_namespace: str
    job_name: str
    run_id: str
    type: str
    time: datetime
    body: bytes

    @classmethod
    def of(cls, content: Any) -> "Event":
        """The one way to make an event, so none escapes scrubbing."""
        body = msgspec.json.encode(content)
        if secrets.are_in(body):
            body = msgspec.json.encode(secrets.scrub_json(content))
        try:
            head = _HEAD.decode(body)
        except msgspec.ValidationError as error:
            raise UserError(f"not an OpenLineage run event: {error}") from None
        return cls(head.job.namespace, head.job.name, head.run.run_id, head.event_type, in_utc(head.event_time), body)

    @classmethod
    def from_json(cls, text: str) -> "Event":
        return cls.of(msgspec.json.decode(text))

    def content(self) -> Json:
        return msgspec.json.decode(self.body, type=Json)


def in_utc(time: datetime) -> datetime:
    return time.astimezone(timezone.utc) if time.tzinfo else time.replace(tzinfo=timezone.utc)


def own_facet(kind: str, **fields: Any) -> Json:
    return {"_producer": PRODUCER, "_schemaURL": f"urn:dbt-oci:facets:1:{kind}", **fields}


def drop_facets(content: Json, names: Collection[str]) -> None:
    """Names match in any case."""
    unwanted = {name.lower() for name in names}
    if not unwanted:
        return
    for owner in (content["run"], content["job"], *(content.get("inputs") or ()), *(content.get("outputs") or ())):
        for place in ("facets", "inputFacets", "outputFacets"):
            if isinstance(owner, dict) and isinstance(owner.get(place), dict):
                owner[place] = {name: facet for name, facet in owner[place].items() if name.lower() not in unwanted}


class _Job(msgspec.Struct):
    namespace: str
    name: str


class _Run(msgspec.Struct, rename="camel"):
    run_id: str


class _Head(msgspec.Struct, rename="camel"):
    job: _Job
    run: _Run
    event_time: datetime
    event_type: Literal["START", "RUNNING", "COMPLETE", "FAIL", "ABORT", "OTHER"] = "OTHER"


_HEAD = msgspec.json.Decoder(_Head)
