"""The OpenLineage transports that the user has configured besides the catalog, such as Marquez."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from openlineage.client import OpenLineageClient, event_v2
from openlineage.client.facet_v2 import tags_run
from openlineage.client.transport import get_default_factory
from openlineage.client.transport.noop import NoopConfig, NoopTransport

from dbt_oci_lineage.catalog.transport import as_layer
from dbt_oci_lineage.errors import one_line
from dbt_oci_lineage.events import Event, Json
from dbt_oci_lineage.settings import Layer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Transports:
    own: tuple[Layer, ...] = ()  # the settings of our own transport, if that is among them
    others: Json | None = None


def configured() -> Transports:
    try:
        config = dict(OpenLineageClient(transport=NoopTransport(NoopConfig())).config.transport or {})
    except Exception as error:
        log.warning("The OpenLineage configuration is ignored: %s. Check openlineage.yml.", one_line(error))
        return Transports()
    own: list[Layer] = []
    others = _without_own(config, own) if config.get("type") else None
    if others is None and os.getenv("OPENLINEAGE_URL"):
        others = (config.get("transports") or {}).get(OpenLineageClient.DEFAULT_URL_TRANSPORT_NAME)
    return Transports(tuple(own), others)


def _without_own(config: Any, own: list[Layer]) -> Json | None:
    if not isinstance(config, dict):
        return None
    if str(config.get("type")).startswith("dbt_oci_lineage."):
        own.append(as_layer(config))
        return None
    if config.get("type") != "composite":
        return config
    children = config.get("transports") or []
    others = [_without_own(child, own) for child in (children.values() if isinstance(children, dict) else children)]
    return config | {"transports": list(filter(None, others))} if any(others) else None


@dataclass(frozen=True)
class Forwarded:
    kind: str
    sent: int
    left: int
    problem: str | None


class Forwarder:
    """Emits in order, on a thread of its own."""

    def __init__(self, config: Json) -> None:
        self._config = config
        self._queue: SimpleQueue[Event | None] = SimpleQueue()
        self._given = self._sent = 0
        self._problem: str | None = None
        self._progress_at = time.monotonic()
        self._thread = threading.Thread(target=self._loop, name="dbt-oci-forwarder", daemon=True)
        self._thread.start()

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            self._given += 1
            self._queue.put(event)

    def end(self) -> None:
        self._progress_at = time.monotonic()
        self._queue.put(None)

    def wait(self, patience: float, may_go_on: Callable[[], bool]) -> Forwarded:
        while self._thread.is_alive() and time.monotonic() < self._progress_at + patience and may_go_on():
            self._thread.join(0.1)
        problem = self._problem or ("it did not answer in time" if self._thread.is_alive() else None)
        return Forwarded(str(self._config.get("type")), self._sent, self._given - self._sent, problem)

    def _loop(self) -> None:
        try:
            client = OpenLineageClient(transport=get_default_factory().create(self._config))
            for event in iter(self._queue.get, None):
                self._emit(client, event)
            if client.close() is False:
                self._problem = "it could not send all that it held"
        except Exception as error:
            self._problem = one_line(error)

    def _emit(self, client: OpenLineageClient, event: Event) -> None:
        try:
            client.emit(_as_class(event.content()))
        except Exception as error:
            self._problem = one_line(error)
        else:
            self._sent, self._progress_at = self._sent + 1, time.monotonic()


def _as_class(content: Json) -> event_v2.RunEvent:
    """The client takes no plain JSON, though it leaves every facet alone except the tags that it adds to."""
    if tags := content["run"]["facets"].get("tags"):
        content["run"]["facets"]["tags"] = tags_run.TagsRunFacet(
            [tags_run.TagsRunFacetFields(**t) for t in tags["tags"]]
        )
    return event_v2.RunEvent(
        eventType=event_v2.RunState(content["eventType"]),
        eventTime=content["eventTime"],
        producer=content["producer"],
        run=event_v2.Run(**content["run"]),
        job=event_v2.Job(**content["job"]),
        inputs=[event_v2.InputDataset(**dataset) for dataset in content["inputs"]],
        outputs=[event_v2.OutputDataset(**dataset) for dataset in content["outputs"]],
    )
