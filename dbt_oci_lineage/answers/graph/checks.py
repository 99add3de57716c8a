"""The verdicts of tests, with the reason for each that did not pass."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cached_property

from msgspec.structs import replace

from dbt_oci_lineage.answers.graph.listing import ProjectListing
from dbt_oci_lineage.answers.graph.model import Check, Table, Verdict
from dbt_oci_lineage.events.declared import Facets
from dbt_oci_lineage.events.facet_fields import Assertion
from dbt_oci_lineage.events.ids import NodeId, ResourceType, TestId
from dbt_oci_lineage.events.project import Skipped
from dbt_oci_lineage.events.stored import StoredDataset, StoredEvent
from dbt_oci_lineage.util.text import count, duration

Checks = dict[TestId, Check]


class CheckReader:
    def __init__(self, tables: Mapping[str, Table], id_of: Callable[[StoredDataset], str]) -> None:
        self._tables, self._id_of = tables, id_of
        self._checks: dict[str, Checks] = defaultdict(dict)  # by table, or by a node that has no events yet

    def note(self, event: StoredEvent) -> None:
        if event.is_ours and event.facts.builds:
            return
        is_on_no_table = event.is_ours and event.facts.node_id.kind is ResourceType.TEST
        if event.is_ours and event.facts.is_check:
            owners = list(map(self._id_of, event.inputs if is_on_no_table else event.inputs[:1]))
            if tested_node := event.run.own.tested_node:
                owners = [tested_node]
            checks = {key: replace(check, is_shared=len(owners) > 1) for key, check in _listed(event).items()}
            for owner in owners if checks else ():
                self._checks[owner].pop(TestId(None, event.job_name), None)
                self._add(owner, checks, event)
        for dataset in () if is_on_no_table and event.run.test.tests else event.inputs:
            if assertions := dataset.as_input.data_quality_assertions.assertions:
                self._add(self._id_of(dataset), _asserted(assertions, event), event)

    def note_skipped(self, test: Skipped, project: str, at: datetime) -> None:
        """Note that dbt skipped a test. That says nothing of the data, so a verdict that the data is wrong stays."""
        key = TestId(test.unique_id)
        holders = [owner for owner, checks in self._checks.items() if key in checks]
        if any(self._checks[owner][key].status not in (Verdict.PASS, Verdict.SKIPPED) for owner in holders):
            return
        for owner in [test.tested_node] if test.tested_node else holders:
            self._checks[owner][key] = Check(_name(key), Verdict.SKIPPED, node=key.node, project=project, at=at)

    def of(self, table: Table, projects: Mapping[str, ProjectListing]) -> tuple[Check, ...]:
        """Return the table's checks, without the tests that their project has since deleted."""

        def exists(check: Check) -> bool:
            project = projects.get(check.project or "")
            return not (project and check.node) or project.checks is None or check.node in project.checks

        checks = self._checks.get(table.id, {}) | self._checks.get(table.node or "", {})
        for project in projects.values():
            for test in (project.code_readers or {}).get(table.node or "", ()):
                key = TestId(test.key)
                if (
                    NodeId.of(test.key).is_test
                    and project.tested_nodes[test.key] == table.node
                    and key not in self._seen
                ):
                    checks[key] = Check(test.name, Verdict.NOT_RUN, node=test.key, project=project.name)
        return tuple(
            replace(c, is_outdated=True) if _is_outdated(c, table) else c for c in checks.values() if exists(c)
        )

    @cached_property
    def _seen(self) -> set[TestId]:
        return {key for checks in self._checks.values() for key in checks}

    def _add(self, owner: str, checks: Checks, event: StoredEvent) -> None:
        for key, check in checks.items():
            self._checks[owner].pop(TestId(None, _name(key)), None)  # the same test, in an event that gave no node
            self._checks[owner][key] = replace(check, node=key.node, project=event.facts.project, at=event.event_time)
            if (table := self._tables.get(owner)) and table.node in self._checks:
                self._checks[table.node].pop(key, None)


def _is_outdated(check: Check, table: Table) -> bool:
    # A unit test runs before its model is built, and reads none of its rows.
    is_of_rows = check.status is Verdict.PASS and NodeId.of(check.node).kind is not ResourceType.UNIT_TEST
    return bool(is_of_rows and check.at and table.built_at and check.at < table.built_at)


def _name(test: TestId) -> str:
    return NodeId.of(test.node).name if test.node else test.name


def _asserted(assertions: list[Assertion], event: StoredEvent) -> Checks:
    """Return what a run says of the dataset that it tests.

    An assertion has only a name. Our own run lists the same tests in the same order, with their unique ids.
    """
    listed = [test.name for test in event.run.test.tests or ()]
    by_name = {NodeId.of(unique_id).name: unique_id for unique_id in event.facts.reported}
    checks: Checks = {}
    for place, test in enumerate(assertions):
        name = test.name or test.assertion or ""
        key = TestId(None, name, test.column)
        if event.is_ours:
            node = listed[place] if len(listed) == len(assertions) else by_name.get(name)
            key = TestId(node) if node else TestId(None, name)
        check = _check(key, test, event.run, has_passed=bool(test.success))
        kind = test.assertion or name
        checks[key] = replace(check, name=kind, test=None if name == kind else name)
    return checks


def _listed(event: StoredEvent) -> Checks:
    """Return a run's own list of tests, which includes those on no single dataset, and those whose query failed."""

    def id_of(test: Assertion) -> TestId:
        node = test.name or (event.facts.node if event.facts.node_id.is_test else None)
        return TestId(node) if node else TestId(None, event.job_name)

    run, checks = event.run, {}
    for test in run.test.tests or ():
        checks[id_of(test)] = _check(id_of(test), test, run, has_passed=test.status == "pass")
    for key in map(id_of, run.own.broken_tests or ()):
        checks[key] = Check(_name(key), Verdict.ERROR, reason=_message(key, run))
    return checks


def _check(key: TestId, test: Assertion, run: Facets, *, has_passed: bool) -> Check:
    if has_passed:
        return Check(_name(key), Verdict.PASS, test.column)
    measure = _measure(str(test.actual or ""))
    is_warning = test.severity == "warn"
    reason = ". ".join(filter(None, (measure, None if is_warning else _message(key, run))))
    return Check(_name(key), Verdict.WARN if is_warning else Verdict.FAIL, test.column, reason=reason or None)


def _measure(actual: str) -> str:
    if actual.isdecimal():
        return count(int(actual), "failing row")
    age = re.fullmatch(r"(\d+) seconds old", actual)
    return f"Its newest row was {duration(int(age[1]))} old" if age else actual


def _message(test: TestId, run: Facets) -> str | None:
    # A run of several tests has each message after its test's unique id.
    whole, *parts = re.split(r"^(test\.\S+): ", run.error_message.error or "", flags=re.M)
    messages = {unique_id: text.strip() for unique_id, text in zip(parts[::2], parts[1::2], strict=True)}
    return messages.get(test.node) or whole.strip() or None
