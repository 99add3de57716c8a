"""A stand-in for Data Catalog on this machine. It checks what Oracle documents of a call, and imports nothing.

Its harvested tables, which `annotate` edits, last as long as the process.
"""

import base64
import hashlib
import json
import re
import threading
import uuid
from collections.abc import Iterable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from oci.signer import Signer

from dbt_oci_lineage.catalog.oci.auth import Credentials
from dbt_oci_lineage.catalog.oci.destination import SANDBOX, Destination
from dbt_oci_lineage.events.facets import Json

ASSET: Json = {"key": "warehouse", "displayName": "Sandbox warehouse", "typeKey": "database"}

CATALOG_ID, DATA_ASSET_KEY = SANDBOX.catalog_id, SANDBOX.data_asset_key
IDENTITY = {
    "tenancy": "ocid1.tenancy.oc1..sandbox",
    "user": "ocid1.user.oc1..sandbox",
    "fingerprint": "00:" * 15 + "00",
}
CATALOG_PATH = f"/20190325/catalogs/{CATALOG_ID}"

_TYPE = {"key": "provider", "name": "Custom Lineage Provider", "typeCategory": "dataAsset"}
_ASSET = {"key": DATA_ASSET_KEY, "displayName": "Sandbox", "typeKey": "provider", "lifecycleState": "ACTIVE"}
# Every import succeeds.
_RESOURCES: dict[str, object] = {
    "/20190325/catalogs": [{"id": CATALOG_ID, "displayName": "Sandbox", "lifecycleState": "ACTIVE"}],
    f"{CATALOG_PATH}/types": {"items": [_TYPE]},
    f"{CATALOG_PATH}/types/provider": _TYPE,
    f"{CATALOG_PATH}/dataAssets": {"items": [_ASSET]},
    f"{CATALOG_PATH}/dataAssets/{DATA_ASSET_KEY}": _ASSET,
    f"{CATALOG_PATH}/jobs/job/executions/execution": {"key": "execution", "lifecycleState": "SUCCEEDED"},
    f"{CATALOG_PATH}/jobs/job/executions/execution/logs": {"items": []},
}
_SIGNED = {"GET": {"date", "(request-target)", "host"}}
_SIGNED["DELETE"] = _SIGNED["GET"]
_SIGNED["POST"] = _SIGNED["PUT"] = _SIGNED["GET"] | {"content-length", "content-type", "x-content-sha256"}


class Answer(NamedTuple):
    status: int
    body: object
    etag: str | None = None

    @classmethod
    def error(cls, status: int, code: str) -> "Answer":
        return cls(status, {"code": code, "message": code})


class SandboxHarvest:
    def __init__(self, tables: Mapping[tuple[str, str], Iterable[str]]) -> None:
        # `tables` has the columns of each schema and table.
        self.items: dict[str, Json] = {}  # by path, below the catalog's
        self._lists: dict[str, dict[str, Json]] = {}  # by path, and then by key
        self._lock = threading.Lock()
        self.items["types/table"] = {"key": "table", "customProperties": []}
        asset = f"dataAssets/{ASSET['key']}"
        self.items[asset] = dict(ASSET)
        folders = {schema: _new(displayName=schema) for schema, _ in tables}
        for folder in folders.values():
            self._add(f"{asset}/folders", folder)
        for (schema, name), columns in tables.items():
            entity = _new(displayName=name, typeKey="table", folderKey=folders[schema]["key"])
            self._add(f"{asset}/entities", entity)
            for column in columns:
                self._add(f"{asset}/entities/{entity['key']}/attributes", _new(displayName=column, typeKey="column"))

    def answer(self, method: str, path: str, query: Mapping[str, str], body: Json, etag: str | None) -> Answer | None:
        """Return None for a call that is not about the harvest."""
        folder, _, key = path.rpartition("/")
        is_list = key in ("folders", "entities", "attributes", "tags", "namespaces", "customProperties", "connections")
        with self._lock:
            if is_list and method == "GET":
                listed = self._lists.get(path, {}).values()
                return Answer(200, {"items": [i for i in listed if i.get("folderKey") == query.get("folderKey")]})
            if is_list and method == "POST":
                return Answer(200, self._add(path, _new(**body)))
            if key == "associateCustomProperties" and (kind := self.items.get(folder.removesuffix("/actions"))):
                kind["customProperties"] += [{"key": each} for each in body["customPropertyIds"]]
                return Answer(200, kind)
            if not (item := self.items.get(path)):
                return None
            if method == "DELETE":
                del self.items[path], self._lists[folder][key]
            if method == "PUT":
                return self._update(item, body, etag)
            return Answer(200, item, item.get("etag"))

    def _update(self, item: Json, body: Json, etag: str | None) -> Answer:
        if etag not in (None, item["etag"]):
            return Answer.error(412, "NoEtagMatch")
        associated = self.items.get(f"types/{item['typeKey']}", {}).get("customProperties", [])
        if any({"key": member["key"]} not in associated for member in body.get("customPropertyMembers", ())):
            return Answer.error(400, "InvalidParameter")
        item |= body | {"etag": uuid.uuid4().hex}
        return Answer(200, item, item["etag"])

    def _add(self, path: str, item: Json) -> Json:
        self.items[f"{path}/{item['key']}"] = self._lists.setdefault(path, {})[item["key"]] = item
        return item


