"""The project, profile and target that each version of dbt would choose."""

import json

import pytest
from support.nodes import node
from support.runs import run

from dbt_oci_lineage.dbt import targets
from dbt_oci_lineage.dbt.command import parse
from dbt_oci_lineage.dbt.project import find_project
from dbt_oci_lineage.dbt.sources import compile_v2
from dbt_oci_lineage.dbt.sources.artifacts import parse as parse_artifact
from dbt_oci_lineage.util.errors import UserError


@pytest.fixture
def shop(site, monkeypatch):
    site.add_project({})
    monkeypatch.chdir(site.project)
    return site


@pytest.mark.parametrize("option", [["--v2-parser", "run"], ["--maximum-seed-size-mib", "5"]])
def test_a_global_options_value_is_not_the_command(option):
    assert parse([*option, "build"]).name == "build"


@pytest.mark.parametrize(("version", "target"), [("1.11.0", "dev"), ("1.12.0", "ci"), ("2.0.0-alpha.4", "ci")])
def test_a_dotenv_file_counts_from_1_12(shop, version, target):
    shop.write({".env": "export DBT_TARGET='ci'  # for now\r\n"})
    assert find_project(parse(["run"]), dbt_version=version).target() == target
    assert find_project(parse(["run", "-t", "prod"]), dbt_version=version).target() == "prod"


def test_vars_yml_is_read_and_the_command_line_wins(shop):
    shop.write({"dbt_project.yml": "name: shop\ntarget-path: \"{{ var('out') }}\"", "vars.yml": "vars: {out: a}"})
    folders = [find_project(parse(args), dbt_version="1.12.0").target_dir for args in ([], ["--vars", "out: b"])]
    assert [folder.name for folder in folders] == ["a", "b"]


def relations(schema):
    model = {"database": "shop", "schema": schema, "config": {}}
    manifest = {"metadata": {"adapter_type": "duckdb"}, "nodes": {"model.shop.a": model}}
    return parse_artifact(json.dumps(manifest), targets.Relations, "manifest.json")


def test_an_unrecorded_target_is_the_only_one_that_fits_and_never_a_guess():
    dev = {"type": "duckdb", "path": "shop.duckdb"}
    outputs = {"dev": dev, "prod": dev | {"schema": "live"}}
    assert targets.of_run(outputs, relations("live"), "dev") == "prod"
    outputs["ci"] = dev | {"schema": "{{ env_var('SCHEMA') }}"}
    assert targets.of_run(outputs, relations("live"), "prod") == "prod"
    with pytest.raises(UserError, match=r"prod or ci.*--target"):
        targets.of_run(outputs, relations("live"), None)


def test_a_view_of_the_project_lacks_only_its_hooks(shop, tmp_path_factory):
    text = "name: shop\non-run-start: [select 1]\nvars: {country: no, code: 010}\n"
    shop.write(
        {"dbt_project.yml": text, "dbt_packages/p/dbt_project.yml": "name: p\non-run-end: x", "models/a.sql": "a"}
    )
    view = compile_v2.view_without_hooks(find_project(parse([])), tmp_path_factory.mktemp("scratch") / "view")
    assert (view / "dbt_project.yml").read_text() == "name: shop\nvars: {country: no, code: 010}\n"
    assert (view / "dbt_packages/p/dbt_project.yml").read_text() == "name: p\n"
    assert (view / "models/a.sql").read_text() == "a"
    assert (shop.project / "dbt_project.yml").read_text() == text


@pytest.mark.parametrize(("installed", "folder"), [("1.11.2", "target"), ("1.12.0", "out")])
def test_the_installed_dbt_says_whether_a_dotenv_file_counts(shop, installed, folder):
    metadata = f"venv/lib/python3.12/site-packages/dbt_core-{installed}.dist-info/METADATA"
    shop.write({".env": "DBT_TARGET_PATH=out", "venv/bin/dbt": "#!/bin/sh", metadata: ""})
    assert find_project(parse(["status", "--oci-dbt", "venv/bin/dbt"])).target_dir.name == folder


def test_graph_and_status_follow_the_dotenv_file_of_a_newer_dbts_results(shop):
    run(shop, [node("orders")])
    shop.events_file.parent.rename(shop.project / "out")
    shop.write({".env": "DBT_TARGET_PATH=out", "out/run_results.json": '{"metadata": {"dbt_version": "1.12.0"}}'})
    assert "orders" in shop.call("graph", "--format", "mermaid").stdout
    assert len(json.loads(shop.call("status", "--verify", "--json").stdout)["tables"]) == 1
