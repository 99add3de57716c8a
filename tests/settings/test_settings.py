import os
import re
import tempfile
from pathlib import Path

import pytest
from support.site import REPOSITORY

from dbt_oci_lineage.catalog.oci.auth import sign_in
from dbt_oci_lineage.catalog.oci.destination import Destination
from dbt_oci_lineage.catalog.oci.sandbox import CATALOG_ID, DATA_ASSET_KEY
from dbt_oci_lineage.dbt import profiles
from dbt_oci_lineage.dbt.command import parse
from dbt_oci_lineage.dbt.project import find_project
from dbt_oci_lineage.settings.keys import KEYS, Settings
from dbt_oci_lineage.settings.layers import resolve as resolve_layers
from dbt_oci_lineage.util.errors import UserError

CLEAN = f"catalog_id: {CATALOG_ID}\ndata_asset_key: {DATA_ASSET_KEY}\nstrict: true\n"


def load(folder, text, flags=None, target=None):
    (folder / "dbt_oci.yml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return resolve_layers(flags or {}, folder, lambda: target)


def test_flag_then_variable_then_target_then_file(tmp_path, monkeypatch):
    text = """
        {region: file, auth_profile: file, namespace: file, application_name: file,
         targets: {ci: {region: ci, auth_profile: ci, namespace: ci}}}
        """
    monkeypatch.setenv("DBT_OCI_REGION", "variable")
    monkeypatch.setenv("DBT_OCI_AUTH_PROFILE", "variable")
    settings = load(tmp_path, text, {"--oci-region": "flag"}, "ci")
    assert settings.region == "flag"
    assert settings.auth_profile == "variable"
    assert settings.namespace == "ci"
    assert settings.application_name == "file"
    assert settings.origins["namespace"] == "namespace in dbt_oci.yml, target ci"


@pytest.mark.parametrize(
    "saved",
    [
        *(
            CLEAN.replace("\n", "\r\n").encode(codec)
            for codec in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")
        ),
        CLEAN.replace(" ", "\u00a0"),
        f"catalogId: ' {CATALOG_ID} '\nDataAssetKey: \u201c{DATA_ASSET_KEY.upper()}\u201d\nSTRICT: 1",
        f"catalog-id: \"'{CATALOG_ID}'\"\ndata_asset_key: {DATA_ASSET_KEY}\u00a0\nstrict: 'Yes'",
    ],
    ids=range(8),
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, saved):
    settings = load(tmp_path, saved)
    assert settings.catalog_id == CATALOG_ID
    assert settings.data_asset_key == DATA_ASSET_KEY
    assert settings.strict
    assert settings.problems == ()


@pytest.mark.parametrize(
    ("text", "said", "is_safe"),
    [
        (f"catalog_id: {DATA_ASSET_KEY}\ndata_asset_key: {CATALOG_ID}", "swap it with data_asset_key", False),
        (f"catalog_id: {CATALOG_ID}/../x", "must be the catalog's OCID", False),
        (f"catalog_id: {CATALOG_ID}", "data_asset_key is not. Set `data_asset_key`", True),
        ("dry_rnu: true", "Did you mean dry_run?", False),
        ("timeout: soon", "timeout in dbt_oci.yml (line 1) must be a number of seconds", True),
        ("concurrency: 0", "from 1 to 128", True),
        ("event_types: [DONE]", "must be one of START", False),
        ("rename: [{from: '(', to: x}]", "has a bad rule", False),
        ("namespace: \"{{ env_var('X') }}\"", "cannot hold Jinja", False),
        ("exclude: [a]\nexclude: [b]", "line 2, repeats `exclude` from line 1", False),
        ("dry_run: true\ndryRun: false", "line 2, repeats `dryRun`", False),
        ("targets:\n  prod: {exclude: a}\n  prod: {send: all}", "line 3, repeats `prod` from line 2", False),
        ("send: all\ntarget:\n  prod: {exclude: a}", "(line 2) is not a setting. Did you mean targets", False),
        ("prod:\n  exclude: [a]", "prod in dbt_oci.yml (line 1) is not a setting", False),
        ("send: all\nexclude:\n  - tag:a, b.*", "(line 2) must have one pattern in each item", False),
        ("exclude: ['hr.* pay.*']", "one pattern in each item", False),
        *(
            (f"exclude: ['{pattern}']", "must hold tag:NAME, tag:KEY=VALUE", False)
            for pattern in ("+a", "a+2", "@a", "tag:", "tag:a=", "tag=a", "resource_type:seed", "hr.%", "^hr", "a[b")
        ),
        ("shared_state: oci://lineage/dbt", "must be oci://BUCKET@NAMESPACE/PREFIX or a folder", False),
        ("a: b\n\tc: d", "line 2, is not valid YAML", False),
        ("- a list", "`key: value`", False),
        ("targets: [ci]", "each target's settings", False),
        (b"application_name: caf\xe9", "Save the file as UTF-8", False),
    ],
)
def test_a_bad_setting_is_named_with_its_fix(tmp_path, text, said, is_safe):
    settings = load(tmp_path, text)
    assert said in settings.problems[0]
    assert settings.is_safe_to_send is is_safe


def test_every_setting_is_documented():
    documented = re.findall(r"^\| `([a-z_]+)` \|", (REPOSITORY / "docs/reference/settings.md").read_text(), re.M)
    assert sorted(documented) == sorted(KEYS)


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16"])
def test_a_profile_is_rendered_as_dbt_renders_it(site, monkeypatch, codec):
    site.add_project({})
    profile = """
shop:
  target: "{{ env_var('STAGE', 'dev') | as_native }}"
  outputs:
    prod: {type: postgres, host: "{{ var('host') }}", port: "{{ 5432 | as_number }}", ssl: "{{ 'True' | as_bool }}"}
"""
    (site.project / "profiles.yml").write_bytes(profile.replace("\n", "\r\n").encode(codec))
    monkeypatch.chdir(site.project)
    monkeypatch.setitem(os.environ, "STAGE", "prod")
    project = find_project(parse(["run", "--vars", "host: db"]))
    assert dict(profiles.connection(project, project.target())) == {
        "type": "postgres",
        "host": "db",
        "port": "5432",
        "ssl": "True",
    }
    with pytest.raises(UserError, match="Give --target one of: prod"):
        profiles.connection(project, "dev")


def test_retry_inherits_the_target(site, monkeypatch):
    site.add_project({"target/run_results.json": '{"args": {"target": "ci"}}'})
    monkeypatch.chdir(site.project)
    assert [find_project(parse([name])).target() for name in ("run", "retry")] == ["dev", "ci"]


@pytest.mark.parametrize(
    ("name", "is_typo"),
    [("DATABASE", False), ("PASSWORD", False), ("PROFILE", False), ("CATALOG", False), ("DRY_RNU", True)],
)
def test_a_users_own_variable_is_not_taken_for_a_typo(tmp_path, monkeypatch, name, is_typo):
    monkeypatch.setenv(f"DBT_OCI_{name}", "sales")
    settings = load(tmp_path, CLEAN)
    assert bool(settings.problems) == is_typo
    assert settings.is_safe_to_send == (not is_typo)


def test_with_no_home_folder_the_project_is_found_and_state_goes_to_the_temporary_one(site, monkeypatch):
    site.add_project({})
    monkeypatch.chdir(site.project)
    monkeypatch.delenv("HOME")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert find_project(parse(["run"])).target() == "dev"
    assert resolve_layers({}).state_folder == Path(tempfile.gettempdir(), f"dbt-oci-{os.getuid()}")
    with pytest.raises(UserError, match="There is no ~/"):
        sign_in(Destination("catalog", "asset"))


def test_a_name_that_jinja_does_not_know_is_an_error_and_not_empty(site, monkeypatch):
    site.add_project({})
    monkeypatch.chdir(site.project)
    project = find_project(parse(["run"]))
    assert project.render("{{ local_md5('a') }}") == "0cc175b9c0f1b6a831c399e269772661"
    with pytest.raises(UserError, match="'dbt_version' is undefined"):
        project.render("/data/{{ dbt_version }}/shop.duckdb")


def test_a_targets_exclude_replaces_the_general_one_with_a_warning(tmp_path):
    text = "exclude: [a, b]\ntargets: {prod: {exclude: [b, c]}, ci: {exclude: [a, b, c]}}"
    settings = load(tmp_path, text, target="prod")
    assert list(map(str, settings.exclude)) == ["b", "c"]
    assert "these are not excluded: a." in settings.warnings[0]
    assert settings.is_safe_to_send
    assert load(tmp_path, text, target="ci").warnings == ()


def test_a_repeated_flag_adds_its_patterns():
    flags = parse(["run", "--oci-exclude", "a", "--oci-exclude=b"]).flags
    assert list(map(str, resolve_layers(flags).exclude)) == ["a", "b"]


def test_a_misspelt_target_that_holds_tables_back_stops_sending_and_a_real_one_does_not(tmp_path):
    (tmp_path / "dbt_oci.yml").write_text("targets:\n  prd: {exclude: [a]}")
    slip = resolve_layers({}, tmp_path, lambda: "prod", find_targets=lambda: ["prod"])
    assert not slip.is_safe_to_send
    assert "line 2, has settings for prd" in slip.problems[0]
    assert resolve_layers({}, tmp_path, lambda: "prod", find_targets=lambda: ["prod", "prd"]).is_safe_to_send


@pytest.mark.parametrize("names", [["dbt_oci.yml", "dbt_oci.yaml"], ["dbt-oci.yml"]])
def test_a_file_that_would_be_ignored_stops_sending(tmp_path, names):
    for name in names:
        (tmp_path / name).write_text("exclude: [a]")
    settings = resolve_layers({}, tmp_path)
    assert not settings.is_safe_to_send
    assert f"{names[-1]} is not read" in settings.problems[0]


@pytest.mark.parametrize(
    ("written", "profile", "meant"),
    [
        ("prod", ["dev", "ci"], None),
        ("uat", ["dev", "test"], None),
        ("prd", ["dev", "prod"], "prod"),
        ("Prod", ["dev", "prod"], "prod"),
        ("production", ["dev", "prod"], "prod"),
    ],
)
def test_a_target_that_the_profile_lacks_is_mentioned_only_if_it_looks_like_a_typo(written, profile, meant):
    settings = Settings(targets={written: Settings(), "": Settings()})
    assert settings.misspelt_targets(profile) == ({written: meant} if meant else {})
