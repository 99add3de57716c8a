"""A signed connection to one of OCI's services, through the SDK with its retries and circuit breaker turned off."""

import contextlib
import hashlib
import json
import os
import re
import threading
import time
from collections.abc import Mapping
from typing import Any, ClassVar

import oci
from msgspec import Struct
from msgspec.structs import replace
from oci.data_catalog import DataCatalogClient
from oci.data_catalog.models import ImportLineageDetails

from dbt_oci_lineage import __version__
from dbt_oci_lineage.catalog.oci import auth, payload, policy, replies
from dbt_oci_lineage.catalog.oci.auth import Credentials
from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.payload import Payload
from dbt_oci_lineage.catalog.oci.replies import Reply, ReplyKind
from dbt_oci_lineage.catalog.oci.throttle import Turns, back_off
from dbt_oci_lineage.settings.keys import how_to_set
from dbt_oci_lineage.util.errors import UserError

_CONNECT_SECONDS, _MAX_WAIT_SECONDS = 10, 10.0
_TRIES, _TRIES_WHEN_THROTTLED = 3, 8
_NETWORK_ERRORS = (oci.exceptions.RequestException, oci.exceptions.ConnectTimeout, OSError)
# The SDK demands a well-formed API key in the config even when it is given a signer, which is all that it uses.
_PLACEHOLDERS = {"user": "ocid1.user.oc1..a", "tenancy": "ocid1.tenancy.oc1..a", "key_content": "-", "region": "-"}
_CONFIG = _PLACEHOLDERS | {"fingerprint": ":".join(["00"] * 16), "additional_user_agent": f"dbt-oci/{__version__}"}


class Response(Struct, frozen=True):
    content: object = None  # None if it is not JSON
    headers: Mapping[str, str] = {}
    failure: Reply | None = None
    error_code: str | None = None


class Connection:
    sdk_type: ClassVar[Any]
    service: ClassVar[str]  # as messages call it
    url_template: ClassVar[str]
    endpoint_key: ClassVar[str]  # the setting
    repeats_unanswered_calls: ClassVar[bool] = False  # only where every call is safe to repeat

    def __init__(
        self,
        destination: Destination,
        connections: int,
        sandbox: auth.Credentials | None,
        seconds: float,
        endpoint: str | None,
    ) -> None:
        self.destination = destination
        self.credentials = sandbox or auth.sign_in(destination)
        self.endpoint = endpoint or self.regional_endpoint(
            destination, self.credentials.region, self.credentials.tenancy
        )
        self._token_version = self._current_token_version()
        self._lock, self._turns = threading.Lock(), Turns(connections)
        self._sdk = self.sdk_type(
            dict(_CONFIG),
            signer=self.credentials.signer,
            service_endpoint=self.endpoint,
            timeout=(min(_CONNECT_SECONDS, seconds), seconds),
            retry_strategy=oci.retry.NoneRetryStrategy(),
            circuit_breaker_strategy=oci.circuit_breaker.NoCircuitBreakerStrategy(),
        )
        # The SDK's models would hide the difference between a proxy's page and an import job.
        self._sdk.base_client.deserialize_response_data = lambda content, *_: _json(content)
        session = self._sdk.base_client.session
        if not sandbox:
            session.proxies = session.merge_environment_settings(self.endpoint, {}, None, None, None)["proxies"]
            session.verify = auth.ca_bundle() or True
        session.trust_env = False  # or it reads the whole environment again for each call
        for scheme, adapter in list(session.adapters.items()):
            session.mount(scheme, type(adapter)(pool_maxsize=connections))

    def call(self, operation: str, if_denied: str, *args: object, **options: object) -> Response:
        """Call one of the SDK's methods. `if_denied` is the fix for a 403 or 404."""
        try:
            self._renew_if_replaced()
            response = getattr(self._sdk, operation)(*args, **options)
            content = getattr(response.data, "content", response.data)  # an object's body arrives only now
        except UserError as error:
            return Response(failure=Reply(ReplyKind.WRONG_SETUP, str(error)))
        except oci.exceptions.ServiceError as error:
            failure = replies.from_status(
                error.status, error.code, error.message, error.headers, if_denied, self.service
            )
            return Response(headers=error.headers, failure=failure, error_code=error.code)
        except _NETWORK_ERRORS as error:
            return Response(failure=replies.from_network(error, self.endpoint))
        if isinstance(content, bytes) and len(content) < int(response.headers.get("content-length", 0)):
            return Response(failure=Reply(ReplyKind.LATER, "The connection broke while an object was read."))
        return Response(content, response.headers)

    def call_with_retries(
        self, operation: str, if_denied: str, *args: object, tries: Any = _TRIES, **options: object
    ) -> Response:
        """Call an SDK method in turn with our other threads, and try again after a passing fault."""
        attempt = 0
        while True:
            attempt += 1
            began_at, failure = self._turns.begin(), None
            try:
                response = self.call(operation, if_denied, *args, **options)
                if (failure := response.failure) and failure.retry_after:
                    failure = replace(failure, retry_after=min(failure.retry_after, _MAX_WAIT_SECONDS))
            finally:
                self._turns.end(failure, began_at)
            if not (
                failure and failure.verdict is ReplyKind.LATER and (failure.status or self.repeats_unanswered_calls)
            ):
                return response
            if attempt >= (_TRIES_WHEN_THROTTLED if failure.status == 429 else tries):
                return response
            time.sleep(min(failure.retry_after or back_off(attempt), _MAX_WAIT_SECONDS))

    def _renew_if_replaced(self) -> None:
        with self._lock:
            if (version := self._current_token_version()) != self._token_version:
                self.credentials = auth.sign_in(self.destination)
                self._sdk.base_client.signer, self._token_version = self.credentials.signer, version

    def _current_token_version(self) -> bytes | None:
        with contextlib.suppress(OSError):
            return self.credentials.token_file.read_bytes() if self.credentials.token_file else None
        return None

    @classmethod
    def regional_endpoint(cls, destination: Destination, profile_region: str | None, tenancy: str | None = None) -> str:
        # The catalog's own region comes before the profile's: any other answers 404.
        _, _, realm, in_ocid, *_ = f"{destination.catalog_id or tenancy or ''}...".split(".")
        region = (destination.region or in_ocid or profile_region or "").lower()
        if not re.fullmatch(r"[a-z0-9-]+", region):
            raise UserError(f"The catalog's region must be a name like us-ashburn-1. Set {how_to_set('region')}.")
        endpoint = str(oci.regions.endpoint_for("service", region=region, service_endpoint_template=cls.url_template))
        if oci.regions.is_region(oci.regions.REGIONS_SHORT_NAMES.get(region, region)):
            return endpoint
        # The SDK puts a region that it does not know in the commercial realm.
        if realm in oci.regions.REALMS:
            return cls.url_template.format(region=region, secondLevelDomain=oci.regions.REALMS[realm])
        if realm and not os.getenv("OCI_DEFAULT_REALM"):
            raise UserError(
                f"The OCI SDK knows neither region {region} nor realm {realm}. Set {how_to_set(cls.endpoint_key)}."
            )
        return endpoint


def _json(content: bytes) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(content)
    return None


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
