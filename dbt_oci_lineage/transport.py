"""The catalog as an openlineage-python transport, for dbt-ol, Airflow or any other Python producer."""

import atexit
import json
import logging
import os
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from openlineage.client.serde import Serde
from openlineage.client.transport import Config, Transport

from dbt_oci_lineage.events.event import RunEvent, parse_event, with_all_of
from dbt_oci_lineage.events.secrets.known import remember_environment
from dbt_oci_lineage.events.secrets.masking import scrub
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.settings.layers import resolve
from dbt_oci_lineage.util.text import count
from dbt_oci_lineage.util.threads import for_at_most

if TYPE_CHECKING:
    from dbt_oci_lineage.publish.dispatcher import Dispatcher

log = logging.getLogger(__name__)

_FIRST_EVENT_SECONDS = 3.0
_OPEN_RUNS = 1000


@dataclass(frozen=True)
class OciConfig(Config):
    settings: Settings

    @classmethod
    def from_dict(cls, params: dict[str, Any]) -> "OciConfig":
        """Read the configuration without raising, since a producer such as dbt-ol would then not run its job."""
        return cls(resolve({}, transports=[params]))


class OciTransport(Transport):
    """Stores each event in the outbox and sends it in the background. `close` waits for the catalog."""

    kind = "oci"
    config_class = OciConfig

    def __init__(self, config: OciConfig) -> None:
        self.config = config
        self._lock = threading.Lock()
        # By process: Airflow forks for each event, and a fork can use neither our threads nor our SQLite connection.
        self._dispatchers: dict[int, Dispatcher] = {}
        self._unwanted: dict[str, RunEvent] = {}  # by run
        remember_environment(os.environ)
        settings = config.settings
        for problem in (*settings.problems, *settings.warnings):
            log.warning("%s", scrub(problem))
        if not (settings.catalog_id or settings.sandbox or settings.dry_run or settings.problems):
            log.warning("No lineage is sent to OCI: the transport needs catalog_id and data_asset_key.")
        atexit.register(self.close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forked)

    def emit(self, event: Any) -> None:
        from dbt_oci_lineage.publish.dispatcher import Dispatcher

        content = json.loads(Serde.to_json(event))
        if "run" not in content:
            return
        with self._lock:
            if not (whole := self._merged(parse_event(content))):
                return
            if is_first := os.getpid() not in self._dispatchers:
                self._dispatchers[os.getpid()] = Dispatcher.to_the_catalog(self.config.settings, is_transport=True)
            dispatcher = self._dispatchers[os.getpid()]
            dispatcher.send([whole])
            if is_first:  # a process that emits once may end without closing, as Airflow's forks do
                dispatcher.flush(_FIRST_EVENT_SECONDS)

    def close(self, timeout: float = -1) -> bool:
        """Return True if nothing is left. With no timeout, it waits for as long as the catalog keeps accepting."""
        with self._lock:
            dispatcher = self._dispatchers.pop(os.getpid(), None)
        receipts = (
            dispatcher.close(for_at_most(timeout if timeout >= 0 else float("inf"))).receipts if dispatcher else ()
        )
        if not receipts:
            return True
        (receipt,) = receipts
        for warning in (*receipt.warnings, *receipt.held_back):
            log.warning("%s", warning)
        if left := receipt.waiting + receipt.unsaved:
            log.warning("%s not delivered; see `dbt-oci outbox list`. %s", count(left, "event"), receipt.problem or "")
        for entry in receipt.rejected:
            log.warning("The event of %s was rejected; see `dbt-oci outbox list`. %s", entry.job_name, entry.reason)
        return not left and not receipt.rejected

    def _merged(self, event: RunEvent) -> RunEvent | None:
        """Add what the run's unwanted events have said. Return None if it is unwanted itself."""
        earlier = self._unwanted.pop(event.run.run_id, None)
        whole = with_all_of(event, [earlier, event]) if earlier else event
        if event.event_type in self.config.settings.event_types:
            return whole
        self._unwanted[event.run.run_id] = whole
        if len(self._unwanted) > _OPEN_RUNS:
            del self._unwanted[next(iter(self._unwanted))]
        return None

    def _forked(self) -> None:
        self._lock = threading.Lock()
