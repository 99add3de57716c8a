"""The main job, on the example project."""

import json
import uuid

import pytest
from support.events import assert_valid, assertions, inputs, of_job, origins, schema, states, writers

READS = {
    "plans": [],
    "stations": [],
    "stg_riders": ["app.riders"],
    "stg_trips": ["app.trip_log"],
    "rider_plans": ["main.stg_riders"],
    "fct_trips": ["main.plans", "main.stg_riders", "main.stg_trips"],
    "station_revenue": ["main.fct_trips", "main.stations"],
    "dim_riders": ["main.fct_trips", "main.rider_plans"],
}

pytestmark = pytest.mark.xdist_group("example")


def test_each_table_names_what_it_really_read(example):
    read = {name: inputs(event) for name, event in writers(example.build.received).items()}
    assert read == {name: [f"bike_share.{table}" for table in tables] for name, tables in READS.items()}


def test_every_schema_is_the_warehouses(example):
    truth = example.columns()
    datasets = [dataset for event in example.build.received for dataset in event["inputs"] + event["outputs"]]
    assert {dataset["name"] for dataset in datasets} == set(truth)
    for dataset in datasets:
        assert schema(dataset) == truth[dataset["name"]]


def test_columns_are_traced_through_ephemeral_models_and_snapshots(example):
    built = writers(example.build.received)
    assert origins(built["fct_trips"])["fare_cents"] == [
        "plans.cents_per_minute",
        "plans.free_minutes",
        "stg_trips.minutes",
    ]
    assert origins(built["rider_plans"])["dbt_valid_from"] == ["stg_riders.updated_at"]
    (email,) = built["stg_riders"]["outputs"][0]["facets"]["columnLineage"]["fields"]["email_hash"]["inputFields"]
    assert email == {
        "namespace": "duckdb://bike_share.duckdb",
        "name": "bike_share.app.riders",
        "field": "email",
        "transformations": [{"type": "DIRECT", "subtype": "TRANSFORMATION", "masking": True}],
    }


def test_every_job_has_one_start_and_one_end_under_the_invocation(example):
    events = example.build.events
    assert_valid(events + example.build.received)
    whole = events[0]["run"]["runId"]
    for name in {event["job"]["name"] for event in events}:
        start, end = [event for event in events if event["job"]["name"] == name]
        assert start["eventType"] == "START"
        assert end["eventType"] == "COMPLETE"
        assert start["run"]["runId"] == end["run"]["runId"]
        assert uuid.UUID(end["run"]["runId"]).version == 7
        assert name == "dbt-run-bike_share" or end["run"]["facets"]["parent"]["run"]["runId"] == whole


def test_times_are_dbts_own(example):
    results = json.loads((example.project / "target/run_results.json").read_text())["results"]
    timing = next(row for row in results if row["unique_id"] == "model.bike_share.fct_trips")["timing"][-1]
    times = [event["eventTime"].replace("+00:00", "Z") for event in of_job(example.build.events, ".fct_trips")]
    assert times == [timing["started_at"], timing["completed_at"]]


def test_the_catalog_gets_complete_events_with_the_applications_name(example):
    received = example.build.received
    assert {event["eventType"] for event in received} == {"COMPLETE"}
    names = {event["run"]["facets"]["debug"]["config"]["openLineageConfig"]["application.name"] for event in received}
    assert names == {"bike_share"}


def test_tests_land_on_their_dataset_and_column(example):
    verdicts = assertions(example.build.received)
    assert {("trip_log", "unique", "id"), ("stg_trips", "relationships", "rider_id")} < set(verdicts)
    assert verdicts["fct_trips", "no_negative_fares", None]["success"]
    assert len(verdicts) == 9


def test_the_projects_words_travel_with_its_tables(example):
    built = writers(example.build.received)
    trips = built["fct_trips"]["outputs"][0]
    assert trips["facets"]["documentation"]["description"].startswith("One row for each trip")
    assert trips["facets"]["schema"]["fields"][-1]["description"].startswith("What the rider paid")
    assert trips["facets"]["ownership"]["owners"] == [{"name": "analytics"}]
    assert {"key": "finance", "value": "true", "source": "DBT"} in trips["facets"]["tags"]["tags"]
    assert built["dim_riders"]["outputs"][0]["facets"]["dbt_exposures"]["exposures"][0]["name"] == "revenue_board"
    assert built["plans"]["outputs"][0]["outputFacets"]["outputStatistics"]["rowCount"] == 3


