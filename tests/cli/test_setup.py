import os
import pty
import shutil
import subprocess

import pytest
import yaml
from support.catalog import Answer, paged

from dbt_oci_lineage.catalog.oci.sandbox import CATALOG_ID, CATALOG_PATH, DATA_ASSET_KEY, IDENTITY

TYPES = [{"key": "db", "name": "Oracle Database"}, {"key": "p", "name": "Custom Lineage Provider"}]
WRITTEN = {"targets": {"ci": {"catalog_id": CATALOG_ID, "data_asset_key": DATA_ASSET_KEY, "send": "changes"}}}


@pytest.fixture
def tenancy(site):
    def assets(query, body):
        if body:
            site.assets.append(body | {"key": DATA_ASSET_KEY})
        return site.assets[-1] if body else paged(site.assets, query)

    site.add_project({})
    del site.env["DBT_OCI_CATALOG_ID"], site.env["DBT_OCI_DATA_ASSET_KEY"]
    site.catalogs = [{"id": "gone", "lifecycleState": "DELETED"}, {"id": CATALOG_ID, "displayName": "Main"}]
    site.assets = [{"key": "w", "displayName": "Warehouse", "typeKey": "db"}]
    site.catalog.readable = {
        "/20190325/catalogs": lambda query, _: paged(site.catalogs, query, list),
        f"{CATALOG_PATH}/types": lambda query, _: paged(TYPES, query),
        f"{CATALOG_PATH}/dataAssets": assets,
    }
    site.file = site.project / "dbt_oci.yml"
    return site


def test_it_creates_the_asset_once_and_writes_a_file_for_one_target(tenancy):
    run = tenancy.call("setup", "--target", "ci", "--yes")
    assert run.code == 0
    assert yaml.safe_load(tenancy.file.read_text()) == WRITTEN
    assert tenancy.catalog.calls[0][2]["compartmentId"] == IDENTITY["tenancy"]
    assert all(text in run.stdout for text in (f"key = '{DATA_ASSET_KEY}'", "Next: dbt-oci sync --target ci"))
    viewers = f"to read data-catalog-data-assets in tenancy where all {{target.catalog.id = '{CATALOG_ID}'}}"
    assert viewers in run.stdout.partition("People who view lineage")[2]
    assert "has these ids already" in tenancy.call("setup", "--target", "ci", "--yes").stderr
    assert [asset["typeKey"] for asset in tenancy.assets] == ["db", "p"]


def test_the_lines_that_it_prints_can_be_added_to_an_existing_file(tenancy):
    tenancy.file.write_text(before := "targets:\n  dev: {dry_run: true}\n")
    lines = tenancy.call("setup", "-t", "ci", "--yes").stdout.split("\n\n")[1]
    assert tenancy.file.read_text() == before
    assert yaml.safe_load(before + lines)["targets"] == {"dev": {"dry_run": True}} | WRITTEN["targets"]


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ([], "as --target.\n  dev\n  ci"),
        (["-t", "ci"], "as --oci-catalog-id.\n  Main"),
        (["-t", "ci", "--oci-catalog-id", CATALOG_ID], "Add --yes"),
        (["-t", "ci", "--compartment", "sales"], "the OCID of the catalog's compartment"),
    ],
)
def test_with_no_terminal_it_names_the_flag(tenancy, args, said):
    tenancy.catalogs.append({"id": "other", "displayName": "Other"})
    run = tenancy.call("setup", *args)
    assert run.code == 2, run
    assert said in run.stderr, run
    assert not tenancy.file.exists(), run
    assert len(tenancy.assets) == 1, run


def test_on_a_terminal_it_asks(tenancy):
    tenancy.catalogs.insert(0, {"id": "other", "displayName": "Other"})
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"2\n9\n2\ny\n")
    command, env = [shutil.which("dbt-oci"), "setup"], os.environ | tenancy.env
    done = subprocess.run(command, stdin=terminal, cwd=tenancy.project, env=env, capture_output=True, timeout=60)
    os.close(keyboard), os.close(terminal)
    assert done.returncode == 0
    assert yaml.safe_load(tenancy.file.read_text()) == WRITTEN


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (Answer(400, {"code": "DCAT-11051", "message": "Not in this region"}), "DCAT-11051: Not in this region"),
        (Answer.error(404, "NotAuthorizedOrNotFound"), "to manage data-catalog-data-assets"),
    ],
)
def test_a_refusal_to_create_gives_the_services_words_and_the_consoles_steps(tenancy, answer, said):
    tenancy.catalog.readable[f"{CATALOG_PATH}/dataAssets"] = lambda _, body: answer if body else {"items": []}
    run = tenancy.call("setup", "-t", "ci", "--yes")
    assert run.code == 2
    assert said in run.stderr
    assert "In the console" in run.stderr
    assert not tenancy.file.exists()


def test_the_sandbox_answers_and_no_file_is_written(tenancy):
    run = tenancy.call("setup", "-t", "ci", "--oci-sandbox")
    assert run.code == 0
    assert "It would hold" in run.stdout
    assert not tenancy.file.exists()
    assert tenancy.catalog.calls == []


def test_for_a_target_that_has_a_block_it_gives_only_the_keys(tenancy):
    tenancy.file.write_text(before := "targets:\n  ci:\n    exclude: [hr.*]\n")
    advice, lines = tenancy.call("setup", "-t", "ci", "--yes").stdout.split("\n\n")[:2]
    assert "to the `ci:` block that starts on line 2" in advice
    assert yaml.safe_load(before + lines)["targets"]["ci"] == {"exclude": ["hr.*"]} | WRITTEN["targets"]["ci"]


def test_it_offers_shared_state_and_prints_a_writers_and_a_readers_policy(tenancy):
    assert "    shared_state: oci://BUCKET@NAMESPACE" in tenancy.call("setup", "-t", "ci", "--yes").stdout
    tenancy.file.unlink()
    said = tenancy.call("setup", "-t", "ci", "--oci-shared-state", "oci://lineage@acme/dbt").stdout
    assert yaml.safe_load(tenancy.file.read_text())["targets"]["ci"]["shared_state"] == "oci://lineage@acme/dbt"
    assert "to read objects in tenancy where all {target.bucket.name = 'lineage'}" in said
    assert "request.permission = 'OBJECT_CREATE'" in said
    again = tenancy.call("setup", "-t", "ci", "--oci-shared-state", "oci://lineage@acme/dbt")
    assert "Add these lines" not in again.stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_starts_from_the_clis_default_profile(tenancy, encoding):
    tenancy.config_file.write_text(tenancy.config_file.read_text().replace("[DEFAULT]", "[WORK]"))
    tenancy.config_file.with_name("oci_cli_rc").write_text("[OCI_CLI_SETTINGS]\r\ndefault_profile=WORK\r\n", encoding)
    assert tenancy.call("setup", "-t", "ci", "--yes", env={"OCI_CLI_PROFILE": "OTHER"}).code == 2
    assert tenancy.call("setup", "-t", "ci", "--yes").code == 0
    assert yaml.safe_load(tenancy.file.read_text())["targets"]["ci"]["auth_profile"] == "WORK"
