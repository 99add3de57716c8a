"""A real Spark, through dbt-spark's `session` method."""

import pytest
from support.events import assert_valid, inputs, origins, schema, writers

pytestmark = pytest.mark.spark

SETTINGS = "{spark.ui.enabled: 'false', spark.master: 'local[1]', spark.driver.host: 127.0.0.1}"
TARGET = f"type: spark, method: session, host: localhost, schema: marts, server_side_parameters: {SETTINGS}"
FILES = {
    "profiles.yml": f"shop: {{target: dev, outputs: {{dev: {{{TARGET}}}}}}}",
    "dbt_project.yml": """
        name: shop
        profile: shop
        on-run-start:
          - create database if not exists raw
          - create table raw.orders using parquet as select 1 as id, array('a') as items, 2.5 as total
          - create table raw.rates using parquet as select 2 as rate
        """,
    "seeds/bikes.csv": "id,colour\n1,red\n",
    "models/sources.yml": "sources: [{name: raw, database: raw, schema: raw, tables: [{name: orders}]}]",
    "models/lines.sql": """
        select o.id, item, total * rate as euros, colour
        from {{ source('raw', 'orders') }} o join {{ ref('bikes') }} using (id) cross join raw.rates
        lateral view explode(items) exploded as item
        """,
}


def test_a_build_has_two_part_names_and_sparks_own_columns(site):
    site.add_project(FILES)
    run = site.run("build", "--oci-strict", env={"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"})
    assert run.code == 0, run.stdout + run.stderr
    assert_valid(run.events)
    lines = writers(run.received)["lines"]
    assert lines["outputs"][0]["name"] == "marts.lines"
    assert inputs(lines) == ["marts.bikes", "raw.orders", "raw.rates"]
    assert schema(lines["outputs"][0]) == [
        ("id", "int"),
        ("item", "string"),
        ("euros", "decimal(13,1)"),
        ("colour", "string"),
    ]
    assert origins(lines) == {
        "id": ["orders.id"],
        "item": ["orders.items"],
        "euros": ["orders.total", "rates.rate"],
        "colour": ["bikes.colour"],
    }
