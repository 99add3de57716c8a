"""`send-events` on the example's artifacts, edited into what other versions and accidents leave."""

import json

import pytest
from support.events import assert_valid, assertions, origins, writers

pytestmark = pytest.mark.xdist_group("example")


def edit(site, name, change):
    path = site.project / "target" / name
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("name", "spoil", "said"),
    [
        ("manifest.json", lambda data: data[:5000], "is incomplete or corrupt"),
        ("run_results.json", lambda data: b"", "is empty"),
        ("run_results.json", lambda data: b"[]", "is not in the format that dbt writes"),
    ],
)
def test_a_broken_artifact_gets_one_line(built, name, spoil, said):
    path = built.project / "target" / name
    path.write_bytes(spoil(path.read_bytes()))
    run = built.call("send-events")
    (line,) = run.stderr.splitlines()
    assert run.code == 2
    assert f"{name} {said}" in line


def test_an_odd_node_or_status_costs_only_itself(built):
    def spoil_manifest(manifest):
        manifest["metadata"]["dbt_schema_version"] = "https://schemas.getdbt.com/dbt/manifest/v13.json"
        manifest["nodes"]["model.bike_share.dim_riders"]["columns"] = 7
        manifest["nodes"]["model.bike_share.fct_trips"]["meta"] = {"most": float("inf"), "half": "\ud800"}
        manifest["nodes"]["snapshot.bike_share.rider_plans"]["config"]["snapshot_meta_column_names"] = [7]

    def spoil_results(results):
        rows = {row["unique_id"]: row for row in results["results"]}
        rows["seed.bike_share.plans"]["status"] = "reused"
        rows["seed.bike_share.stations"]["status"] = "teleported"
        results["results"].append({"unique_id": None})
        results["args"] = {"command": "build", "which": "build"}  # all that dbt 2.0 writes

    edit(built, "manifest.json", spoil_manifest)
    edit(built, "run_results.json", spoil_results)
    (built.project / "profiles.yml").rename(built.root / "profiles.yml")
    run = built.call("send-events", "--profiles-dir", built.root)
    assert run.code == 0
    assert built.call("send-events", "--profiles-dir", built.root, "--oci-strict").code == 3
    assert set(writers(run.received)) == {"stg_riders", "stg_trips", "fct_trips", "station_revenue"}
    for text in ("manifest is v13", "Skipped model.bike_share.dim_riders", "1 reused", "1 teleported"):
        assert text in run.stderr


def test_the_shape_of_an_old_manifest(built, example):
    def age(manifest):
        manifest["metadata"] = {"dbt_schema_version": "https://schemas.getdbt.com/dbt/manifest/v2.json"}
        del manifest["unit_tests"], manifest["groups"]
        for node in manifest["nodes"].values():
            node["compiled_sql"] = node.pop("compiled_code", None)
            for key in ("language", "attached_node", "relation_name"):
                node.pop(key, None)

    edit(built, "manifest.json", age)
    edit(
        built,
        "run_results.json",
        lambda r: [(row.pop("compiled_code"), row.pop("relation_name")) for row in r["results"]],
    )
    run = built.call("send-events")
    assert_valid(run.received)
    assert origins(writers(run.received)["fct_trips"]) == origins(writers(example.build.received)["fct_trips"])
    assert assertions(run.received) == assertions(example.build.received)


def test_a_manifest_rewritten_for_another_target_is_refused(built):
    def rewrite(manifest):
        manifest["metadata"]["invocation_id"] = "later"
        manifest["nodes"]["model.bike_share.fct_trips"]["relation_name"] = '"bike_share"."ci"."fct_trips"'

    edit(built, "manifest.json", rewrite)
    run = built.call("send-events")
    assert run.code == 2
    assert run.received == []
    assert "rewritten after the run" in run.stderr


def test_namespace_and_rename_reach_tables_and_origins_alike(built):
    rules = r"[{from: ^bike_share, to: a}, {from: '^a(\.\w+)', to: 'b\1'}]"
    built.write({"dbt_oci.yml": f"namespace: lake://one\nrename: {rules}"})
    (built.project / "profiles.yml").unlink()
    event = writers(built.call("send-events").received)["stg_trips"]
    lineage = event["outputs"][0]["facets"]["columnLineage"]
    named = [*event["inputs"], *lineage["dataset"], *lineage["fields"]["minutes"]["inputFields"]]
    assert {(each["namespace"], each["name"]) for each in named} == {("lake://one", "b.app.trip_log")}


def test_profile_secrets_are_masked_wherever_they_turn_up(built):
    secrets = {
        "path": "md:bike_share?motherduck_token=tokentoken",
        "settings": {"s3_secret_access_key": "bike put straight"},
    }
    built.write(
        {"profiles.yml": json.dumps({"bike_share": {"target": "a", "outputs": {"a": {"type": "duckdb"} | secrets}}})}
    )
    event = writers(built.call("send-events").received)["stg_trips"]
    assert event["outputs"][0]["namespace"] == "duckdb://md:bike_share"
    assert "is a ***** back" in event["job"]["facets"]["sql"]["query"]