def _new(**fields: object) -> Json:
    return {"key": uuid.uuid4().hex, "etag": uuid.uuid4().hex, **fields}


class SandboxHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Sandbox"

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        self.reply(self.server.answer(self.command, self.path, headers, body))

    do_GET = do_PUT = do_DELETE = do_POST

    def reply(self, answer: Answer) -> None:
        body = json.dumps(answer.body).encode()
        self.send_response(answer.status)
        self.send_header("opc-request-id", uuid.uuid4().hex)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        if answer.etag:
            self.send_header("etag", answer.etag)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, since the summary says what arrived."""


class Sandbox(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, key: rsa.RSAPrivateKey | None = None, harvest: SandboxHarvest | None = None) -> None:
        super().__init__(("127.0.0.1", 0), SandboxHandler)
        self.harvest = harvest
        key = key or rsa.generate_private_key(65537, 2048)
        encoding = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        self.pem = key.private_bytes(*encoding).decode()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.trusted = {"/".join(IDENTITY.values()): key.public_key()}  # by key id
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def destination(self, payload_encoding: str) -> Destination:
        return Destination(CATALOG_ID, DATA_ASSET_KEY, endpoint=self.url, payload_encoding=payload_encoding)

    def credentials(self) -> Credentials:
        signer = Signer(**IDENTITY, private_key_file_location=None, private_key_content=self.pem)
        return Credentials("api_key", signer, tenancy=IDENTITY["tenancy"])

    def answer(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> Answer:
        if not self._is_signed(method, path, headers, body):
            return Answer.error(401, "NotAuthenticated")
        if (method, path) != ("POST", f"{CATALOG_PATH}/dataAssets/{DATA_ASSET_KEY}/actions/importLineage"):
            return self.harvest_call(method, path, headers, body) or self.other_call(method, path, body)
        token = headers.get("opc-retry-token", "")
        if len(token) > 64 or (event := _event(body)) is None:
            return Answer.error(400, "InvalidParameter")
        return self.import_lineage(event, token)

    def harvest_call(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> Answer | None:
        if not self.harvest:
            return None
        path, _, query = path.removeprefix(f"{CATALOG_PATH}/").partition("?")
        if path == "dataAssets":
            return Answer(200, {"items": [_ASSET, ASSET]})
        content = json.loads(body or "{}")
        return self.harvest.answer(method, path, dict(parse_qsl(query)), content, headers.get("if-match"))

    def other_call(self, method: str, path: str, body: bytes) -> Answer:
        resource = _RESOURCES.get(path.partition("?")[0]) if method == "GET" else None
        return Answer(200, resource) if resource else Answer.error(404, "NotAuthorizedOrNotFound")

    def import_lineage(self, event: Json, retry_token: str) -> Answer:
        job = {"importJobKey": "job", "importJobExecutionKey": "execution", "importJobExecutionStatus": "CREATED"}
        return Answer(200, job)

    def handle_error(self, request: object, client_address: object) -> None:
        """Ignore the error, since a client may hang up."""

    def _is_signed(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> bool:
        claims = dict(re.findall(r'(\w+)="([^"]*)"', headers.get("authorization", "")))
        names = claims.get("headers", "").split()
        values = {**headers, "(request-target)": f"{method.lower()} {path}"}
        values["x-content-sha256"] = base64.b64encode(hashlib.sha256(body).digest()).decode()
        try:
            text = "\n".join(f"{name}: {values[name]}" for name in names).encode()
            signature = base64.b64decode(claims["signature"])
            self.trusted[claims["keyId"]].verify(signature, text, padding.PKCS1v15(), hashes.SHA256())
        except (InvalidSignature, KeyError, ValueError):
            return False
        return _SIGNED[method] <= set(names)


def _event(body: bytes) -> Json | None:
    try:
        text = json.loads(body)["lineagePayload"]
        event: Json = json.loads(text if text.startswith("{") else base64.b64decode(text, validate=True))
        return event if event["run"]["runId"] and event["job"]["name"] and event["eventTime"] else None
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