def test_the_summary_is_on_stderr_and_our_queries_are_in_no_log(example):
    assert "dbt-oci" not in example.build.stdout
    assert example.build.stderr.splitlines()[-2:] == [
        "dbt-oci: Recorded the lineage of 8 tables, 39 columns (32 traced to their origins), 9 test results in "
        "target/openlineage.jsonl.",
        "dbt-oci: The catalog accepted 15 events for import into data asset 00000000-0000-4000-8000-000000000000.",
    ]
    assert "column_index" not in (example.project / "logs/dbt.log").read_text()


def test_send_events_after_a_run_sends_the_same_events(example):
    again = example.call("send-events", "--target-path", "target")
    assert again.code == 0
    assert writers(again.received) == {}
    assert writers(again.events) == writers(example.build.events)


def test_without_the_warehouse_no_name_or_type_is_wrong(built, example):
    run = built.call("send-events")
    truth = built.columns()
    for name, event in writers(run.received).items():
        output = event["outputs"][0]
        assert [column for column, _ in schema(output)] == [column for column, _ in truth[output["name"]]]
        assert {pair for pair in schema(output) if pair[1]} <= set(truth[output["name"]])
        assert origins(event) == origins(writers(example.build.received)[name])
        assert event["run"]["runId"] == writers(example.build.received)[name]["run"]["runId"]
    assert ("minutes", "INTEGER") in schema(writers(run.received)["fct_trips"]["outputs"][0])


def test_later_commands_add_to_the_picture(built):
    (built.project / "models/marts/dim_riders.sql").unlink()
    (built.project / "models/marts/marts.yml").unlink()
    steps = built.root / "steps.md"
    run = built.run("run", "-s", "fct_trips", "--oci-sandbox", env={"GITHUB_STEP_SUMMARY": steps})
    assert "Nothing went to OCI" in run.stderr
    assert "Sent 2 events to the sandbox" in steps.read_text()
    assert run.received == []
    assert "Could not work out" not in run.stderr
    assert set(writers(run.events)) == set(READS) - {"dim_riders"}
    trips = writers(run.events)["fct_trips"]
    assert states(run.events, ".fct_trips") == ["START", "COMPLETE"]
    assert "bike_share.main.fct_trips" in inputs(trips)
    assert all(schema(parent) == built.columns()[parent["name"]] for parent in trips["inputs"])

    run = built.run("source", "freshness")
    (freshness,) = of_job(run.received, "bike_share.app.bike_share.app.trips.freshness")
    verdict = assertions([freshness])["trip_log", "freshness", None]
    assert run.code == 0
    assert verdict["success"] is False
    assert verdict["severity"] == "warn"
    assert schema(freshness["inputs"][0]) == built.columns()["bike_share.app.trip_log"]


def test_catalog_json_counts_only_when_it_is_newer_than_the_table(built):
    assert built.run("docs", "generate", "--no-compile").received == []
    trips = writers(built.call("send-events").received)["fct_trips"]
    assert schema(trips["outputs"][0]) == built.columns()["bike_share.main.fct_trips"]

    catalog = built.project / "target/catalog.json"
    stale = json.loads(catalog.read_text())
    stale["metadata"]["generated_at"] = "2020-01-01T00:00:00Z"
    stale["nodes"]["model.bike_share.fct_trips"]["columns"]["gone"] = {"name": "gone", "type": "DATE", "index": 9}
    catalog.write_text(json.dumps(stale))
    assert "gone" not in dict(schema(writers(built.call("send-events").events)["fct_trips"]["outputs"][0]))


def test_results_of_compile_are_not_a_build(built):
    assert built.run("compile").code == 0
    run = built.call("send-events")
    assert run.code == 2
    assert run.received == []
    assert "is from `dbt compile`" in run.stderr
