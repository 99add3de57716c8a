"""What an answer from the catalog, or the lack of one, means for an event."""

import contextlib
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from enum import Enum, auto

from msgspec import Struct

from dbt_oci_lineage.events.secrets.masking import scrub
from dbt_oci_lineage.util.text import one_line

MAX_CLOCK_SKEW_SECONDS = 300


class ReplyKind(Enum):
    ACCEPTED = auto()
    LATER = auto()  # try again
    WRONG_SETUP = auto()  # no event will pass until someone fixes it
    REFUSED = auto()  # this event never will


class Reply(Struct, frozen=True):
    verdict: ReplyKind
    reason: str = ""
    status: int | None = None
    request_id: str | None = None
    retry_after: float | None = None
    job: tuple[str | None, str] | None = None  # the keys of the import job and of its execution
    has_succeeded: bool = False  # that job, already


def from_job(job: object, headers: Mapping[str, str]) -> Reply:
    fields = job if isinstance(job, dict) else {}
    execution, request_id = fields.get("importJobExecutionKey"), headers.get("opc-request-id")
    if (state := fields.get("importJobExecutionStatus")) in ("FAILED", "CANCELED"):
        return Reply(ReplyKind.REFUSED, f"Its import job {execution} ended as {state}.", request_id=request_id)
    if not execution:
        return Reply(ReplyKind.LATER, "The answer was not an import job. Is a proxy or a sign-in page in the way?")
    keys = fields.get("importJobKey"), execution
    return Reply(ReplyKind.ACCEPTED, request_id=request_id, job=keys, has_succeeded=str(state).startswith("SUCCEEDED"))


def from_status(
    status: int, code: str | None, message: str | None, headers: Mapping[str, str], if_denied: str, service: str
) -> Reply:
    # `if_denied` is the fix for a 403 or 404, which does not say whether a resource or a right is missing.
    said = f"{status} {code}" if code else str(status)
    if code and message and message != code:
        said += f": {one_line(message).rstrip('.')}"
    if status in (408, 429) or (status >= 500 and status != 501) or (status == 409 and code != "InvalidatedRetryToken"):
        verdict, fix = ReplyKind.LATER, ""
    elif status in (400, 409, 413, 422) and code not in ("LimitExceeded", "QuotaExceeded"):
        verdict, fix = ReplyKind.REFUSED, ""
    else:
        verdict, fix = ReplyKind.WRONG_SETUP, _fix(status, headers, if_denied)
    reason = scrub(f"{service} answered {said}. {fix}".strip())
    return Reply(verdict, reason, status, headers.get("opc-request-id"), _retry_after(headers))


def from_network(error: Exception, endpoint: str) -> Reply:
    text = str(error)
    if "CERTIFICATE_VERIFY_FAILED" in text or "CertificateError" in text:
        fix = "If a proxy inspects TLS, set OCI_CLI_CERT_BUNDLE to its CA file."
        return Reply(ReplyKind.WRONG_SETUP, f"The certificate of {endpoint} is not trusted. {fix}")
    cause = re.search(r"\[(?:Errno|WinError) -?\d+\] ([\w ]+)|(timed out|Tunnel connection failed: \d+)", text)
    through = " through the proxy" if "ProxyError" in text else ""
    why = (cause[1] or cause[2]) if cause else "the connection broke"
    return Reply(ReplyKind.LATER, f"No answer from {endpoint}{through}: {why}.")


def clock_skew(headers: Mapping[str, str]) -> float | None:
    """Return how far this machine is ahead of the server."""
    with contextlib.suppress(KeyError, ValueError, TypeError):
        return time.time() - parsedate_to_datetime(headers["date"]).timestamp()
    return None


def _fix(status: int, headers: Mapping[str, str], if_denied: str) -> str:
    if status == 401 and abs(skew := clock_skew(headers) or 0) > MAX_CLOCK_SKEW_SECONDS:
        return f"This machine's clock is {abs(skew) / 60:.0f} minutes off, and OCI allows 5. Set the clock."
    if status == 401:
        return "Check that the key belongs to that user and fingerprint, or renew the session token."
    if status in (403, 404):
        return if_denied
    return "Check the service limits." if status == 400 else "Check the endpoint and any proxy."


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "")
    if re.fullmatch(r"\d{1,9}(\.\d+)?", value):
        return float(value)
    passed = clock_skew({"date": value})
    return None if passed is None else max(0.0, -passed)
