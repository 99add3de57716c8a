from support.nodes import invocation, manifest, node, result

from dbt_oci_lineage.dbt.model import Outcome
from dbt_oci_lineage.lineage.jobs import JobRunCollector

ORDERS, INLINE = node("orders"), node("inline", config={"materialized": "ephemeral"})
TESTS = [node(name, ORDERS, kind="test", tested_node=ORDERS.unique_id) for name in "abc"]
NODES = manifest(ORDERS, INLINE, *TESTS)


def test_a_tables_tests_are_one_run_that_ends_with_the_last_selected():
    collector = JobRunCollector(NODES, [test.unique_id for test in TESTS[:2]], invocation())
    assert collector.add(result(TESTS[1], "fail", Outcome.FAIL)) == []
    (run,) = collector.add(result(TESTS[0], "pass"))
    assert run.job.name == "db.main.shop.orders.test"
    assert run.outcome == Outcome.FAIL
    assert [each.unique_id for each in run.results] == ["test.shop.a", "test.shop.b"]


def test_what_did_not_run_is_counted_and_has_no_run():
    collector = JobRunCollector(NODES, NODES.nodes, invocation())
    assert [collector.add(each) for each in (result(ORDERS, "skipped", None), result(INLINE))] == [[], []]
    assert collector.runs() == []
    assert collector.not_run == {"skipped": 1}


def test_a_run_whose_other_tests_never_report_is_there_at_the_end():
    collector = JobRunCollector(NODES, NODES.nodes, invocation())
    collector.add(result(TESTS[0], "pass"))
    assert [len(run.results) for run in collector.runs()] == [1]
