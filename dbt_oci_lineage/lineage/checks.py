"""What tests and freshness checks found."""

import re
from collections.abc import Iterable

from openlineage.client.facet_v2 import data_quality_assertions_dataset, test_run

from dbt_oci_lineage.dbt.model import Node, NodeResult, Outcome
from dbt_oci_lineage.events import Json
from dbt_oci_lineage.lineage.builds import Columns
from dbt_oci_lineage.lineage.facets import facet, present

Checks = Iterable[tuple[Node, NodeResult]]


def assertions(checks: Checks, columns: Columns | None) -> Json | None:
    found = [
        present(
            {
                "assertion": "freshness" if test.kind == "source" else test.test_name or test.name,
                "name": test.name,
                "success": _passed(result),
                "column": _column(test.tested_column, columns),
                **_measures(test, result),
            }
        )
        for test, result in checks
        if _has_verdict(result)
    ]
    return facet(data_quality_assertions_dataset.DataQualityAssertionsDatasetFacet, assertions=found) if found else None


def executions(checks: Checks) -> Json | None:
    found = [
        present(
            {
                "name": test.unique_id,
                "status": "pass" if _passed(result) else "fail",
                "type": test.test_name or {"source": "freshness", "unit_test": "unit"}.get(test.kind, "singular"),
                **_measures(test, result),
            }
        )
        for test, result in checks
        if _has_verdict(result)
    ]
    return facet(test_run.TestRunFacet, tests=found) if found else None


def _has_verdict(result: NodeResult) -> bool:
    """A test whose query broke says nothing about the data. A stale source is an `error` too, but has an age."""
    is_broken = result.status in ("error", "runtime error") and result.age_seconds is None
    return result.outcome is not Outcome.ABORT and not is_broken


def _passed(result: NodeResult) -> bool:
    return result.status in ("pass", "success")


def _measures(test: Node, result: NodeResult) -> Json:
    severity = "warn" if result.status == "warn" else str(test.config.get("severity", "error")).lower()
    if result.age_seconds is not None:
        return {"severity": severity, "actual": f"{result.age_seconds:.0f} seconds old"}
    if result.failures is None:
        return {"severity": severity}
    fails_if = str(test.config.get(f"{severity}_if", "!= 0"))
    expected = "0" if re.fullmatch(r"\s*(!=|<>|>)\s*0\s*", fails_if) else f"not {fails_if}"
    return {"severity": severity, "actual": str(result.failures), "expected": expected}


def _column(written: str | None, columns: Columns | None) -> str | None:
    """As the warehouse spells it. A test may give an expression instead, which is no column."""
    if written is None:
        return None
    name = written.strip('"`[] ')
    if columns is None:
        return name if name != written or re.fullmatch(r"[\w$#]+", name) else None
    names = [column.name for column in columns if column.name.lower() == name.lower()]
    return name if name in names else next(iter(names), None)
