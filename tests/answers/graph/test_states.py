"""The states of tables, from events alone."""

from support.builds import Warehouse, graph
from support.events import event

from dbt_oci_lineage.answers.health import health_of

MODELS = {"base": "select 1 as id", "middle": "select id from {base}", "top": "select id from {middle}"}


def table(name):
    return {"namespace": "db", "name": name}


def states(lineage):
    return {lineage.tables[id].label: problem.state for id, problem in lineage.problems.items()}


def test_a_table_that_is_built_before_its_stale_parent_stays_stale(tmp_path):
    warehouse = Warehouse(tmp_path)
    builds = [warehouse.build(MODELS), warehouse.build(MODELS | {"base": "select nonsense"}, only=["base"])]
    builds += [warehouse.build(MODELS, only=["base"]), warehouse.build(MODELS, only=["top"])]
    lineage = graph(*builds)
    assert states(lineage) == {"middle": "stale", "top": "stale"}
    assert {problem.cause for problem in lineage.problems.values()} == {"model.shop.base"}
    assert health_of(lineage, None).rerun == {"shop": ["model.shop.middle", "model.shop.top"]}
    assert states(graph(*builds, warehouse.build(MODELS, only=["middle", "top"]))) == {}


def test_a_failure_reaches_another_projects_tables(tmp_path):
    warehouse = Warehouse(tmp_path)
    builds = [warehouse.build(MODELS), warehouse.build({"report": "select id from db.prod.top"}, project="finance")]
    health = health_of(graph(*builds, warehouse.build(MODELS | {"top": "select nonsense"}, only=["top"])), "report")
    assert [(each.label, each.problem.state) for each in health.unhealthy] == [("top", "failed"), ("report", "stale")]
    assert health.rerun == {"shop": ["model.shop.top"], "finance": ["model.finance.report"]}


def test_a_job_that_was_renamed_after_a_failure_fails_no_more():
    datasets = {"inputs": [table("feed")], "outputs": [table("totals")]}
    failure = event("old name", 1, "FAIL", **datasets)
    assert states(graph([failure, event("new name", 2, **datasets)])) == {}


def test_a_second_writer_does_not_hide_the_first_ones_failure():
    failure = event("europe", 1, "FAIL", inputs=[table("eu")], outputs=[table("totals")])
    success = event("america", 2, inputs=[table("us")], outputs=[table("totals")])
    assert states(graph([failure, success])) == {"totals": "failed"}


def test_a_model_with_no_recorded_build_is_not_called_healthy(tmp_path):
    warehouse = Warehouse(tmp_path)
    health = health_of(graph(warehouse.build(MODELS, only=["base"])), None)
    assert [each.label for each in health.not_known] == ["middle", "top"]


def test_explicit_lineage_says_which_input_feeds_which_output():
    def dataset(name, **more):
        return {"type": "DATASET", **table(name), **more}

    on_dataset = table("b_out") | {"facets": {"lineage": {"inputs": [dataset("b_in")]}}}
    on_job = {"lineage": {"entries": [dataset("a_out", inputs=[dataset("a_in")])]}}
    job = {"namespace": "tests", "name": "copy", "facets": on_job}
    lineage = graph([event(job=job, inputs=[table("a_in"), table("b_in")], outputs=[table("a_out"), on_dataset])])
    parents = {each.label: each.parents for each in lineage.tables.values() if each.parents}
    assert parents == {"a_out": ("db a_in",), "b_out": ("db b_in",)}
