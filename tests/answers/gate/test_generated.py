"""A seeded sample of the edits of `benchmarks/gate.py`: the gate's verdict, against what dbt then really does."""

import os

import pytest
from support.edits import judge

PORT = os.getenv("TEST_POSTGRES_PORT")
NO_POSTGRES = pytest.mark.skipif(not PORT, reason="PostgreSQL is not tested: set TEST_POSTGRES_PORT, as .ci/run does")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("adapter", "seeds"),
    [
        ("duckdb", range(16)),
        ("oracle", range(12)),
        pytest.param("postgres", [*range(16, 31), 44, 80], marks=NO_POSTGRES),
    ],
)
def test_the_gate_fails_exactly_the_edits_that_break_production(site, adapter, seeds):
    outcomes = list(judge(site, seeds, adapter, PORT))
    assert {outcome.verdict for outcome in outcomes} >= {"fails", "passes"}
    assert [(str(each.case), each.said, each.broke) for each in outcomes if not each.is_right] == []
