"""A sample of each judge. `benchmarks/` has the long runs."""

from collections import Counter

import pytest
from support import functions, marked_values
from support.postgres import needs_postgres

POSTGRES = pytest.param("postgres", marks=needs_postgres)


@pytest.mark.parametrize("adapter", ["duckdb", "oracle", POSTGRES])
def test_no_argument_of_any_function_is_lost_silently(adapter):
    verdicts = {sql: functions.verdict(adapter, sql) for sql in functions.QUERIES[adapter]()}
    assert [sql for sql, verdict in verdicts.items() if verdict == "lost"] == []
    assert Counter(verdicts.values())["traced"] > 0.995 * len(verdicts) > 1000


@pytest.mark.slow
@pytest.mark.parametrize("adapter", ["duckdb", POSTGRES])
def test_lineage_leads_back_from_every_marked_value(site, adapter):
    history = marked_values.judge(site, 1, adapter, builds=4)
    assert history.misses == []
    assert history.counts["values traced"] > 100
