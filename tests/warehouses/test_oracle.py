"""The example's Oracle target, compiled offline by the real dbt-oracle."""

import json

import pytest
from support.events import assert_valid, inputs, origins, schema, writers
from support.site import Site

SERVICE = "g1_bikes.adb.example.com"  # after the example's rule has joined _high and _low
WALLET = "".join(
    f"bikes_{level} = (description=(address=(port=1522)(host=localhost))"
    f"(connect_data=(service_name=g1_bikes_{level}.adb.example.com)))\n"
    for level in ("high", "low")
)
FILES = {
    "wallet/tnsnames.ora": WALLET,
    "seeds/log.csv": "id,comment,Two Words\n1,a,b\n",
    "models/marts/fct_trips.sql": "select * from {{ ref('int_trips_priced') }}",  # is_incremental() needs a database
    "models/quoted.sql": """select m.id as "Id", r.name from {{ source('old', 'Mixed') }} m, people@hr r, notes""",
    "models/old.yml": "sources: [{name: old, tables: [{name: Mixed, quoting: {identifier: true}}]}]",
}

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("oracle")]


@pytest.fixture(scope="module")
def bikes(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("oracle")) as site:
        site.add_example()
        site.write(FILES)
        site.env |= {"TNS_ADMIN": site.project / "wallet", "DBT_ENV_SECRET_ORACLE_PASSWORD": "hunter2hunter2"}
        compiled = site.run("compile", "-t", "oracle", "--no-introspect", "--no-populate-cache")
        assert compiled.code == 0, compiled.stdout
        results = site.project / "target/run_results.json"
        results.write_text(results.read_text().replace('"which": "compile"', '"which": "build"'))
        site.sent = site.call("send-events")
        site.built = writers(site.sent.received)
        yield site


def test_names_are_upper_case_unless_quoted(bikes):
    assert_valid(bikes.sent.events)
    quoted = bikes.built["QUOTED"]
    assert quoted["outputs"][0]["namespace"] == "oracle://localhost:1522"
    assert inputs(quoted) == [f"{SERVICE}.{name}" for name in ("ANALYTICS.NOTES", "OLD.Mixed", "PEOPLE@HR")]
    assert origins(quoted) == {"Id": ["Mixed.ID"], "NAME": ["PEOPLE@HR.NAME"]}
    assert [name for name, _ in schema(bikes.built["LOG"]["outputs"][0])] == ["ID", "comment", "Two Words"]


def test_columns_and_descriptions_match_by_oracles_rules(bikes):
    trips = bikes.built["FCT_TRIPS"]
    assert origins(trips)["FARE_CENTS"] == ["PLANS.CENTS_PER_MINUTE", "PLANS.FREE_MINUTES", "STG_TRIPS.MINUTES"]
    assert trips["outputs"][0]["facets"]["schema"]["fields"][-1]["description"].startswith("What the rider paid")
    assert "extractionError" not in json.dumps(bikes.sent.received)


def test_the_examples_rule_joins_a_databases_services(bikes):
    assert writers(bikes.call("send-events", env={"ORACLE_TNS_NAME": "bikes_low"}).events) == writers(bikes.sent.events)


def test_a_profile_with_no_database(bikes, site):
    site.copy(bikes).env |= {"TNS_ADMIN": site.project / "wallet"}
    manifest = site.project / "target/manifest.json"
    manifest.write_text(manifest.read_text().replace('"database": "bikes"', '"database": "None"'))
    event = writers(site.call("send-events").received)["STG_TRIPS"]
    assert event["job"]["name"] == "analytics.bike_share.stg_trips"
    assert inputs(event) == [f"{SERVICE}.APP.TRIP_LOG"]
