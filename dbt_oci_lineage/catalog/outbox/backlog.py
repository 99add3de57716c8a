"""Events that earlier runs left in the outbox. The settings may have changed since they were stored."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from dbt_oci_lineage.catalog.oci.payload import Payload
from dbt_oci_lineage.events.event import RunEvent, encode_event, parse_event
from dbt_oci_lineage.settings.keys import Settings


class OfAnotherTarget(NamedTuple):
    """Its target does not publish to this destination any more."""

    target: str


Review = Callable[[Payload], Payload | OfAnotherTarget | None]


def review(
    settings: Settings,
    project: str | None,
    target: str | None,
    exclude: Callable[[RunEvent], RunEvent | None] | None,
    payload: Payload,
) -> Payload | OfAnotherTarget | None:
    """What may be sent of it now. None if its job has been excluded."""
    if not (settings.routes or exclude):
        return payload
    event = parse_event(msgspec.json.decode(payload.body))
    facts, routes = event.facts, settings.routes
    if project and facts.project not in (None, project):  # that project has settings of its own
        return payload
    other = facts.target if project and facts.project and facts.target != target else None
    if other and routes and routes.get(other, routes[""]) != settings.route:
        return OfAnotherTarget(other)
    is_retirement = event.is_ours and not (event.job.facets or event.inputs or event.outputs)
    if not exclude or is_retirement:
        return payload
    if (allowed := exclude(event)) is None:
        return None
    body = encode_event(allowed)
    if msgspec.json.decode(body) == event.original:
        return payload
    return replace(payload, body=body, fingerprint=None)
