"""`impact +NAME`."""

import json
import uuid

import pytest
from support.builds import Warehouse, graph

from dbt_oci_lineage.answers.impact.layout import as_text
from dbt_oci_lineage.answers.impact.origins import origins_of
from dbt_oci_lineage.answers.impact.output import page
from dbt_oci_lineage.answers.impact.subject import subject
from dbt_oci_lineage.events.event import Dataset, Job, Run, RunEvent


@pytest.mark.xdist_group("example")
def test_each_step_has_its_expression_and_file(example):
    text = example.call("impact", "+station_revenue.revenue").stdout
    steps = [line.strip() for line in text.splitlines()]
    assert steps[1] == "station_revenue.revenue (models/marts/station_revenue.sql)"
    assert steps[2].startswith("revenue = ")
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
        ("select z.cost from {base}, unnest([price]) z(cost)", ["UNNEST([price]) AS z(cost)"]),
        ("select price * 2 as p, p + 1 as cost from {base}", ["p + 1", "price * 2"]),
        ("select id + 1 as price, price as cost from {base}", []),  # the table's column wins
        ("select * exclude (p) from (select id + 1 as p, -price as cost from {base})", ["-price"]),
        (
            "with a as (select id + 1 as x from {base}), b as (select price + 2 as y from {base})"
            " select x as cost from (select * from a union all select * from b)",
            ["id + 1", "price + 2"],
        ),
        (
            "with a as (select price * 7 as p from {base}), b as (select price * 9 as p from {base})"
            " select (select max(p) from a) as cost from b",
            ["(SELECT MAX(p) FROM a)", "MAX(p)", "price * 7"],
        ),
        (
            "select red as cost from (select colour, price * 2 as p from {base}) pivot (sum(p) for colour in ('red'))",
            ["SUM(p)", "price * 2"],
        ),
    ],
)
def test_expressions_are_followed_through_a_models_sql(tmp_path, sql, expected):
    lineage = graph(Warehouse(tmp_path).build({"base": "select * from raw.bikes", "top": sql}))
    first, *above = origins_of(subject(lineage, "top.cost"), with_expressions=True).steps
    assert [each.text for each in first.making.expressions] == expected
    assert above[-1].table.label == "bikes"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("count(*)", "from the rows of base"),
        ("row_number() over ()", "from the rows of base"),
        ("cast('x' as text)", "It is a constant."),
        ("current_date", "It is computed from no column."),
    ],
)
def test_only_a_constant_is_called_one(tmp_path, value, expected):
    models = {"base": "select * from raw.bikes", "top": f"select {value} as v from {{base}}"}
    answer = origins_of(subject(graph(Warehouse(tmp_path).build(models)), "top.v"), with_expressions=True)
    assert as_text(page(answer)).splitlines()[-1].strip() == expected


def test_another_producers_task_leaves_a_models_steps_and_origins(tmp_path):
    events = Warehouse(tmp_path).build({"base": "select * from raw.bikes", "top": "select -price as cost from {base}"})
    built = events[-2]
    bare = tuple(Dataset(each.namespace, each.name) for each in built.outputs)
    task = RunEvent(
        event_type=built.event_type,
        event_time=events[-1].event_time,
        run=Run(str(uuid.uuid4())),
        job=Job("airflow", "nightly.top"),
        producer="https://example.com/airflow",
        outputs=bare,
    )
    asked = subject(graph(events, [task]), "top.cost")
    first = origins_of(asked, with_expressions=True).steps[0]
    assert ([each.text for each in first.making.expressions], first.origins) == (["-price"], ("base.price",))
    assert asked.table.has_column_lineage
