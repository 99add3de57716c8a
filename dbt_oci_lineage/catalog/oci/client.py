"""Calls to Data Catalog."""

import hashlib
import os

from oci.data_catalog import DataCatalogClient
from oci.data_catalog.models import ImportLineageDetails

from dbt_oci_lineage.catalog.oci import payload, policy, replies
from dbt_oci_lineage.catalog.oci.auth import Credentials
from dbt_oci_lineage.catalog.oci.connection import Connection
from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.payload import Payload
from dbt_oci_lineage.catalog.oci.replies import Reply, ReplyKind


class Client(Connection):
    sdk_type = DataCatalogClient
    service = "The catalog"
    url_template = "https://datacatalog.{region}.oci.{secondLevelDomain}"
    endpoint_key = "endpoint"

    def __init__(
        self, to: Destination, connections: int = 1, sandbox: Credentials | None = None, seconds: float = 60
    ) -> None:
        super().__init__(to, connections, sandbox, seconds, to.endpoint or os.getenv("OCI_CLI_ENDPOINT"))

    def send(self, event: Payload) -> Reply:
        reply = self._import(event.body, event)
        if reply.status == 413 and (smaller := payload.without_code(event.body)) != event.body:
            return self._import(smaller, event)
        return reply

    def _import(self, body: bytes, event: Payload) -> Reply:
        if len(body) > payload.MAX_EVENT_BYTES:
            return Reply(ReplyKind.REFUSED, f"It is larger than the limit of {payload.MAX_EVENT_BYTES >> 20} MiB.", 413)
        to = self.destination
        text = payload.encode(body, to.payload_encoding)
        # A deliberate retry needs a new token, or the catalog would repeat its first answer.
        attempt = str(event.retries or "")
        if event.failed_imports:
            attempt += f" {event.failed_imports}"
        token = hashlib.sha256(f"{to.key} {text}{attempt}".encode()).hexdigest()
        details = ImportLineageDetails(lineage_payload=text)
        fix = "Check catalog_id, data_asset_key and the region, and that this IAM policy exists: "
        fix += policy.to_import(self.credentials.kind, to)
        answer = self.call("import_lineage", fix, to.catalog_id, to.data_asset_key, details, opc_retry_token=token)
        return answer.failure or replies.from_job(answer.content, answer.headers)
