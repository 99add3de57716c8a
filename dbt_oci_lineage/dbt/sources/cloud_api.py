"""The calls that we make to dbt Cloud's Administrative API."""

import logging
import os
import re
from collections.abc import Container
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
import requests
from msgspec import Struct
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from dbt_oci_lineage.dbt.model import Outcome
from dbt_oci_lineage.dbt.sources import artifacts
from dbt_oci_lineage.events.event import in_utc
from dbt_oci_lineage.events.facets import Json
from dbt_oci_lineage.events.secrets.known import remember_secrets
from dbt_oci_lineage.util.errors import UserError
from dbt_oci_lineage.util.text import one_line

log = logging.getLogger(__name__)
T = TypeVar("T")

TOKEN_VARIABLE = "DBT_CLOUD_API_TOKEN"
_OUTCOMES = {10: Outcome.COMPLETE, 20: Outcome.FAIL, 30: Outcome.ABORT}
_PAGE = 100
_TRY_AGAIN = frozenset({408, 429, *range(500, 600)})
_COOLDOWN_SECONDS = 300.0  # what dbt Cloud imposes after a 429


class Unreadable(UserError):
    """One thing is missing or damaged, which says nothing of other runs."""


class Forbidden(UserError):
    """The token is valid, and may not read this."""


class CloudStep(Struct, frozen=True):
    index: int
    name: str | None = None


class CloudJob(Struct, frozen=True):
    name: str = ""
    environment_id: int | None = None


class CloudRun(Struct, frozen=True):
    id: int
    status: int
    project_id: int | None = None
    environment_id: int | None = None
    job_definition_id: int | None = None
    created_at: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    status_message: str | None = None
    job: CloudJob | None = None
    run_steps: list[CloudStep] | None = None

    @property
    def outcome(self) -> Outcome | None:
        return _OUTCOMES.get(self.status)

    @property
    def ended_at(self) -> datetime | None:
        at = self.finished_at or self.created_at
        return in_utc(at) if at else None


class _Environment(Struct):
    """An environment of dbt Cloud, or the profile that it takes its connection from."""

    connection_id: int | None = None
    primary_profile_id: int | None = None


class _CloudConnection(Struct):
    config: Json


class _Value(Struct):
    value: str | None = None


class _Variable(Struct):
    job: _Value | None = None
    environment: _Value | None = None
    project: _Value | None = None

    @property
    def value(self) -> str | None:
        levels = (self.job, self.environment, self.project)
        return next((level.value for level in levels if level and level.value is not None), None)


class _Retry(Retry):
    def get_retry_after(self, response: Any) -> float | None:
        if response.status != 429:
            return None
        asked = response.headers.get("retry-after", "")
        seconds = min(float(asked), 900) if asked.isdecimal() else _COOLDOWN_SECONDS
        log.warning("dbt Cloud has rate-limited dbt-oci. Waiting %.0f s.", seconds)
        return seconds


