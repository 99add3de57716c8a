"""A stand-in for one Object Storage bucket, written from the SDK, under a policy that cannot replace or delete."""

import base64
import contextlib
import hashlib
import threading
from urllib.parse import parse_qsl, unquote, urlsplit

from support.servers import serving

ADDRESS, ROOT = "oci://lineage@acme/dbt", "/n/acme/b/lineage/o"


def error(status, code):
    return status, {"code": code, "message": code}, {}


class Bucket:
    def __init__(self):
        self.objects, self.requests = {}, []
        self.script = lambda request: None  # it may answer in the bucket's place
        self._lock = threading.Lock()
        self.page, self.may_delete = 1000, False

    def __call__(self, request):
        self.requests.append(request.method)
        if scripted := self.script(request):
            return scripted
        with self._lock:
            return self.answer(request)

    def answer(self, request):
        url = urlsplit(request.path)
        name = unquote(url.path.removeprefix(f"{ROOT}/"))
        if not request.headers.get("authorization", "").startswith("Signature "):
            return error(401, "NotAuthenticated")
        if not url.path.startswith(ROOT) or (request.method == "PUT" and name in self.objects):
            return error(404, "BucketNotFound")
        if request.method == "DELETE":
            if not self.may_delete:
                return error(404, "BucketNotFound")
            return error(404, "ObjectNotFound") if self.objects.pop(name, None) is None else (204, b"", {})
        if request.method == "PUT":
            assert base64.b64decode(request.headers["content-md5"]) == hashlib.md5(request.body).digest()
            self.objects[name] = request.body
            return 200, b"", {}
        if url.path == ROOT:
            query = dict(parse_qsl(url.query))
            names = sorted(
                each for each in [*self.objects] if each.startswith(query["prefix"]) and each >= query["start"]
            )
            following = {"nextStartWith": names[self.page]} if len(names) > self.page else {}
            return {"objects": [{"name": each} for each in names[: self.page]]} | following
        return (200, self.objects[name], {}) if name in self.objects else error(404, "ObjectNotFound")


@contextlib.contextmanager
def shared_bucket(site):
    with serving(bucket := Bucket()) as url:
        site.env |= {"DBT_OCI_SHARED_STATE": ADDRESS, "DBT_OCI_SHARED_STATE_ENDPOINT": url, "DBT_OCI_SEND": "changes"}
        yield bucket
