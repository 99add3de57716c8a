"""What the manifest says beside its nodes. The entries are cut down from those that dbt writes."""

import json

import pytest
from support.nodes import START

from dbt_oci_lineage.dbt import manifest, results

FLEET = "model.shop.fleet"
BIKES = {
    "name": "bikes",
    "depends_on": {"nodes": [FLEET]},
    "defaults": {"agg_time_dimension": "seen"},
    "entities": [{"name": "bike", "expr": "id"}],
    "dimensions": [{"name": "seen"}, {"name": "shade", "expr": "case when Colour = 'price' then 1 end"}],
    "measures": [{"name": "cost", "expr": "price"}, {"name": "weight", "expr": None}],
}


def parse(**sections):
    return manifest.parse(
        manifest.decode_json(json.dumps({"metadata": {}, "nodes": {}} | sections), manifest.RawManifest)
    )


def entry(name, *parents, **more):
    return {"name": name, "depends_on": {"nodes": parents}} | more


def test_each_part_of_the_semantic_layer_reads_its_own_columns():
    model = "semantic_model.shop.bikes"
    metrics = [
        entry("cost", model, type_params={"measure": {"name": "cost"}}),
        entry(
            "own", model, type_params={"expr": "weight * 2", "metric_aggregation_params": {"semantic_model": "bikes"}}
        ),
        entry(
            "red",
            "metric.shop.cost",
            filter={"where_filters": [{"where_sql_template": "{{ Dimension('bike__shade') }}"}]},
        ),
    ]
    parsed = parse(
        semantic_models={model: BIKES},
        metrics={f"metric.shop.{metric['name']}": metric for metric in metrics},
        saved_queries={
            "saved_query.shop.daily": entry("daily", "metric.shop.own", query_params={"group_by": ['Entity("bike")']})
        },
        exposures={"exposure.shop.board": entry("board", "metric.shop.cost", type="dashboard")},
    )
    columns = {"id", "seen", "colour", "price", "weight"}
    assert {(r.name, r.type): columns & set(r.words) for r in parsed.semantic_readers[FLEET]} == {
        ("bikes", "semantic model"): columns,
        ("cost", "metric"): {"price", "seen"},
        ("own", "metric"): {"weight", "seen"},
        ("red", "metric"): {"price", "seen", "id", "colour"},
        ("daily", "saved query"): {"weight", "seen", "id"},
        ("board", "dashboard"): {"price", "seen"},
    }


@pytest.mark.parametrize(
    ("code", "enabled", "is_turned_off"),
    [
        ("{{ config(enabled = False) }}", False, True),
        ("select 1", False, True),
        ("{{ config(enabled=target.name == 'prod') }}", False, False),
        ("select 1", "{{ target.name == 'prod' }}", False),
    ],
)
def test_only_a_plain_false_turns_a_model_off_for_every_target(code, enabled, is_turned_off):
    parsed = parse(disabled={FLEET: [{"raw_code": code, "unrendered_config": {"enabled": enabled}}]})
    assert FLEET in parsed.left_out
    assert (FLEET in parsed.turned_off) == is_turned_off


def test_a_packages_test_is_on_the_model_that_overrides_the_packages():
    test = entry("linked", "model.kit.frames", FLEET, unique_id="test.kit.linked", attached_node="model.kit.fleet")
    assert parse(nodes={"test.kit.linked": test}).nodes["test.kit.linked"].tested_node == FLEET


def test_a_materialized_view_that_was_left_alone_did_not_run():
    row = {"unique_id": FLEET, "status": "success", "adapter_response": {"code": "skip"}}
    ((result,), _) = results.parse_all([json.dumps(row)], START)
    assert result.status == "no-op"
    assert result.outcome is None
