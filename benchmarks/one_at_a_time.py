"""The transport that dbt-ol is measured with. Like Oracle's sample, it sends each COMPLETE event and waits."""

import base64
import os
from typing import Any

import oci
from openlineage.client.serde import Serde
from openlineage.client.transport import Config, Transport


class OneAtATime(Transport):
    config_class = Config

    def __init__(self, _: Config) -> None:
        endpoint = os.environ["DBT_OCI_ENDPOINT"]
        self._client = oci.data_catalog.DataCatalogClient(oci.config.from_file(), service_endpoint=endpoint)

    def emit(self, event: Any) -> None:
        if event.eventType.value == "COMPLETE":
            payload = base64.b64encode(Serde.to_json(event).encode()).decode()
            details = oci.data_catalog.models.ImportLineageDetails(lineage_payload=payload)
            self._client.import_lineage(os.environ["DBT_OCI_CATALOG_ID"], os.environ["DBT_OCI_DATA_ASSET_KEY"], details)
