"""The checks that call the catalog."""

import contextlib
import time
from collections.abc import Iterator
from datetime import datetime, timezone
from enum import Enum
from functools import partial
from typing import NamedTuple

from openlineage.client.uuid import generate_new_uuid

from dbt_oci_lineage.catalog.oci import payload, policy, replies
from dbt_oci_lineage.catalog.oci.destination import SANDBOX, Destination
from dbt_oci_lineage.catalog.oci.metadata import Metadata
from dbt_oci_lineage.catalog.oci.replies import ReplyKind
from dbt_oci_lineage.catalog.oci.resources import PROVIDER_TYPE, CallFailed, DataAsset, Resources
from dbt_oci_lineage.events.event import Dataset, Job, Run, RunEvent
from dbt_oci_lineage.privacy.filter import Filter
from dbt_oci_lineage.settings.keys import HOW_TO_SET_IDS, Settings
from dbt_oci_lineage.util.enums import EventType
from dbt_oci_lineage.util.errors import UserError


class Level(Enum):
    OK = "ok"
    NOTE = "note"
    FAIL = "FAIL"


class Finding(NamedTuple):
    level: Level
    subject: str
    text: str


PROBE_NAME = "dbt-oci-doctor-probe"
_FOLLOW_SECONDS = 120


ok, note, fail = (partial(Finding, level) for level in Level)


def examine(settings: Settings, *, probes: bool) -> Iterator[Finding]:
    resources = Metadata.open(_destination(settings), settings)
    client = resources.client
    yield ok("credentials", "a throwaway key for the sandbox" if settings.sandbox else client.credentials.kind)
    try:
        asset, response = resources.data_asset(client.destination.data_asset_key)
        finding, headers = _asset(resources, asset), response.headers
    except CallFailed as error:
        if error.status is None:
            raise UserError(f"{error} Check the region, the endpoint and any proxy.") from None
        denied = "It cannot be read, which is normal if the IAM policy only allows importing."
        if not probes:
            denied += " `doctor --probe` tests the ids and the policy."
        finding = note("data asset", denied) if error.is_denied else fail("data asset", str(error))
        headers = error.headers
    yield ok("endpoint", f"{client.endpoint} answers")
    if (skew := replies.clock_skew(headers)) is not None:
        is_right = abs(skew) <= replies.MAX_CLOCK_SKEW_SECONDS
        text = f"{abs(skew):.0f} s from the server's" + ("" if is_right else ", and OCI allows 300. Set the clock.")
        yield Finding(Level.OK if is_right else Level.FAIL, "clock", text)
    yield finding
    if not settings.sandbox:
        yield _annotating(resources)
    if probes and settings.dry_run:
        raise UserError("dry_run is on, so no probe is sent. Add --oci-no-dry-run.")
    if probes:
        yield from _probe(resources, settings)


def _destination(settings: Settings) -> Destination:
    if settings.sandbox:
        return SANDBOX
    if not settings.is_safe_to_send:
        raise UserError("It was not checked. Fix the settings above first.")
    if destination := Destination.of(settings):
        return destination
    if target := next((name for name, route in settings.routes.items() if name and route), None):
        raise UserError(f"This target does not publish. Check one that does, with --target {target}.")
    raise UserError(f"No catalog is set. {HOW_TO_SET_IDS}")


def _asset(resources: Resources, asset: DataAsset) -> Finding:
    state, kind = asset.lifecycle_state or "ACTIVE", None
    with contextlib.suppress(CallFailed):  # the finding says that it cannot be read
        kind = resources.type_of(asset.type_key).name if asset.type_key else None
    if state != "ACTIVE" or (kind and "lineage" not in kind.lower()):
        fix = f"Give the key of an active asset of type {PROVIDER_TYPE}."
        return fail("data asset", f"{asset.name} is {state}, of type {kind}. {fix}")
    return ok("data asset", f"{asset.name}, of type {kind}" if kind else f"{asset.name}; its type cannot be read")


def _annotating(metadata: Metadata) -> Finding:
    client = metadata.client
    statements = "; ".join(policy.to_annotate(client.credentials.kind, client.destination.catalog_id))
    try:
        metadata.properties()
    except CallFailed as error:
        why = "Custom properties cannot be read." if error.is_denied else str(error)
        return note("annotate", f"This is optional. {why} `dbt-oci annotate` needs: {statements}")
    return ok("annotate", "custom properties can be read; writing is not tested")


def _probe(resources: Resources, settings: Settings) -> Iterator[Finding]:
    reply = resources.client.send(_probe_event(settings))
    if reply.verdict is not ReplyKind.ACCEPTED or not reply.job:
        hint = ""
        if reply.verdict is ReplyKind.REFUSED:
            hint = " Try --oci-payload-encoding plain, or --oci-omit-facets debug."
        yield fail("probe", f"{reply.reason}{hint} (opc-request-id {reply.request_id})")
        return
    yield ok("probe", f"The event of job {PROBE_NAME} was accepted (opc-request-id {reply.request_id}).")
    job_key, execution_key = reply.job
    by_hand = f"Look for execution {execution_key} among the catalog's jobs."
    if not job_key:
        yield note("import job", by_hand)
        return
    try:
        yield from _import_job(resources, job_key, execution_key)
    except CallFailed as error:
        yield note("import job", f"{by_hand} {error}")


def _import_job(resources: Resources, job_key: str, key: str) -> Iterator[Finding]:
    deadline = time.monotonic() + _FOLLOW_SECONDS
    job = resources.execution(job_key, key)
    while not (job.has_succeeded or job.has_failed) and time.monotonic() < deadline:
        time.sleep(1)
        job = resources.execution(job_key, key)
    level = Level.OK if job.has_succeeded else Level.NOTE
    if job.has_failed:
        level = Level.FAIL
    yield Finding(level, "import job", f"{job.lifecycle_state} {job.error_message or ''}".strip())
    for line in resources.logs(job_key, key):
        yield note("import log", f"{line.severity or ''} {line.log_message or ''}".strip())


def _probe_event(settings: Settings) -> payload.Payload:
    namespace = settings.namespace or "oracle://dbt-oci-probe.invalid:1521"
    event = RunEvent(
        event_type=EventType.COMPLETE,
        event_time=datetime.now(timezone.utc),
        run=Run(str(generate_new_uuid())),
        job=Job("dbt-oci", PROBE_NAME),
        inputs=(Dataset(namespace, "PROBE.DBT_OCI.PROBE_INPUT"),),
        outputs=(Dataset(namespace, "PROBE.DBT_OCI.PROBE_OUTPUT"),),
    )
    if not (allowed := Filter(settings).new([event])):
        raise UserError("No probe is sent, because `exclude` covers its table. Add --oci-exclude= to send it.")
    return payload.prepare(allowed[0], settings)
