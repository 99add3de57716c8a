"""The sink for the OpenLineage transports that the user has configured besides ours, such as Marquez."""

import threading
import time
from collections.abc import Sequence
from queue import SimpleQueue

import msgspec
from openlineage.client import OpenLineageClient, event_v2
from openlineage.client.transport import get_default_factory

from dbt_oci_lineage.events.event import RunEvent, encode_event
from dbt_oci_lineage.events.facets import Json
from dbt_oci_lineage.lineage.facets.common import as_class
from dbt_oci_lineage.publish.sinks.sink import Forwarded, Sink
from dbt_oci_lineage.settings import openlineage
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.util.text import one_line
from dbt_oci_lineage.util.threads import Progress, start_thread


class OpenLineageSink(Sink):
    def __init__(self, config: Json, idle_timeout: float) -> None:
        self._kind, self._idle_timeout = str(config.get("type")), idle_timeout
        self._emitter = _Emitter(config)
        self._given, self._given_at = 0, time.monotonic()
        self._has_thread = start_thread(self._emitter.run)

    @classmethod
    def open(cls, settings: Settings) -> "OpenLineageSink | None":
        may_send = settings.is_safe_to_send and not settings.dry_run and not settings.sandbox
        config = openlineage.transports().others if may_send else None
        return cls(config, settings.timeout) if config else None

    def send(self, events: Sequence[RunEvent]) -> None:
        self._given, self._given_at = self._given + len(events), time.monotonic()
        for event in events:
            self._emitter.queue.put(event)

    def close(self, progress: Progress) -> Forwarded:
        emitter = self._emitter
        emitter.queue.put(None)
        if not self._has_thread:
            emitter.run()
        while not emitter.has_ended.wait(0.1) and progress(0, 0):
            if time.monotonic() > max(self._given_at, emitter.sent_at) + self._idle_timeout:
                break
        problem = emitter.problem or (None if emitter.has_ended.is_set() else "it did not answer in time")
        return Forwarded(self._kind, emitter.sent, self._given - emitter.sent, problem)


class _Emitter:
    """Emits events to one transport in order, on a thread which alone writes its counts."""

    def __init__(self, config: Json) -> None:
        self.has_ended = threading.Event()
        self.queue: SimpleQueue[RunEvent | None] = SimpleQueue()
        self.config, self.sent, self.sent_at = config, 0, 0.0
        self.problem: str | None = None

    def run(self) -> None:
        try:
            client = OpenLineageClient(transport=get_default_factory().create(self.config))
            for event in iter(self.queue.get, None):
                try:
                    client.emit(_as_class(msgspec.json.decode(encode_event(event))))
                    self.sent, self.sent_at = self.sent + 1, time.monotonic()
                except Exception as error:
                    self.problem = one_line(error)
            if client.close() is False:
                self.problem = "it closed before it had delivered them all"
        except Exception as error:
            self.problem = one_line(error)
        self.has_ended.set()


def _as_class(content: Json) -> event_v2.RunEvent:
    # The client and its transports read facets by attribute, as Kafka's does to find a message's key.
    for owner in (content["run"], content["job"], *content["inputs"], *content["outputs"]):
        for kind in owner.keys() & ("facets", "inputFacets", "outputFacets"):
            owner[kind] = {name: as_class(facet) for name, facet in owner[kind].items()}
    return event_v2.RunEvent(
        eventType=event_v2.RunState(content["eventType"]),
        eventTime=content["eventTime"],
        producer=content["producer"],
        run=event_v2.Run(**content["run"]),
        job=event_v2.Job(**content["job"]),
        inputs=[event_v2.InputDataset(**dataset) for dataset in content["inputs"]],
        outputs=[event_v2.OutputDataset(**dataset) for dataset in content["outputs"]],
    )
