"""A node, a job and a table are known by what they are, and not by a piece of their names."""

import pytest
from support.events import writers
from support.nodes import node, result
from support.runs import run

from dbt_oci_lineage.events.ids import NodeId


@pytest.mark.parametrize(
    ("unique_id", "name", "label"),
    [
        ("model.shop.orders", "orders", "orders"),
        ("model.shop.orders.v2", "orders", "orders.v2"),
        ("model.shop.orders.v1.5", "orders", "orders.v1.5"),
        ("source.shop.raw.orders", "orders", "raw.orders"),
        ("test.shop.is_set.5fb22c2710", "is_set", "is_set.5fb22c2710"),
        ("unit_test.shop.orders.adds_up", "adds_up", "orders.adds_up"),
    ],
)
def test_the_parts_of_dbts_unique_ids(unique_id, name, label):
    parsed = NodeId.of(unique_id)
    assert (parsed.kind, parsed.package, parsed.name, parsed.label) == (unique_id.split(".")[0], "shop", name, label)


@pytest.mark.parametrize("name", ["test", "hook", "freshness", "materialization", "seed"])
def test_a_model_that_is_named_as_its_other_jobs_end_keeps_them_all(site, name):
    model = node(name, code="select 1 as id")
    test = node("is_set", model, kind="test", tested_node=model.unique_id)
    copies = {to: (f"insert into db.main.{to} select id from db.main.{name}",) for to in ("log", "more")}
    results = [result(model, statements=copies["log"], materializing=copies["more"]), result(test, "pass", failures=0)]
    run(site, [model, test], results, {"log": ["id"], "more": ["id"]})
    run(site, [model, test], [result(model, "pass", age_seconds=1)], command="freshness")
    jobs = {event["job"]["name"].removeprefix(f"db.main.shop.{name}") for event in site.call("status").events}
    assert jobs == {"", ".test", ".hook", ".materialization", ".freshness", "dbt-run-shop"}


def test_an_incremental_models_former_parent_is_a_table_under_rename(site):
    old, new = (node(name, config={"materialized": "table"}) for name in ("old", "new"))
    for parent in (old, new):
        log = node("log", parent, code=f"select id from db.main.{parent.name}", config={"materialized": "incremental"})
        run(site, [old, new, log], settings=site.settings(rename=[{"from": "^", "to": "p_"}]))
    types = {d["name"]: d["facets"]["datasetType"]["datasetType"] for d in writers(site.received)["log"]["inputs"]}
    assert types == {"p_db.main.old": "TABLE", "p_db.main.new": "TABLE"}
