"""The product's sandbox, extended to keep what it gets and to misbehave on cue."""

import json
import uuid
from collections import Counter
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from dbt_oci_lineage.catalog.oci import sandbox


@dataclass(frozen=True)
class Answer:
    status: int | None  # None: hang up
    body: dict | str = ""
    headers: dict = field(default_factory=dict)
    keeps_event: bool = False

    @classmethod
    def error(cls, status, code, headers=None):
        return cls(status, {"code": code, "message": code}, headers or {})


def paged(items, query, wrap=lambda items: {"items": items}):
    """One item a page, so that a caller which does not page misses the rest."""
    start = int(query.get("page", 0))
    return Answer(200, wrap(items[start : start + 1]), {"opc-next-page": start + 1} if start + 1 < len(items) else {})


class Handler(sandbox.SandboxHandler):
    def reply(self, answer):
        if not isinstance(answer, Answer):
            return super().reply(answer)
        if answer.status is None:
            self.close_connection = True
            return None
        is_page = isinstance(answer.body, str)
        body = (answer.body if is_page else json.dumps(answer.body)).encode()
        headers = {"date": self.date_time_string(), "opc-request-id": uuid.uuid4().hex, "content-length": len(body)}
        headers["content-type"] = "text/html" if is_page else "application/json"
        self.send_response_only(answer.status)
        for name, value in (headers | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        return self.wfile.write(body)


class ScriptedCatalog(sandbox.Sandbox):
    def __init__(self, key):
        super().__init__(key)
        self.RequestHandlerClass = Handler
        self.imported = {}  # by retry token
        self.attempts = Counter()  # by retry token
        self.readable = {}  # by path: a body, an Answer or a function. Any other gets 404, as under the least policy
        self.calls = []  # all but imports: the method, path and query
        self.script = lambda event, attempt: None

    def other_call(self, method, path, body):
        path, _, query = path.partition("?")
        query = dict(parse_qsl(query))
        self.calls.append((method, path, query))
        answer = self.readable.get(path, Answer.error(404, "NotAuthorizedOrNotFound"))
        answer = answer(query, json.loads(body or "null")) if callable(answer) else answer
        return answer if isinstance(answer, Answer) else Answer(200, answer)

    def import_lineage(self, event, retry_token):
        self.attempts[retry_token] += 1
        answer = self.script(event, self.attempts[retry_token])
        if (answer is None or answer.keeps_event) and self.imported.setdefault(retry_token, event) != event:
            return Answer.error(409, "InvalidatedRetryToken")
        return answer or super().import_lineage(event, retry_token)
