"""Finished runs from dbt Cloud's Administrative API."""

import logging
import os
import re
from collections.abc import Container, Iterator
from datetime import datetime
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

import msgspec
import requests
import tenacity
from msgspec import Struct
from msgspec.structs import replace

from dbt_oci_lineage import secrets
from dbt_oci_lineage.dbt import artifacts
from dbt_oci_lineage.dbt.command import LINEAGE_COMMANDS, parse
from dbt_oci_lineage.dbt.manifest import RawManifest
from dbt_oci_lineage.dbt.model import FinishedRun, Measured, Outcome
from dbt_oci_lineage.errors import UserError, one_line
from dbt_oci_lineage.events import Json

log = logging.getLogger(__name__)
T = TypeVar("T")

TOKEN_VARIABLE = "DBT_CLOUD_API_TOKEN"
_OUTCOMES = {10: Outcome.COMPLETE, 20: Outcome.FAIL, 30: Outcome.ABORT}
_PAGE = 100
_COOLDOWN_SECONDS = 300.0  # what dbt Cloud imposes after a 429


class Step(Struct, frozen=True):
    index: int
    name: str = ""

    @property
    def command(self) -> str | None:
        found = re.match(r"Invoke dbt with `?dbt ([^`]*)", self.name)
        return parse(found[1].split()).name if found else None


class CloudJob(Struct, frozen=True):
    name: str = ""


class CloudRun(Struct, frozen=True):
    id: int
    status: int
    environment_id: int | None = None
    created_at: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    status_message: str | None = None
    job: CloudJob | None = None
    run_steps: list[Step] | None = None

    @property
    def outcome(self) -> Outcome | None:
        return _OUTCOMES.get(self.status)


class _Reply(Struct, Generic[T]):
    data: T


class _Busy(Exception):
    def __init__(self, reason: str, seconds: float | None = None) -> None:
        super().__init__(reason)
        self.seconds = seconds


def _wait(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    if isinstance(error, _Busy) and error.seconds is not None:
        log.warning("dbt Cloud is limiting requests. Waiting %.0f s.", error.seconds)
        return error.seconds
    return tenacity.wait_random_exponential(0.5, max=10)(state)


class Cloud:
    def __init__(self, host: str, account: int) -> None:
        token = os.getenv(TOKEN_VARIABLE, "").strip().strip("\"'")
        if not re.fullmatch(r"[!-~]+", token):
            raise UserError(f"Set {TOKEN_VARIABLE} to a dbt Cloud token that may read the job's runs.")
        secrets.remember([token])
        url = urlsplit(host if "://" in host else f"https://{host}")
        if url.scheme != "https" and url.hostname not in ("127.0.0.1", "localhost", "::1"):
            raise UserError(f"The token would travel to {host} in clear. Give an https host.")
        self.origin, self.account = f"{url.scheme}://{url.netloc}", account
        self._session = requests.Session()  # which drops the token if a redirect leaves the host
        self._session.headers.update({"Authorization": f"Token {token}", "Accept": "application/json"})
        self._connections: dict[int | None, Json | None] = {}

    def run(self, run_id: int) -> CloudRun:
        return self._data(f"runs/{run_id}/", CloudRun, include_related="run_steps,job")

    def finished_runs(self, job_id: int, sent: Container[int]) -> list[int]:
        """Oldest first, from the last one that was sent."""
        found: dict[int, None] = {}
        offset = 0
        while True:
            query = {"job_definition_id": job_id, "order_by": "-finished_at", "limit": _PAGE, "offset": offset}
            page = self._data("runs/", list[CloudRun], "v2", **query)
            found |= {run.id: None for run in page if run.outcome and run.id not in sent}
            if len(page) < _PAGE or any(run.id in sent for run in page):
                return list(reversed(found))
            offset += len(page)

    def steps(self, run: CloudRun) -> Iterator[FinishedRun]:
        """Each step that built or tested something, with as much of its connection as the token may read."""
        steps = sorted(run.run_steps or (), key=lambda step: step.index)
        documented = (
            self._artifact(run, s, "catalog.json", artifacts.RawCatalog) for s in steps if s.command == "docs"
        )
        measured = next((artifacts.measured_by(catalog) for catalog in documented if catalog), Measured())
        seen = set()
        for step in (step for step in steps if step.command in LINEAGE_COMMANDS):
            name = "sources.json" if step.command == artifacts.FRESHNESS else "run_results.json"
            results = self._artifact(run, step, name, artifacts.RawResults)
            # A step that died early leaves no results, or those of the step before it.
            if not results or results.command not in LINEAGE_COMMANDS or results.metadata.invocation_id in seen:
                continue
            seen.add(results.metadata.invocation_id)
            if manifest := self._artifact(run, step, "manifest.json", RawManifest):
                finished = artifacts.assemble(results, manifest, measured)
                connection = self._connection(run.environment_id) or {}
                yield replace(finished, invocation=replace(finished.invocation, runtime="cloud", connection=connection))

    def _connection(self, environment_id: int | None) -> Json | None:
        if environment_id not in self._connections:
            try:
                connection_id = self._data(f"environments/{environment_id}/", Json)["connection_id"]
                self._connections[environment_id] = self._data(f"connections/{connection_id}/", Json, api="v3")[
                    "config"
                ]
            except (UserError, KeyError) as error:
                log.debug("No connection: %s", error)
                self._connections[environment_id] = None
        return self._connections[environment_id]

    def _artifact(self, run: CloudRun, step: Step, name: str, shape: type[T]) -> T | None:
        content = self._get(f"runs/{run.id}/artifacts/{name}", "v2", {"step": step.index})
        return None if content is None else artifacts.parse(content, shape, f"{name} of run {run.id}")

    def _data(self, path: str, shape: type[T], api: str = "v2", **query: object) -> T:
        if (content := self._get(path, api, query)) is None:
            raise UserError(
                f"{self.origin} has no {path.rstrip('/')} in account {self.account}. Check the ids and the host."
            )
        try:
            reply: _Reply[T] = msgspec.json.decode(content, type=_Reply[shape], strict=False)  # type: ignore[valid-type]
        except msgspec.MsgspecError as error:
            raise UserError(
                f"{self.origin} did not answer as dbt Cloud does ({one_line(error)}). Check the host."
            ) from None
        return reply.data

    def _get(self, path: str, api: str, query: dict[str, Any]) -> bytes | None:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Busy), stop=tenacity.stop_after_attempt(4), wait=_wait, reraise=True
        )
        try:
            return retrying(self._request, f"{self.origin}/api/{api}/accounts/{self.account}/{path}", query)
        except _Busy as error:
            raise UserError(f"dbt Cloud at {self.origin} {error}. Try again later.") from None

    def _request(self, url: str, query: dict[str, Any]) -> bytes | None:
        try:
            response = self._session.get(url, params=query, timeout=(10, 120))
        except requests.RequestException as error:
            raise _Busy(f"cannot be reached ({type(error).__name__})") from None
        if response.status_code == 429:
            asked = response.headers.get("retry-after", "")
            raise _Busy("is limiting requests", min(float(asked), 900) if asked.isdecimal() else _COOLDOWN_SECONDS)
        if response.status_code >= 500:
            raise _Busy(f"answered {response.status_code}")
        if response.status_code == 404:
            return None
        if not response.ok:
            raise UserError(
                f"dbt Cloud answered {response.status_code}. Check {TOKEN_VARIABLE}, its permissions and the account."
            )
        return response.content
