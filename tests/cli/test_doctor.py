import re

import pytest
from support.catalog import Answer

from dbt_oci_lineage.catalog.oci.sandbox import CATALOG_PATH, DATA_ASSET_KEY

ASSET = f"{CATALOG_PATH}/dataAssets/{DATA_ASSET_KEY}"
EXECUTION = f"{CATALOG_PATH}/jobs/job/executions/execution"

pytestmark = pytest.mark.xdist_group("example")


@pytest.fixture
def clinic(built):
    """With a quick stand-in for dbt."""
    parse = 'for word; do case $word in --target-path=*) cp target/manifest.json "${word#*=}";; esac; done'
    built.write({"dbt": f"#!/bin/sh\necho Running with dbt=1.11.0\n{parse}"})
    built.env["DBT_OCI_DBT"] = "./dbt"
    return built


def test_a_good_setup_under_the_least_policy(clinic):
    run = clinic.run("doctor", "--oci-timeout", "5")
    assert run.code == 0
    assert run.received == []
    for line in (
        "1.11.0 at",
        "target dev (duckdb)",
        "bike_share.main.",
        "timeout = 5.0, from --oci-timeout",
        "ok    clock",
        "normal if the IAM policy only allows importing",
        "note  annotate     This is optional.",
        "to use data-catalog-data-assets in tenancy",
        "empty, in",
    ):
        assert line in run.stdout


def test_each_fault_is_named_in_one_visit(clinic):
    clinic.key_file.write_text("rubbish")
    run = clinic.run("doctor", "--target", "prod", "--oci-dbt", "nowhere", "--oci-concurrency", "many")
    failures = [line.split()[1] for line in run.stdout.splitlines() if line.startswith("FAIL")]
    assert run.code == 1
    assert failures == ["dbt", "project", "setting", "catalog"]


def test_an_asset_of_the_wrong_type(clinic):
    clinic.catalog.readable = {
        ASSET: {"key": DATA_ASSET_KEY, "displayName": "Sales", "typeKey": "t"},
        f"{CATALOG_PATH}/types/t": {"name": "Oracle Database"},
    }
    run = clinic.run("doctor")
    assert run.code == 1
    assert "Sales is ACTIVE, of type Oracle Database" in run.stdout


def test_the_probe_follows_its_import_job(clinic):
    clinic.catalog.readable = {
        EXECUTION: {"lifecycleState": "FAILED", "errorMessage": "Unknown namespace"},
        f"{EXECUTION}/logs": {"items": [{"severity": "ERROR", "logMessage": "No asset matches"}]},
    }
    run = clinic.run("doctor", "--probe")
    assert run.code == 1
    assert [event["job"]["name"] for event in run.received] == ["dbt-oci-doctor-probe"]
    assert all(text in run.stdout for text in ("FAILED Unknown namespace", "ERROR No asset matches"))
    assert "doctor --probe" not in run.stdout


def test_the_probe_names_the_missing_policy(clinic):
    clinic.catalog.script = lambda *_: Answer.error(404, "NotAuthorizedOrNotFound")
    run = clinic.run("doctor", "--probe")
    assert run.code == 1
    assert "CATALOG_LINEAGE_IMPORT" in run.stdout


@pytest.mark.every_dbt
def test_the_real_dbts_version_is_learned_without_the_internet(site):
    line = site.run("doctor").stdout.splitlines()[0]
    assert re.fullmatch(r"ok +dbt +1\.\d+\.\d+ at .*", line)
    assert list(site.project.iterdir()) == []
