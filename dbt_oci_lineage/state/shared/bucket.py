"""Shared state in OCI Object Storage. The calls follow the SDK; no real bucket has answered them."""

import base64
import hashlib

import msgspec
from msgspec import Struct
from oci.object_storage import ObjectStorageClient

from dbt_oci_lineage.catalog.oci import policy, replies
from dbt_oci_lineage.catalog.oci.connection import Connection, Response
from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.replies import Reply, ReplyKind
from dbt_oci_lineage.settings.keys import Settings
from dbt_oci_lineage.settings.values import BucketAddress
from dbt_oci_lineage.state.shared.storage import CALLS_AT_ONCE, PAGE, TRIES_AT_ONCE, Storage
from dbt_oci_lineage.util.errors import UserError

_POLICIES = {"put_object": policy.to_write_shared_state, "delete_object": policy.to_prune_shared_state}


class _ListedObject(Struct):
    name: str


class _Listing(Struct, rename="camel"):
    objects: list[_ListedObject]
    next_start_with: str | None = None


class _ObjectStorage(Connection):
    sdk_type = ObjectStorageClient
    service = "Object Storage"
    url_template = "https://objectstorage.{region}.{secondLevelDomain}"
    endpoint_key = "shared_state_endpoint"
    repeats_unanswered_calls = True

    def call(self, operation: str, if_denied: str, *args: object, **options: object) -> Response:
        # A proxy's page must be taken neither for a corrupt object nor for a write that has succeeded.
        response = super().call(operation, if_denied, *args, **options)
        if not response.failure and response.headers.get("content-type", "").startswith("text/html"):
            why = "The answer was a web page. Check shared_state_endpoint and any proxy."
            return Response(failure=Reply(ReplyKind.LATER, why))
        return response


class Bucket(Storage):
    least_seconds_to_be_overtaken = 2.0  # at 10 ms for a call

    def __init__(self, address: BucketAddress, settings: Settings) -> None:
        self._address = address
        self._prefix = f"{address.prefix}/log/".lstrip("/")
        self._offset = 0.0
        self._connection = _ObjectStorage(
            Destination.partial(settings),
            CALLS_AT_ONCE * TRIES_AT_ONCE,
            None,
            settings.timeout,
            settings.shared_state_endpoint,
        )

    def create(self, name: str, content: bytes) -> None:
        response = self._put(name, content)
        # An attempt whose answer was lost may have created it, and the next is then refused.
        if response.failure and not (response.failure.status in (404, 412) and self.list(name)[:1] == [name]):
            raise UserError(response.failure.reason)

    def claim(self, name: str) -> bool:
        # A writer that may not replace an object may get 404 for one that exists.
        failure = self._put(name, b"").failure
        if failure and failure.status not in (404, 409, 412):
            raise UserError(failure.reason)
        return not failure

    def delete(self, name: str) -> None:
        response = self._call("delete_object", self._prefix + name)
        if response.failure and response.error_code != "ObjectNotFound":
            raise UserError(response.failure.reason)

    def read(self, name: str) -> bytes | None:
        response = self._call("get_object", self._prefix + name)
        if response.failure and response.error_code != "ObjectNotFound":
            raise UserError(response.failure.reason)
        return response.content if isinstance(response.content, bytes) else None

    def list(self, start: str = "") -> list[str]:
        names: list[str] = []
        following: str | None = self._prefix + start
        while following and len(names) < PAGE:  # the service may give less than it is asked for
            response = self._call("list_objects", prefix=self._prefix, start=following, limit=PAGE)
            if response.failure:
                raise UserError(response.failure.reason)
            try:
                listing = msgspec.convert(response.content, _Listing)
            except msgspec.ValidationError:
                raise UserError(
                    "The answer was not a list of objects. Check shared_state_endpoint and any proxy."
                ) from None
            names += [each.name.removeprefix(self._prefix) for each in listing.objects]
            following = listing.next_start_with
            if (skew := replies.clock_skew(response.headers)) is not None:
                self._offset = 0.5 - skew  # the header leaves out the fraction of its second
        return names

    def clock_offset(self) -> float:
        return self._offset

    def _put(self, name: str, content: bytes) -> Response:
        md5 = base64.b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()
        options = {"if_none_match": "*", "content_md5": md5, "content_type": "application/gzip"}
        return self._call("put_object", self._prefix + name, content, **options)

    def _call(self, operation: str, *args: object, **options: object) -> Response:
        needed = _POLICIES.get(operation, policy.to_read_shared_state)
        statement = needed(self._connection.credentials.kind, self._address.bucket)
        fix = f"Check that the bucket exists in this region, and that you have the IAM policy `{statement}`."
        place = self._address.namespace, self._address.bucket
        return self._connection.call_with_retries(operation, fix, *place, *args, **options)
