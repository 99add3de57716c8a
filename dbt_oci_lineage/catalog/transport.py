"""The catalog as an openlineage-python transport, for dbt-ol, Airflow or any other Python producer."""

import atexit
import logging
import os
import threading
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from openlineage.client.serde import Serde
from openlineage.client.transport import Config, Transport

from dbt_oci_lineage import secrets
from dbt_oci_lineage import settings as all_settings
from dbt_oci_lineage.errors import count
from dbt_oci_lineage.events import Event
from dbt_oci_lineage.settings import Layer, Settings

if TYPE_CHECKING:
    from dbt_oci_lineage.catalog.delivery import Delivery

log = logging.getLogger(__name__)

_FIRST_EVENT_SECONDS = 3.0
_LIBRARY_KEYS = ("type", "name", "priority", "transports")


def as_layer(config: dict[str, Any]) -> Layer:
    return Layer({key: value for key, value in config.items() if key not in _LIBRARY_KEYS}, "the OpenLineage transport")


@dataclass(frozen=True)
class OciConfig(Config):
    settings: Settings

    @classmethod
    def from_dict(cls, params: dict[str, Any]) -> "OciConfig":
        """Never raises: a producer such as dbt-ol would then not run its job."""
        return cls(all_settings.load({}, fallback=[as_layer(params)]))


class OciTransport(Transport):
    """Stores each event in the outbox and sends it in the background. `close` waits for the catalog."""

    kind = "oci"
    config_class = OciConfig

    def __init__(self, config: OciConfig) -> None:
        self.config = config
        self._lock = threading.Lock()
        # By process: Airflow forks for each event, and a fork has neither our threads nor our right to the database.
        self._deliveries: dict[int, Delivery | None] = {}
        secrets.remember_environment(os.environ)
        settings = config.settings
        for problem in settings.problems:
            log.warning("%s", secrets.scrub(problem))
        if not (settings.catalog_id or settings.sandbox or settings.dry_run or settings.problems):
            log.warning("No lineage is sent to OCI: the transport needs catalog_id and data_asset_key.")
        atexit.register(self.close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forked)

    def emit(self, event: Any) -> None:
        from dbt_oci_lineage.catalog.delivery import Delivery

        content = Serde.to_dict(event)
        if "run" not in content or content.get("eventType", "OTHER") not in self.config.settings.event_types:
            return
        with self._lock:
            is_first = os.getpid() not in self._deliveries
            if is_first:
                self._deliveries[os.getpid()] = Delivery.open(self.config.settings)
            if delivery := self._deliveries[os.getpid()]:
                delivery.store([Event.from_json(Serde.to_json(content))], names_every_producer=True)
        if delivery and is_first:  # a process that emits once may end without closing, as Airflow's forks do
            _wait(delivery, _FIRST_EVENT_SECONDS, _FIRST_EVENT_SECONDS)

    def close(self, timeout: float = -1) -> bool:
        """True if nothing is left. With no timeout, it waits for as long as the catalog keeps accepting."""
        with self._lock:
            delivery = self._deliveries.pop(os.getpid(), None)
        if delivery is None:
            return True
        _wait(delivery, self.config.settings.timeout, timeout if timeout >= 0 else float("inf"))
        receipt = delivery.close()
        if left := receipt.waiting + receipt.unsaved:
            log.warning("%s not delivered; see `dbt-oci outbox list`. %s", count(left, "event"), receipt.problem or "")
        for entry in receipt.rejected:
            log.warning("The event of %s was rejected; see `dbt-oci outbox list`. %s", entry.job_name, entry.reason)
        return not left and not receipt.rejected

    def _forked(self) -> None:
        self._lock = threading.Lock()


def _wait(delivery: "Delivery", patience: float, at_most: float) -> None:
    deadline = time.monotonic() + at_most
    delivery.wait(patience, lambda *_: time.monotonic() < deadline)
