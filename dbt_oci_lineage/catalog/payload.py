"""What goes into a call. No live catalog has confirmed these choices, so a setting undoes each."""

import base64
from collections.abc import Iterable, Iterator

from dbt_oci_lineage.events import PRODUCER, Event, Json, drop_facets
from dbt_oci_lineage.settings import Settings

MAX_EVENT_BYTES = 16 * 2**20
_RUN_FACET = "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/RunFacet"


def prepare(events: Iterable[Event], settings: Settings, names_every_producer: bool = False) -> Iterator[Event]:
    """The events that the catalog is to get, as it is to get them."""
    for event in events:
        if event.type in settings.event_types:
            content = event.content()
            is_ours = str(content.get("producer")).startswith(PRODUCER.rpartition(":")[0])
            default = _project(content) or event.job_namespace if is_ours or names_every_producer else None
            if name := settings.application_name or default:
                _name_the_application(content, name)
            drop_facets(content, settings.omit_facets)
            yield Event.of(content)


def encode(body: bytes, encoding: str) -> str:
    """Oracle's Java sample passes bytes, which its SDK writes as base64. The Python SDK encodes nothing."""
    return base64.b64encode(body).decode() if encoding == "base64" else body.decode()


def without_code(event: Event) -> Event:
    content = event.content()
    drop_facets(content, ("sql", "sourceCode"))
    return Event.of(content)


def _project(content: Json) -> str | None:
    return _section(content["run"].copy(), "facets").get("dbt_run", {}).get("project_name") or None


def _name_the_application(content: Json, name: str) -> None:
    """Where `spark.openlineage.application.name` lands in the events of Oracle's Spark sample."""
    debug = _section(_section(content["run"], "facets"), "debug")
    debug |= {"_producer": PRODUCER, "_schemaURL": _RUN_FACET} | debug
    _section(_section(debug, "config"), "openLineageConfig")["application.name"] = name


def _section(owner: Json, name: str) -> Json:
    section = owner[name] = owner[name] if isinstance(owner.get(name), dict) else {}
    return section
