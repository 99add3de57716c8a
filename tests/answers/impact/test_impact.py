import json
import shutil

import pytest
from support.events import content

from dbt_oci_lineage.answers.graph.reading import graph_of
from dbt_oci_lineage.answers.impact.reach import of_name
from dbt_oci_lineage.events.files import read_stored

pytestmark = pytest.mark.xdist_group("example")


def test_a_column_reaches_columns_and_exposures(example):
    assert example.call("impact", "app.trip_log.started_at").stdout.splitlines() == [
        "app.trips.started_at reaches 3 tables and 1 exposure",
        "  stg_trips: started_at",
        "  fct_trips: started_at",
        "  dim_riders: last_trip_at",
        "  revenue_board (dashboard)",
    ]


def test_a_join_key_reaches_rows(example):
    run = example.call("impact", "PLANS.plan_code", "--format", "json", "--fail-on-breaking")
    reached = {use["node"].rpartition(".")[2]: use["whole"] for use in json.loads(run.stdout)["downstream"]}
    assert run.code == 1
    assert reached == dict.fromkeys(("fct_trips", "station_revenue", "dim_riders"), "rows")


def test_an_unused_column_reaches_nothing(example):
    run = example.call("impact", "stations.docks", "--fail-on-breaking")
    assert run.code == 0
    assert run.stdout == "Nothing is downstream of stations.docks.\n"


@pytest.mark.parametrize(
    ("name", "said"), [("fct_trip", "Did you mean fct_trips?"), ("plans.price", "Its columns are: plan_code")]
)
def test_an_unknown_name_gets_a_hint(example, name, said):
    run = example.call("impact", name)
    assert run.code == 2
    assert said in run.stderr


def test_an_ambiguous_name_lists_the_choices_and_names_stay_text(site):
    tables = [{"namespace": "db", "name": name} for name in ("a.orders", "b.orders", 'c.<b>|"]*x*')]
    site.write({"events.json": json.dumps(content(inputs=tables[:2], outputs=tables[2:]))})
    run = site.call("impact", "orders", "--events", "events.json")
    assert run.code == 2
    assert run.stderr.splitlines()[-2:] == ["  a.orders", "  b.orders"]
    run = site.call("impact", "a.orders", "--events", "events.json", "--format", "markdown")
    assert run.stdout.endswith('- \\<b\\>\\|"\\]\\*x\\*\n')
    assert 't2["#60;b#62;#124;#34;#93;#42;x#42;"]' in site.call("graph", "events.json", "--format", "mermaid").stdout


def test_a_partial_build_in_another_schema_is_compared_by_node(built):
    shutil.copytree(built.project / "target", built.project / "prod")
    model = """
        select cast(id as bigint) as trip_id, rider_id, station_id, started_at, seconds
        from {{ source('app', 'trips') }}
        """
    profile = "bike_share: {target: ci, outputs: {ci: {type: duckdb, path: bike_share.duckdb, schema: ci}}}"
    built.write({"models/staging/stg_trips.sql": model, "models/new.sql": "select 1 as id", "profiles.yml": profile})
    built.write({"models/bad.sql": "select nonsense"})
    assert built.run("run", "-s", "stg_trips", "new", "bad", "--oci-dry-run").code == 1
    run = built.call("impact", "--baseline", "prod/openlineage.jsonl", "--fail-on-breaking")
    assert run.code == 1
    assert run.stdout.splitlines()[:12] == [
        "1 breaking change: 1 table compared with the baseline, 1 not compared, 3 other changes",
        "",
        "Breaking:",
        "  stg_trips.minutes dropped (INTEGER), and is used by",
        "    fct_trips: minutes, fare_cents",
        "    dim_riders: spent_cents",
        "    station_revenue: revenue, district_rank",
        "    revenue_board (dashboard)",
        "",
        "Not compared:",
        "  bad: failed to build",
        "",
    ]
    (built.project / "models/staging/stg_riders.sql").unlink()
    assert built.run("run", "--oci-dry-run").code == 2
    run = built.call("impact", "--baseline", "prod/openlineage.jsonl")
    assert run.code == 2
    assert "depends on a node named 'stg_riders'" in run.stderr


@pytest.mark.every_dbt
def test_a_compile_finds_a_break_and_builds_nothing(built):
    def compared():
        run = built.run("impact", "--baseline", "prod.jsonl", "--compile", "--fail-on-breaking", "--format", "json")
        assert run.received == []
        return run.code, json.loads(run.stdout)

    shutil.copy(built.events_file, built.project / "prod.jsonl")
    profile = "bike_share: {target: ci, outputs: {ci: {type: duckdb, path: bike_share.duckdb, schema: ci}}}"
    built.write({"profiles.yml": profile})
    code, output = compared()
    assert code == 0
    assert output["compared"] == 8
    assert output["changes"] == []
    assert output["not_compared"] == []
    assert output["rebuild"] == []
    model = built.project / "models/staging/stg_trips.sql"
    model.write_text(
        f"select * exclude (minutes) replace (started_at + interval 1 hour as started_at) from ({model.read_text()})"
    )
    code, output = compared()
    assert code == 1
    assert [(c["table"]["node"], c["column"], c["change"], c["breaking"]) for c in output["changes"]] == [
        ("model.bike_share.stg_trips", "started_at", "changed", False),
        ("model.bike_share.stg_trips", "minutes", "dropped", True),
        ("model.bike_share.fct_trips", "minutes", "dropped", True),
    ]
    assert output["full_refresh"] == ["model.bike_share.fct_trips"]
    assert output["not_compared"] == []
    assert built.events_file.read_bytes() == (built.project / "prod.jsonl").read_bytes()
    assert [name for name in built.columns() if ".ci." in name] == []


def test_a_build_does_not_differ_from_itself(example):
    run = example.call("impact", "--baseline", example.events_file, "--fail-on-breaking")
    assert run.code == 0
    assert run.stdout == "No breaking change: 8 tables compared with the baseline, no change\n"


def test_mermaid_around_a_table(example):
    chart = example.call("graph", "--format", "mermaid", "--around", "stations").stdout
    assert sorted(line.split('"')[1] for line in chart.splitlines() if '"' in line) == [
        "revenue_board",
        "station_revenue",
        "stations",
    ]
    assert chart.count(" --> ") == 1
    assert chart.count(" -.-> ") == 1


@pytest.mark.parametrize(
    ("selector", "label"),
    [
        ("source:app.trips", "app.trips"),
        ("source:bike_share.app.trips.id", "app.trips.id"),
        ("stg_trips+", "stg_trips"),
        ("models/staging/stg_trips.sql", "stg_trips"),
        ("path:models/staging/stg_trips.sql+", "stg_trips"),
        ("file:stg_trips.sql", "stg_trips"),
        ("fqn:bike_share.staging.stg_trips", "stg_trips"),
        ("staging.stg_trips", "stg_trips"),
    ],
)
def test_dbts_selectors_name_a_node(example, selector, label):
    impact = of_name(graph_of(read_stored([example.events_file], pytest.fail), pytest.fail), selector)
    assert ".".join(filter(None, (impact.table.label, impact.column))) == label


def test_several_files_follow_one_option(site):
    tables = [{"namespace": "db", "name": name} for name in "abc"]
    site.write({f"{n}.json": json.dumps(content(str(n), inputs=[tables[n]], outputs=[tables[n + 1]])) for n in (0, 1)})
    assert site.call("impact", "--events", "0.json", "1.json", "a").stdout.startswith("a reaches 2 tables")
