"""`impact +NAME`."""

import json

import pytest
from support.builds import Warehouse, graph

from dbt_oci_lineage.answers.impact.origins import origins_of
from dbt_oci_lineage.answers.impact.subject import subject


@pytest.mark.xdist_group("example")
def test_each_step_has_its_expression_and_file(example):
    text = example.call("impact", "+station_revenue.revenue").stdout
    steps = [line.strip() for line in text.splitlines()]
    assert steps[1] == "station_revenue.revenue (models/marts/station_revenue.sql)"
    assert steps[2].startswith("= ")
    assert "(in models/intermediate/int_trips_priced.sql)" in text
    output = json.loads(example.call("impact", "+stg_trips.minutes", "--format", "json").stdout)
    assert [(table["node"], table["columns"]) for table in output["upstream"]] == [
        ("source.bike_share.app.trips", ["seconds"])
    ]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select price as cost from {base}", []),
        ("with a as (select price * 2 as p from {base}) select p + 1 as cost from a", ["p + 1", "price * 2"]),
        ("select * from (select -price as cost from {base})", ["-price"]),
        ("select id + 1 as cost from {base} union all select price + 2 from {base}", ["id + 1", "price + 2"]),
    ],
)
def test_expressions_are_followed_through_a_models_sql(tmp_path, sql, expected):
    lineage = graph(Warehouse(tmp_path).build({"base": "select * from raw.bikes", "top": sql}))
    first, *above = origins_of(subject(lineage, "top.cost"), with_expressions=True).steps
    assert [text for text, _ in first.expressions] == expected
    assert above[-1].table.label == "bikes"
