"""The verdicts of tests, with the reason for each that did not pass."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import datetime

from msgspec.structs import replace

from dbt_oci_lineage.events.declared import Facets
from dbt_oci_lineage.events.facet_fields import Assertion
from dbt_oci_lineage.events.project import Skipped
from dbt_oci_lineage.events.stored import StoredDataset, StoredEvent
from dbt_oci_lineage.graph.model import Check, ProjectListing, Table, Verdict
from dbt_oci_lineage.util.text import count, duration

Checks = dict[tuple[str, str | None], Check]  # by the test's name, and by its column where names may repeat


class CheckReader:
    def __init__(self, tables: Mapping[str, Table], id_of: Callable[[StoredDataset], str]) -> None:
        self._tables, self._id_of = tables, id_of
        self._checks: dict[str, Checks] = defaultdict(dict)  # by table, or by a node that has no events yet

    def note(self, event: StoredEvent) -> None:
        node, run = event.facts.node or "", event.run
        if event.is_ours and event.facts.is_check:
            checks = _listed(run, event.job_name)
            owners = list(map(self._id_of, event.inputs if node.startswith("test.") else event.inputs[:1]))
            checks = {key: replace(check, is_shared=len(owners) > 1) for key, check in checks.items()}
            if run.own.tested_node:
                owners, checks = [run.own.tested_node], {k: replace(c, is_shared=False) for k, c in checks.items()}
            for owner in owners if checks else ():
                self._checks[owner].pop((name_of(event.job_name), None), None)
                self._add(owner, checks, event)
        for dataset in event.inputs:
            if assertions := dataset.as_input.data_quality_assertions.assertions:
                self._add(self._id_of(dataset), _asserted(assertions, run, is_dbts=event.is_ours), event)

    def note_skipped(self, test: Skipped, project: str, at: datetime) -> None:
        """A skip says nothing of the data, so it does not replace a verdict that the data is wrong."""
        key = name_of(test.unique_id), None
        holders = [owner for owner, checks in self._checks.items() if key in checks]
        if any(self._checks[owner][key].status not in (Verdict.PASS, Verdict.SKIPPED) for owner in holders):
            return
        for owner in [test.tested_node] if test.tested_node else holders:
            self._checks[owner][key] = Check(key[0], Verdict.SKIPPED, node=test.unique_id, project=project, at=at)

    def of(self, table: Table, projects: Mapping[str, ProjectListing]) -> tuple[Check, ...]:
        """Return the table's checks, without the tests that their project has since deleted."""

        def exists(check: Check) -> bool:
            project = projects.get(check.project or "")
            return not (project and check.node) or project.checks is None or check.node in project.checks

        checks = self._checks.get(table.id, {}) | self._checks.get(table.node or "", {})
        return tuple(
            replace(c, is_outdated=True) if _is_outdated(c, table) else c for c in checks.values() if exists(c)
        )

    def _add(self, owner: str, checks: Checks, event: StoredEvent) -> None:
        nodes = {name_of(unique_id): unique_id for unique_id in event.facts.reported}
        for key, check in checks.items():
            self._checks[owner][key] = replace(
                check, node=nodes.get(key[0]), project=event.facts.project, at=event.event_time
            )
            if (table := self._tables.get(owner)) and table.node in self._checks:
                self._checks[table.node].pop(key, None)


def _is_outdated(check: Check, table: Table) -> bool:
    """A unit test runs before its model is built, and reads none of its rows."""
    is_of_rows = check.status is Verdict.PASS and not (check.node or "").startswith("unit_test.")
    return bool(is_of_rows and check.at and table.built_at and check.at < table.built_at)


def name_of(unique_id: str) -> str:
    """A generic test's id ends in a hash, and a unit test's has its model's name before its own."""
    if unique_id.count(".") < 2:
        return unique_id
    kind, _, *names = unique_id.split(".")
    return names[0] if kind == "test" else names[-1]


def _asserted(assertions: list[Assertion], run: Facets, *, is_dbts: bool) -> Checks:
    """Return what a run says of the dataset that it tests."""
    checks: Checks = {}
    for test in assertions:
        name = test.name or test.assertion or ""
        check = _check(test.assertion or name, name, test, run, has_passed=bool(test.success))
        checks[name, None if is_dbts else test.column] = check
    return checks


def _listed(run: Facets, job_name: str) -> Checks:
    """Return a run's own list of tests, which includes those on no single dataset, and those whose query failed."""
    checks: Checks = {}
    for test in run.test.tests or ():
        name = name_of(test.name or job_name)
        checks[name, None] = _check(name, name, test, run, has_passed=test.status == "pass")
    broken = [name_of(test.name or job_name) for test in run.own.broken_tests or ()]
    return checks | {(name, None): Check(name, Verdict.ERROR, reason=_message(name, run)) for name in broken}


def _check(kind: str, name: str, test: Assertion, run: Facets, *, has_passed: bool) -> Check:
    own_name = None if name == kind else name
    if has_passed:
        return Check(kind, Verdict.PASS, test.column, own_name)
    measure = _measure(str(test.actual or ""))
    is_warning = test.severity == "warn"
    reason = ". ".join(filter(None, (measure, None if is_warning else _message(name, run))))
    return Check(kind, Verdict.WARN if is_warning else Verdict.FAIL, test.column, own_name, reason or None)


def _measure(actual: str) -> str:
    if actual.isdecimal():
        return count(int(actual), "failing row")
    age = re.fullmatch(r"(\d+) seconds old", actual)
    return f"Its newest row was {duration(int(age[1]))} old" if age else actual


def _message(name: str, run: Facets) -> str | None:
    """A run of several tests has each message after its test's unique id."""
    whole, *parts = re.split(r"^(test\.\S+): ", run.error_message.error or "", flags=re.M)
    messages = {name_of(unique_id): text.strip() for unique_id, text in zip(parts[::2], parts[1::2], strict=True)}
    return messages.get(name) or whole.strip() or None
