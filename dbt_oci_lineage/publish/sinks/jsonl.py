"""The sink for `openlineage.jsonl`, which keeps the latest events of each job."""

from collections.abc import Sequence

from dbt_oci_lineage.events.event import RunEvent
from dbt_oci_lineage.events.stored import StoredEvent
from dbt_oci_lineage.publish.sinks.sink import Recorded, RunInfo, Sink
from dbt_oci_lineage.state.events_file import EventsFile
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.threads import Progress


class JsonlSink(Sink):
    is_outside = False

    def __init__(self, file: EventsFile) -> None:
        self._file = file
        self._events: list[StoredEvent] = []
        self._written = Recorded()

    def send(self, events: Sequence[RunEvent]) -> None:
        self._events += map(StoredEvent.of, events)

    def end_run(self, run: RunInfo) -> None:
        try:
            if run.target_dir:
                path = self._file.merge(run.target_dir, self._events, run.target, run.nodes)
                self._written = Recorded(path, self._written.problem)
        except UserError as error:
            self._written = Recorded(self._written.path, str(error))
        self._events = []

    def close(self, progress: Progress) -> Recorded:
        return self._written
