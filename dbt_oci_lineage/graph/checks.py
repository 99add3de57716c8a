"""The verdicts of tests, with the reason for each that did not pass."""

import re

from dbt_oci_lineage.graph.facets import Facets, Test
from dbt_oci_lineage.graph.model import Check, Verdict

Checks = dict[tuple[str, str | None], Check]  # by the test's name, and by its column where names may repeat


def name_of(unique_id: str) -> str:
    """A generic test's id ends in a hash, and a unit test's has its model's name before its own."""
    kind, _, *names = unique_id.split(".") if unique_id.count(".") > 1 else ("", "", unique_id)
    return names[0] if kind == "test" else names[-1]


def asserted(assertions: list[Test], run: Facets, is_dbts: bool) -> Checks:
    """What a run says of the dataset that it tests."""
    found: Checks = {}
    for test in assertions:
        name = test.name or test.assertion or ""
        check = _check(test.assertion or name, name, test, bool(test.success), run)
        found[name, None if is_dbts else test.column] = check
    return found


def listed(run: Facets, job_name: str, has_failed: bool) -> Checks:
    """A run's own list of tests, which includes those on no single dataset, and those whose query failed."""
    found: Checks = {}
    for test in run.test.tests or ():
        name = name_of(test.name or job_name)
        found[name, None] = _check(name, name, test, test.status == "pass", run)
    broken = [name_of(test.name or job_name) for test in run.own.broken_tests or ()]
    if has_failed and not broken and all(check.status is not Verdict.FAIL for check in found.values()):
        broken = [name_of(job_name)]  # older events do not say which
    return found | {(name, None): Check(name, Verdict.ERROR, reason=_message(name, run)) for name in broken}


def _check(kind: str, name: str, test: Test, has_passed: bool, run: Facets) -> Check:
    own_name = None if name == kind else name
    if has_passed:
        return Check(kind, Verdict.PASS, test.column, own_name)
    actual = str(test.actual or "")
    measure = f"{int(actual):,} failing row{'s' * (actual != '1')}" if actual.isdecimal() else actual
    is_warning = test.severity == "warn"
    reason = ". ".join(filter(None, (measure, None if is_warning else _message(name, run))))
    return Check(kind, Verdict.WARN if is_warning else Verdict.FAIL, test.column, own_name, reason or None)


def _message(name: str, run: Facets) -> str | None:
    """A run of several tests has each message after its test's unique id."""
    whole, *parts = re.split(r"^(test\.\S+): ", run.error_message.message or "", flags=re.M)
    messages = {name_of(unique_id): text.strip() for unique_id, text in zip(parts[::2], parts[1::2], strict=True)}
    return messages.get(name) or whole.strip() or None