class Cloud:
    def __init__(self, host: str, account: int) -> None:
        token = os.getenv(TOKEN_VARIABLE, "").strip().strip("\"'")
        if not re.fullmatch(r"[!-~]+", token):
            raise UserError(f"Set {TOKEN_VARIABLE} to a dbt Cloud token that may read the job's runs.")
        remember_secrets([token])
        url = urlsplit(host if "://" in host else f"https://{host}")
        if url.scheme != "https" and url.hostname not in ("127.0.0.1", "localhost", "::1"):
            raise UserError(f"The token would be sent to {host} unencrypted. Give an https host.")
        self.origin, self.account = f"{url.scheme}://{url.netloc}", account
        self._session = requests.Session()  # which drops the token if a redirect leaves the host
        self._session.headers.update({"Authorization": f"Token {token}", "Accept": "application/json"})
        retry = _Retry(total=3, status_forcelist=_TRY_AGAIN, backoff_factor=0.5, raise_on_status=False)
        self._session.mount(f"{url.scheme}://", HTTPAdapter(max_retries=retry))

    def run(self, run_id: int) -> CloudRun:
        return self._data("v2", f"runs/{run_id}/", CloudRun, include_related="run_steps,job")

    def finished_runs(self, job_id: int, sent: Container[str], since: datetime | None) -> list[int]:
        """Return the runs not yet sent, oldest first: from `since`, or else from where the sent ones begin."""
        listed: list[CloudRun] = []
        while True:
            query = {"job_definition_id": job_id, "order_by": "-finished_at", "limit": _PAGE, "offset": len(listed)}
            page = self._data("v2", "runs/", list[CloudRun], **query)
            listed += page
            times = [(in_utc(run.finished_at), str(run.id) in sent) for run in page if run.finished_at]
            start = since or min((at for at, is_sent in times if is_sent), default=None)
            has_reached_start = any(at < since for at, _ in times) if since else start is not None
            if len(page) < _PAGE or has_reached_start:
                break
        wanted = (run for run in listed if not (start and run.ended_at and run.ended_at < start))
        return list(dict.fromkeys(run.id for run in wanted if run.outcome and str(run.id) not in sent))[::-1]

    def artifact(self, run: CloudRun, step: CloudStep, name: str, shape: type[T]) -> T | None:
        content = self._get("v2", f"runs/{run.id}/artifacts/{name}", {"step": step.index})
        try:
            return None if content is None else artifacts.parse(content, shape, f"{name} of step {step.index}")
        except UserError as error:
            raise Unreadable(str(error)) from None

    def connection(self, project_id: int | None, environment_id: int | None) -> Json:
        """Return the connection's fields, as they were typed."""
        environment = self._data("v3", f"projects/{project_id}/environments/{environment_id}/", _Environment)
        if environment.connection_id is None and (profile := environment.primary_profile_id):
            environment = self._data("v3", f"projects/{project_id}/profiles/{profile}/", _Environment)
        if environment.connection_id is None:
            raise Unreadable(f"Environment {environment_id} has no connection.")
        return self._data("v3", f"connections/{environment.connection_id}/", _CloudConnection).config

    def variables(self, project_id: int | None, job_id: int | None) -> dict[str, str]:
        """Return a job's environment variables. A secret's value is only asterisks."""
        path = f"projects/{project_id}/environment-variables/job/"
        variables = self._data("v3", path, dict[str, _Variable], job_definition_id=job_id)
        return {name: variable.value for name, variable in variables.items() if variable.value is not None}

    def _data(self, api: str, path: str, shape: type[T], **query: object) -> T:
        if (content := self._get(api, path, query)) is None:
            raise Unreadable(f"{self.origin} has no {path.rstrip('/')} in account {self.account}.")
        try:
            return msgspec.convert(msgspec.json.decode(content, type=Json).get("data"), shape, strict=False)
        except msgspec.MsgspecError as error:
            raise Unreadable(f"{self.origin} did not give a valid dbt Cloud response ({one_line(error)}).") from None

    def _get(self, api: str, path: str, query: dict[str, Any]) -> bytes | None:
        url = f"{self.origin}/api/{api}/accounts/{self.account}/{path}"
        try:
            response = self._session.get(url, params=query, timeout=(10, 120))
        except requests.RequestException as error:
            raise self._unavailable(f"cannot be reached ({type(error).__name__})") from None
        if (status := response.status_code) in _TRY_AGAIN:
            raise self._unavailable("is limiting requests" if status == 429 else f"answered {status}")
        if status in (401, 403):
            refusal = Forbidden if status == 403 else UserError
            raise refusal(f"dbt Cloud answered {status}. Check {TOKEN_VARIABLE}, its permissions and the account.")
        if status == 404:
            return None
        if not response.ok:
            raise Unreadable(f"dbt Cloud answered {status} for {path.rstrip('/')}.")
        return response.content

    def _unavailable(self, state: str) -> UserError:
        return UserError(f"dbt Cloud at {self.origin} {state}. Try again later.")
