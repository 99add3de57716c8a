"""A second real warehouse. `.ci/run` starts one and sets TEST_POSTGRES_PORT."""

import json
import uuid

import psycopg2
import pytest
from support.events import assert_valid, inputs, origins, schema, writers
from support.postgres import PORT, execute, needs_postgres

FILES = {
    "seeds/Rates.csv": "Code,rate\nEUR,1.5\n",
    "models/sources.yml": "sources: [{name: raw, tables: [{name: orders, identifier: Orders}]}]",
    "models/priced.sql": """
        {{ config(materialized='table') }}
        select ID, "Total" * rate as Euros, tags, label from {{ source('raw', 'orders') }}
        join {{ ref('Rates') }} on "Code" = code cross join NOTES
        """,
    "models/summed.sql": "{{ config(materialized='materialized_view') }} select sum(euros) from {{ ref('priced') }}",
}

pytestmark = [
    pytest.mark.slow,
    needs_postgres,
]


def test_a_build_under_a_role_with_few_connections(site):
    name = f"shop_{uuid.uuid4().hex[:8]}"
    execute("postgres", "postgres", f"create role {name} login connection limit 3")
    execute("postgres", "postgres", f"create database {name} owner {name}")
    execute(
        name,
        name,
        'create schema raw; create table raw."Orders" (id bigint, "Total" numeric(10,2), code varchar(3), tags text[]);'
        "create table raw.orders (decoy int); create table public.notes (label text)",
    )
    target = f"type: postgres, host: 127.0.0.1, port: {PORT}, user: {name}, password: x, dbname: {name}, schema: mart"
    site.add_project(FILES | {"profiles.yml": f"shop: {{target: dev, outputs: {{dev: {{{target}, threads: 1}}}}}}"})
    run = site.run("build")
    assert run.code == 0, run.stdout
    assert_valid(run.events)
    priced, summed = (writers(run.received)[table] for table in ("priced", "summed"))
    assert priced["outputs"][0]["namespace"] == f"postgres://127.0.0.1:{PORT}"
    assert inputs(priced) == [f"{name}.{table}" for table in ("mart.Rates", "public.notes", "raw.Orders")]
    assert schema(priced["inputs"][0]) == [
        ("id", "bigint"),
        ("Total", "numeric(10,2)"),
        ("code", "character varying(3)"),
        ("tags", "text[]"),
    ]
    assert origins(priced) == {
        "id": ["Orders.id"],
        "euros": ["Orders.Total", "Rates.rate"],
        "tags": ["Orders.tags"],
        "label": ["notes.label"],
    }
    assert priced["outputs"][0]["outputFacets"]["outputStatistics"]["rowCount"] == 0
    assert schema(summed["outputs"][0]) == [("sum", "double precision")]
    assert origins(summed) == {"sum": ["priced.euros"]}

    assert site.run("run", "-s", "priced").code == 0
    with pytest.raises(psycopg2.errors.UndefinedTable):
        execute(name, name, "select * from mart.summed")
    unhealthy = json.loads(site.call("health", "--json").stdout)["tables"]
    assert [(each["node"], each["state"]) for each in unhealthy] == [("model.shop.summed", "missing")]
